"""What one program does, as plain data over symbolic sizes."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from tilewright.analysis.accesses import feeds_dot, is_unpacked, is_write
from tilewright.analysis.axes import labels_of
from tilewright.analysis.cost.pressure import words_beside
from tilewright.analysis.gathers import copies_in, run_lengths
from tilewright.analysis.operands import followed_axes, is_box, operand_view, sliding_axes
from tilewright.analysis.passes import Passes
from tilewright.analysis.reductions import reduced_axis
from tilewright.analysis.scales import MIN_BLOCK, Scaled, scaled_operands, unscaled_dtype
from tilewright.analysis.separation import unmoved
from tilewright.analysis.symbols import Symbols
from tilewright.core import symbolic
from tilewright.core.mlir import func, ir, scf
from tilewright.core.symbolic import Size
from tilewright.ir import tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.constants import constant_value
from tilewright.ir.interface import Kind, axes, rules
from tilewright.ir.rewriting import ancestors, is_elementwise, sources_of, walk
from tilewright.ir.types import Extent, dtype_of, shape_of

UNPACKING_SHARE = 0.5
"""Most of it works on two elements at a time, or on constants."""


@dataclass(frozen=True)
class Site:
    """A tile, and how often the kernel's own loops come to it."""

    shape: tuple[Extent, ...]
    iterations: Size
    again: frozenset[tuple[str, str]] = field(default=frozenset(), kw_only=True)
    """Pairs of axes. If both are streamed, it is computed again for each tile of the second."""


@dataclass(frozen=True)
class Transfer(Site):
    array: int
    itemsize: int
    source_shape: tuple[Size, ...]
    steps: tuple[int | None, ...]
    """For each axis of the array, the axis of the tile that walks it."""
    is_write: bool
    feeds_dot: bool
    operand: tuple[Size, ...] | None
    """The shape of the copy that `tile-repack` could make."""
    is_box: bool
    runs: tuple[tuple[str, int], ...] = ()
    """For each axis along which it gathers, the largest tile whose elements are neighbours."""
    walkers: tuple[Extent | None, ...] = ()
    """As `steps`, but the axis itself, or that part of it if it is merged."""
    sliding: frozenset[int] = frozenset()
    """The axes of the array that follow those along which some window slides."""
    copies: tuple[tuple[str, int], ...] = ()
    """For an axis, how many neighbours are one element of the array, as two are in `w[k // 2]`."""


@dataclass(frozen=True)
class Product(Site):
    """A dot, whose shape is its batch axes, rows, columns and depth."""

    itemsize: int
    on_tensor_cores: bool
    has_partial_sums: bool
    """An fp8 dot adds each iteration's product to its accumulator in a second step."""
    computes_right: bool
    """Whether its right operand is more than a load."""
    unpacks_left: bool
    block: int = 0
    """If its operands' scales are to leave it, the most depth along which they stay the same."""

    @property
    def batch(self) -> tuple[Extent, ...]:
        return self.shape[:-3]

    @property
    def matrix(self) -> tuple[Extent, ...]:
        """Its rows, columns and depth."""
        return self.shape[-3:]


@dataclass(frozen=True)
class Workload:
    counts: tuple[Size, ...]
    """The axes that its grid has before tiling."""
    labels: tuple[str, ...]
    """Its whole axes."""
    tiles: frozenset[tuple[tuple[Extent, ...], int]]
    """The shape and the item size of each tile that it computes."""
    transfers: tuple[Transfer, ...]
    products: tuple[Product, ...]
    arithmetic: tuple[tuple[Site, float], ...]
    """Instructions for each element."""
    reductions: tuple[tuple[Site, int], ...]
    """With the axis that each combines."""
    scans: tuple[tuple[Site, int], ...]
    """Those of them that are scans."""
    selections: tuple[tuple[Site, Extent], ...]
    """Each top-k, with its k."""
    passes: Mapping[str, int]
    """Over each whole axis, if it is streamed."""
    folded: frozenset[str]
    """The axes whose reductions will share a fold, for which threads meet in every iteration."""
    endings: tuple[tuple[str, tuple[Extent, ...]], ...]
    """For each op that reduces a whole axis, that axis and the shape of its result."""
    pressure: Mapping[tuple[Extent, ...], float]
    """For the shape of each dot's result, the words that are held beside each element."""

    @classmethod
    def of(cls, kernel: func.FuncOp, program: ir.OpView, symbols: Symbols) -> Self:
        tiles, transfers, products, reductions, scans, selections = set(), [], [], [], [], []
        arithmetic: dict[Site, float] = defaultdict(float)
        ops = [op for op in walk(program) if not _is_in_merge(op)]
        iterations_in = {op.parent: _iterations(op, symbols) for op in _first_of_each_block(ops)}
        parts = {a.label.value: get_attribute(a, "parts", ()) for a in walk(kernel, tile.AxisOp)}
        loads = (op for op in ops if isinstance(op, tile.LoadOp))
        sliding = {axis for op in loads for axis in sliding_axes(op, parts, symbols)}
        repeats, weights = _repeats(ops), _weights(ops)
        for op in ops:
            iterations, again = iterations_in[op.parent], frozenset(repeats[op])
            for type in filter(shape_of, op.results.types):
                tiles.add((shape_of(type), dtype_of(type).itemsize))
            if isinstance(op, tile.AccessOp):
                move = _transfer(op, iterations, kernel, symbols)
                followed = followed_axes(op, parts, symbols)
                walkers = tuple(own[-1] if own else None for own in followed)
                slid = frozenset(a for a, own in enumerate(followed) if sliding.intersection(own))
                transfers.append(replace(move, walkers=walkers, sliding=slid, again=again))
            elif isinstance(op, tile.DotOp):
                products.append(replace(_product(op, iterations), again=again))
            elif isinstance(op, tile.TopKOp):
                site = Site(shape_of(op.source.type), iterations)
                selections.append((site, shape_of(op.best.type)[-1]))
                arithmetic[site] += op.COST
            elif (cost := rules(op).cost) and len(op.operands) and not _accumulates_dot(op):
                combined = [] if is_elementwise(op) else _combined_axes(op)
                shape = shape_of((op.operands if combined else op.results)[0].type)
                site = Site(shape, iterations, again=again)
                reductions += [(site, axis) for axis in combined]
                scans += [(site, a) for a in combined if a in axes(op).along(Kind.SCANNED)]
                arithmetic[site] += cost * weights.get(op, 1)
        counts = program.operands if isinstance(program, tile.GridOp) else ()
        results = {shape_of(op.tile.type) for op in ops if isinstance(op, tile.DotOp)}
        return cls(
            tuple(map(symbols.size, counts)),
            tuple(labels_of(result for op in ops for result in op.results)),
            frozenset(tiles),
            tuple(transfers),
            tuple(products),
            tuple(arithmetic.items()),
            tuple(reductions),
            tuple(scans),
            tuple(selections),
            (passes := Passes(program)).counts,
            frozenset(passes.folded),
            tuple((a, shape_of(op.results[0].type)) for op in ops if (a := reduced_axis(op))),
            {shape: words_beside(shape, ops) for shape in results},
        )


def _repeats(ops: list[ir.OpView]) -> dict[ir.OpView, set[tuple[str, str]]]:
    """A dot's loop stands inside those over its result, and computes again what it needs."""
    found: dict[ir.OpView, set[tuple[str, str]]] = defaultdict(set)
    for dot in (op for op in ops if isinstance(op, tile.DotOp)):
        if depth := reduced_axis(dot):
            around = set(labels_of(dot.results))
            needed = sources_of([dot.lhs, dot.rhs], lambda v: depth not in shape_of(v.type))
            for value in (value for value in needed if depth in shape_of(value.type)):
                lacked = {(depth, a) for a in around if a not in shape_of(value.type)}
                found[op := value.owner] |= lacked
                if isinstance(op, tile.DotOp):
                    for factor in map(unmoved, (op.lhs, op.rhs)):
                        found[factor.owner] |= lacked
    return found


def _is_in_merge(op: ir.OpView) -> bool:
    return (
        isinstance(fold := op.parent.opview, tile.FoldOp)
        and op.operation.block == fold.merge.blocks[0]
    )


def _first_of_each_block(ops: list[ir.OpView]) -> list[ir.OpView]:
    return list({op.parent: op for op in reversed(ops)}.values())


def _accumulates_dot(op: ir.OpView) -> bool:
    """Whether `op` is an addition that Triton folds into a dot."""
    dots = [value.owner for value in op.operands if isinstance(value.owner, tile.DotOp)]
    is_addition = op.name in ("arith.addf", "arith.addi")
    return is_addition and any(constant_value(dot.accumulator) == 0 for dot in dots)


def _combined_axes(op: ir.OpView) -> list[int]:
    return axes(op).along(Kind.REDUCED) + axes(op).along(Kind.SCANNED)


def _iterations(op: ir.OpView, symbols: Symbols) -> Size:
    iterations: Size = 1
    for loop in ancestors(op):
        if isinstance(loop, scf.ForOp):
            start, stop, step = map(symbols.size, list(loop.operands)[:3])
            iterations *= symbolic.maximum(symbolic.ceil_div(stop - start, step), 0)
    # A count that depends on a program id or on a counter is taken halfway.
    while counters := symbolic.variables(iterations) & symbols.limits.keys():
        halves = {name: symbolic.floor_div(symbols.limits[name], 2) for name in counters}
        iterations = symbolic.substitute(iterations, halves)
    return iterations


def _transfer(
    op: tile.AccessOp, iterations: Size, kernel: func.FuncOp, symbols: Symbols
) -> Transfer:
    view = operand_view(op, kernel, symbols) if isinstance(op, tile.LoadOp) else None
    access = symbols.access(op)
    copies = copies_in(op)
    is_scale = any(count >= MIN_BLOCK for count in copies.values())
    return Transfer(
        shape_of(op.tile.type),
        iterations,
        tile.array_number(access.array),
        op.array.type.dtype.itemsize,
        access.layout.source_shape,
        tuple(max(symbols.axes(at), default=None) for at in access.coordinates),
        is_write(op),
        not (is_write(op) or is_scale) and feeds_dot(op.tile),
        None if view is None else symbols.view(view)[1].levels[0],
        view is None or is_box(view, symbols, one_matrix=len(shape_of(op.tile.type)) > 2),
        tuple(sorted(run for run in run_lengths(op).items() if run[0] not in copies)),
        copies=tuple(copies.items()),
    )


def _product(op: tile.DotOp, iterations: Size) -> Product:
    *batch, rows, depth = shape_of(op.lhs.type)
    scaled = _unscaled(op)
    dtype = unscaled_dtype(op, scaled[0]) if scaled else dtype_of(op.lhs.type)
    right = scaled[1].narrow.value if scaled else op.rhs
    is_widened = bool(scaled) and dtype != dtype_of(right.type)
    is_narrow = dtype.bits <= (16 if dtype.is_float else 8)
    return Product(
        (*batch, rows, shape_of(op.rhs.type)[-1], depth),
        iterations,
        dtype.itemsize,
        is_narrow or (dtype.bits == 32 and get_attribute(op, "precision", "ieee") != "ieee"),
        bool(scaled) or (dtype.bits == 8 and dtype.is_float),
        is_widened or is_elementwise(unmoved(right).owner),
        is_widened or (not scaled and is_unpacked(op.lhs)),
        math.gcd(*(operand.block for operand in scaled)),
    )


def _unscaled(op: tile.DotOp) -> tuple[Scaled, ...]:
    """Its operands, if `tile-factor-scales` can take out their scales."""
    operands = scaled_operands(op) or ()
    return operands if all(operand.block % MIN_BLOCK == 0 for operand in operands) else ()


def _weights(ops: list[ir.OpView]) -> dict[ir.OpView, float]:
    """The share of its cost that is left of an op that scales or unpacks a dot's operand."""
    found = {}
    for dot in (op for op in ops if isinstance(op, tile.DotOp)):
        narrow = [operand.narrow.value for operand in _unscaled(dot)]
        sides = [side for side in (dot.lhs, dot.rhs) if narrow or is_unpacked(side)]
        for value in sources_of(sides) - sources_of(narrow):
            found[value.owner] = 0 if narrow else UNPACKING_SHARE
    return found
