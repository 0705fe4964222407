"""Between jagged arrays and padded ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright import builder as build
from tilewright.builder import Value, View, jagged_axes
from tilewright.builder.jagged_axes import Row, Rows
from tilewright.builder.promotion import fits
from tilewright.builder.tracing import array_rules
from tilewright.core import dtypes, geometry, symbolic
from tilewright.core.errors import Error
from tilewright.core.sources import ArraySpec, JaggedSpec
from tilewright.core.symbolic import Size
from tilewright.frontend.graphs import padding as fused
from tilewright.jagged._calls import (
    as_count,
    declare,
    expect_jagged,
    public,
    sizes,
    written,
)
from tilewright.runtime.frameworks import pytorch
from tilewright.runtime.jagged import Jagged, check_indices, check_rows, is_on_host, to_host


@public
def to_padded(x: Any, max_length: int | Sequence[int], padding_value: float = 0) -> Any:
    """A dense array, in which short rows are padded and long ones are cut.

    Nested jagged axes take a length each, outermost first.
    """
    first, *inner = _each(max_length) or [None]
    x, length = expect_jagged(x), as_count(first, "max_length")
    fill = _padding(padding_value, x.dtype)
    if isinstance(x.values, Jagged) != bool(inner):
        axes = x.shape.count(None)
        raise Error(
            f"'max_length' needs one length for each jagged axis, of which there are {axes}"
        )
    if inner:
        x = x._like(to_padded(x.values, inner, padding_value), 1)
    if array_rules():
        return fused.to_padded(x.values, x.offsets, x.lengths, x.dim, length, fill)
    return _pad(x, fill, length=length)


@public
def from_padded(dense: Any, offsets: Any, total: int | None = None) -> Jagged:
    """The rows of `dense`, cut to the lengths that `offsets` give. Past its end they hold 0.

    `total` is the length of the new values. Without it, this waits to read the last offset.
    Nested jagged axes take a list of offsets, outermost first.
    """
    first, *inner = _each(offsets) or [None]
    for vector in (first, *inner):
        check_indices(vector, "offsets")
        if not vector.shape[0]:
            raise Error("the offsets are empty", remedy="a batch of no rows has the offsets [0]")
    shape: Sequence[Any] = getattr(dense, "shape", ())
    if len(shape) < 2 + len(inner) or None in shape:
        raise Error(f"'dense' must be a dense array with at least {2 + len(inner)} axes")
    if shape[0] != first.shape[0] - 1:
        raise Error(f"'dense' has {shape[0]} rows, but the offsets have {first.shape[0] - 1}")
    if inner:
        outer = from_padded(dense, first, inner[0].shape[0] - 1)
        return outer._like(from_padded(outer.values, inner, total), 1)
    total = as_count(last_offset(first) if total is None else total, "total")
    if array_rules():
        return Jagged(fused.from_padded(dense, first, total), first)
    if is_on_host(first):
        check_rows(first, None, total)
    return Jagged._trusted(_unpad(dense, first, None, total=total, dim=(1,)), first)


def last_offset(offsets: Any) -> int:
    if isinstance(offsets, Value) or pytorch.is_capturing(offsets):
        raise Error("the offsets cannot be read here", remedy="pass `total`")
    return int(to_host(offsets[-1:])[0])


def _padding(value: Any, dtype: object) -> Any:
    """`value` as `_pad` takes it. Integers and bools must hold it exactly."""
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, int | float | Value) or getattr(value, "shape", None):
        found = "an array" if hasattr(value, "ndim") else type(value).__name__
        raise Error(f"'padding_value' must be a number, not {found}")
    if type(value) is int and value == 0:
        return value
    target = dtypes.as_dtype(dtype)
    if isinstance(value, Value):
        if not target.is_float:
            is_held = build.cast(value, target) == value
            build.require(is_held, f"{target} cannot hold the 'padding_value'")
        return value
    if target.is_float:
        return value if isinstance(value, float) else int(value)
    if not (fits(value, target) and value == int(value)):
        raise Error(f"{target} cannot hold a 'padding_value' of {value}")
    return int(value)


def _each(value: Any) -> list[Any]:
    is_list = isinstance(value, tuple | list)
    return list(value) if is_list else [value]


@written(lambda x, _, length: [ArraySpec(x.dense(length).shape, x.values.dtype)])
def _pad(spec: JaggedSpec, number: float) -> None:
    x, axis = declare("x", spec), spec.dim - 1
    fill = build.scalar(
        "padding_value", dtypes.int64 if isinstance(number, int) else dtypes.float64, weak=True
    )
    shape = [None, *sizes(x.values.ndim - 1)]
    shape.insert(spec.dim, length := symbolic.variable("length"))
    out = build.array("out", shape, spec.values.dtype)
    with build.grid(out.shape[:1]) as (row,):
        out[row] = jagged_axes.resized(x.rows.at(row).of(x.values, axis), axis, length).load(
            other=fill
        )


def _unpadded(dense: ArraySpec, *_: object, total: int, dim: tuple[int]) -> list[ArraySpec]:
    return [ArraySpec((*dense.shape[1 : dim[0]], total, *dense.shape[dim[0] + 1 :]), dense.dtype)]


@written(_unpadded)
def _unpad(spec: ArraySpec, offsets: ArraySpec, lengths: ArraySpec | None, dim: tuple[int]) -> None:
    axis, total, others = dim[0] - 1, symbolic.variable("total"), sizes(len(spec.shape) - 2)
    dense = build.array("dense", [None, *others[:axis], None, *others[axis:]], spec.dtype)
    rows = Rows.declare("out", (offsets.dtype, lengths.dtype if lengths else None), None, total)
    out = build.array("out", [*others[:axis], total, *others[axis:]], spec.dtype)

    def write(row: Value, room: View, before: Size, length: Size) -> None:
        kept = Row(0, length, dense.sizes[dim[0]]).of(dense[row], axis)
        shift = tuple(before if a == axis else 0 for a in range(out.ndim))
        moved = kept._then(geometry.Pad(shift, (0,) * out.ndim))
        room.store(jagged_axes.resized(moved, axis, room.sizes[axis]))

    _with_gaps(rows, out, axis, write)


@_pad.backward
def _(gradient: Any, x: Jagged) -> Any:
    return _unpad(gradient, x.offsets, x.lengths, total=x._total, dim=(x.dim,))


@_unpad.backward
def _(gradient: Any, dense: Any, offsets: Any, lengths: Any, *, dim: tuple[int]) -> Any:
    rows = Jagged._trusted(gradient, offsets, lengths, dim=dim[0])
    return _pad(rows, 0, length=dense.shape[dim[0]])


def _with_gaps(rows: Rows, values: View, axis: int, write: Any) -> None:
    """Cover all the values: each row's room has the gap after it, and the first's that before."""
    rooms = Rows(rows.offsets, None, symbolic.maximum(rows.count, 1), rows.total)
    with build.grid([rooms.count]) as (row,):
        place, total = rows.at(row), build.from_size(rows.total)
        first = build.where(row == 0, 0, build.from_size(place.first))
        is_last = row == build.from_size(rooms.count) - 1
        last = build.where(is_last, total, jagged_axes.read(rows.offsets, row + 1))
        room = Row(build.as_size(first), build.as_size(last), rows.total)
        view = room.of(values, axis, rooms.name_length("n", row, room.length))
        write(row, view, symbolic.maximum(place.start - room.start, 0), place.length)
