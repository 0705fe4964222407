"""One description for the arrays of every library."""

import dataclasses
import math
import operator
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from tilewright.core import dtypes
from tilewright.core.dtypes import DType, as_dtype
from tilewright.core.errors import Error
from tilewright.core.indexing import row_major
from tilewright.core.limits import MAX_RANK
from tilewright.core.reporting import for_the_user
from tilewright.core.sources import ArraySpec

_DLPACK_KINDS = {"int": 0, "uint": 1, "float": 2, "bool": 6}
_DLPACK_FORMATS = {dtypes.bfloat16: 4, dtypes.float8_e4m3fn: 10, dtypes.float8_e5m2: 12}
DLPACK_DTYPES = {
    dtype: _DLPACK_FORMATS.get(dtype, _DLPACK_KINDS[dtype.kind]) | dtype.itemsize << 11 | 1 << 16
    for dtype in dtypes.ALL
}
"""Each dtype as a `DLDataType`: a byte for the code, a byte for the bits, and one lane."""

_UNKNOWN_STREAM = -1


class MetaSpec(ArraySpec):
    """A meta tensor among arrays with data. The kernel may look at its shape and nothing else."""

    @staticmethod
    @lru_cache(256)  # The launcher knows it by its address.
    def of(shape: tuple[int, ...], dtype: DType) -> "MetaSpec":
        return MetaSpec(shape, dtype)


@dataclass(frozen=True, eq=False)
class Array:
    address: int
    """Of the element whose indices are all 0."""
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    dtype: DType
    device: int | None = None
    """The number of its GPU, or `None` for the host."""
    read_only: bool = False
    stream: int | None = None
    """Where its library queues work on it, if the library says."""
    owner: Any = None
    """What the user passed. An array that only stands for its spec has none."""
    export: Any = None
    """Whatever else keeps the memory alive."""

    @classmethod
    def standing_for(cls, spec: ArraySpec) -> Self:
        return cls(0, spec.shape, row_major(spec.shape), spec.dtype)

    @property
    def spec(self) -> ArraySpec:
        return ArraySpec(self.shape, self.dtype, self.strides)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def place(self) -> str:
        return "cpu" if self.device is None else f"cuda:{self.device}"

    @cached_property
    def offsets(self) -> range:
        return offsets_of(self.shape, self.strides)

    @property
    def span(self) -> range:
        """The addresses from its first byte to its last."""
        ends = self.offsets.start, self.offsets.stop
        return range(*(self.address + offset * self.dtype.itemsize for offset in ends))

    @cached_property
    def record(self) -> bytes:
        """What the native launcher reads."""
        head = (
            self.address,
            self.device,
            DLPACK_DTYPES[self.dtype],
            self.read_only,
            _UNKNOWN_STREAM if self.stream is None else self.stream,
        )
        words = (*head, len(self.shape), id(type(self.owner)), *self.shape, *self.strides)
        return struct.pack(f"{len(words)}q", *words)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def merged(self, start: int, stop: int) -> Self | None:
        """With one axis in place of those from `start` to `stop`, if their strides allow that."""
        steps = [
            pair
            for pair in zip(self.shape[start:stop], self.strides[start:stop], strict=True)
            if pair[0] != 1
        ]
        if self.size and any(
            outer != size * inner for (_, outer), (size, inner) in pairwise(steps)
        ):
            return None
        size, stride = math.prod(self.shape[start:stop]), steps[-1][1] if steps else 1
        return self.replace(
            shape=(*self.shape[:start], size, *self.shape[stop:]),
            strides=(*self.strides[:start], stride, *self.strides[stop:]),
        )

    def numpy(self) -> np.ndarray[Any, Any]:
        """A view of the same addresses. Only those of the host may be read."""
        return self.bits().view(self.dtype.numpy)

    def bits(self) -> np.ndarray[Any, Any]:
        """As unsigned integers, for which `ml_dtypes` need not load."""
        kind = f"<u{self.dtype.itemsize}"
        if not self.size:
            return np.lib.stride_tricks.as_strided(
                np.empty(1, kind), self.shape, self._byte_strides
            )
        interface = {
            "version": 3,
            "data": (self.address, self.read_only),
            "shape": self.shape,
            "strides": self._byte_strides,
            "typestr": kind,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, array=self))

    @property
    def _byte_strides(self) -> tuple[int, ...]:
        return tuple(stride * self.dtype.itemsize for stride in self.strides)


def offsets_of(shape: Sequence[int], strides: Sequence[int]) -> range:
    """From the lowest element of an array to the highest, in elements from its first."""
    if 0 in shape:
        return range(0)
    reaches = [(n - 1) * stride for n, stride in zip(shape, strides, strict=True)]
    return range(sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches) + 1)


def unwrap(result: Any) -> Any:
    """What a call returns, with each `Array` as the user's library has it."""
    if isinstance(result, tuple | list):
        return type(result)(map(unwrap, result))
    return result.owner if isinstance(result, Array) else result


@for_the_user()
def spec(shape: int | Iterable[int], dtype: object) -> ArraySpec:
    """Stands in for a contiguous, aligned array in `kernel.compile`."""
    try:
        sizes = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    except TypeError:
        raise Error(f"a shape is a sequence of integers, not {shape!r}") from None
    if len(sizes) > MAX_RANK or min(sizes, default=0) < 0 or math.prod(sizes) >= 2**60:
        remedy = f"give at most {MAX_RANK} sizes, none negative, with a product under 2**60"
        raise Error(f"no array has shape {sizes}", remedy=remedy)
    return ArraySpec(sizes, as_dtype(dtype))
