"""What a host program asks of the device, as plain data."""

from dataclasses import dataclass
from typing import TypeAlias

from tilewright._core.dtypes import DType
from tilewright._core.errors import Error


class GuardFailed(Error):  # noqa: N818 (it reads as what happened)
    """A `tile.assume` on the host does not hold, so this variant cannot take these arguments."""


@dataclass(frozen=True)
class Pointer:
    """The address of the first element of the kernel's argument number `argument`."""

    argument: int


@dataclass(frozen=True)
class Descriptor:
    """An array for the bulk-copy engine. The tuples are in the box's order, innermost axis last."""

    argument: int
    order: tuple[int, ...]
    """The array's axis for each axis of the box."""
    dtype: DType
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    box: tuple[int, ...]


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
