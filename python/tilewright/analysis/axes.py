"""What a kernel does with each of its whole axes, and so what `tile-tiling` may do with it."""

from collections import ChainMap, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product, takewhile

from tilewright.analysis.accesses import (
    array_of,
    commute,
    is_write,
    touch_same_elements,
    write_apart,
)
from tilewright.analysis.gathers import reach_of
from tilewright.analysis.passes import Passes
from tilewright.analysis.reductions import is_in_fold, reduced_axis, scanned_axis
from tilewright.analysis.symbols import Symbols
from tilewright.core import symbolic
from tilewright.core.errors import Error, Span
from tilewright.core.geometry import Bound
from tilewright.core.mlir import func, ir
from tilewright.core.symbolic import Size
from tilewright.ir import tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.interface import Effect, Kind, effects, extents, has_output, rules, runs_on_host
from tilewright.ir.locations import error_at, to_spans
from tilewright.ir.rewriting import (
    inputs_of,
    is_on_host,
    is_removable,
    is_used,
    next_op,
    sources_of,
    values_in,
    walk,
)
from tilewright.ir.types import shape_of

JOINED_ELEMENTS = 4096
"""How many partial results of a shared axis one program reads."""
LOADED_SIZE = 1024
"""Stands for a size that each program works out for itself."""


@dataclass
class Axis:
    label: str
    size: Size
    spans: tuple[Span, ...]
    is_fixed: bool
    """Whether its size follows from block sizes alone."""
    is_parallel: bool
    """Whether each tile of it can go to a program of its own."""
    why_whole: tuple[str, tuple[Span, ...]] | None = None
    """Why no loop can walk it, and where."""
    is_reversed: bool | None = None
    """The direction of the scans along it, if it has any."""
    scan: tuple[Span, ...] = ()
    """The place of one of them."""
    state: frozenset[str] = frozenset()
    """The other long axes of the tiles that are scanned along it. They fit one tile, or it does."""
    jagged: tuple[Size, Size] | None = None
    """If each program loads its size: how many rows there are, and their total length."""
    reach: "Size | None" = None
    """If each program loads its size: a limit on that, from an array that it indexes."""
    parts: tuple[str, ...] = ()
    """The axes that it merges, if it walks them in boxes. Their tiles are the edges of a box."""

    @property
    def expected_size(self) -> Size:
        """What the host can say of its size. A jagged axis that must fit one tile may hold all."""
        if self.jagged is None and self.reach is not None:
            return self.reach
        if self.jagged is None:
            is_loaded = any(name.startswith("%") for name in symbolic.variables(self.size))
            least = min(symbolic.interval(self.size)[1], LOADED_SIZE) if is_loaded else 0
            return symbolic.maximum(self.size, least)  # type: ignore[no-any-return]
        rows, total = self.jagged
        return total if self.why_whole and not self.is_parallel else symbolic.ceil_div(total, rows)

    def is_streamed(self, config: tile.Config) -> bool:
        return not (self.is_parallel or self.is_fixed or self.label in config.resident)

    def too_long(self, detail: str) -> Error:
        assert self.why_whole is not None
        reason, spans = self.why_whole
        return Error(
            f"axis {self.label} has to fit one tile because {reason}, but {detail}",
            remedy="split the axis with `tile`, and loop over the tiles",
            spans=spans,
        )


def must_fit(axis: Axis) -> bool:
    return axis.why_whole is not None and not (axis.is_parallel or axis.is_fixed)


def labels_of(values: Iterable[ir.Value]) -> list[str]:
    """The whole axes of some values, in order, without repeats."""
    extents = (extent for value in values for extent in shape_of(value.type))
    return list(dict.fromkeys(extent for extent in extents if isinstance(extent, str)))


def programs_of(kernel: func.FuncOp) -> list[ir.OpView]:
    """The ops whose bodies are programs: the grids, or else the kernel itself."""
    return walk(kernel, tile.GridOp) or [kernel]


def whole_axes(kernel: func.FuncOp, symbols: Symbols) -> dict[str, Axis]:
    block_sizes = {op.label.value for op in walk(kernel, tile.BlockSizeOp)}
    axes: dict[str, Axis] = {}
    for op in walk(kernel, tile.AxisOp):
        size, label = symbols.size(op.size), op.label.value
        unknowns = symbolic.variables(size)
        is_fixed = bool(unknowns) and unknowns <= block_sizes
        is_parallel = not is_fixed and is_launch_invariant(op.size, kernel)
        axes.setdefault(label, Axis(label, size, to_spans(op.location), is_fixed, is_parallel))
        if not (is_fixed or is_parallel):
            axes[label].reach = reach_of(label, op.parent.opview, symbols)
        axes[label].parts = get_attribute(op, "parts", ())
    for op in walk(kernel, tile.RaggedOp):
        if (axis := axes.get(op.label.value)) is None:
            raise error_at(op, f"no tile.axis declares the axis {op.label.value}")
        if all(is_launch_invariant(size, kernel) for size in (op.rows, op.total)):
            axis.jagged = symbols.size(op.rows), symbols.size(op.total)
    for program in programs_of(kernel):
        rows = [op for op in walk(program, tile.RaggedOp) if _can_spread(op, kernel)]
        for op in rows:
            axes[op.label.value].is_parallel = True
        _restrict(axes, program, symbols)
        # Only one axis can take the place of the rows in the grid.
        for op in [op for op in rows if axes[op.label.value].is_parallel][1:]:
            axes[op.label.value].is_parallel = False
    return axes


def _can_spread(op: tile.RaggedOp, kernel: func.FuncOp) -> bool:
    """Whether a jagged axis is declared once, by each program of a grid over its rows."""
    grid = op.parent.opview
    declarations = [other for other in walk(kernel, tile.AxisOp) if other.label == op.label]
    return (
        isinstance(grid, tile.GridOp)
        and [next_op(other) for other in declarations] == [op]
        and (op.row, op.rows) in zip(grid.program.arguments, grid.operands, strict=True)
        and all(is_launch_invariant(value, kernel) for value in (op.starts, op.total))
    )


def splittable_axis(
    kernel: func.FuncOp, axes: dict[str, Axis], resident: Collection[str] = (), *, will_fold: bool
) -> str | None:
    """The axis that programs can share: a scanned one, or else one with few passes.

    With `will_fold`, the passes are those that `tile-form-folds` is expected to leave.
    """
    program, *others = programs_of(kernel)
    ops = list(program.regions[0].blocks[0].operations)
    writes = [op for op in walk(program) if _writes(op)]
    declared = {op.label.value: op.size for op in walk(kernel, tile.AxisOp)}
    loaded = {label for label, size in declared.items() if not is_launch_invariant(size, kernel)}
    if others or walk(kernel, tile.RaggedOp):
        return None
    symbols = Symbols(kernel)
    for label in (a for a in axes if axes[a].is_reversed is not None and not loaded):
        if _can_share_passes(axes, label, program, symbols):
            return label
    counts = Passes(program, None if will_fold else ()).counts
    for label, passes in counts.items():
        members = [op for op in walk(program) if reduced_axis(op) == label and not is_in_fold(op)]
        kept = labels_of(result for op in members for result in op.results)
        kept = [other for other in kept if not (axes[other].why_whole or other in resident)]
        if passes > 1 or loaded - {label} or not members or any(op not in ops for op in members):
            continue
        earlier, checks = ops[: ops.index(members[-1])], early_checks(label, ops)
        if (
            not (axes[label].is_fixed or axes[label].why_whole)
            and axes[label].is_reversed is None
            and not any(reduced_axis(op) in kept for op in walk(program))
            and all(label not in labels_of(op.operands) for op in writes if op not in checks)
            and all(_can_repeat(op, symbols) for op in earlier)
        ):
            return label
    possible = (label for label in counts if _can_share_passes(axes, label, program, symbols))
    return None if loaded else next(possible, None)


def early_checks(label: str, ops: Sequence[ir.OpView]) -> list[ir.OpView]:
    """The assertions along an axis that wait for no reduction over it, and for no write."""
    late = {
        v for op in ops if reduced_axis(op) == label or not is_removable(op) for v in op.results
    }
    checks = (op for op in takewhile(_is_quiet, ops) if isinstance(op, tile.AssertOp))
    along = (op for op in checks if label in labels_of(op.operands))
    return [op for op in along if late.isdisjoint(sources_of(op.operands))]


def _is_quiet(op: ir.OpView) -> bool:
    return Effect.OUTPUT not in effects(op)


def _can_share_passes(
    axes: dict[str, Axis], label: str, program: ir.OpView, symbols: Symbols
) -> bool:
    """Whether each pass along an axis can be a grid, and so can the writes that do not span it."""
    ops, axis = list(program.regions[0].blocks[0].operations), axes[label]
    members = [op for op in walk(program) if label in (reduced_axis(op), scanned_axis(op))]
    members = [op for op in members if not is_in_fold(op)]
    if axis.is_fixed or axis.why_whole or not members or any(op not in ops for op in members):
        return False
    results = [result for op in members for result in op.results]
    kept = (axes[other] for other in labels_of(results) if other not in (label, *axis.state))
    writes = [op for op in walk(program) if _writes(op) and not isinstance(op, tile.AxisOp)]
    apart = [op for op in writes if has_output(op) and label not in labels_of(op.operands)]
    accesses = walk(program, tile.AccessOp)
    # Those writes move to the last grid, so their arrays may otherwise only be read, and earlier.
    is_overtaken = any(
        array_of(op) == array_of(write) and (at > last or is_write(op))
        for last, write in enumerate(accesses)
        if write in apart
        for at, op in enumerate(accesses)
        if op not in apart
    )
    return (
        all(other.is_parallel or other.is_fixed or other.why_whole for other in kept)
        and all(_can_repeat(op, symbols) for op in ops[: ops.index(members[-1])])
        and not is_overtaken
        and (not apart or all(op in ops and not any(map(is_used, op.results)) for op in writes))
    )


def _writes(op: ir.OpView) -> bool:
    """Whether `op` itself writes, prints or may stop the program."""
    return not len(op.regions) and Effect.WRITE in effects(op)


def _can_repeat(op: ir.OpView, symbols: Symbols) -> bool:
    """Whether several programs may run `op`, and the sizes alone say what is out of bounds."""
    makes_out_of_bounds = any(_makes_out_of_bounds(inner, symbols) for inner in (op, *walk(op)))
    return (is_removable(op) or runs_on_host(op)) and not makes_out_of_bounds


def has_out_of_bounds_of_its_own(kernel: func.FuncOp, symbols: Symbols) -> bool:
    """Whether some tile has out-of-bounds elements that the sizes of its axes do not explain."""
    return any(
        any(map(shape_of, op.results.types)) and _makes_out_of_bounds(op, symbols)
        for op in walk(kernel)
    )


def _makes_out_of_bounds(op: ir.OpView, symbols: Symbols) -> bool:
    if not isinstance(op, tile.LoadOp):
        return isinstance(op, tile.GatherOp | tile.MaskOp)
    if tile.IN_BOUNDS in op.attributes:
        return False
    # The first bounds are those of the tile's own axes.
    bounds = symbols.access(op).bounds[len(shape_of(op.tile.type)) :]
    return bool(op.indices) or not all(_is_explained(bound, symbols) for bound in bounds)


def _is_explained(bound: Bound, symbols: Symbols) -> bool:
    return bound.padding or bound.ends_box or symbols.holds(bound)


def axes_that_pass_out_of_bounds_on(kernel: func.FuncOp, symbols: Symbols) -> set[str]:
    """The whole axes that reduce to out-of-bounds elements which the sizes do not explain."""
    found, seen = set(), set()
    pending = [(op, label) for op in walk(kernel) if (label := reduced_axis(op))]
    while pending:
        op, label = place = pending.pop()
        if place in seen or label in found or isinstance(op, tile.FillOp):
            continue
        seen.add(place)
        if _has_out_of_bounds_beside(label, op, symbols):
            found.add(label)
        owners = [value.owner for value in op.operands if not isinstance(value.type, tile.ViewType)]
        if len(op.regions):
            owners += walk(op)
        for owner in (owner.owner if isinstance(owner, ir.Block) else owner for owner in owners):
            if not isinstance(owner, func.FuncOp | tile.GridOp):
                pending.append((owner, label))
    return found


def _has_out_of_bounds_beside(label: str, op: ir.OpView, symbols: Symbols) -> bool:
    """Whether `op` puts elements out of bounds in the same way all along the axis `label`."""
    if not isinstance(op, tile.LoadOp) or tile.IN_BOUNDS in op.attributes:
        return _makes_out_of_bounds(op, symbols)
    shape = shape_of(op.tile.type)
    return not all(
        label in [shape[axis] for axis in symbols.axes(bound.index)]
        or _is_explained(bound, symbols)
        for bound in symbols.access(op).bounds[0 if op.indices else len(shape) :]
    )


def is_launch_invariant(value: ir.Value, kernel: func.FuncOp) -> bool:
    """Whether the host can compute `value`, a scalar or a view."""
    pending = [value]
    while pending:
        owner = pending.pop().owner
        if isinstance(owner, ir.Block):
            if owner.owner != kernel:
                return False
        elif not runs_on_host(owner) or not is_on_host(owner.results[0]):
            return False
        else:
            pending += owner.operands
    return True


def _restrict(axes: dict[str, Axis], program: ir.OpView, symbols: Symbols) -> None:
    ops = walk(program)
    used = set()
    for op in ops:
        for label in labels_of(op.results):
            if label not in axes:
                raise error_at(op, f"no tile.axis declares the axis {label}")
            used.add(label)
    for op in ops:
        if has_output(op):
            for label in used - set(labels_of(op.operands)):
                axes[label].is_parallel = False
        for label in axes.keys() & extents(op, Kind.REDUCED, Kind.SCANNED):
            axes[label].is_parallel = False
    needs = [*(need for op in ops for need in _needs_of(op)), *_hazards(axes, program, symbols)]
    for op, labels, reason, is_per_element in needs:
        for axis in (axes[label] for label in labels if isinstance(label, str)):
            axis.why_whole = axis.why_whole or (reason, to_spans(op.location))
            axis.is_parallel &= is_per_element
    for op in ops:
        if scanned := scanned_axis(op):
            _restrict_scanned(axes[scanned], op, [axes[other] for other in labels_of(op.results)])


def _restrict_scanned(axis: Axis, op: ir.OpView, spanned: list[Axis]) -> None:
    """One loop can carry a scan, as long as it alone walks the tile, and in one direction."""
    is_reversed, axis.scan = get_attribute(op, "reverse", False), to_spans(op.location)
    if axis.is_reversed not in (None, is_reversed):
        axis.why_whole = axis.why_whole or ("it is scanned in both directions", axis.scan)
    axis.is_reversed = is_reversed
    axis.state |= {a.label for a in spanned if not (a is axis or a.is_parallel or a.is_fixed)}


def without_recomputing(kernel: func.FuncOp, axes: Mapping[str, Axis]) -> dict[str, Axis]:
    """`axes`, of which those are no longer parallel that a dot lacks and a later one gives."""
    looped = set()
    for dot in walk(kernel, tile.DotOp):
        for earlier in sources_of([dot.lhs, dot.rhs]):
            if isinstance(earlier.owner, tile.DotOp):
                looped |= set(labels_of(dot.results)) - set(labels_of([earlier]))
    looped = {a for a in looped if not (axes[a].why_whole or axes[a].jagged or axes[a].parts)}
    return {a: replace(axes[a], is_parallel=False) if a in looped else axes[a] for a in axes}


def ways_to_scan(axes: Mapping[str, Axis]) -> list[dict[str, Axis]]:
    """`axes`, with either each scanned one or those of its state bound to fit. The latter first."""
    options = []
    for label, axis in axes.items():
        state = [other for other in sorted(axis.state) if not axes[other].why_whole]
        if state and not axis.why_whole:
            carried = f"a scan along {label} carries it", axis.scan
            crossed = f"it is scanned in a tile that has another long axis, {state[0]}", axis.scan
            options.append([dict.fromkeys(state, carried), {label: crossed}])
    reasons = (dict(ChainMap(*choice)) for choice in product(*options))
    return [
        {**axes, **{label: replace(axes[label], why_whole=why) for label, why in way.items()}}
        for way in {frozenset(way): way for way in reasons}.values()
    ]


Need = tuple[ir.OpView, Iterable[int | str], str, bool]
"""An op, the axes that it keeps from streaming, the reason, and whether they may be parallel."""


def _needs_of(op: ir.OpView) -> Iterator[Need]:
    for result in op.results:
        shape = shape_of(result.type)
        yield op, [n for n in shape if shape.count(n) > 1], "one tile spans it twice", False
    if combined := extents(op, Kind.REDUCED, Kind.SCANNED, Kind.INDIVISIBLE):
        if walked := reduced_axis(op) or scanned_axis(op):
            combined.remove(walked)
        yield op, combined, f"{op.name} moves values along it", False
    if isinstance(op, tile.FoldOp):
        shared = set.intersection(*(set(shape_of(type)) for type in op.results.types))
        labels = set(labels_of(values_in(op))) - shared - {op.label.value}
        yield op, sorted(labels), "a fold spans it, and not every state does", True
    elif rules(op).is_control_flow:
        yield op, labels_of(op.results), "a loop or a branch gives a tile that spans it", True
    elif any(map(is_used, op.results)) and Effect.WRITE in effects(op):
        # A loop over it would repeat the effect wherever the result is needed.
        what = "a volatile load" if "volatile" in op.attributes else "the result of an atomic"
        yield op, labels_of(op.results), f"{what} spans it", True


def _hazards(axes: Mapping[str, Axis], program: ir.OpView, symbols: Symbols) -> Iterator[Need]:
    """Tiling reorders and repeats accesses, which matters where they can meet in one array."""
    accesses = walk(program, tile.AccessOp)
    writes = [op for op in accesses if is_write(op)]
    by_array = defaultdict(list)
    for op in accesses:
        by_array[array_of(op)].append(op)
    for ops in by_array.values():
        if (
            len(ops) == 1
            or not any(map(is_write, ops))
            or commute(ops)
            or write_apart(symbols, ops)
        ):
            continue
        labels = labels_of(op.tile for op in ops)
        if not touch_same_elements(symbols, ops):
            yield ops[-1], labels, "its array is written, and also accessed in another order", False
        elif not all(map(is_write, ops)) and (
            len(writes) > 1 or writes[0].parent.opview != program
        ):
            if _is_done_with(axes, ops, program) and not reread_axes(axes, [*ops, *writes]):
                labels = [label for label in labels if axes[label].is_parallel]
            yield ops[-1], labels, "its array is read, and written between other writes", True
        elif reread := reread_axes(axes, ops):
            yield ops[-1], reread, "its array is reduced again while it is updated", True


def _is_done_with(
    axes: Mapping[str, Axis], accesses: Sequence[tile.AccessOp], program: ir.OpView
) -> bool:
    """Whether one write ends the `accesses`, and no loop after it would repeat one of the loads."""
    *loads, write = accesses
    ops = list(program.regions[0].blocks[0].operations)
    if any(map(is_write, loads)) or any(op not in ops for op in accesses):
        return False

    def is_held(value: ir.Value) -> bool:
        return all(axes[label].is_parallel for label in labels_of([value]))

    later = (value for op in ops[ops.index(write) + 1 :] for value in inputs_of(op))
    return sources_of(later, is_held).isdisjoint(load.tile for load in loads)


def reread_axes(axes: Mapping[str, Axis], accesses: Sequence[tile.AccessOp]) -> list[str]:
    """The axes along which an update in place would reduce what it has already overwritten.

    A reduction whose result spans a streamed axis is computed in the loops of the write. Only the
    outermost of those come to each of its tiles once, and before anything there is written.
    """
    loads, found = {op.tile for op in accesses if not is_write(op)}, []
    for write in filter(is_write, accesses):
        order = [a for a in labels_of(write.operands) if not axes[a].is_parallel]
        for op in {value.owner for value in sources_of(write.operands)}:
            if isinstance(op, ir.Block) or reduced_axis(op) not in order:
                continue
            kept = labels_of(op.results)
            inner = set(kept).difference(takewhile(kept.__contains__, order))
            waits = not all(axes[a].is_parallel or axes[a].is_fixed for a in inner)
            if waits and not is_in_fold(op) and not loads.isdisjoint(sources_of(op.results)):
                found += [label for label in order if label not in kept]
    return sorted(set(found))
