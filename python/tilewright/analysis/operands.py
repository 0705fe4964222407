"""The views that dots take their operands from."""

from tilewright.analysis.accesses import feeds_dot
from tilewright.analysis.axes import is_launch_invariant
from tilewright.analysis.symbols import Symbols
from tilewright.core import symbolic
from tilewright.core.mlir import func, ir
from tilewright.core.targets import MAX_TMA_RANK
from tilewright.ir import tile
from tilewright.ir.constants import constant_value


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


def _indices(view: ir.Value, symbols: Symbols) -> tuple[symbolic.Size, ...]:
    sizes = enumerate(symbols.view(view)[1].levels[0])
    return tuple(0 if size == 1 else symbolic.variable(f"#{axis}") for axis, size in sizes)
