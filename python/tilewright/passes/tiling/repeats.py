"""Remarks on the work that tiling repeats."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from tilewright.analysis.axes import labels_of
from tilewright.core.mlir import ir
from tilewright.ir import tile
from tilewright.ir.interface import SLOW, Kind, extents, rules
from tilewright.passes.remarks import TIMES, name_of, remark


class Ledger:
    """Notes each place where a costly op is emitted, and the loops around it that it ignores."""

    def __init__(
        self, ops: Iterable[ir.OpView], tiles: Mapping[str, int], streamed: set[str]
    ) -> None:
        self._tiles = tiles
        self._costly = {
            op.results[0]: (what, op.location, labels)
            for op in ops
            if len(op.results)
            and (labels := labels_of([*op.operands, *op.results]))
            and (what := _name_if_costly(op, not streamed.isdisjoint(labels)))
        }
        self._places: dict[ir.Value, list[Mapping[str, int]]] = defaultdict(list)

    def note(self, op: ir.OpView, positions: Iterable[str]) -> None:
        if len(op.results) and (entry := self._costly.get(op.results[0])):
            # What a load repeats for each tile of another axis comes from the cache, by design.
            others = () if isinstance(op, tile.LoadOp) else positions
            ignored = {label: self._tiles[label] for label in others if label not in entry[2]}
            self._places[op.results[0]].append(ignored)

    def report(self) -> None:
        for result, places in self._places.items():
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
