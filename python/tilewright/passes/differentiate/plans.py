"""What differentiation gives: kernels, and the order in which the host launches them.

Arrays and scalars are known by their numbers. The first are the arguments of the original kernel.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from tilewright.core import symbolic
from tilewright.core.dtypes import DType
from tilewright.core.symbolic import Size

USUAL_SIZE = 128
"""Of an axis for which no example is given."""


class Options(NamedTuple):
    unused: tuple[int, ...] = ()
    """The outputs that have no cotangent. They change the backward alone."""
    in_chunks: bool = True
    """Whether scratch may serve one chunk of an axis after another."""
    is_repeatable: bool = False
    """Whether the order of atomics must not change a bit of the result."""


@dataclass(frozen=True)
class Buffer:
    """An array that the host allocates, with any contents."""

    dtype: DType
    shape: tuple[Size, ...]


@dataclass(frozen=True)
class Launch:
    text: str
    arguments: tuple[int, ...]


@dataclass(frozen=True)
class Zero:
    target: int
    covered: Size = 0
    """So many elements are about to be stored. If that is all of them, there is nothing to do."""


@dataclass(frozen=True)
class Copy:
    source: int
    target: int


@dataclass(frozen=True)
class Add:
    source: int
    target: int


@dataclass(frozen=True)
class Chunks:
    """Launches for each run of `length` along an axis, on slices of the arrays that have it."""

    size: Size
    length: Size
    start: int
    """The scalar that holds where the run begins."""
    sliced: Mapping[int, int]
    """The axis, by array."""
    scratch: Mapping[int, int]
    """The same for the buffers that hold only one run."""
    launches: Sequence[Launch]


Step: TypeAlias = Launch | Zero | Copy | Add | Chunks


@dataclass(frozen=True)
class Derivative:
    forward: Launch | None
    """The kernel, with more outputs for `saved`. Without any, the original will do."""
    backward: Sequence[Step]
    buffers: Mapping[int, Buffer]
    sizes: Mapping[int, Size]
    """The scalars that stand for sizes of arrays that the backward does not read."""
    saved: tuple[int, ...]
    """The buffers that the forward fills."""
    kept: tuple[int, ...]
    """The arguments that the backward reads."""
    overwritten: tuple[int, ...]
    """Those of them that it needs as they were before the call."""
    cotangents: Mapping[int, int]
    """By output."""
    gradients: Mapping[int, int]
    """By argument. One that has none here has a gradient of zero."""
    conditions: Mapping[tuple[Size, Size], bool]
    """Whether one size was at most another. That decided only about speed."""

    def suits(self, sizes: Mapping[str, int]) -> bool:
        return all(at_most(*pair, sizes) == answer for pair, answer in self.conditions.items())


def at_most(lhs: Size, rhs: Size, sizes: Mapping[str, int]) -> bool:
    return bool(symbolic.evaluate(rhs - lhs, lambda x: sizes.get(x.name, USUAL_SIZE)) >= 0)
