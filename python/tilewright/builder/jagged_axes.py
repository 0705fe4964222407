"""Jagged axes: the rows that offsets cut an axis into, and arrays that have such an axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, NamedTuple, Self, TypeAlias

from tilewright.builder import shapes
from tilewright.builder.arguments import array
from tilewright.builder.casts import cast
from tilewright.builder.checks import require
from tilewright.builder.combining import reduce
from tilewright.builder.control import while_loop
from tilewright.builder.operators import binary, fill, where
from tilewright.builder.sizes import as_size, emit_size, from_size
from tilewright.builder.tracing import current
from tilewright.builder.values import Value, ValueLike, as_value
from tilewright.builder.views import View
from tilewright.core import dtypes, geometry, symbolic
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.core.symbolic import Size, maximum, minimum
from tilewright.ir import tile

SEARCH_WAYS = 32

Indices: TypeAlias = tuple[DType, DType | None]
"""The types of an array's offsets, and of its lengths if it has any."""


class Row(NamedTuple):
    """One row among `total` values, by its offsets as they were read."""

    first: Size
    last: Size
    total: Size

    @property
    def start(self) -> Size:
        return _clamped(self.first, self.total)

    @property
    def length(self) -> Size:
        length: Size = maximum(_clamped(self.last, self.total) - self.start, 0)
        return length

    def of(self, values: View, axis: int, length: "Size | None" = None) -> View:
        """This row of `values`. Its axis goes by `length`, if that is given."""
        view = values._then(geometry.Segment(axis, self.first, self.last))
        return view if length is None else renamed(view, axis, length)


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows that offsets cut `total` values into. With lengths, the offsets are only starts."""

    offsets: View
    lengths: View | None
    count: Size
    total: Size

    @classmethod
    def declare(cls, name: str, indices: Indices, batch: "Size | None", total: Size) -> Self:
        """Add the arguments `name.offsets` and `name.lengths`, and bind or check `batch`."""
        tracer, offsets = current(), array(f"{name}.offsets", [None], indices[0])
        lengths = array(f"{name}.lengths", [None], indices[1]) if indices[1] else None
        count = maximum(offsets.sizes[0] - 1, 0) if lengths is None else lengths.sizes[0]
        if batch is None:
            return cls(offsets, lengths, count, total)
        if isinstance(batch, int) or str(batch) in tracer.variables:
            has_batch = from_size(count) == from_size(as_size(batch))
            require(has_batch, f"'{name}' must have {batch} rows", at_launch=True)
        else:
            define_size(str(batch), count)
            tracer.batches.add(str(batch))
        return cls(offsets, lengths, batch, total)

    def at(self, row: Any) -> Row:
        self.check(row)
        first = as_size(read(self.offsets, row))
        if self.lengths is None:
            return Row(first, as_size(read(self.offsets, row + 1)), self.total)
        length = _clamped(as_size(read(self.lengths, row)), self.total)
        return Row(first, _clamped(first, self.total) + length, self.total)

    def check(self, row: Any) -> None:
        """Assert that a row, or each of a tile of rows, lies in the values and before the next."""
        count, total = from_size(self.count), from_size(self.total)
        first, after = read(self.offsets, row), read(self.offsets, row + 1)
        is_sound = (first >= 0) & (first <= after) & (after <= total)
        if self.lengths is not None:
            length, after = read(self.lengths, row), where(row + 1 < count, after, total)
            is_sound = (first >= 0) & (length >= 0) & (length <= after - first) & (after <= total)
        message = f"'{self.offsets.array.name}' must rise from row to row, within the values"
        require(is_sound | (row < 0) | (row >= count), message, implicit=True)

    def clear_gaps(self, values: View, axis: int) -> None:
        """Have the kernel write 0 to those of the argument `values` that are in no row."""
        vectors = [v.array.handle.arg_number for v in (self.offsets, self.lengths) if v is not None]
        gaps = tile.Gaps(axis, *vectors).to_attribute()
        current().mark_argument(values.array.handle, tile.GAPS, gaps)

    def name_length(self, name: str, row: Any, length: Size) -> Size:
        """Make `name` the length of `row`, and the label of a whole axis that long."""
        tracer = current()

        def describe() -> None:
            sizes = [emit_size(as_size(size)) for size in (row, self.count, self.total)]
            tracer.emit(tile.RaggedOp, [], [self.offsets.handle, *sizes], label=name)

        tracer.jagged_axes[name] = describe
        return define_size(name, length)


@dataclass(frozen=True)
class Shares:
    """Programs for rows: at least one for each `size` of a row's length, whatever the offsets.

    It is the scheme of `tile-tiling`, for kernels that lay out their own grid.
    """

    rows: Rows
    size: Size

    @property
    def programs(self) -> Size:
        most = symbolic.floor_div(self.rows.total, self.size) + self.rows.count
        programs: Size = most * minimum(self.rows.count, 1)
        return programs

    def first(self, row: Any) -> Value:
        """The first program of `row`, a scalar or a tile."""
        start = binary("max", read(self.rows.offsets, row), 0)
        first = binary("min", start, from_size(self.rows.total)) // from_size(self.size) + row
        return where(row > 0, first, 0)

    def of(self, program: Value) -> tuple[Value, Value, Size]:
        """A program's row, its number among the row's programs, and how many those are."""
        rows, programs = as_value(from_size(self.rows.count)), from_size(self.programs)

        # Wrong offsets could hide their row from the search.
        self.rows.check(program)

        def narrow(state: tuple[Any, Any]) -> tuple[Any, Any]:
            low, span = state
            step = (span + SEARCH_WAYS - 1) // SEARCH_WAYS
            probes = low + (shapes.iota(SEARCH_WAYS) + 1) * step
            votes = (probes < rows) & (self.first(probes) <= program)
            return low + reduce("+", cast(votes, dtypes.int32), (0,)) * step, step

        low, _ = while_loop(lambda state: state[1] > 1, narrow, (cast(0, dtypes.int64), rows))
        row = as_value(from_size(_clamped(as_size(low), maximum(self.rows.count - 1, 0))))
        first, after = self.first(row), where(row + 1 < rows, self.first(row + 1), programs)
        number, sharers = (_clamped(as_size(p - first), self.programs) for p in (program, after))
        return row, as_value(from_size(number)), maximum(sharers, 1)


class JaggedArray:
    """A batch of arrays that differ in the length of one axis. `x[row]` is a view of one."""

    def __init__(self, values: View, rows: Rows, axis: int, label: str) -> None:
        self.values, self.rows, self._axis, self._label = values, rows, axis, label

    @classmethod
    def declare(
        cls,
        name: str,
        shape: Sequence["Size | None"],
        dtype: DType,
        dim: int,
        indices: Indices,
        other: ValueLike | None = None,
    ) -> Self:
        """`shape` has the batch first, and at `dim` the name of the jagged axis."""
        if isinstance(shape[dim], int) or str(shape[dim]) in current().variables:
            raise Error(f"the jagged axis of '{name}' needs a name of its own, not {shape[dim]}")
        values = array(name, [*shape[1:dim], None, *shape[dim + 1 :]], dtype, other)
        rows = Rows.declare(name, indices, shape[0], values.sizes[dim - 1])
        return cls(values, rows, dim - 1, str(shape[dim] or f"{name}.shape[{dim}]"))

    @property
    def batch(self) -> int | Value:
        """How many rows there are."""
        return from_size(self.rows.count)

    def __getitem__(self, row: object) -> View:
        """Arrays whose jagged axes have one name must agree in the length of each row."""
        tracer, position = current(), from_size(as_size(row))
        tracer.needs_program()
        own, key = self.rows.at(position), (self._label, as_size(row))
        if known := next((scope.memo[key] for scope in tracer.scopes if key in scope.memo), None):
            expect_length(own, known, self.values.array.name)
        else:
            names = (f"{self._label}.{n}" if n else self._label for n in count())
            fresh = next(name for name in names if name not in tracer.variables)
            known = tracer.scope.memo[key] = self.rows.name_length(fresh, position, own.length)
        return own.of(self.values, self._axis, known)

    def __setitem__(self, row: object, value: ValueLike) -> None:
        self[row].store(value)


def define_size(name: str, size: Size) -> Size:
    """A variable that stands for `size`, and by which a body and `configure` know its axis."""
    tracer = current()
    tracer.variables[name] = partial(emit_size, size)
    tracer.shape_variables.add(name)
    return symbolic.variable(name)


def expect_length(row: Row, length: Size, name: str) -> None:
    message = f"the rows of '{name}' must be as long as those of the other arrays with that axis"
    require(from_size(row.length) == from_size(length), message, implicit=True)


def renamed(view: View, axis: int, size: Size) -> View:
    """`view`, with another expression for the size of one axis."""
    shape = tuple(size if a == axis else n for a, n in enumerate(view.layout.levels[0]))
    return View(view.array, view.layout.with_levels((shape,)))


def resized(view: View, axis: int, size: Size) -> View:
    """`view` with one axis cut to `size`, or padded to it with the array's fill value."""
    after = tuple(size if a == axis else 0 for a in range(view.ndim))
    longer = view._then(geometry.Pad((0,) * view.ndim, after), geometry.Segment(axis, 0, size))
    return renamed(longer, axis, size)


def read(vector: View, index: Any) -> Value:
    """Entries of a vector of offsets, as i64. One that is not there is data, and 0."""
    return cast(fill(vector[index].load(), 0), dtypes.int64)


def _clamped(offset: Size, total: Size) -> Size:
    clamped: Size = minimum(maximum(offset, 0), total)
    return clamped
