"""Finding from the data where a mask lets anything through, in a small grid that runs first.

For `doc[m] == doc[n]`, a program reads `doc[n]` once. It notes the first and the last tile with a
value between the least and the greatest of its own rows. The loop of dots then needs two scalars,
so it has no branch, and its loads are still issued ahead.
"""

import math
from collections import defaultdict
from functools import partial, reduce
from typing import NamedTuple

from tilewright.analysis.accesses import array_of, written_arguments
from tilewright.analysis.ranges import Range
from tilewright.analysis.separation import is_move
from tilewright.core.mlir import arith, ir, scf
from tilewright.core.symbolic import Size
from tilewright.ir import building, rewriting, tile
from tilewright.ir.attributes import to_attribute
from tilewright.ir.building import arithmetic, broadcast, compare, filled, select
from tilewright.ir.declare import create
from tilewright.ir.interface import Effect, effects
from tilewright.ir.types import dtype_of, element_of, integer, shape_of, with_element
from tilewright.passes.scratch import part_at
from tilewright.passes.tiling.cutting import Cutter

MIN_LENGTH = 1024
"""A shorter axis would not earn back another launch."""
WARPS, UNROLLING = 2, 8

_NEGATED = {"eq": "ne", "ne": "eq", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_LAST = Range.of_width(32).high


class _Bound(NamedTuple):
    value: ir.Value
    is_probed: ir.Value
    """Whether the axis is long enough. The host knows."""
    default: int


class Probes:
    def __init__(self, cutter: Cutter) -> None:
        self._cutter = cutter
        self._bounds: list[_Bound] = []

    def span(
        self, mask: ir.Value, answer: bool, loop: scf.ForOp, axis: str
    ) -> tuple[Size, Size] | None:
        """The iterations outside which no element of `mask` is `answer`, if a probe can tell."""
        cutter, dots = self._cutter, rewriting.walk(loop, tile.DotOp)
        is_countable = cutter.symbols.ranges.of(loop.upperBound).high <= _LAST
        if not (dots and is_countable and rewriting.is_defined_in(mask, loop)):
            return None
        room = max(_elements(value) for dot in dots for value in dot.operands) // 8
        test = _weakened(mask, answer, loop, room)
        if test is None or axis in cutter.never_empty or not _can_run_ahead(test, loop):
            return None
        emit = cutter.emitter(loop)
        length, least = emit.size(cutter.sizes[axis]), emit.size(MIN_LENGTH)
        length = length if rewriting.is_on_host(length.value) else least
        is_long = emit.compare("sge", length, least).value
        with rewriting.before(loop):
            found = _scan(test, loop)
            self._bounds += map(_Bound, found, (is_long, is_long), (0, _LAST))
            first, end = (rewriting.emit("arith.extsi", integer(64), bound) for bound in found)
        return cutter.symbols.size(first), cutter.symbols.size(end)

    def run_ahead(self) -> None:
        """Move the probes that are used to grids of their own. Tiling has to be complete."""
        by_program = defaultdict(list)
        for bound in self._bounds:
            if any(rewriting.is_used(use.owner.result) for use in bound.value.uses):
                *_, grid, _ = rewriting.ancestors(bound.value.owner)
                by_program[grid.program].append(bound)
        for program, bounds in by_program.items():
            with bounds[0].value.location:
                _run_ahead(program.owner, bounds)


def unmasked(value: ir.Value) -> ir.Value:
    """A tile with all the values of `value`, and perhaps more."""
    while isinstance(value.owner, tile.MaskOp) or is_move(value.owner):
        value = value.owner.operands[0]
    return value


def extreme(user: ir.OpView, value: ir.Value, combiner: str) -> ir.Value:
    with rewriting.before(user):
        while shape_of(value.type):
            value = building.reduce(combiner, value, 0)
    return value


def _elements(value: ir.Value) -> int:
    return math.prod(shape_of(value.type))


def _weakened(mask: ir.Value, answer: bool, loop: scf.ForOp, room: int) -> ir.Value | None:
    """A tile of at most `room` elements, one of which is true if one of `mask` is `answer`."""
    op, end = mask.owner, rewriting.terminator(loop.body)
    if _elements(mask) <= room:
        loads = (v for v in rewriting.sources_of([mask]) if isinstance(v.owner, tile.LoadOp))
        if not any(rewriting.is_defined_in(value, loop) for value in loads):
            return None
        with rewriting.before(end):
            return mask if answer else arithmetic("xori", mask, 1)
    if not isinstance(op, arith.CmpIOp) or element_of(op.lhs.type) == integer(1):
        return None
    name = arith.CmpIPredicate(op.predicate.value).name
    sign, relation = name[:-2] or "s", name[-2:] if answer else _NEGATED[name[-2:]]
    moving, steady = map(unmasked, op.operands)
    if rewriting.is_defined_in(steady, loop):
        moving, steady, relation = steady, moving, _MIRRORED.get(relation, relation)
    if relation == "ne" or rewriting.is_defined_in(steady, loop) or _elements(moving) > room:
        return None
    tests = []
    with rewriting.before(end):
        for part in ("le", "ge") if relation == "eq" else (relation,):
            limit = extreme(loop, steady, f"{'max' if part[0] == 'l' else 'min'}{sign}i")
            tests.append(compare(sign + part, moving, broadcast(limit, moving)))
        return reduce(partial(arithmetic, "andi"), tests)


def _can_run_ahead(test: ir.Value, loop: scf.ForOp) -> bool:
    *branches, grid, kernel = rewriting.ancestors(loop)
    sources = rewriting.sources_of([test, *(v for op in (loop, *branches) for v in op.operands)])
    ops = [value.owner for value in sources if not isinstance(value.owner, ir.Block)]
    written = written_arguments(kernel)
    return (
        len(grid.operands) > 0
        and all(isinstance(op, scf.IfOp) for op in branches)
        and sources.isdisjoint(list(loop.body.arguments)[1:])
        and not any(isinstance(op, tile.DotOp | tile.AtomicOp | scf.ForOp) for op in ops)
        and not any(isinstance(op, tile.LoadOp) and array_of(op) in written for op in ops)
    )


def _scan(test: ir.Value, loop: scf.ForOp) -> list[ir.Value]:
    """The first iteration of `loop` in which `test` has a true element, and one past the last."""
    type, needed = with_element(test.type, integer(32)), rewriting.sources_of([test])
    probe = scf.ForOp(*list(loop.operands)[:3], [filled(type, _LAST), filled(type, 0)])
    probe.attributes["tt.loop_unroll_factor"] = ir.IntegerAttr.get(integer(32), UNROLLING)
    copies = {loop.induction_variable: probe.induction_variable}
    with ir.InsertionPoint(probe.body):
        for op in (op for op in loop.body.operations if not needed.isdisjoint(op.results)):
            copies.update(zip(op.results, building.clone(op, {}).results, strict=True))
        first, end = probe.inner_iter_args
        at = broadcast(rewriting.emit("arith.trunci", integer(32), probe.induction_variable), first)
        nexts = (arithmetic("minsi", first, at), first), (arithmetic("addi", at, 1), end)
        scf.YieldOp([select(test, *pair) for pair in nexts])
    rewriting.substitute(probe, copies)
    return [*map(partial(extreme, loop), probe.results, ("minsi", "maxsi"))]


def _run_ahead(grid: tile.GridOp, bounds: list[_Bound]) -> None:
    ahead, number = (
        grid.operation.clone(ir.InsertionPoint(grid)).opview,
        partial(filled, integer(64)),
    )
    ahead.attributes["warps"] = to_attribute(WARPS)
    twins = dict(zip(rewriting.values_in(grid), rewriting.values_in(ahead), strict=True))
    for op in reversed(rewriting.walk(ahead)):
        if Effect.WRITE in effects(op) and not len(op.regions):
            with rewriting.before(op):
                rewriting.replace(op, [filled(result, 0) for result in op.results])
            op.erase()
    with ir.InsertionPoint(ahead):
        sizes = [*grid.operands, number(len(bounds))]
        type = tile.ViewType.of(dtype_of(integer(32)), [["?"] * len(sizes)])
        scratch = create(tile.AllocOp, [type], sizes).result
        is_needed = reduce(partial(arithmetic, "ori"), (bound.is_probed for bound in bounds))
        ahead.operands[0] = select(is_needed, sizes[0], number(0))
    for slot, (value, is_probed, default) in enumerate(bounds):
        with ir.InsertionPoint.after(twins[value].owner):
            place = part_at(scratch, [*ahead.program.arguments, number(slot)])
            tile.StoreOp(place, twins[value], [])
        with ir.InsertionPoint.after(value.owner):
            place = part_at(scratch, [*grid.program.arguments, number(slot)])
            load = tile.LoadOp(value.type, place, [], mask=is_probed, other=filled(value, default))
        value.replace_all_uses_with(load.tile)
