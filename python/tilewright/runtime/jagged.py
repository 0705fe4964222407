"""`tw.Jagged`: a batch of arrays that differ in the length of one axis."""

import numbers
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from tilewright.core import dtypes
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.core.reporting import for_the_user
from tilewright.runtime.frameworks import pytorch

OPERATIONS: dict[str, Callable[..., Any]] = {}
"""What the operators do. `tilewright.jagged`, which is built on this module, fills it in."""


def _library(name: str, *, is_reflected: bool = False) -> Callable[["Jagged", Any], Any]:
    if is_reflected:
        return lambda self, other: OPERATIONS[name](other, self)
    return lambda self, other: OPERATIONS[name](self, other)


class Jagged:
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`. Nothing is copied.

    With `lengths`, it is `values[offsets[i]:offsets[i] + lengths[i]]`, and rows may have gaps
    between them. `dim` is the jagged axis, counting the batch as axis 0. Values that are themselves
    a `Jagged` nest one jagged axis in another. `Jagged(nested)` takes a PyTorch nested tensor.
    """

    __slots__ = ("_dim", "_lengths", "_offsets", "_values")
    __array_ufunc__ = None  # So that `array + jagged` comes here.

    def __init__(self, values: Any, offsets: Any = None, lengths: Any = None, dim: int = 1) -> None:
        with for_the_user():
            if offsets is None:
                values, offsets, lengths, dim = _parts_of_nested(values)
            self._values, self._offsets, self._lengths, self._dim = values, offsets, lengths, dim
            self._check_form()
            self._check_on_host()

    @property
    def values(self) -> Any:
        return self._values

    @property
    def offsets(self) -> Any:
        return self._offsets

    @property
    def lengths(self) -> Any:
        """As it was passed, or `None` for rows without gaps."""
        return self._lengths

    @property
    def dim(self) -> int:
        return self._dim

    @property
    def shape(self) -> tuple[int | None, ...]:
        """With `None` for each jagged axis."""
        sizes = tuple(self._values.shape)
        return (len(self), *sizes[: self._dim - 1], None, *sizes[self._dim :])

    @property
    def ndim(self) -> int:
        return len(self._values.shape) + 1

    @property
    def dtype(self) -> Any:
        return self._values.dtype

    def __len__(self) -> int:
        if self._lengths is None:
            return int(self._offsets.shape[0]) - 1
        return int(self._lengths.shape[0])

    def __repr__(self) -> str:
        return f"Jagged(shape={self.shape}, total={self._total}, dtype={self.dtype})"

    def with_values(self, values: Any) -> Self:
        """The same rows of other values."""
        with for_the_user():
            other = self._like(values, self._dim)
            other._check_form()
            if other._total != self._total:
                raise Error(f"the new values must be {self._total} long, not {other._total}")
        return other

    def to_nested(self) -> Any:
        """A PyTorch nested tensor of the jagged layout, on the same memory."""
        with for_the_user():
            if not pytorch.is_tensor(self._values):
                raise Error(f"a nested tensor cannot hold a {type(self._values).__name__}")
        import torch

        offsets = self._offsets
        if offsets.shape[0] == len(self):  # PyTorch wants an end, even with lengths.
            offsets = torch.cat([offsets, offsets.new_full((1,), self._total)])
        return torch.nested.nested_tensor_from_jagged(
            self._values, offsets, self._lengths, self._dim
        )

    def check(self) -> Self:
        """Raise `tw.Error` if the offsets fall or pass the end. This waits for their device."""
        with for_the_user():
            self._check_rows()
            if isinstance(self._values, Jagged):
                self._values.check()
        return self

    __getitem__ = _library("subscript")
    __add__, __radd__ = _library("add"), _library("add", is_reflected=True)
    __sub__, __rsub__ = _library("subtract"), _library("subtract", is_reflected=True)
    __mul__, __rmul__ = _library("multiply"), _library("multiply", is_reflected=True)
    __truediv__, __rtruediv__ = _library("divide"), _library("divide", is_reflected=True)
    __matmul__ = _library("matmul")

    def __neg__(self) -> Self:
        return self._like(-self._values, self._dim)

    def __iter__(self) -> Any:
        return (self[row] for row in range(len(self)))

    @property
    def _total(self) -> int:
        return int(self._values.shape[self._dim - 1])

    def _like(self, values: Any, dim: int) -> Self:
        """`with_values`, for values that are known to fit."""
        return self._trusted(values, self._offsets, self._lengths, dim)

    @classmethod
    def _trusted(cls, values: Any, offsets: Any, lengths: Any = None, dim: int = 1) -> Self:
        made = object.__new__(cls)
        made._values, made._offsets, made._lengths, made._dim = values, offsets, lengths, dim
        return made

    def _check_form(self) -> None:
        values, dim = self._values, self._dim
        if pytorch.is_nested(values) or not getattr(values, "shape", None):
            raise Error(f"the values must be an array with an axis, not {_described(values)}")
        most = 1 if isinstance(values, Jagged) else len(values.shape)
        if isinstance(dim, bool) or not isinstance(dim, numbers.Integral) or not 1 <= dim <= most:
            raise Error(f"the jagged axis must be from 1 to {most}, not {dim!r}")
        check_indices(self._offsets, "offsets")
        entries = self._offsets.shape[0]
        if self._lengths is not None:
            check_indices(self._lengths, "lengths")
            if entries - len(self) not in (0, 1):
                raise Error(f"there are {len(self)} lengths, but {entries} offsets")
        elif not entries:
            raise Error("the offsets are empty", remedy="a batch of no rows has the offsets [0]")

    def _check_on_host(self) -> None:
        if is_on_host(self._offsets) and (self._lengths is None or is_on_host(self._lengths)):
            self._check_rows()

    def _check_rows(self) -> None:
        check_rows(self._offsets, self._lengths, self._total)


def index_dtype(dtype: object) -> DType:
    try:
        found = dtypes.as_dtype(dtype)
    except Error:
        found = None
    if found is None or found not in (dtypes.int32, dtypes.int64):
        raise Error(f"offsets, lengths and row numbers must be int32 or int64, not {dtype}")
    return found


def check_indices(vector: Any, name: str) -> None:
    if not hasattr(vector, "dtype") or len(getattr(vector, "shape", ())) != 1:
        raise Error(f"the {name} must be an array with one axis, not {_described(vector)}")
    index_dtype(vector.dtype)


def check_rows(offsets: Any, lengths: Any, total: int) -> None:
    starts = to_host(offsets)
    if (bad := np.flatnonzero((starts < 0) | (starts > total))).size:
        message = f"offset {bad[0]} is {starts[bad[0]]}, but must lie between 0 and {total}"
        raise Error(f"{message}, the length of the values")
    if (bad := np.flatnonzero(starts[1:] < starts[:-1])).size:
        at = bad[0]
        raise Error(f"the offsets fall from {starts[at]} to {starts[at + 1]} at row {at}")
    if lengths is not None:
        sizes = to_host(lengths)
        room = np.append(starts[1 : len(sizes)], total)[: len(sizes)] - starts[: len(sizes)]
        if (bad := np.flatnonzero((sizes < 0) | (sizes > room))).size:
            at = bad[0]
            raise Error(f"row {at} has length {sizes[at]}, but has room for 0 to {room[at]}")


def is_on_host(array: Any) -> bool:
    """Whether its elements can be read with no wait. Those of a trace cannot."""
    if pytorch.is_tensor(array):
        if pytorch.is_compiling() or pytorch.is_symbolic(array):
            return False
        return bool(array.is_cpu) and not pytorch.is_transformed(array)
    return isinstance(array, np.ndarray)


def to_host(array: Any) -> np.ndarray[Any, Any]:
    if isinstance(array, np.ndarray):
        return array
    if pytorch.is_tensor(array):
        return np.asarray(array.cpu())
    if not hasattr(array, "__dlpack__"):
        raise Error(f"cannot read the elements of a {type(array).__name__}")
    return np.from_dlpack(array, device="cpu")


def _parts_of_nested(nested: Any) -> tuple[Any, Any, Any, int]:
    if not pytorch.is_nested(nested):
        raise Error("a jagged array needs offsets", remedy="call tw.Jagged(values, offsets)")
    if not hasattr(nested, "_ragged_idx"):
        raise Error("this nested tensor is strided", remedy="make it with layout=torch.jagged")
    return nested.values(), nested.offsets(), nested.lengths(), nested._ragged_idx


def _described(value: Any) -> str:
    shape = getattr(value, "shape", None)
    return type(value).__name__ if shape is None else f"one of shape {tuple(shape)}"
