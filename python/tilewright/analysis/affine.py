"""Indices and masks as expressions in the coordinates of a tile, and what holds for all of them."""

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import combinations, permutations
from typing import TypeAlias

from tilewright.analysis.separation import is_move
from tilewright.analysis.symbols import MAX_DEPTH, MAX_TERMS, Symbols
from tilewright.core import symbolic
from tilewright.core.limits import SMALL_INDEX
from tilewright.core.mlir import arith, func, ir, scf
from tilewright.core.symbolic import Application, Size, Variable
from tilewright.ir import tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.constants import constant_value
from tilewright.ir.interface import axes
from tilewright.ir.rewriting import ancestors, walk
from tilewright.ir.types import element_of, integer, shape_of

Place: TypeAlias = Sequence[Size]
"""An element of a tile."""

_ARITHMETIC: dict[type, Callable[..., Size]] = {
    arith.AddIOp: operator.add,
    arith.SubIOp: operator.sub,
    arith.MulIOp: operator.mul,
    arith.ExtSIOp: lambda size: size,
    arith.TruncIOp: lambda size: size,
}
_MARGINS: dict[str, Callable[[Size, Size], Size]] = {
    "sge": lambda a, b: a - b,
    "sgt": lambda a, b: a - b - 1,
    "sle": lambda a, b: b - a,
    "slt": lambda a, b: b - a - 1,
}


class NotAffine(Exception):  # noqa: N818  (It is a finding, not a fault.)
    """A value does not follow from coordinates and scalars by the arithmetic known here."""


class Domain:
    """The elements of a tile, in each iteration of the loops around an op.

    A condition is a list of margins: sizes that are all at least 0 where it holds. An integer
    argument is taken to be small and not negative, so whoever relies on that guards `assumed`.
    """

    def __init__(self, op: ir.OpView, like: ir.Value, symbols: Symbols) -> None:
        *around, kernel = ancestors(op)
        self.symbols, self._kernel = symbols, kernel
        self._lengths = {axis.label.value: axis.size for axis in walk(kernel, tile.AxisOp)}
        self.shape = self.shape_of(like)
        most = SMALL_INDEX if tile.SMALL_INDICES in kernel.attributes else symbolic.MAX_SIZE
        self.place = [
            0 if extent == 1 else symbolic.variable(f"@{axis}", 0, most)
            for axis, extent in enumerate(shape_of(like.type))
        ]
        axes = zip(self.place, self.shape, strict=True)
        self.spans: dict[str, tuple[Size, Size]] = {str(at): (0, n) for at, n in axes if at}
        """Where each coordinate and each counter starts and stops."""
        for loop in (loop for loop in around if is_counting(loop)):
            start, stop = map(symbols.size, list(loop.operands)[:2])
            self.spans[str(symbols.size(loop.induction_variable))] = start, stop
        self.given: list[Size] = []
        """The margins of a condition under which indices are read."""
        self.checked: list[Size] = []
        """Margins that the host makes sure of, unless the domain is empty."""
        self.assumed: dict[str, ir.Value] = {}
        self._known: dict[tuple[object, ...], Size] = {}
        self._undecided: tuple[ir.Value, Place] | None = None
        """The condition of the last `where` that went either way."""
        self._decided: dict[tuple[object, ...], bool] = {}

    def shape_of(self, value: ir.Value) -> list[Size]:
        extents = shape_of(value.type)
        return [self.symbols.size(self._lengths[n]) if isinstance(n, str) else n for n in extents]

    def index(self, value: ir.Value, place: Place, depth: int = 0) -> Size:
        """An element of a tile of integers."""
        key = value, len(self.given), len(self._decided), *place
        if key not in self._known:
            if depth > MAX_DEPTH or element_of(value.type) not in (integer(32), integer(64)):
                raise NotAffine
            self._known[key] = self._derive(value, place, depth + 1)
            low, high = symbolic.interval(self._known[key])
            if max(-low, high) >= 2**63 or len(symbolic.terms(self._known[key])) > MAX_TERMS:
                raise NotAffine
        return self._known[key]

    def margins(self, mask: ir.Value, place: Place, answer: bool, depth: int = 0) -> list[Size]:
        """The condition that an element of `mask` is `answer`."""
        op, depth = mask.owner, depth + 1
        if depth > MAX_DEPTH:
            raise NotAffine
        if (number := constant_value(mask)) is not None:
            return [] if bool(number) == answer else [-1]
        if is_move(op):
            return self.margins(op.source, source_place(op, place), answer, depth)
        if isinstance(op, arith.AndIOp if answer else arith.OrIOp):
            return [m for side in op.operands for m in self.margins(side, place, answer, depth)]
        if isinstance(op, arith.XOrIOp) and constant_value(op.rhs):
            return self.margins(op.lhs, place, not answer, depth)
        name = arith.CmpIPredicate(op.predicate.value).name if isinstance(op, arith.CmpIOp) else ""
        if name not in _MARGINS:
            raise NotAffine
        found = _MARGINS[name](*(self.index(side, place, depth) for side in op.operands))
        return [found if answer else -1 - found]

    def requirements(self, mask: ir.Value) -> list[Size]:
        """Margins with no coordinates, which hold if and only if all of `mask` is true."""
        with suppress(NotAffine):
            return [*map(self.extreme, self.margins(mask, self.place, True))]
        if self._undecided:
            condition, place = self._undecided
            for answer in (True, False):
                self.given, self._known, self._decided = [], {}, {}
                with suppress(NotAffine):
                    return self._requirements_by_cases(mask, condition, place, answer)
        raise NotAffine

    def _requirements_by_cases(
        self, mask: ir.Value, condition: ir.Value, place: Place, answer: bool
    ) -> list[Size]:
        """Of an index that a `where` replaces by a constant unless `condition` is `answer`."""
        self.given = given = self.margins(condition, place, answer)
        is_safe = all(map(self.holds, self.margins(mask, self.place, True)))
        self.given, self._decided = [], {(condition, *place): not answer}
        rest = [m for m in self.margins(mask, self.place, True) if not self.always_holds(m)]
        # What the constant needs is then needed in any case, since the condition implies it.
        implied = [a + b for a, b in combinations(given, 2) if not self._counters(a + b)]
        if not (is_safe and all(margin in implied for margin in rest)):
            raise NotAffine
        return rest

    def holds(self, margin: Size) -> bool:
        """For every element that meets the given condition."""
        is_implied = any(symbolic.is_at_most(known, margin) for known in (0, *self.given))
        return is_implied or self.always_holds(margin)

    def always_holds(self, margin: Size) -> bool:
        try:
            least = self.extreme(margin)
        except NotAffine:
            return False
        return least in self.checked or self.symbols.proves(0, least)

    def extreme(self, size: Size, is_least: bool = True) -> Size:
        """The least or the greatest value that `size` takes, unless the domain is empty."""
        total: Size = 0
        seen: set[str] = set()
        for atoms, factor in symbolic.terms(size):
            term = symbolic.from_terms([(atoms, factor)])
            moving = [a for a in atoms if self._counters(symbolic.from_atom(a))]
            if moving:
                scale = symbolic.from_terms([(tuple(a for a in atoms if a not in moving), factor)])
                low, high = symbolic.interval(scale)
                if moving[1:] or low < 0 < high or seen & self._counters(term):
                    raise NotAffine
                seen |= self._counters(term)
                term = scale * self._extreme(moving[0], is_least == (low >= 0))
            total += term
        return total

    def _extreme(self, atom: Variable | Application, is_least: bool) -> Size:
        if isinstance(atom, Variable):
            start, stop = self.spans[atom.name]
            return self.extreme(start if is_least else stop - 1, is_least)
        left, right = map(self._counters, (atom.lhs, atom.rhs))
        if atom.function == "mod" or left & right or (right and atom.function == "div"):
            raise NotAffine
        sides = (self.extreme(side, is_least) for side in (atom.lhs, atom.rhs))
        size: Size = symbolic.FUNCTIONS[atom.function](*sides)
        return size

    def _counters(self, size: Size) -> set[str]:
        return symbolic.variables(size) & self.spans.keys()

    def _derive(self, value: ir.Value, place: Place, depth: int) -> Size:
        op = value.owner
        if (number := constant_value(value)) is not None:
            return int(number)
        if not place and value.type == integer(64):
            return self._scalar(value)
        if isinstance(op, tile.IotaOp):
            return place[0]
        if is_move(op):
            return self.index(op.source, source_place(op, place), depth)
        if isinstance(op, arith.SelectOp):
            return self.index(self._chosen(op, place, depth), place, depth)
        if type(op) not in (*_ARITHMETIC, arith.MinSIOp, arith.MaxSIOp, arith.FloorDivSIOp):
            raise NotAffine
        operands = [self.index(operand, place, depth) for operand in op.operands]
        if type(op) in _ARITHMETIC:
            return _ARITHMETIC[type(op)](*operands)
        if isinstance(op, arith.FloorDivSIOp):
            if not symbolic.is_at_most(1, operands[1]):
                raise NotAffine
            return symbolic.floor_div(*operands)
        is_least = isinstance(op, arith.MinSIOp)
        # Along an axis of size 1, a clamp gives either side. The one that moves shows the padding.
        for one, other in sorted(permutations(operands), key=lambda o: not self._counters(o[0])):
            if self.holds(other - one if is_least else one - other):
                return one
        size: Size = symbolic.FUNCTIONS["min" if is_least else "max"](*operands)
        return size

    def _chosen(self, op: arith.SelectOp, place: Place, depth: int) -> ir.Value:
        if (decided := self._decided.get((op.condition, *place))) is not None:
            return op.true_value if decided else op.false_value
        for answer, side in ((True, op.true_value), (False, op.false_value)):
            with suppress(NotAffine):
                if all(map(self.holds, self.margins(op.condition, place, answer, depth))):
                    return side
        self._undecided = op.condition, place
        raise NotAffine

    def _scalar(self, value: ir.Value) -> Size:
        size, kernel = self.symbols.size(value), self._kernel
        is_argument = isinstance(value.owner, ir.Block) and value.owner.owner == kernel
        if is_argument and may_assume(kernel, str(size)):
            self.assumed[str(size)] = value
            return symbolic.variable(str(size), 0, SMALL_INDEX)
        return size


def claim_about(name: str) -> str:
    return f"{name.removeprefix('$')} is a small index"


def may_assume(kernel: func.FuncOp, name: str) -> bool:
    is_refuted = claim_about(name) in get_attribute(kernel, tile.REFUTED, ())
    return tile.SMALL_INDICES in kernel.attributes and not is_refuted


def is_counting(op: ir.OpView) -> bool:
    return isinstance(op, scf.ForOp) and constant_value(op.step) == 1


def source_place(move: ir.OpView, place: Place) -> Place:
    """The element of its source that a broadcast, a transposition or a reshape has at `place`."""
    places = axes(move).places()
    sizes = enumerate(shape_of(move.source.type))
    return [0 if size == 1 else place[places[axis]] for axis, size in sizes]
