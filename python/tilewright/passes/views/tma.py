"""Accesses that TMA can make.

It copies a box whose edges follow the array's axes, and knows only the array's own bounds. A view
may still end early along one outer axis, as a jagged row does: see `tile.describe`.
"""

import operator
from collections import Counter
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tilewright.analysis import accesses
from tilewright.analysis.counters import threshold
from tilewright.analysis.masks import as_bound, conjuncts
from tilewright.analysis.ranges import Range
from tilewright.analysis.symbols import Access, Symbols, Varying
from tilewright.core import symbolic
from tilewright.core.geometry import Bound
from tilewright.core.limits import SMALL_INDEX
from tilewright.core.mlir import func, ir, scf
from tilewright.core.symbolic import Size
from tilewright.core.targets import (
    CUT_SIZE,
    GROUP_ROWS,
    MAX_STAGED_ROW,
    MAX_TMA_RANK,
    MAX_TMA_STEP,
    MIN_BUFFER_BYTES,
    VECTOR_BYTES,
)
from tilewright.ir import rewriting, tile
from tilewright.ir.building import filled, select, transpose
from tilewright.ir.constants import constant_value
from tilewright.ir.declare import create
from tilewright.ir.types import element_of, integer, shape_of, tile_type, with_shape
from tilewright.passes.emitter import Emitter

MIN_EDGE, MAX_EDGE = 8, 256


class Unfit(Exception):  # noqa: N818  (It is a finding, not a fault.)
    """Why TMA does not make an access."""


class Walk(NamedTuple):
    """A tile's axis moves along an axis of the array, `edge` times by `step`, and starts again."""

    axis: int
    place: int
    """It moves after every `-place` elements, so walks sort as the digits of a number do."""
    edge: int
    step: int


_STANDING = Walk(0, 0, 1, 1)


def obstacles(
    kernel: func.FuncOp, symbols: Symbols, wanted: bool | None
) -> dict[tile.AccessOp, str | None]:
    """The accesses at which TMA is wanted or would pay, each with what rules it out beforehand."""
    target, found = tile.target_of(kernel), {}
    has_producer = tile.Config.of(kernel).warp_specialize
    everywhere = _first_failed(
        (wanted is not False, "the config turns it off"),
        (target.has_tma, f"{target.name} has none"),
        (tile.SMALL_INDICES in kernel.attributes, "the sizes need 64-bit indices"),
    )
    for grid in rewriting.walk(kernel, tile.GridOp):
        ops = rewriting.walk(grid, tile.AccessOp)
        ops = [op for op in ops if isinstance(op.array.type, tile.ViewType)]
        written = {accesses.array_of(op) for op in ops if accesses.is_write(op)}
        ops = [op for op in ops if "disjoint" not in op.attributes]
        uses, dots = Counter(map(accesses.array_of, ops)), rewriting.walk(grid, tile.DotOp)
        ahead = _for_producer(grid) if has_producer else set()
        for op in ops:
            if isinstance(op, tile.LoadOp):
                is_safe = accesses.array_of(op) not in written
                pays = accesses.feeds_dot(op.tile) or op in ahead
            else:
                is_alone = isinstance(op, tile.StoreOp) and uses[accesses.array_of(op)] == 1
                loops = (isinstance(a, scf.ForOp | scf.WhileOp) for a in rewriting.ancestors(op))
                is_safe = is_alone and (not any(loops) or accesses.keeps_positions(symbols, op))
                # Triton would stage a bare accumulator before it frees the buffers of its loop.
                pays = bool(dots) and not isinstance(op.tile.owner, scf.ForOp)
                row = max(shape_of(op.tile.type), default=1) * op.array.type.dtype.itemsize
                pays &= row <= MAX_STAGED_ROW
            if wanted or pays:
                unsafe = "it is asynchronous, and the accesses to this array must keep their order"
                found[op] = everywhere or _first_failed(
                    (is_safe, unsafe),
                    (op in ahead or len(_edges(op)) > 1, "the tile is a single row"),
                )
    return found


def _for_producer(grid: tile.GridOp) -> set[tile.LoadOp]:
    """The loads that dots wait for, as for a bias. Nothing but a producer would make them ahead."""
    dots = rewriting.walk(grid, tile.DotOp)
    before_dots = rewriting.sources_of(value for dot in dots for value in (dot.lhs, dot.rhs))
    # The producer computes addresses and bounds too, and cannot wait for its own copies.
    steering = rewriting.sources_of(
        value for op in rewriting.walk(grid) for value in _steering_operands(op)
    )

    def suits(op: tile.LoadOp) -> bool:
        loop, edges = op.parent.opview, _edges(op)
        is_beside_dot = isinstance(loop, scf.ForOp) and bool(rewriting.walk(loop, tile.DotOp))
        if len(edges) != 1:
            return len(edges) == 2 and (is_beside_dot or op.tile in before_dots)
        share = min(edges[0], GROUP_ROWS) * op.array.type.dtype.itemsize
        return is_beside_dot and share >= MIN_BUFFER_BYTES and op.tile not in steering

    return set(filter(suits, rewriting.walk(grid, tile.LoadOp)))


def _steering_operands(op: ir.OpView) -> list[ir.Value]:
    if isinstance(op, scf.ForOp | scf.IfOp):
        return list(op.operands)[:3]
    return list(op.operands) if isinstance(op, tile.LoadOp) else []


def _edges(op: tile.AccessOp) -> list[int]:
    return [size for size in shape_of(op.tile.type) if size != 1]


def _first_failed(*conditions: tuple[object, str]) -> str | None:
    return next((reason for holds, reason in conditions if not holds), None)


def _require(*conditions: tuple[object, str]) -> None:
    if reason := _first_failed(*conditions):
        raise Unfit(reason)


def lower(op: tile.AccessOp, access: Access, emit: Emitter) -> None:
    """Emit a TMA load or store for `op`. Raises `Unfit` unless one can do exactly what it does."""
    _require_plain(op, emit)
    walked = _walked_axes(access, emit)
    order = _box_order(access, walked, emit.shape)
    elements = list(dict.fromkeys(walked[axis].axis for axis in order if axis in walked))
    corner = [emit.symbols.split(at)[0] for at in access.coordinates]
    scalars, bounds, late = _parts_of_mask(op, access, emit)
    strict = [b for b in access.bounds if not (b.is_lax and isinstance(op, tile.LoadOp))]
    walks = [walked.get(axis, _STANDING) for axis in order]
    is_folded = len(elements) < len(walked) or any(walk.step > 1 for walk in walks)
    can_cut = len(order) + 2 <= MAX_TMA_RANK and not is_folded
    checks, ends = _checks_left(access, strict + bounds, order[:-1] * can_cut, emit)
    is_aligned = _is_aligned(op, access, corner, order[-1], emit)
    _require((is_aligned, f"the tile's rows may not start and end at {VECTOR_BYTES} bytes"))
    checks += scalars
    box = [1] * (len(order) - len(elements)) + [emit.shape[axis] for axis in elements]
    box_type = tile_type([1, 1] * len(ends) + box, element_of(op.tile.type))
    descriptor_type, cut = tile.DescriptorType.get(box_type), next(iter(ends), None)
    attributes = {"order": order} | ({} if cut is None else {"cut": cut})
    if is_folded:
        *rows, column = (walked[axis].axis for axis in order if axis in walked)
        is_matrix = len(elements) == 2 and column not in rows
        _require((is_matrix, "the tile's rows are not along one axis of the array"))
        _, _, edges, steps = zip(*walks[:-1], strict=True)
        attributes |= {"rows": edges, "steps": steps}
    descriptor = emit.op(tile.DescribeOp, descriptor_type, access.array, **attributes)
    if cut is not None:
        corner[cut] += CUT_SIZE - ends[cut]
    coordinates = [] if cut is None else _coordinates([CUT_SIZE, ends[cut]], [], emit)
    coordinates += _coordinates([corner[axis] for axis in order], checks, emit)
    with rewriting.before(op):
        if isinstance(op, tile.LoadOp):
            value = create(tile.BulkLoadOp, [box_type], [descriptor, *coordinates]).result
            value = _reshaped(value, [emit.shape[axis] for axis in elements])
            value = _reshaped(
                transpose(value, [*map(elements.index, sorted(elements))]), emit.shape
            )
            if late:
                value = select(emit.spread(emit.all(late)), value, filled(value, 0))
            rewriting.replace(op, [value])
        else:
            value = _reshaped(op.tile, [emit.shape[axis] for axis in sorted(elements)])
            value = transpose(value, [*map(sorted(elements).index, elements)])
            create(tile.BulkStoreOp, [], [descriptor, value, *coordinates])


def _require_plain(op: tile.AccessOp, emit: Emitter) -> None:
    other = op.other if isinstance(op, tile.LoadOp) else None
    indices = (v for index in op.indices for v in emit.symbols.values_in(emit.symbols.size(index)))
    _require(
        (not any(map(shape_of, (v.type for v in indices))), "it is indexed by a tile"),
        (element_of(op.tile.type) != integer(1), "it holds bools"),
        (not accesses.has_hint(op), "it has a cache hint"),
        (
            other is None or repr(constant_value(other)) in ("0", "0.0"),
            "it fills with other than 0",
        ),
    )


def _parts_of_mask(
    op: tile.AccessOp, access: Access, emit: Emitter
) -> tuple[list[Varying], list[Bound], list[Varying]]:
    """Its scalars, its limits on an axis, and the limits that a select applies after a load.

    Those move with a loop, and peeling leaves the select only in its last iteration.
    """
    symbols, loop, scalars, bounds, late = emit.symbols, op.parent.opview, [], [], []
    is_in_loop = isinstance(op, tile.LoadOp) and isinstance(loop, scf.ForOp)
    whole = tuple(range(len(emit.shape)))
    for test in [] if op.mask is None else conjuncts(Varying(op.mask, whole)):
        if not (compact := emit.compact(test.value, test.axes)).axes:
            scalars.append(compact)
            continue
        bound = as_bound(test, symbols)
        if bound is None:
            raise Unfit("it has a mask of its own")
        if (
            is_in_loop
            and not _is_covered(bound, access, symbols)
            and threshold(test.value.owner, True, loop, symbols, every_element=True)
        ):
            late.append(compact)
        else:
            bounds.append(bound)
    return scalars, bounds, late


def _walked_axes(access: Access, emit: Emitter) -> dict[int, Walk]:
    """How the tile walks each axis of the array along which it moves. It must be a box."""
    elements = {str(emit.symbols.element(a, n)): a for a, n in enumerate(emit.shape) if n > 1}
    no_box, walked = "the tile is no box of elements at constant steps", {}
    for axis, at in enumerate(access.coordinates):
        if names := symbolic.variables(move := emit.symbols.split(at)[1]):
            _require((len(names) == 1 and names <= elements.keys(), no_box))
            own = elements[names.pop()]
            positions = np.arange(emit.shape[own])
            moves = symbolic.evaluate(move, lambda _: positions)  # noqa: B023
            if period := int(np.argmax(moves != moves[0])):
                step = int(moves[period])
                edge = int(moves.max()) // max(step, 1) + 1
                _require((step > 0 and np.all(moves == positions // period % edge * step), no_box))
                walked[axis] = Walk(own, -period, edge, step)
            else:
                _require((moves[0] == 0, no_box))
    for own in elements.values():
        digits = sorted((walk for walk in walked.values() if walk.axis == own), reverse=True)
        periods = [*accumulate((walk.edge for walk in digits), operator.mul, initial=1)]
        _require((periods == [*(-walk.place for walk in digits), emit.shape[own]], no_box))
    return walked


def _box_order(access: Access, walked: dict[int, Walk], shape: tuple[int, ...]) -> tuple[int, ...]:
    """The array's axes, with those that the tile walks last and the contiguous one at the end."""
    facts, itemsize = tile.ArrayFacts.of(access.array), access.array.type.dtype.itemsize
    axes = range(len(access.coordinates))
    order = tuple(
        sorted(axes, key=lambda a: (a in walked, facts.strides[a] == 1, walked.get(a, _STANDING)))
    )
    *outer, inner = order
    moving = [axis for axis in outer if axis in walked or facts.strides[axis] != 0]
    steps = (facts.stride_multiples[axis] * itemsize for axis in moving)
    is_aligned = all(bytes % VECTOR_BYTES == 0 for bytes in (facts.alignment, *steps))
    # Triton copies a long row in pieces.
    limited = [w for axis, w in walked.items() if axis != inner or w.edge != shape[w.axis]]
    _require(
        (len(order) <= MAX_TMA_RANK, f"the array has more than {MAX_TMA_RANK} axes"),
        (
            facts.strides[inner] == 1 == walked[inner].step,
            "the tile walks no axis whose stride is 1",
        ),
        (is_aligned, f"the array's address or a stride is no multiple of {VECTOR_BYTES} bytes"),
        (
            all(shape[w.axis] >= MIN_EDGE for w in walked.values())
            and all(max(shape[w.axis], w.edge * w.step) <= MAX_EDGE for w in limited),
            f"an edge of the tile is not from {MIN_EDGE} to {MAX_EDGE} long",
        ),
        (all(w.step <= MAX_TMA_STEP for w in walked.values()), f"a step is over {MAX_TMA_STEP}"),
        (walked[inner].edge * itemsize >= VECTOR_BYTES, "the tile's rows are too short"),
    )
    return order


def _is_covered(bound: Bound, access: Access, symbols: Symbols) -> bool:
    """Whether it is sure to hold wherever an element lies in the array."""
    edges = list(zip(access.coordinates, access.layout.source_shape, strict=True))
    starts = (bound.index - at for at, _ in edges)
    ends = (bound.size - bound.index - (size - at) for at, size in edges)
    return (symbols.proves(0, bound.index) or 0 in starts) and (
        symbols.proves(bound.index + 1, bound.size) or 0 in ends
    )


def _checks_left(
    access: Access, bounds: list[Bound], cuttable: tuple[int, ...], emit: Emitter
) -> tuple[list[Varying], dict[int, Size]]:
    """The scalar checks that remain, and where the view ends along an axis that it cuts short."""
    symbols, checks, ends = emit.symbols, [], dict[int, Size]()
    edges = list(zip(access.coordinates, access.layout.source_shape, strict=True))

    def is_along(bound: Bound, axis: int) -> bool:
        at = access.coordinates[axis]
        is_in_step = not symbols.axes(at - bound.index + bound.size)
        return is_in_step and symbols.proves(0, bound.index) and symbols.proves(0, at)

    for bound in (bound for bound in bounds if not _is_covered(bound, access, symbols)):
        if not symbols.axes(bound.index):
            checks += emit.inside(bound)
            continue
        outer = [*ends] or cuttable
        if (axis := next((axis for axis in outer if is_along(bound, axis)), None)) is None:
            raise Unfit("its view ends before the array does")
        at, size = edges[axis]
        end = symbolic.maximum(at - bound.index + bound.size, 0)
        ends[axis] = symbolic.minimum(end, ends.get(axis, size))
    return checks, ends


def _is_aligned(
    op: tile.AccessOp, access: Access, corner: list[Size], inner: int, emit: Emitter
) -> bool:
    def is_multiple(size: Size) -> bool:
        multiple = emit.symbols.ranges.of(emit.scalar(size)).multiple
        return bool(multiple * access.array.type.dtype.itemsize % VECTOR_BYTES == 0)

    if isinstance(op, tile.LoadOp):
        return is_multiple(corner[inner])
    # A store cannot start before the array, and it cuts rows short only at 16 bytes.
    is_padded = any(bound.padding for bound in access.bounds)
    is_scratch = isinstance(access.array.owner, tile.AllocOp)  # Its rows have room to spare.
    ends_well = is_scratch or is_multiple(access.layout.source_shape[inner])
    return not is_padded and is_multiple(corner[inner]) and ends_well


def _coordinates(corner: list[Size], checks: list[Varying], emit: Emitter) -> list[ir.Value]:
    """The corner in 32 bits. Where a check fails, the box moves past the end of the array."""
    values = []
    for at in corner:
        if not emit.symbols.ranges.of(emit.scalar(at)).within(Range.of_width(32)):
            at = symbolic.minimum(symbolic.maximum(at, -SMALL_INDEX), SMALL_INDEX)
        values.append(emit.size(at))
    if checks:
        values[0] = emit.apply("arith.select", emit.all(checks), values[0], emit.size(SMALL_INDEX))
    return [emit.op("arith.trunci", integer(32), elements.value) for elements in values]


def _reshaped(value: ir.Value, shape: list[int] | tuple[int, ...]) -> ir.Value:
    type = with_shape(value.type, shape)
    return value if type == value.type else create(tile.ReshapeOp, [type], [value]).result
