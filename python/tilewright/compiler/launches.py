"""What a host program asks of the device, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.core.targets import CUT_SIZE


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
    true_extent: int | None = None
    """With a cut axis, the offset of the array's last element."""
    rows: tuple[int, ...] = ()
    """With `steps`, as `tile.describe` has them."""
    steps: tuple[int, ...] = ()

    def cut(self, axis: int) -> "Descriptor":
        """Along that axis of the box, as `tile.describe` has it.

        Moving the origin would save an axis, but TMA faults unless the origin is mapped.
        """
        stride, lap = self.strides[axis], 2**64 // CUT_SIZE // self.dtype.itemsize
        sizes = [CUT_SIZE if a == axis else size for a, size in enumerate(self.sizes)]
        return replace(
            self,
            order=(self.order[axis],) * 2 + self.order,
            sizes=(CUT_SIZE + 1, CUT_SIZE + 1, *sizes),
            strides=(-stride % lap, stride, *self.strides),
            true_extent=self.extent,
        )

    @property
    def extent(self) -> int:
        return sum((n - 1) * stride for n, stride in zip(self.sizes, self.strides, strict=True))


def reach_of(
    box: Sequence[int], rows: Sequence[int], steps: Sequence[int]
) -> tuple[list[int], list[int]]:
    """How far a copy of `box` reaches along each axis of the array, and in what steps."""
    edges, steps = ([*rows, box[-1]], [*steps, 1]) if rows else (box, [1] * len(box))
    return [edge * step for edge, step in zip(edges, steps, strict=True)], steps


@dataclass(frozen=True)
class Scalar:
    """A number. Integers are signless, and given as signed."""

    value: bool | int | float
    dtype: DType
    argument: int | None = None
    """The kernel's argument that this is, unchanged, or `None` if the host computed it."""


@dataclass(frozen=True)
class Table:
    """One parameter that holds many, in cells of 8 bytes."""

    cells: tuple["LaunchArgument", ...]
    size: int
    """How many cells it has. Those past the given ones are never read."""


LaunchArgument: TypeAlias = Pointer | Descriptor | Scalar | Table


@dataclass(frozen=True)
class Launch:
    """One run of the device function `kernel`. It has at least one program."""

    kernel: str
    programs: int
    warps: int
    stages: int
    arguments: tuple[LaunchArgument, ...]
