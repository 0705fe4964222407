"""`tile-form-windows`: an index that is affine in coordinates is a view, and no gather."""

from contextlib import suppress

from tilewright.analysis.accesses import can_move, has_hint, written_arguments
from tilewright.analysis.affine import Domain, NotAffine, claim_about, is_counting, source_place
from tilewright.analysis.axes import is_launch_invariant, labels_of
from tilewright.analysis.separation import is_move
from tilewright.analysis.symbols import Symbols
from tilewright.core import geometry, symbolic
from tilewright.core.limits import SMALL_INDEX
from tilewright.core.mlir import arith, func, ir
from tilewright.core.symbolic import Size
from tilewright.ir import building, rewriting, tile
from tilewright.ir.constants import constant, constant_value
from tilewright.ir.declare import create
from tilewright.ir.types import element_of, shape_of, with_element
from tilewright.passes.base import Pass
from tilewright.passes.emitter import Emitter, Memo
from tilewright.passes.remarks import remark

_READS = tile.GatherOp, tile.LoadOp, arith.SelectOp


class FormWindows(Pass, name="tile-form-windows"):
    """Read what is picked by indices that are affine in coordinates through a `tile.slide`.

    A `where` that puts a constant in place of what lies outside the array becomes the window's
    padding. An assertion on such indices is made once, on the host, for their extremes.
    """

    def _has_work(self, module: ir.Operation) -> bool:
        loads = ir.get_ops_of_type(module, tile.LoadOp)
        return bool(ir.get_ops_of_type(module, tile.GatherOp)) or any(op.indices for op in loads)

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        former, hoisted = _Former(kernel), []
        for op in rewriting.walk(kernel, tile.AssertOp):
            with suppress(NotAffine):
                hoisted += [op] * former.check_on_host(op)
        dead: set[ir.Value] = set()
        for op in filter(rewriting.is_removable, reversed(rewriting.walk(kernel))):
            users = (use.owner for result in op.results for use in result.uses)
            if all(len(user.results) and dead.issuperset(user.results) for user in users):
                dead.update(op.results)
            elif isinstance(op, _READS) and labels_of(op.results):
                with suppress(NotAffine):
                    former.read_window(op)
                    dead.update(op.results)
        rewriting.erase(hoisted)
        rewriting.remove_dead_code(kernel)


class _Former:
    def __init__(self, kernel: func.FuncOp) -> None:
        self._kernel, self._symbols = kernel, Symbols(kernel)
        self._written = written_arguments(kernel)
        self._checked: dict[frozenset[Size], list[Size]] = {}
        """The margins that the host checks, unless one of some sizes is 0."""
        self._guarded: set[str] = set()
        self._memo: Memo = {}

    def check_on_host(self, op: tile.AssertOp) -> bool:
        """Note what `op` makes sure of, and say whether a check on the host now stands for it."""
        *around, _ = rewriting.ancestors(op)
        loops = [outer for outer in around if not isinstance(outer, tile.GridOp)]
        if not all(map(is_counting, loops)) or (not around and shape_of(op.condition.type)):
            raise NotAffine
        domain = Domain(op, op.condition, self._symbols)
        margins = domain.requirements(op.condition)
        counts = self._counts(op, domain)
        values = (value for n in (*margins, *counts) for value in self._symbols.values_in(n))
        if not all(is_launch_invariant(value, self._kernel) for value in values):
            raise NotAffine
        if around:
            self._guard(domain)
        if around or not domain.assumed:
            self._checked.setdefault(counts, []).extend(margins)
        if around and (doubts := [m for m in margins if not self._symbols.proves(0, m)]):
            emit = Emitter(self._symbols, self._memo, around[-1])
            holds = emit.all(emit.compare("sge", emit.size(m), emit.size(0)) for m in doubts)
            idle = [
                emit.compare("sle", emit.size(n), emit.size(0)) for n in sorted(counts, key=str)
            ]
            with ir.InsertionPoint(around[-1]), op.location:
                create(tile.AssertOp, [], [emit.any([holds, *idle]).value], message=op.message)
        return bool(around)

    def read_window(self, op: ir.OpView) -> None:
        result = op.results[0]
        domain = Domain(op, result, self._symbols)
        counts = self._counts(op, domain)
        domain.checked = [m for own in self._checked if own <= counts for m in self._checked[own]]
        load, coordinates, fill = self._follow(result, domain)
        step = self._window(load, coordinates, domain)
        self._guard(domain)
        with rewriting.before(op):
            emit, element = Emitter(self._symbols, self._memo, op), element_of(load.tile.type)
            view = tile.apply_steps(load.array, [step], emit.scalar)
            other = None if repr(fill) in ("0", "0.0") else constant(element, fill)
            read = tile.LoadOp(with_element(result.type, element), view, [], other=other).tile
            rewriting.replace(op, [building.cast(read, result)])
        remark(op, "these indices are affine in coordinates, so they read a window")

    def _follow(self, value: ir.Value, domain: Domain) -> tuple[tile.LoadOp, list[Size], float]:
        """The load behind `value`, where it reads, and the fill where `domain.given` fails."""
        place, fills, is_picked, is_widened = list(domain.place), set(), False, False
        while not isinstance(op := value.owner, tile.LoadOp):
            if is_move(op):
                value, place = op.source, list(source_place(op, place))
            elif isinstance(op, tile.GatherOp):
                value, axis = op.source, op.axis.value
                is_picked |= isinstance(shape_of(value.type)[axis], str)
                place[axis] = domain.index(op.indices, place)
                _inside(place[axis], domain.shape_of(value)[axis], domain)
            elif isinstance(op, arith.ExtFOp):
                value, is_widened = op.operands[0], True
            elif isinstance(op, arith.SelectOp):
                is_kept = constant_value(op.true_value) is None
                value, filler = list(op.operands)[1:][:: 1 if is_kept else -1]
                fills.add(constant_value(filler))
                domain.given += domain.margins(op.condition, place, is_kept)
            else:
                raise NotAffine
        fill, *others = fills or [0]
        is_plain = op.mask is None and not has_hint(op) and can_move(op, self._written)
        is_exact = fill is not None and (not is_widened or fill == 2 * fill)  # Zero or infinite.
        if others or not (is_plain and is_exact and op.other is None and (is_picked or op.indices)):
            raise NotAffine
        return op, [domain.index(index, place) for index in op.indices] or place, fill

    def _window(
        self, load: tile.LoadOp, coordinates: list[Size], domain: Domain
    ) -> geometry.Window:
        sizes = self._symbols.view(load.array)[1].levels[0]
        sides = [_inside(at, size, domain) for at, size in zip(coordinates, sizes, strict=True)]
        if any(not domain.always_holds(m) for m in {*domain.given}.difference(*sides)):
            raise NotAffine  # The `where` does more than pad.
        offsets, steps = [], list[Size]()
        for at in coordinates:
            if not (row := symbolic.as_affine(at, lambda unknown: unknown.name.startswith("@"))):
                raise NotAffine
            factors = {str(unknown): factor for unknown, factor in row[0].items()}
            offsets.append(row[1])
            steps += [factors.get(str(own), 0) for own in domain.place]
        padded = [
            axis for axis, pair in enumerate(sides) if not all(map(domain.always_holds, pair))
        ]
        return geometry.Window(tuple(domain.shape), tuple(offsets), tuple(steps), tuple(padded))

    def _counts(self, op: ir.OpView, domain: Domain) -> frozenset[Size]:
        """If one of these is 0, `op` has no element to work on."""
        grids = (outer for outer in rewriting.ancestors(op) if isinstance(outer, tile.GridOp))
        counts = [self._symbols.size(count) for grid in grids for count in grid.operands]
        counts += [stop - start for start, stop in domain.spans.values()]
        return frozenset(count for count in counts if not symbolic.is_at_most(1, count))

    def _guard(self, domain: Domain) -> None:
        for name in sorted(domain.assumed.keys() - self._guarded):
            value, claim = domain.assumed[name], claim_about(name)
            with ir.InsertionPoint.at_block_begin(self._kernel.entry_block):
                create(tile.AssumeOp, [value.type], [value], low=0, high=SMALL_INDEX, claim=claim)
            self._guarded.add(name)


def _inside(index: Size, size: Size, domain: Domain) -> tuple[Size, Size]:
    """The margins by which an index is in range, which it must be."""
    margins = index, size - 1 - index
    if not all(map(domain.holds, margins)):
        raise NotAffine
    return margins
