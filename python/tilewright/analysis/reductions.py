"""The ops that end a whole axis, and which of them can share a pass over it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.core.mlir import arith, ir, math
from tilewright.ir import tile
from tilewright.ir.attributes import from_attribute
from tilewright.ir.constants import constant_value
from tilewright.ir.rewriting import is_elementwise, sources_of, walk
from tilewright.ir.types import shape_of


def ended_axis(op: ir.OpView) -> str | None:
    """The whole axis that a loop could accumulate `op` over."""
    match op:
        case tile.ReduceOp():
            extent = shape_of(op.source.type)[op.axis.value]
        case tile.ReduceWithOp() if has_plain_body(op):
            extent = shape_of(op.operands[0].type)[op.axis.value]
        case tile.DotOp():
            extent = shape_of(op.lhs.type)[-1]
        case _:
            return None
    return extent if isinstance(extent, str) else None


def scanned_axis(op: ir.OpView) -> str | None:
    extent = shape_of(op.tile.type)[op.axis.value] if isinstance(op, tile.ScanOp) else None
    return extent if isinstance(extent, str) else None


def has_plain_body(op: tile.CustomCombinerOp) -> bool:
    """Whether the combiner would work on tiles as it does on scalars."""
    return all(is_elementwise(inner) or isinstance(inner, tile.YieldOp) for inner in walk(op))


class Link(NamedTuple):
    """An op that the weights pass through, as its operand number `position`."""

    op: ir.OpView
    position: int
    is_late: bool = False
    """Whether it scales them by something that is known only after the maximum."""


@dataclass(frozen=True)
class Follower:
    """A sum or a dot that is proportional to the weights."""

    op: tile.ReduceOp | tile.DotOp
    chain: tuple[Link, ...]
    operand: int


@dataclass(frozen=True)
class Rescaling:
    """`exp(x - shift)`, where the shift comes from the maximum of `x` along a whole axis.

    Any shift gives the same sums up to a factor, so a loop can use the maximum so far.
    """

    peak: tile.ReduceOp
    shift: tile.BroadcastOp
    weights: ir.OpView
    followers: tuple[Follower, ...]


def rescalings(program: ir.OpView) -> Iterator[Rescaling]:
    for weights in walk(program, math.ExpOp):
        difference = weights.operands[0].owner
        if not isinstance(difference, arith.SubFOp):
            continue
        logits, shift = difference.lhs, difference.rhs.owner
        narrow = logits.owner.operands[0] if isinstance(logits.owner, arith.ExtFOp) else logits
        for peak in (use.owner for value in dict.fromkeys((logits, narrow)) for use in value.uses):
            is_peak = isinstance(peak, tile.ReduceOp) and peak.combiner.value == "maximumf"
            if is_peak and ended_axis(peak) and _is_late_constant(difference.rhs, peak):
                if followers := tuple(_followers(weights.result, (), peak)):
                    yield Rescaling(peak, shift, weights, followers)
                break


def _is_late_constant(value: ir.Value, peak: tile.ReduceOp) -> bool:
    """Whether `value` is the same along the axis of `peak`, and cannot be known before it."""
    op = value.owner
    if not isinstance(op, tile.BroadcastOp):
        return False
    extents = dict(zip(from_attribute(op.axes), shape_of(op.source.type), strict=True))
    return extents.get(peak.axis.value, 1) == 1 and _follows(value, peak)


def _follows(value: ir.Value, op: ir.OpView) -> bool:
    return op.result in sources_of([value])


def _is_early(values: list[ir.Value], peak: tile.ReduceOp) -> bool:
    """Whether the loop of `peak` can know `values`: they wait for no later pass over its axis."""
    later = sources_of(values) - sources_of([peak.source])
    return all(ended_axis(value.owner) != ended_axis(peak) for value in later)


def _followers(value: ir.Value, chain: tuple[Link, ...], peak: tile.ReduceOp) -> Iterator[Follower]:
    axis, rank = peak.axis.value, len(shape_of(value.type))
    for use in reversed(list(value.uses)):
        user, position = use.owner, use.operand_number
        others = [operand for at, operand in enumerate(user.operands) if at != position]
        is_early = _is_early(others, peak)
        if user.operation.block != peak.operation.block:
            continue
        match user:
            case tile.ReduceOp() if (user.combiner.value, user.axis.value) == ("addf", axis):
                yield Follower(user, chain, position)
            case tile.DotOp() if position < 2 and axis == rank - 1 - position and is_early:
                yield Follower(user, chain, position)
            case arith.ExtFOp() | arith.TruncFOp():
                yield from _followers(user.result, (*chain, Link(user, position)), peak)
            case arith.MulFOp() | arith.DivFOp() if position == 0 or user.name == "arith.mulf":
                if is_early or _is_late_constant(others[0], peak):
                    link = Link(user, position, is_late=not is_early)
                    yield from _followers(user.result, (*chain, link), peak)
            case arith.SelectOp() if is_early and constant_value(others[1]) == 0:
                yield from _followers(user.result, (*chain, Link(user, position)), peak)


def count_passes(program: ir.OpView) -> dict[str, int]:
    """How often a program has to walk each whole axis that it ends, if the axis is streamed."""
    shared = {f.op.result: r.peak.result for r in rescalings(program) for f in r.followers}
    passes: dict[str, int] = defaultdict(int)
    after: dict[ir.Value, dict[str, int]] = {}
    for op in walk(program):
        waits: dict[str, int] = {}
        for operand in op.operands:
            for label, count in after.get(operand, {}).items():
                waits[label] = max(waits.get(label, 0), count)
        walked = [ended] if (ended := ended_axis(op)) else []
        if isinstance(op, tile.StoreOp | tile.AtomicOp):
            walked = [extent for extent in shape_of(op.tile.type) if isinstance(extent, str)]
        for label in walked:
            peak = shared.get(op.results[0]) if len(op.results) else None
            waits[label] = waits.get(label, 0) + 1 if peak is None else after[peak][label]
            passes[label] = max(passes[label], waits[label])
        after |= dict.fromkeys(op.results, waits)
    return dict(passes)
