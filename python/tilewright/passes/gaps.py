"""`tile-clear-gaps`: the values of a jagged result that lie outside all rows become 0.

Usually there are none, and only the device can tell. So the programs that write the rows look at
the offsets, and share whatever is left to clear.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce

from tilewright.analysis.accesses import array_of
from tilewright.core.mlir import func, ir, scf
from tilewright.ir import building, rewriting, tile
from tilewright.ir.building import arithmetic
from tilewright.ir.declare import create
from tilewright.ir.types import integer, scalar_type, tile_type
from tilewright.passes.base import Pass

TILE_SIZE = 256


class ClearGaps(Pass, name="tile-clear-gaps"):
    """Write zeros outside the rows of each array that has `tile.gaps`, with no further launch."""

    def _has_work(self, module: ir.Operation) -> bool:
        return any(tile.Gaps.of(a) for kernel in tile.kernels(module) for a in kernel.arguments)

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        for array in kernel.arguments:
            if gaps := tile.Gaps.of(array):
                _Clearing(kernel, array, gaps).emit()
        tile.remove_argument_attribute(kernel, tile.GAPS)


class _Clearing:
    def __init__(self, kernel: func.FuncOp, array: ir.Value, gaps: tile.Gaps) -> None:
        self.kernel, self.array, self.axis = kernel, array, gaps.axis
        self.offsets = kernel.arguments[gaps.offsets]
        self.lengths = None if gaps.lengths is None else kernel.arguments[gaps.lengths]
        with ir.InsertionPoint.at_block_begin(kernel.entry_block):
            self.sizes = [_size(array, axis) for axis in range(len(array.type.levels[0]))]
            self.total = self.sizes[self.axis]
            self.last_entry = arithmetic("subi", _size(self.lengths or self.offsets, 0), 1)

    def emit(self) -> None:
        grid = self._grid()
        with ir.InsertionPoint.at_block_begin(grid.program):  # No program waits for these.
            head = self._start(_number(0))
            tail = arithmetic("maxsi", self._end(self.last_entry), head)
        with ir.InsertionPoint(grid.program):
            program, programs = _number(0), _number(1)
            for position, count in zip(grid.program.arguments, grid.operands, strict=True):
                program = arithmetic("addi", arithmetic("muli", program, count), position)
                programs = arithmetic("muli", programs, count)
            # Going round the end of the values, the tail and the head are one gap.
            self._clear(tail, arithmetic("addi", self.total, head), program, programs)
            if self.lengths is not None:
                with _loop(program, self.last_entry, programs) as row:
                    after = self._start(arithmetic("addi", row, 1))
                    self._clear(self._end(row), after, _number(0), _number(1))

    def _grid(self) -> tile.GridOp:
        """The last that writes the array, unless an empty batch or axis may leave it idle."""
        arrays = [a for a in self.kernel.arguments if isinstance(a.type, tile.ViewType)]
        is_idle = any(0 in tile.ArrayFacts.of(array).sizes for array in arrays) or (
            self.lengths is None and tile.ArrayFacts.of(self.offsets).sizes == (1,)
        )
        for grid in [] if is_idle else reversed(rewriting.walk(self.kernel, tile.GridOp)):
            if self.array.arg_number in map(array_of, rewriting.walk(grid, tile.StoreOp)):
                return grid  # type: ignore[no-any-return]
        with rewriting.before(rewriting.terminator(self.kernel.entry_block)):
            elements = arithmetic("addi", _product(self.sizes), TILE_SIZE - 1)
            return tile.GridOp.over([arithmetic("floordivsi", elements, TILE_SIZE)])

    def _start(self, row: ir.Value) -> ir.Value:
        return arithmetic("minsi", _entry(self.offsets, row), self.total)

    def _end(self, row: ir.Value) -> ir.Value:
        """With no lengths, `row` is the place of its end among the offsets."""
        if self.lengths is None:
            return self._start(row)
        length = arithmetic("minsi", _entry(self.lengths, row), self.total)
        return arithmetic("minsi", arithmetic("addi", self._start(row), length), self.total)

    def _clear(self, start: ir.Value, stop: ir.Value, share: ir.Value, shares: ir.Value) -> None:
        """One of several equal shares of the values from `start` to `stop`."""
        shape = list(self.sizes)
        shape[self.axis] = arithmetic("maxsi", arithmetic("subi", stop, start), 0)
        count = _product(shape)
        with _loop(
            arithmetic("muli", share, TILE_SIZE), count, arithmetic("muli", shares, TILE_SIZE)
        ) as first:
            rest = arithmetic(
                "addi", create(tile.IotaOp, [tile_type([TILE_SIZE], integer(64))]).result, first
            )
            mask, indices = building.compare("slt", rest, building.broadcast(count, rest)), []
            for size in reversed(shape[1:]):
                indices.append(arithmetic("remsi", rest, divisor := arithmetic("maxsi", size, 1)))
                rest = arithmetic("divsi", rest, divisor)
            indices = [rest, *reversed(indices)]
            place = arithmetic("addi", indices[self.axis], start)
            wraps = building.compare("sge", place, building.broadcast(self.total, place))
            indices[self.axis] = building.select(
                wraps, arithmetic("subi", place, self.total), place
            )
            zeros = building.filled(tile_type([TILE_SIZE], scalar_type(self.array.type.dtype)), 0)
            segments = ir.DenseI32ArrayAttr.get([1, 1, len(indices), 1])
            operands = [self.array, zeros, *indices, mask]
            create("tile.store", [], operands, operandSegmentSizes=segments, disjoint=None)


@contextmanager
def _loop(start: ir.Value, stop: ir.Value, step: ir.Value) -> Iterator[ir.Value]:
    loop = scf.ForOp(start, stop, step)
    with ir.InsertionPoint(loop.body):
        yield loop.induction_variable
        scf.YieldOp([])


def _entry(vector: ir.Value, index: ir.Value) -> ir.Value:
    """As an i64. One that is negative, or not there, is 0."""
    type, segments = scalar_type(vector.type.dtype), ir.DenseI32ArrayAttr.get([1, 1, 0, 0])
    entry = create("tile.load", [type], [vector, index], operandSegmentSizes=segments).result
    entry = create(tile.FillOp, [type], [entry, building.filled(type, 0)]).result
    entry = entry if type == index.type else rewriting.emit("arith.extsi", index.type, entry)
    return arithmetic("maxsi", entry, 0)


def _size(array: ir.Value, axis: int) -> ir.Value:
    return create(tile.SizeOp, [integer(64)], [array], axis=axis).result


def _number(number: int) -> ir.Value:
    return building.filled(integer(64), number)


def _product(sizes: list[ir.Value]) -> ir.Value:
    return reduce(lambda a, b: arithmetic("muli", a, b), sizes)
