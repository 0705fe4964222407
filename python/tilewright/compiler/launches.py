"""What a host program asks of the device, as plain data."""

from dataclasses import dataclass
from typing import TypeAlias

from tilewright.core.dtypes import DType
from tilewright.core.errors import Error


class GuardFailed(Error):  # noqa: N818 (it reads as what happened)
    """A guard on the host does not hold, so this variant cannot take these arguments."""

    claim: str | None = None
    """The guard's own name, unless it only says that indices are small."""


SCRATCH_ALIGNMENT = 128
"""Of each row of a scratch array, in bytes."""


@dataclass(frozen=True)
class Allocation:
    """A scratch array, which lasts until the last launch of its call has ended."""

    argument: int
    size: int
    """In bytes. It is a positive multiple of `SCRATCH_ALIGNMENT`."""


@dataclass(frozen=True)
class Pointer:
    """The address of the first element of an array. Scratch arrays follow the arguments."""

    argument: int


@dataclass(frozen=True)
class Descriptor:
    """An array for TMA. The tuples are in the box's order, innermost axis last."""

    argument: int
    order: tuple[int, ...]
    """The array's axis for each axis of the box."""
    dtype: DType
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    box: tuple[int, ...]
    start: int = 0
    """The offset of its origin from the array's first element."""


@dataclass(frozen=True)
class Scalar:
    """A number. Integers are signless, and given as signed."""

    value: bool | int | float
    dtype: DType
    argument: int | None = None
    """The kernel's argument that this is, unchanged, or `None` if the host computed it."""


LaunchArgument: TypeAlias = Pointer | Descriptor | Scalar


@dataclass(frozen=True)
class Launch:
    """One run of the device function `kernel`. It has at least one program."""

    kernel: str
    programs: int
    warps: int
    stages: int
    arguments: tuple[LaunchArgument, ...]
