"""Remarks on the work that tiling repeats."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from tilewright.analysis.axes import labels_of
from tilewright.core.mlir import ir, scf
from tilewright.ir import tile
from tilewright.ir.interface import SLOW, Kind, extents, rules
from tilewright.ir.rewriting import blocks_around, blocks_of
from tilewright.passes.remarks import TIMES, name_of, remark

Branches: TypeAlias = Mapping[ir.Block, ir.Block]
"""For the first side of each branch around an op, the side that the op is on."""


def branches_around(op: ir.OpView) -> Branches:
    return {b.owner.then_block: b for b in blocks_around(op) if isinstance(b.owner, scf.IfOp)}


def in_one_run(places: Sequence[Branches]) -> list[int]:
    """The positions of the most places that are on no opposite sides of a branch."""
    runs = []
    for first in places:
        taken, run = dict(first), []
        for at, place in enumerate(places):
            if all(taken.get(branch, side) == side for branch, side in place.items()):
                taken.update(place)
                run.append(at)
        runs.append(run)
    return max(runs, key=len, default=[])


class Ledger:
    """Notes each place where a costly op is emitted, and the loops around it that it ignores."""

    def __init__(
        self, ops: Sequence[ir.OpView], tiles: Mapping[str, int], streamed: set[str]
    ) -> None:
        self._tiles = tiles
        self._loops = {
            b for op in ops if isinstance(op, scf.ForOp | scf.WhileOp) for b in blocks_of(op)
        }
        self._costly = {
            op.results[0]: (what, op.location, labels)
            for op in ops
            if len(op.results)
            and (labels := labels_of([*op.operands, *op.results]))
            and (what := _name_if_costly(op, not streamed.isdisjoint(labels)))
        }
        self._places: dict[ir.Value, list[tuple[Branches, Mapping[str, int]]]] = defaultdict(list)

    def note(self, op: ir.OpView, copy: ir.OpView, positions: Iterable[str]) -> None:
        if len(op.results) and (entry := self._costly.get(op.results[0])):
            # What a load repeats for each tile of another axis comes from the cache, by design.
            others = () if isinstance(op, tile.LoadOp) else positions
            ignored = {label: self._tiles[label] for label in others if label not in entry[2]}
            self._places[op.results[0]].append((branches_around(copy), ignored))
            if self._loops.intersection(blocks_around(copy)).difference(blocks_around(op)):
                remark(op, f"{entry[0]} again in each iteration of a loop that uses it")

    def report(self) -> None:
        for result, noted in self._places.items():
            places = [noted[at][1] for at in in_one_run([branches for branches, _ in noted])]
            what, location, _ = self._costly[result]
            axes = " and ".join(dict.fromkeys(label for place in places for label in place))
            reasons = [f"in {len(places)} loops"] * (len(places) > 1)
            reasons += [f"for each tile of {axes}"] * bool(axes)
            if reasons:
                message = f"{what} {TIMES} times: {', and '.join(reasons)}"
                remark(location, message, tuple(places))


def _name_if_costly(op: ir.OpView, is_streamed: bool) -> str | None:
    if isinstance(op, tile.LoadOp):
        return f"this {name_of(op)} is done"
    # The slow ops of a fold are the compiler's own, and would only bury the user's.
    is_slow = (
        is_streamed and rules(op).cost >= SLOW and not isinstance(op.parent.opview, tile.FoldOp)
    )
    is_costly = is_slow or extents(op, Kind.REDUCED, Kind.SCANNED)
    return f"this {name_of(op)} is computed" if is_costly else None
