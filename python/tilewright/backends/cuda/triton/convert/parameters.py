"""How a device function gets the values that its grid takes from the host."""

from collections.abc import Iterator

from tilewright.analysis.ranges import Range, Ranges
from tilewright.backends.cuda.triton.convert.lowering import Lowering
from tilewright.core import dtypes
from tilewright.core.dtypes import DType
from tilewright.core.mlir import arith, ir
from tilewright.ir import tile, tt
from tilewright.ir.constants import constant
from tilewright.ir.locations import error_at
from tilewright.ir.rewriting import values_in, walk
from tilewright.ir.types import (
    dtype_of,
    integer,
    scalar_type,
    shape_of,
    with_element,
)

_HOST_ONLY = tile.AddressOp | tile.DescribeOp | tile.SizeOp | tile.StrideOp | tile.MultiprocessorsOp


class Parameters:
    """Scalars, pointers and descriptors are passed. Constants and tiles are made again."""

    def __init__(self, grid: tile.GridOp, ranges: Ranges) -> None:
        self._ranges = ranges
        self.passed: list[ir.Value] = []
        self._known: list[ir.Value] = []
        self._repeated: list[ir.OpView] = []
        for op in walk(grid, _HOST_ONLY):
            if all(map(tile.is_array, op.operands)):
                op.move_before(grid)
        self._seen = set(values_in(grid))
        for op in walk(grid):
            self._capture_operands(op)
        self.types = [_device_type(value.type) for value in self.passed]
        self.hints = [dict(self._hints(value)) for value in self.passed]

    def repeat(self, lowering: Lowering) -> None:
        """Build the values that are not passed."""
        numbers = [constant(value.type, self._ranges.of(value).low) for value in self._known]
        lowering.define(self._known, numbers)
        lowering.lower(self._repeated)

    def _capture_operands(self, op: ir.OpView) -> None:
        for value in op.operands:
            if value in self._seen:
                continue
            self._seen.add(value)
            owner = value.owner
            if isinstance(value.type, tile.ViewType):
                raise error_at(op, "a GPU cannot take a view", "run tile-lower-views first")
            if isinstance(owner, arith.ConstantOp) or shape_of(value.type):
                if isinstance(owner, ir.Block | tile.AccessOp) or owner.regions:
                    raise error_at(op, "this tile is made on the host", "make it inside the grid")
                self._seen.update(owner.results)
                self._capture_operands(owner)
                self._repeated.append(owner)
            elif (bounds := self._range(value)) and bounds.low == bounds.high:
                self._known.append(value)
            else:
                self.passed.append(value)

    def _range(self, value: ir.Value) -> Range | None:
        return self._ranges.of(value) if isinstance(value.type, ir.IntegerType) else None

    def _hints(self, value: ir.Value) -> Iterator[tuple[str, ir.Attribute]]:
        """Triton vectorises no access without these."""
        multiple = 1
        if isinstance(value.owner, tile.AddressOp):
            multiple = Range.exactly(tile.ArrayFacts.of(value.owner.array).alignment).multiple
        elif bounds := self._range(value):
            multiple = bounds.multiple
        if multiple > 1:
            yield "tt.divisibility", tt.i32_attribute(multiple)


def stored_type(dtype: DType) -> ir.Type:
    """How memory holds an element. A bool takes a byte."""
    return integer(8) if dtype == dtypes.bool_ else scalar_type(dtype)


def _device_type(type: ir.Type) -> ir.Type:
    if isinstance(type, tile.PointerType):
        return tt.PointerType.get(stored_type(type.dtype))
    if isinstance(type, tile.DescriptorType):
        box = type.tile_type
        return tt.DescriptorType.get(with_element(box, stored_type(dtype_of(box))))
    return type
