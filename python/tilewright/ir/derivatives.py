"""Reverse-mode derivatives of ops and of straight-line code, from each op's `vjp`."""

from collections.abc import Iterable, Mapping, Sequence

from tilewright.core.mlir import ir
from tilewright.ir.interface import rules
from tilewright.ir.locations import error_at
from tilewright.ir.terms import Term


def vjp(op: ir.OpView, cotangents: Sequence[ir.Value | None]) -> list[ir.Value | None]:
    """Build the cotangent of each operand from those of the results. `None` stands for zero."""
    if (rule := rules(op).vjp) is None:
        raise error_at(op, f"{op.operation.name} has no derivative")
    results, operands = [*map(Term, op.results)], [*map(Term, op.operands)]
    seeds = [
        y.like(0) if dy is None else Term(dy) for dy, y in zip(cotangents, results, strict=True)
    ]
    with op.location:
        given = (seeds[0], results[0]) if len(results) == 1 else (seeds, results)
        found = zip(rule(op, *given, *operands), operands, strict=True)
    return [dx.value if dx is not None and x.is_float else None for dx, x in found]


def pull_back(
    ops: Iterable[ir.OpView], seeds: Iterable[tuple[ir.Value, ir.Value]]
) -> Mapping[ir.Value, ir.Value]:
    """The cotangents of all that `ops` compute from, given pairs of a value and its cotangent."""
    totals: dict[ir.Value, ir.Value] = {}

    def add(pairs: Iterable[tuple[ir.Value, ir.Value | None]]) -> None:
        for value, part in pairs:
            if part is not None and Term(value).is_float:
                totals[value] = (
                    (Term(totals[value]) + Term(part)).value if value in totals else part
                )

    add(seeds)
    for op in reversed(list(ops)):
        if len(op.operands) and any(result in totals for result in op.results):
            add(zip(op.operands, vjp(op, [*map(totals.get, op.results)]), strict=True))
    return totals
