"""The kernels of one grid's backward: which writes share one, and what passes between them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tilewright.analysis.axes import labels_of
from tilewright.core.mlir import ir
from tilewright.ir import tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.interface import Kind, extents
from tilewright.passes.differentiate.joint import Joint, Slot, can_hold, grid_of, root_of
from tilewright.passes.differentiate.saving import Checkpoints
from tilewright.passes.differentiate.slicing import Slice, Slicer, combined_by

Roots: TypeAlias = list[ir.OpView]


@dataclass(eq=False)
class Stage:
    """The writes of one kernel, and the loads that stand in for what it does not compute."""

    roots: Roots
    aliases: dict[ir.Value, ir.Value] = field(default_factory=dict)


class Scheduler:
    def __init__(
        self,
        slicer: Slicer,
        checkpoints: Checkpoints,
        results: Mapping[ir.Value, Callable[[], ir.Value]],
    ) -> None:
        """`results` can load what the forward stores anyway."""
        self.slicer, self.checkpoints, self._results = slicer, checkpoints, results
        self.joint: Joint = slicer.joint
        self.stages: list[Stage] = []
        self.forward = Stage([])
        self.makers: dict[ir.Value, Stage] = {}
        """The first kernel that computes each checkpoint."""
        self.loads: dict[ir.Value, ir.Value] = {}
        self.pending: list[Roots] = []
        self._tapes: dict[ir.Value, ir.OpView] = {}

    def group(self, roots: Sequence[ir.OpView], tapes: Sequence[ir.OpView]) -> None:
        """`tapes` are the writes that are needed only if something reads them."""
        self._tapes = {root_of(op.array): op for op in tapes}
        for root in roots:
            home = next(
                (g for g in self.pending if all(self._suit(root, other) for other in g)), None
            )
            if home is None:
                self.pending.append(home := [])
            home.append(root)

    def run(self) -> None:
        while self.pending:
            self.emit(self.pending.pop(0))

    def emit(self, roots: Roots) -> Stage:
        stage, found = self.prepare(roots)
        self.stages.append(stage)
        self.makers |= {value: stage for value in found.values if value in self.checkpoints.all}
        return stage

    def prepare(self, roots: Roots) -> tuple[Stage, Slice]:
        """Emit the kernels that must come before one for `roots`."""
        while True:
            found = self.slice(roots)
            if tape := self.take_tape(roots, found):
                self.emit([tape])
            elif missing := [value for value in found.cuts if not self.is_given(value)]:
                self.provide(missing)
            else:
                return Stage(roots, {value: self._load(value) for value in found.cuts}), found

    def take_tape(self, roots: Roots, found: Slice) -> ir.OpView | None:
        """One that `found` reads and that nothing has written yet. The caller must emit it."""
        read = (x for x in found.values if x in self._tapes and x != root_of(roots[0].array))
        return next(map(self._tapes.pop, read), None)

    def is_given(self, value: ir.Value) -> bool:
        return value in self.makers or value in self.loads or self.checkpoints.is_saved(value)

    def is_checkpoint(self, value: ir.Value) -> bool:
        return value in self.checkpoints.all

    def slice(self, roots: Roots) -> Slice:
        """A kernel computes a checkpoint if it has each element of it in just one program."""
        shapes = [set(labels_of([root.tile])) for root in roots]

        def is_foreign(value: ir.Value) -> bool:
            is_own = set(labels_of([value])) in shapes
            return self.is_given(value) or (value in self.checkpoints.all and not is_own)

        parallel = set.intersection(*shapes) - self.slicer.slice(roots, is_foreign).combined
        has_programs = len(grid_of(roots[0].tile).operands) > 0

        def is_cut(value: ir.Value) -> bool:
            if self.is_given(value) or not is_foreign(value):
                return self.is_given(value)
            labels = set(labels_of([value]))
            left = parallel - self.slicer.slice([value], self.is_given).combined
            is_serial = not (left or has_programs) and any(
                map(self.joint.is_wide, sorted(parallel))
            )
            return is_serial or not (left <= labels and any(labels <= shape for shape in shapes))

        apart: set[ir.Value] = set()
        while True:
            found = self.slicer.slice(roots, lambda value: value in apart or is_cut(value))
            if (scan := self._blocked_scan(found)) is None:
                return found
            apart.update(scan.results)

    def _blocked_scan(self, found: Slice) -> ir.OpView | None:
        """One that could not stream in this kernel, so that its results must go through memory.

        A kernel walks a long axis one way, and with a state that fits a tile.
        """
        scans = {
            op: n for op in found.ops for n in extents(op, Kind.SCANNED) if self.joint.is_wide(n)
        }
        for op, label in scans.items():
            way, others = get_attribute(op, "reverse", False), set(labels_of(op.results)) - {label}
            against = (
                x for x in scans if scans[x] == label and get_attribute(x, "reverse", False) != way
            )
            later = [
                x
                for x in found.ops
                if x.operation.block == op.operation.block and op.is_before_in_block(x)
            ]
            summed = {n for x in later for n in combined_by(x)} & others
            is_blocked = any(x in later for x in against) or any(
                map(self.joint.is_wide, sorted(summed))
            )
            if (
                is_blocked
                and isinstance(op.parent.opview, tile.GridOp)
                and all(can_hold(self.joint, y) for y in op.results)
            ):
                return op
        return None

    def parallel(self, roots: Roots) -> set[str]:
        shapes = [set(labels_of([root.tile])) for root in roots]
        return set.intersection(*shapes) - self.slice(roots).combined

    def provide(self, missing: Sequence[ir.Value]) -> None:
        """By a kernel that computes the first of them anyway, or else by a new one."""
        for roots in self.pending:
            if missing[0] in self.slice(roots).values:
                self.pending.remove(roots)
                self.emit(roots)
                return
        alike = [value for value in missing if labels_of([value]) == labels_of(missing[:1])]
        if extents(missing[0].owner, Kind.SCANNED):  # Another scan might block it.
            alike = [value for value in alike if value.owner == missing[0].owner]
        stores, loads = zip(*map(self._keep, alike), strict=True)
        self.emit(list(stores))
        self.loads.update(zip(alike, loads, strict=True))

    def _load(self, value: ir.Value) -> ir.Value:
        if value not in self.loads:
            if value in self._results and value not in self.makers:
                with ir.InsertionPoint.after(value.owner), value.owner.location:
                    self.loads[value] = self._results[value]()
            else:
                store, self.loads[value] = self._keep(value)
                self.makers.get(value, self.forward).roots.append(store)
        return self.loads[value]

    def _keep(self, value: ir.Value) -> tuple[ir.OpView, ir.Value]:
        slot = Slot(self.joint, "saved" if self.checkpoints.is_saved(value) else "passed", value)
        with ir.InsertionPoint.after(value.owner), value.owner.location:
            return slot.store(value), slot.load()

    def _suit(self, first: ir.OpView, second: ir.OpView) -> bool:
        """Whether two writes can have the same programs and loops, and gain from that."""
        if first.parent != second.parent or root_of(first.array) == root_of(second.array):
            return False
        (a, summed), (b, other_summed) = map(self._work, (first, second))
        if labels_of([first.tile]) == labels_of([second.tile]):
            return summed == other_summed and self.parallel([first]) == self.parallel([second])
        return bool(a & b and summed == other_summed and self.parallel([first, second]))

    def _work(self, root: ir.OpView) -> tuple[set[ir.Value], set[str]]:
        """The dots that a write needs, and the axes that are summed last."""
        ops, labels = self.slice([root]).ops, set(labels_of([root.tile]))
        last = (op for op in ops if set(labels_of(op.results)) == labels)
        dots = {op.tile for op in ops if isinstance(op, tile.DotOp)}
        return dots, {label for op in last for label in combined_by(op)}
