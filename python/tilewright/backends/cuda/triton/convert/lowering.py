"""The table from op to rule, and the loop that applies it."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

from tilewright.analysis.ranges import Ranges
from tilewright.backends.cuda.triton.convert.precision import Contraction
from tilewright.core.errors import Error, placed
from tilewright.core.mlir import ir
from tilewright.core.targets import GROUP_ROWS, Target
from tilewright.ir import pipe, tile
from tilewright.ir.locations import error_at, to_spans
from tilewright.ir.rewriting import walk
from tilewright.ir.types import shape_of

Rule: TypeAlias = Callable[..., Any]
"""Takes the lowering, an op and its lowered operands. Gives a value, several, or `None`."""

_Rule = TypeVar("_Rule", bound=Rule)

RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


class Lowering:
    """Builds the device code of one grid, at the current insertion point."""

    def __init__(self, grid: tile.GridOp, target: Target, ranges: Ranges) -> None:
        self.target = target
        self.ranges = ranges
        self.contraction = Contraction(grid)
        self.has_scan = bool(walk(grid, tile.ScanOp | tile.ScanWithOp))
        self.has_wgmma = target.has_warp_specialization and any(
            shape_of(dot.result.type)[0] >= GROUP_ROWS
            for dot in walk(grid, tile.DotOp | pipe.DotOp)
        )
        self._values: dict[ir.Value, ir.Value] = {}

    def __getitem__(self, value: ir.Value | None) -> ir.Value:
        """What a value has become. An absent operand stays `None`."""
        return None if value is None else self._values[value]

    def define(self, old: Iterable[ir.Value], new: Iterable[ir.Value]) -> None:
        self._values.update(zip(old, new, strict=True))

    def lower(self, ops: Iterable[ir.OpView]) -> None:
        for op in ops:
            _expect_lowerable(op)
            try:
                with op.location:
                    results = RULES[op.name](self, op, *(self._values[v] for v in op.operands))
            except Error as error:
                raise placed(error, to_spans(op.location)) from None
            self.define(op.results, [results] if isinstance(results, ir.Value) else results or ())


def _expect_lowerable(op: ir.OpView) -> None:
    if op.name not in RULES:
        raise error_at(op, f"{op.name} cannot run on a GPU", "run the passes that remove it first")
    for shape in map(shape_of, op.results.types):
        if not all(isinstance(size, int) and size & (size - 1) == 0 for size in shape):
            message = f"a GPU needs tile sizes that are powers of two, not {list(shape)}"
            raise error_at(op, message, "run tile-tiling and tile-mask-padding first")
