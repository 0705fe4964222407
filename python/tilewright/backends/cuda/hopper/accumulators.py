"""Which additions the tensor cores make."""

from tilewright.core.mlir import arith, ir
from tilewright.ir import building, rewriting, tile
from tilewright.ir.constants import constant_value
from tilewright.ir.types import dtype_of


def is_fp8(dot: tile.DotOp) -> bool:
    return dtype_of(dot.lhs.type).is_float and dtype_of(dot.lhs.type).bits == 8


def place_accumulators(grid: tile.GridOp) -> None:
    """A dot takes over the addition after it. One of fp8 adds in too few bits, and gives it up."""
    for dot in rewriting.walk(grid, tile.DotOp):
        users, is_plain = list(dot.tile.uses), constant_value(dot.accumulator) == 0
        if is_fp8(dot) and not is_plain:
            with rewriting.before(dot):
                product = building.clone(dot, {2: building.filled(dot.tile, 0)}).result
                rewriting.replace(dot, [building.apply("arith.addf", dot.accumulator, product)])
            dot.erase()
        elif is_plain and not is_fp8(dot) and len(users) == 1:
            add, position = users[0].owner, users[0].operand_number
            is_addition = isinstance(add, arith.AddFOp | arith.AddIOp)
            is_near = add.operation.block == dot.operation.block
            if is_addition and is_near and _is_total(add.operands[1 - position]):
                dot.move_before(add)
                dot.operands[2] = add.operands[1 - position]
                rewriting.replace(add, [dot.tile])
                add.erase()


def _is_total(value: ir.Value) -> bool:
    """Anything else, such as a bias, would keep the dot waiting."""
    return isinstance(value.owner, ir.Block | tile.DotOp)
