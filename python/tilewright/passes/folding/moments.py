"""A variance or a covariance in one pass, by the updates of Chan, Golub and LeVeque."""

import math
from functools import reduce

from tilewright.analysis.dependents import Centered
from tilewright.core.mlir import ir
from tilewright.ir import building, fastmath, rewriting
from tilewright.ir.building import apply, cast, compare, filled, select
from tilewright.passes.folding.rows import Rows

Values = list[ir.Value]


def fold_moments(found: Centered, label: str) -> None:
    """The states are the count, the sum of products about the means, and the one or two means."""
    op, rows = found.reduction.op, Rows(label)
    sources = list(dict.fromkeys(links[-1].input for links in found.deviations))

    def total(value: ir.Value) -> ir.Value:
        return rows.reduce("addf", value)

    def step(states: Values, inputs: Values) -> Values:
        (count, moment, *means), (keep, *tiles) = states, inputs

        def kept(value: ir.Value) -> ir.Value:
            return select(keep, value, filled(value, 0))

        added = total(kept(filled(tiles[0], 1)))
        centers = [_share(total(kept(x)), added) for x in tiles]
        gaps = [_minus(x, rows.spread(c, x)) for x, c in zip(tiles, centers, strict=True)]
        drifts = list(map(_minus, centers, means))
        weight = _share(added, both := _plus(count, added))
        between = _times(count, weight, drifts[0], drifts[-1])
        moment = _plus(moment, total(kept(_times(gaps[0], gaps[-1]))), between)
        return [
            both,
            moment,
            *(_plus(m, _times(d, weight)) for m, d in zip(means, drifts, strict=True)),
        ]

    def merge(parts: Values) -> Values:
        counts, moments, *means = parts
        shares = _share(counts, rows.spread(count := total(counts), counts))
        centers = [total(_times(shares, mean)) for mean in means]
        drifts = [_minus(m, rows.spread(c, m)) for m, c in zip(means, centers, strict=True)]
        return [count, total(_plus(moments, _times(counts, drifts[0], drifts[-1]))), *centers]

    with rewriting.before(op):
        tiles = [cast(source, op.source) for source in sources]
        # True, but out of bounds wherever the tile is.
        tests = [compare("ueq", x, x) for x in tiles]
        for mask in found.masks:
            test = mask.other
            tests.append(test if mask.position == 1 else apply("arith.xori", test, filled(test, 1)))
        tests = [t if t.type == tests[0].type else building.broadcast(t, tests[0]) for t in tests]
        keep = reduce(lambda a, b: apply("arith.andi", a, b), tests)
        zero = filled(op.result, 0)
        fold = building.fold(label, [zero] * (2 + len(tiles)), [keep, *tiles], step, merge)
        count, moment, *means = fold.results
        # The kernel's own centre is off the mean by what its links make of the mean.
        offsets, sign = [], math.prod(-1 if x.negates else 1 for d in found.deviations for x in d)
        for links, mean in zip(found.deviations, (means[0], means[-1]), strict=True):
            for link in (link for link in reversed(links) if not link.is_cast):
                operands = (mean if v == link.input else rows.of(v) for v in link.op.operands)
                mean = apply(link.op.name, *(cast(value, zero) for value in operands))
            offsets.append(mean)
        result = _plus(_times(moment, filled(zero, sign)), _times(count, *offsets))
        rewriting.replace(op, [select(compare("oeq", count, zero), zero, result)])


def _plus(*terms: ir.Value) -> ir.Value:
    return reduce(lambda a, b: apply("arith.addf", a, b), terms)


def _times(*factors: ir.Value) -> ir.Value:
    return reduce(lambda a, b: apply("arith.mulf", a, b), factors)


def _minus(a: ir.Value, b: ir.Value) -> ir.Value:
    return apply("arith.subf", a, b)


def _share(value: ir.Value, count: ir.Value) -> ir.Value:
    """A mean is rounded anyway, and an exact division would be most of a step."""
    share = apply("arith.divf", value, apply("arith.maximumf", count, filled(count, 1)))
    fastmath.allow(share.owner, "afn")
    return share
