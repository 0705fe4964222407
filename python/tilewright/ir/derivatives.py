"""Reverse-mode derivatives of ops and of straight-line code, from each op's `vjp`."""

from collections.abc import Iterable, Mapping, Sequence

from tilewright.core.mlir import ir
from tilewright.ir.interface import rules
from tilewright.ir.locations import error_at
from tilewright.ir.regions import inline
from tilewright.ir.terms import Term, values_of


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
        found = rule(op, *given, *operands)
        found = _through(found, op, seeds) if isinstance(found, ir.Region) else values_of(found)
    return [dx if x.is_float else None for dx, x in zip(found, operands, strict=True)]


def _through(region: ir.Region, op: ir.OpView, seeds: Sequence[Term]) -> list[ir.Value | None]:
    """Compute the results again, by a copy of `region`, and go back through that."""
    holder = ir.Operation.create("scf.execute_region", regions=1)
    # An operand that comes twice has two cotangents, so the copy starts from values of its own.
    block = holder.regions[0].blocks.append(*(operand.type for operand in op.operands))
    with ir.InsertionPoint(block):
        results = inline(region, list(block.arguments))[1]
        totals = pull_back(block.operations, zip(results, values_of(seeds), strict=True))
    found = [*map(totals.get, block.arguments)]
    for argument, operand in zip(block.arguments, op.operands, strict=True):
        argument.replace_all_uses_with(operand)
    for inner in list(block.operations):
        inner.move_before(holder)
    holder.erase()
    return found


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
