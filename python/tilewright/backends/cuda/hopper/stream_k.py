"""Stream-K: the programs that the last wave of tiles would leave idle share those tiles' loops.

Each tile of that wave is cut into equal parts, so that programs still read the same operands at the
same time. The program with the last part adds the others' sums, always in one order, and does the
epilogue. It waits only for programs that started before it and that never wait themselves.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import TypeAlias

from tilewright.analysis.cost.specialized import ITERATIONS_IN_A_PART, MAX_PARTS
from tilewright.backends.cuda.hopper.legality import is_persistent, refusal
from tilewright.backends.cuda.hopper.overlap import only_adds, writes_nothing
from tilewright.core.mlir import arith, ir, scf
from tilewright.ir import rewriting, tile
from tilewright.ir.building import apply, arithmetic, broadcast, ceil_div, compare, filled, select
from tilewright.ir.constants import constant, constant_value
from tilewright.ir.declare import create
from tilewright.ir.types import dtype_of, integer, shape_of, tile_type

Values: TypeAlias = list[ir.Value]

_POSTED = 0x5D3A_91C4_7BE2_680F
"""A flag's value from when its sums are stored until they are claimed. Scratch is never cleared,
so this is a pattern that nothing else leaves in memory."""

_RUN = 8
"""The columns that neighbouring threads hold. Sums are stored in strips of this width."""


@dataclass(frozen=True)
class StreamK:
    body: ir.Block
    """That of the loop whose first results are the sums."""
    groups: int
    shared_tiles: ir.Value
    place: ir.Value
    """Which of the shared tiles this is."""
    part: ir.Value
    is_last: ir.Value
    sums: Values
    """A pointer to scratch for each of the loop's results."""
    flags: ir.Value

    @staticmethod
    def apply_to(grid: tile.GridOp, groups: int) -> "StreamK":
        """Make the persistent loop run over parts of tiles. `exchange` must join their sums."""
        tiles, loop = _loops(grid)
        (start, stop, step), (_, total, programs) = loop.operands[:3], tiles.operands[:3]
        with rewriting.before(grid):
            count = arithmetic("maxsi", ceil_div(arithmetic("subi", stop, start), step), 0)
            count = _as(total.type, count)
            rest = arithmetic("remsi", total, programs)
            whole, shared = arithmetic("subi", total, rest), arithmetic("maxsi", rest, 1)
            worthwhile = arithmetic("divsi", count, ITERATIONS_IN_A_PART)
            parts = arithmetic("minsi", arithmetic("divsi", programs, shared), worthwhile)
            parts = arithmetic("maxsi", arithmetic("minsi", parts, MAX_PARTS), 1)
            items = arithmetic("addi", whole, arithmetic("muli", rest, parts))
            grid.operands[0] = _as(integer(64), arithmetic("minsi", items, programs))
            slots = _as(integer(64), arithmetic("muli", rest, arithmetic("subi", parts, 1)))
            ends = list(rewriting.terminator(loop.body).operands)[: _count_sums(loop)]
            sums = [_scratch(slots, end.type, 1 if _has_rows(end) else groups) for end in ends]
            flags = _scratch(slots, integer(64), groups)
        tiles.operands[1] = items
        item = tiles.induction_variable
        uses = [(use.owner, use.operand_number) for use in item.uses]
        with ir.InsertionPoint.at_block_begin(tiles.body):
            is_whole = compare("slt", item, whole)
            beyond = arithmetic("maxsi", arithmetic("subi", item, whole), 0)
            place, part = (arithmetic(name, beyond, shared) for name in ("remsi", "divsi"))
            number = select(is_whole, item, arithmetic("addi", whole, place))
            ways = select(is_whole, filled(parts, 1), parts)
            is_last = compare("eq", following := arithmetic("addi", part, 1), ways)
            length = ceil_div(count, ways)
            for position, at in enumerate((part, following)):
                done = _as(step.type, arithmetic("minsi", arithmetic("muli", at, length), count))
                bound = arithmetic("addi", start, arithmetic("muli", done, step))
                loop.operands[position] = bound
        for user, position in uses:
            user.operands[position] = number
        _guard_epilogue(loop, is_last)
        return StreamK(loop.body, groups, shared, place, part, is_last, sums, flags)

    def exchange(self, sums: Values, own: Callable[[ir.Value], ir.Value], group: int) -> Values:
        """Post one group's `sums`, or add the other parts' to them. `own` gives its scalars."""
        place, part, is_last = map(own, (self.place, self.part, self.is_last))

        def slot_of(part: ir.Value) -> ir.Value:
            slot = arithmetic("addi", arithmetic("muli", part, self.shared_tiles), place)
            return arithmetic("addi", arithmetic("muli", slot, self.groups), group)

        posting = scf.IfOp(arithmetic("xori", is_last, 1))
        with ir.InsertionPoint(posting.then_block):
            slot = slot_of(part)
            for pointer, value in zip(self.sums, sums, strict=True):
                tile.StoreOp(pointer, value, [_offsets(slot, value)])
            create(tile.BarrierOp)
            self._swap_flag(slot, _POSTED, "release")
            scf.YieldOp([])
        zero, one = filled(part, 0), filled(part, 1)
        others = scf.ForOp(zero, select(is_last, part, zero), one, sums)
        with ir.InsertionPoint(others.body):
            self._claim(slot := slot_of(others.induction_variable))
            totals = zip(self.sums, others.inner_iter_args, strict=True)
            scf.YieldOp([_plus_stored(total, pointer, slot) for pointer, total in totals])
        return list(others.results)

    def _claim(self, slot: ir.Value) -> None:
        spin = scf.WhileOp([], [])
        with ir.InsertionPoint(spin.before.blocks.append()):
            seen = self._swap_flag(slot, 0, "acquire")
            scf.ConditionOp(compare("ne", seen, filled(seen, _POSTED)), [])
        with ir.InsertionPoint(spin.after.blocks.append()):
            scf.YieldOp([])

    def _swap_flag(self, slot: ir.Value, value: int, ordering: str) -> ir.Value:
        new, kind = constant(integer(64), value), ir.StringAttr.get("xchg")
        swap = tile.AtomicOp(new.type, self.flags, new, [slot], kind)
        swap.attributes["ordering"] = ir.StringAttr.get(ordering)
        return swap.previous


def _loops(grid: tile.GridOp) -> tuple[scf.ForOp, scf.ForOp]:
    """The persistent loop, and the loop of dots in it."""
    dots = rewriting.walk(grid, tile.DotOp)
    nest, *others = {
        tuple(takewhile(lambda op: op != grid, rewriting.ancestors(dot))) for dot in dots
    }
    if others or [type(op) for op in nest] != [scf.ForOp] * 2:
        raise refusal(dots[-1], "stream-K needs a persistent program with all its dots in one loop")
    loop, tiles = nest
    if not all(map(rewriting.is_on_host, loop.operands[:3])):
        raise refusal(loop, "stream-K needs a loop of the same length in every program")
    if not is_persistent(tiles):
        raise refusal(tiles, "stream-K needs a persistent program")
    sums = range(_count_sums(loop))
    if not all(constant_value(loop.operands[3 + at]) == 0 and only_adds(loop, at) for at in sums):
        raise refusal(loop, "stream-K needs a loop that only adds up, from zero")
    ops = list(tiles.body.operations)
    if not all(map(writes_nothing, ops[: ops.index(loop) + 1])):
        raise refusal(loop, "stream-K needs a program that writes only after its loop")
    return tiles, loop


def _count_sums(loop: scf.ForOp) -> int:
    """Its last results may say whether its indices were in range. Each part checks its own."""
    results = list(loop.results)
    while results and _is_check(results[-1]):
        results.pop()
    return len(results)


def _is_check(result: ir.Value) -> bool:
    loop, at = result.owner, result.result_number
    step = rewriting.terminator(loop.body).operands[at].owner
    variable = loop.inner_iter_args[at]
    only_ands = isinstance(step, arith.AndIOp) and [use.owner for use in variable.uses] == [step]
    return only_ands and all(isinstance(use.owner, tile.AssertOp) for use in result.uses)


def _guard_epilogue(loop: scf.ForOp, condition: ir.Value) -> None:
    *ops, end = loop.operation.block.operations
    with rewriting.before(end):
        branch = scf.IfOp(condition)
    checks = {use.owner for held in list(loop.results)[_count_sums(loop) :] for use in held.uses}
    epilogue = [op for op in ops[ops.index(loop) + 1 :] if op not in checks]
    rewriting.move_ops(epilogue, branch.then_block)
    with ir.InsertionPoint(branch.then_block):
        scf.YieldOp([])


def _has_rows(value: ir.Value) -> bool:
    """Then each group holds only a share of it."""
    return any(isinstance(source.owner, tile.DotOp) for source in rewriting.sources_of([value]))


def _scratch(slots: ir.Value, like: ir.Type, copies: int) -> ir.Value:
    size = arithmetic("muli", slots, math.prod(shape_of(like)) * copies)
    array = create(tile.AllocOp, [tile.ViewType.of(dtype_of(like), [["?"]])], [size]).result
    return create(tile.AddressOp, [tile.PointerType.get(array.type.element)], [array]).result


def _offsets(slot: ir.Value, like: ir.Value) -> ir.Value:
    shape = shape_of(like.type)
    offsets = broadcast(arithmetic("muli", slot, math.prod(shape)), shape)
    for axis, size in enumerate(shape):
        at = create(tile.IotaOp, [tile_type([size], slot.type)]).result
        if axis == 1:
            strip = arithmetic("muli", arithmetic("divui", at, _RUN), _RUN * shape[0])
            at = arithmetic("addi", strip, arithmetic("remui", at, _RUN))
        elif len(shape) == 2:
            at = arithmetic("muli", at, min(_RUN, shape[1]))
        offsets = arithmetic("addi", offsets, broadcast(at, shape, [axis]))
    return offsets


def _plus_stored(total: ir.Value, pointer: ir.Value, slot: ir.Value) -> ir.Value:
    stored = tile.LoadOp(total.type, pointer, [_offsets(slot, total)]).tile
    return apply("arith.addf" if dtype_of(total.type).is_float else "arith.addi", total, stored)


def _as(type: ir.Type, value: ir.Value) -> ir.Value:
    if type == value.type:
        return value
    return (arith.ExtSIOp if type.width > value.type.width else arith.TruncIOp)(type, value).result
