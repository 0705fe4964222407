"""The views that dots take their operands from."""

from collections.abc import Iterator, Mapping, Sequence

from tilewright.analysis.accesses import feeds_dot
from tilewright.analysis.axes import is_launch_invariant
from tilewright.analysis.symbols import Symbols
from tilewright.core import geometry, symbolic
from tilewright.core.mlir import func, ir
from tilewright.core.targets import MAX_TMA_RANK
from tilewright.ir import tile
from tilewright.ir.constants import constant_value
from tilewright.ir.types import Extent, shape_of


def operand_view(op: tile.LoadOp, kernel: func.FuncOp, symbols: Symbols) -> ir.Value | None:
    """The matrix, or batch of them, of which `op` loads a tile, if a copy would do as well."""
    is_plain = not op.indices and (op.other is None or constant_value(op.other) is not None)
    if not (is_plain and feeds_dot(op.tile)) or "volatile" in op.attributes:
        return None
    view = op.array
    while len(view.type.levels) > 1 or not is_launch_invariant(view, kernel):
        if not isinstance(view.owner, tile.ViewOp):
            return None
        view = view.owner.source
    layout = symbols.view(view)[1]
    if not 2 <= len(layout.levels[0]) <= MAX_TMA_RANK:
        return None
    bounds = layout.locate((_indices(view, symbols),))[1]
    # A copy would turn out-of-bounds elements into data.
    return view if all(bound.padding for bound in bounds) else None


def is_box(view: ir.Value, symbols: Symbols, *, one_matrix: bool = False) -> bool:
    """Whether each axis of the array follows at most one axis of the view, step by step."""
    indices = _indices(view, symbols)
    indices = (*[0] * len(indices[:-2]), *indices[-2:]) if one_matrix else indices
    coordinates = symbols.view(view)[1].locate((indices,))[0]
    names = {name for index in indices for name in symbolic.variables(index)}
    return all(
        any(not names & symbolic.variables(at - index) for index in (0, *indices))
        for at in coordinates
    )


def followed_axes(
    op: tile.AccessOp, parts: Mapping[str, Sequence[str]], symbols: Symbols
) -> list[list[Extent]]:
    """For each axis of the array, the tile's axes that move along it, or their `parts`."""
    extents, coordinates = _unboxed(op, parts, symbols)
    return [
        [extents[name] for name in extents if name in symbolic.variables(at)] for at in coordinates
    ]


def sliding_axes(
    op: tile.AccessOp, parts: Mapping[str, Sequence[str]], symbols: Symbols
) -> Iterator[Extent]:
    """Those of the tile that a window shifts, spaces out or overlaps."""
    if any(isinstance(step, geometry.Window) for step, _, _ in symbols.view(op.array)[1].history):
        extents, coordinates = _unboxed(op, parts, symbols)
        for at in (at for at in coordinates if str(at) not in extents):
            yield from (extents[name] for name in extents.keys() & symbolic.variables(at))


def _unboxed(
    op: tile.AccessOp, parts: Mapping[str, Sequence[str]], symbols: Symbols
) -> tuple[dict[str, Extent], Sequence[symbolic.Size]]:
    """A variable for each axis that the tile has before boxing, and the array's coordinates."""
    layout, extents = symbols.view(op.array)[1], list(shape_of(op.tile.type))
    if op.indices:
        return {}, ()
    history = list(layout.history)
    while history and isinstance(step := history[-1][0], geometry.Boxes):
        merged = extents[step.start]
        extents[step.start : step.start + 1] = parts[merged] or [merged] * len(step.box)
        layout = geometry.Layout(history.pop()[2], tuple(history))
    named = {f"@{axis}": extent for axis, extent in enumerate(extents)}
    indices = tuple(0 if n == 1 else symbolic.variable(name) for name, n in named.items())
    return named, layout.locate((indices,))[0]


def _indices(view: ir.Value, symbols: Symbols) -> tuple[symbolic.Size, ...]:
    sizes = enumerate(symbols.view(view)[1].levels[0])
    return tuple(0 if size == 1 else symbolic.variable(f"#{axis}") for axis, size in sizes)
