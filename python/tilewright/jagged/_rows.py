"""Finding, choosing and cutting rows."""

import numbers
import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np

import tilewright.language as tl
from tilewright import builder as build
from tilewright.builder import Value, jagged_axes, shapes
from tilewright.builder.jagged_axes import Rows
from tilewright.builder.tracing import array_rules
from tilewright.core import dtypes, symbolic
from tilewright.core.errors import Error
from tilewright.core.sources import ArraySpec, JaggedSpec
from tilewright.jagged._calls import (
    as_count,
    declare,
    expect_jagged,
    operator,
    public,
    sizes,
    written,
)
from tilewright.jagged._conversions import last_offset
from tilewright.runtime.frameworks import pytorch
from tilewright.runtime.jagged import Jagged, check_indices, check_rows, is_on_host, to_host

_inverses: dict[int, tuple[Hashable, Any]] = {}
"""By the `id` of offsets that are alive: what they and their inverse were like, and the inverse."""


@public
def inverse_offsets(offsets: Any, total: int, *, trust_version: bool = False) -> Any:
    """For each of `total` values, the number of its row, or -1 if it has none.

    The result is kept, and given again until it or the offsets change. For a tensor that takes
    `trust_version`, since only its version counter can tell, and a CUDA graph does not move that.
    """
    check_indices(offsets, "offsets")
    total = as_count(total, "total")
    known, inverse = _inverses.get(id(offsets), (None, None))
    is_kept = (trust_version or isinstance(offsets, np.ndarray)) and not array_rules()
    state = _state(offsets) if is_kept else None
    if state is not None and known == (state, total, _state(inverse)):
        return inverse
    if is_on_host(offsets):
        check_rows(offsets, None, total)
    inverse = _invert(offsets, int(offsets.shape[0]).bit_length(), total=total)
    if state is not None and _state(inverse) is not None:
        if known is None:
            weakref.finalize(offsets, _inverses.pop, id(offsets), None)
        _inverses[id(offsets)] = (state, total, _state(inverse)), inverse
    return inverse


def _state(array: Any) -> Hashable:
    """Something that changes when `array` does, or `None` if there is no such thing."""
    if isinstance(array, np.ndarray):
        return array.dtype, array.tobytes()
    if not pytorch.is_tensor(array) or array.is_inference() or pytorch.is_symbolic(array):
        return None
    if pytorch.is_capturing(array):  # A graph has to compute it again for each replay.
        return None
    return array._version, array.data_ptr(), array.shape, array.stride(), pytorch.stream_of(array)


@public
def select(x: Any, rows: Any, total: int | None = None) -> Any:
    """A copy of the rows whose numbers are in the array `rows`, in that order and without gaps.

    `total` is the length of the new values. Without it, this waits to read the last new offset.
    """
    x = expect_jagged(x)
    check_indices(rows, "row numbers")
    offsets = _offsets_of(x, rows)
    total = as_count(last_offset(offsets) if total is None else total, "total")
    if is_on_host(offsets):
        check_rows(offsets, None, total)
    return Jagged._trusted(_copy_rows(x, rows, offsets, total=total), offsets, None, x.dim)


@operator
@public
def subscript(x: Jagged, key: Any) -> Any:
    """`x[rows, ...]`. Slices of the rows, and of the jagged axis, share the values."""
    rows, *rest = (key or (slice(None),)) if isinstance(key, tuple) else (key,)
    if isinstance(rows, numbers.Integral):
        return _indexed(_row(x, int(rows)), rest) if rest else _row(x, int(rows))
    if len(rest) >= x.ndim or not all(isinstance(entry, slice) for entry in rest):
        raise Error(f"after its rows, a jagged array takes up to {x.ndim - 1} slices")
    if isinstance(rows, slice):
        start, stop, _ = _checked(rows).indices(len(x))
        stop = max(start, stop)
        if (start, stop) != (0, len(x)):
            lengths = None if x.lengths is None else x.lengths[start:stop]
            x = Jagged._trusted(
                x.values, x.offsets[start : stop + (lengths is None)], lengths, x.dim
            )
    else:
        x = select(x, rows)
    if len(rest) >= x.dim and (cut := _checked(rest[x.dim - 1])) != slice(None):
        limit, rest[x.dim - 1] = symbolic.MAX_SIZE, slice(None)
        bounds = (cut.start or 0, limit if cut.stop is None else cut.stop)
        starts, lengths = _cut(x, *(max(min(int(bound), limit), -limit) for bound in bounds))
        x = Jagged._trusted(x.values, starts, lengths, x.dim)
    return x._like(_indexed(x.values, rest), x.dim) if any(e != slice(None) for e in rest) else x


def _indexed(dense: Any, key: list[Any]) -> Any:
    try:
        return dense[tuple(key)]
    except (IndexError, TypeError, ValueError) as error:
        raise Error(f"cannot index the values of a jagged array: {error}") from None


def _checked(cut: slice) -> slice:
    if cut.step not in (None, 1):
        remedy = "to pick rows, index with an array of their numbers"
        raise Error("a slice of the rows or of the jagged axis cannot have a step", remedy=remedy)
    if not all(end is None or isinstance(end, numbers.Integral) for end in (cut.start, cut.stop)):
        raise Error(f"the bounds of a slice must be integers, not {cut.start!r} and {cut.stop!r}")
    return cut


def _row(x: Jagged, row: int) -> Any:
    if not -len(x) <= row < len(x):
        raise Error(f"row {row} is out of range for a batch of {len(x)}")
    row %= len(x)
    ends = to_host(x.offsets[row : row + 2]).tolist()
    if x.lengths is not None:
        ends[1:] = [ends[0] + int(to_host(x.lengths[row : row + 1])[0])]
    check_rows(np.array(ends), None, x._total)
    return x.values[(slice(None),) * (x.dim - 1) + (slice(*ends),)]


@written(lambda offsets, _, total: [ArraySpec((total,), offsets.dtype)])
def _invert(spec: ArraySpec, _: int) -> None:
    offsets, steps = build.array("offsets", [None], spec.dtype), build.scalar("steps", dtypes.int64)
    out = build.array("out", [symbolic.variable("total")], spec.dtype)
    rows = Rows(offsets, None, symbolic.maximum(offsets.sizes[0] - 1, 0), out.sizes[0])
    at, entries = shapes.iota(out.sizes[0]), offsets.shape[0]

    def halve(step: Value, passed: Value) -> Value:
        """`passed` counts the offsets that are at most `at`, and gets one more bit."""
        more = passed + (1 << (steps - 1 - step))
        return tl.where(
            (more <= entries) & (jagged_axes.read(offsets, more - 1) <= at), more, passed
        )

    passed = build.for_loop(0, steps, 1, halve, at * 0)
    out.store(tl.where(passed < entries, passed - 1, -1))
    # The tile's elements share the rows among them.
    elements = build.from_size(symbolic.maximum(rows.total, 1))
    build.for_loop(0, entries, elements, lambda first, _: rows.check(at + first), None)


def _extents(rows: Rows, numbers: Value) -> tuple[Value, Value]:
    """`Rows.at` for a tile of rows: their starts and their lengths."""
    total = build.from_size(rows.total)
    rows.check(numbers)

    def clamped(vector: build.View, index: Value) -> Value:
        return tl.minimum(tl.maximum(jagged_axes.read(vector, index), 0), total)

    starts = clamped(rows.offsets, numbers)
    if rows.lengths is None:
        return starts, tl.maximum(clamped(rows.offsets, numbers + 1) - starts, 0)
    return starts, tl.minimum(clamped(rows.lengths, numbers), total - starts)


def _wrapped(numbers: Value, rows: Rows) -> Value:
    return tl.where(numbers < 0, numbers + build.from_size(rows.count), numbers)


@written(lambda x, *_: [ArraySpec((x.batch,), x.indices[0])] * 2)
def _cut(spec: JaggedSpec, *_: int) -> None:
    x = declare("x", spec)
    bounds = [build.scalar(name, dtypes.int64) for name in ("start", "stop")]
    outs = [
        build.array(name, [symbolic.variable("b")], spec.indices[0])
        for name in ("starts", "lengths")
    ]
    starts, lengths = _extents(x.rows, shapes.iota(outs[0].sizes[0]))
    first, last = (
        tl.minimum(tl.maximum(tl.where(n < 0, n + lengths, n), 0), lengths) for n in bounds
    )
    outs[0].store(starts + first)
    outs[1].store(tl.maximum(last - first, 0))


@written(lambda x, rows: [ArraySpec((rows.shape[0] + 1,), dtypes.int64)])
def _offsets_of(spec: JaggedSpec, picks: ArraySpec) -> None:
    x, rows = declare("x", spec), build.array("rows", [None], picks.dtype)
    out = build.array("out", [symbolic.variable("entries")], dtypes.int64)
    at = shapes.iota(out.sizes[0])
    picked = _wrapped(jagged_axes.read(rows, at - 1), x.rows)
    is_row = (picked >= 0) & (picked < build.from_size(x.rows.count))
    build.require((at == 0) | is_row, "a row number is out of range")
    out.store(tl.cumsum(tl.where(at == 0, 0, _extents(x.rows, picked)[1]), 0))


def _selected(x: JaggedSpec, *_: object, total: int) -> list[ArraySpec]:
    return [ArraySpec(x.dense(total).shape[1:], x.values.dtype)]


@written(_selected)
def _copy_rows(spec: JaggedSpec, picks: ArraySpec, offsets: ArraySpec) -> None:
    x, rows, axis = declare("x", spec), build.array("rows", [None], picks.dtype), spec.dim - 1
    total, shape = symbolic.variable("total"), sizes(x.values.ndim - 1)
    new = Rows.declare("out", (offsets.dtype, None), None, total)
    out = build.array("out", [*shape[:axis], total, *shape[axis:]], spec.values.dtype)
    new.clear_gaps(out, axis)
    with build.grid([new.count]) as (row,):
        place, source = new.at(row), x.rows.at(_wrapped(jagged_axes.read(rows, row), x.rows))
        length = new.name_length("n", row, place.length)
        place.of(out, axis, length).store(
            jagged_axes.resized(source.of(x.values, axis), axis, length)
        )
