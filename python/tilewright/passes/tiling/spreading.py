"""A grid over jagged rows as a grid over their tiles, which the host sizes without reading them.

The tiles of row `r` get the programs from `starts[r] // tile + r` on, and those of row 0 from 0 on.
That number rises with `r`, and by at least the row's count of tiles. So `total // tile + rows`
programs cover every row, few of them are idle, and a program can search for its row.
"""

from collections.abc import Collection, Mapping

from tilewright.analysis.axes import Axis, labels_of
from tilewright.core.mlir import func, ir, scf
from tilewright.ir import building, rewriting, tile
from tilewright.ir.building import arithmetic
from tilewright.ir.declare import create
from tilewright.ir.rewriting import emit
from tilewright.ir.types import integer, scalar_type, tile_type, with_element

WAYS = 32
"""Of the search. A warp reads that many starts at once, so 1024 rows cost two loads' latency."""


def spread_rows(
    kernel: func.FuncOp,
    axes: Mapping[str, Axis],
    tiles: Mapping[str, int],
    resident: Collection[str],
) -> dict[str, ir.Value]:
    """Use up each `tile.ragged`. For each axis that is now in the grid, give a program's tile."""
    own_tiles = {}
    for op in rewriting.walk(kernel, tile.RaggedOp):
        label = op.label.value
        is_used = label in labels_of(rewriting.values_in(op.parent.opview))
        if axes[label].is_parallel and is_used and label not in resident:
            (axis,) = (a for a in rewriting.walk(kernel, tile.AxisOp) if a.label == op.label)
            own_tiles[label] = _spread(op, axis.size, tiles[label])
        op.erase()
    return own_tiles


def _spread(op: tile.RaggedOp, length: ir.Value, size: int) -> ir.Value:
    grid, position, rows = op.parent.opview, op.row, op.rows
    with rewriting.before(grid):
        programs = arithmetic("addi", arithmetic("floordivsi", op.total, size), rows)
        grid.operands[position.arg_number] = arithmetic(
            "muli", programs, arithmetic("minsi", rows, 1)
        )
    uses = [(use.owner, use.operand_number) for use in position.uses]
    ops = list(grid.program.operations)
    _check_every_row(op)
    with ir.InsertionPoint.at_block_begin(grid.program), op.location:
        row = _search(op, position, size)
        first = arithmetic("muli", _first_program(op, row, size), arithmetic("minsi", row, 1))
        index = arithmetic("maxsi", arithmetic("subi", position, first), 0)
        index = arithmetic("minsi", index, arithmetic("floordivsi", op.total, size))
    for user, number in uses:
        user.operands[number] = row
    with rewriting.before(op):
        busy = scf.IfOp(building.compare("slt", arithmetic("muli", index, size), length))
    rewriting.move_ops(ops[ops.index(op) + 1 :], busy.then_block)
    with ir.InsertionPoint(busy.then_block), op.location:
        scf.YieldOp([])
    return index


def _check_every_row(op: tile.RaggedOp) -> None:
    """Have program `p` repeat the assertions of row `p`, which wrong offsets hide from a search.

    It reads for them first and tests last, so that it does not wait.
    """
    program = op.operation.block
    ops = list(program.operations)
    prelude = ops[: ops.index(op)]
    checks = [check for check in prelude if isinstance(check, tile.AssertOp)]
    needed = rewriting.sources_of(check.condition for check in checks)
    with ir.InsertionPoint.at_block_begin(program), op.location:
        copies = {op.row: arithmetic("minsi", op.row, arithmetic("subi", op.rows, 1))}
        for source in (source for source in prelude if not needed.isdisjoint(source.results)):
            copy = building.clone(source, {})
            for user in (copy, *rewriting.walk(copy)):
                for at, value in enumerate(user.operands):
                    user.operands[at] = copies.get(value, value)
            copies.update(zip(source.results, copy.results, strict=True))
    for check in checks:
        with ir.InsertionPoint(program), check.location:
            building.clone(check, {0: copies.get(check.condition, check.condition)})


def _search(op: tile.RaggedOp, program: ir.Value, size: int) -> ir.Value:
    """The last row whose first program is at most `program`, or else row 0."""
    i64 = integer(64)
    loop = scf.WhileOp([i64, i64], [building.filled(i64, 0), op.rows])
    head, body = (region.blocks.append(i64, i64) for region in loop.regions)
    with ir.InsertionPoint(head):
        is_open = building.compare("sgt", head.arguments[1], building.filled(i64, 1))
        scf.ConditionOp(is_open, list(head.arguments))
    with ir.InsertionPoint(body):
        low, span = body.arguments
        step = arithmetic("shrsi", arithmetic("addi", span, WAYS - 1), WAYS.bit_length() - 1)
        elements = create(tile.IotaOp, [tile_type([WAYS], i64)]).result
        probes = arithmetic("addi", arithmetic("muli", arithmetic("addi", elements, 1), step), low)
        is_row = building.compare("slt", probes, building.broadcast(op.rows, probes))
        firsts = _first_program(op, probes, size)
        is_passed = building.compare("sle", firsts, building.broadcast(program, probes))
        votes = emit(
            "arith.extui", tile_type([WAYS], integer(32)), arithmetic("andi", is_row, is_passed)
        )
        passed = emit("arith.extsi", i64, building.reduce("addi", votes, 0))
        scf.YieldOp([arithmetic("addi", low, arithmetic("muli", passed, step)), step])
    return arithmetic(
        "maxsi", arithmetic("minsi", loop.results[0], arithmetic("subi", op.rows, 1)), 0
    )


def _first_program(op: tile.RaggedOp, row: ir.Value, size: int) -> ir.Value:
    type = with_element(row.type, scalar_type(op.starts.type.dtype))
    segments = ir.DenseI32ArrayAttr.get([1, 1, 0, 0])
    start = create("tile.load", [type], [op.starts, row], operandSegmentSizes=segments).result
    # A row that does not exist starts at 0, and leaves the program no condition to carry.
    start = create(tile.FillOp, [type], [start, building.filled(type, 0)]).result
    start = start if type == row.type else emit("arith.extsi", row.type, start)
    start = arithmetic("minsi", arithmetic("maxsi", start, 0), op.total)
    return arithmetic("addi", arithmetic("floordivsi", start, size), row)
