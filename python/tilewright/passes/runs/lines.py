"""Tiles of integers as scalars and positions, where loads and divisions allow it."""

import math
import operator
from collections.abc import Callable
from typing import TypeAlias

from tilewright.analysis.accesses import can_move, written_arguments
from tilewright.analysis.counters import FAR, MARGINS
from tilewright.analysis.masks import conjuncts, unmoved
from tilewright.analysis.ranges import Range
from tilewright.analysis.symbols import MAX_DEPTH, MAX_TERMS, Symbols, Varying
from tilewright.core import symbolic
from tilewright.core.mlir import arith, func, ir
from tilewright.core.symbolic import Application, Size, Variable
from tilewright.ir import building, rewriting, tile
from tilewright.ir.constants import constant, constant_value
from tilewright.ir.types import element_of, integer, shape_of
from tilewright.passes.emitter import Emitter, Memo

Given: TypeAlias = frozenset[Size]
"""Margins that are at least 0 in every element that matters."""


class Lines:
    """A *line* is a `Size` with no tile in it. The scalars that it needs are emitted on the way."""

    def __init__(self, kernel: func.FuncOp) -> None:
        self.symbols, self._written = Symbols(kernel), written_arguments(kernel)
        self._memo: Memo = {}
        self._lines: dict[tuple[Varying, Given], Size | None] = {}
        self._scalars: dict[tuple[Varying, Given], ir.Value | None] = {}
        self._widened: dict[ir.Value, ir.Value] = {}
        self._depth = 0

    def emitter(self, user: ir.OpView, shape: tuple[int, ...] = ()) -> Emitter:
        return Emitter(self.symbols, self._memo, user, shape)

    def of(self, elements: Varying, given: Given) -> "Size | None":
        elements = unmoved(elements, transposed=True)
        if (elements, given) not in self._lines and self._depth < MAX_DEPTH:
            self._depth += 1
            line = self._derive(elements, given)
            if line is None and (scalar := self._computed_once(elements, given)) is not None:
                line = self._size(scalar)
            self._lines[elements, given] = line
            self._depth -= 1
        return self._lines.get((elements, given))

    def margin(self, test: Varying, given: Given = frozenset()) -> "Size | None":
        """A line that is at least 0 exactly where `test` is true."""
        op = test.value.owner
        if not isinstance(op, arith.CmpIOp) or element_of(op.lhs.type) == integer(1):
            return None
        rule = MARGINS.get(arith.CmpIPredicate(op.predicate.value))
        sides = [self.of(Varying(side, test.axes), given) for side in op.operands] if rule else []
        if rule is None or None in sides:
            return None
        margin: Size = rule(*sides)
        wide = [term for term in _terms(margin) if max(map(abs, symbolic.interval(term))) > FAR]
        if len(wide) > 1:
            return None
        return margin + sum(symbolic.minimum(symbolic.maximum(t, -FAR), FAR) - t for t in wide)

    def margins(self, mask: Varying) -> Given:
        found = map(self.margin, conjuncts(mask))
        return frozenset(margin for margin in found if margin is not None)

    def scalar(self, elements: Varying, given: Given) -> ir.Value | None:
        """The value of all the elements that matter, if they have one."""
        elements = unmoved(elements, transposed=True)
        op, element = elements.value.owner, element_of(elements.value.type)
        if not shape_of(elements.value.type):
            return elements.value
        if element == integer(1):
            return self._truth(elements, given)
        line = self.of(elements, given) if isinstance(element, ir.IntegerType) else None
        if line is None or self.symbols.axes(line) or isinstance(op, ir.Block):
            return None
        emit = self.emitter(rewriting.next_op(op))
        wide = emit.scalar(line)
        return wide if wide.type == element else emit.op("arith.trunci", element, wide)

    def is_natural(self, margin: Size, user: ir.OpView) -> ir.Value:
        """Whether a line with no positions is at least 0."""
        emit = self.emitter(user)
        for answer, claim in ((1, margin), (0, -margin - 1)):
            if self.symbols.proves(0, claim):
                return emit.constant(integer(1), answer).value
        return emit.compare("sge", emit.size(margin), emit.size(0)).value

    def _truth(self, test: Varying, given: Given) -> ir.Value | None:
        if (margin := self.margin(test, given)) is not None:
            op = test.value.owner
            if margin in given or self.symbols.proves(0, margin):
                return self.is_natural(0, op)
            # Clamping a margin hides what divides it.
            sides = (self.of(Varying(side, test.axes), given) for side in op.operands)
            multiple = self._multiple(MARGINS[arith.CmpIPredicate(op.predicate.value)](*sides))
            if (start := self._start_of_block(margin, multiple)) is not None:
                return self.is_natural(start, op)
        return self._computed_once(test, given)

    def _computed_once(self, elements: Varying, given: Given) -> ir.Value | None:
        """The op that gives `elements`, on scalars, if each of its operands is one."""
        if (elements, given) not in self._scalars and self._depth < MAX_DEPTH:
            self._depth += 1
            self._scalars[elements, given] = self._on_scalars(elements, given)
            self._depth -= 1
        return self._scalars.get((elements, given))

    def _on_scalars(self, elements: Varying, given: Given) -> ir.Value | None:
        op, element = elements.value.owner, element_of(elements.value.type)
        if isinstance(op, ir.Block) or len(op.results) > 1:
            return None
        if math.prod(shape_of(elements.value.type)) == 1:
            return self.emitter(rewriting.next_op(op)).compact(elements.value).value
        if (number := constant_value(elements.value)) is not None:
            with rewriting.before(op):
                return constant(element, number)
        is_lookup = isinstance(op, tile.LoadOp) and op.indices and can_move(op, self._written)
        if not (is_lookup or (rewriting.is_elementwise(op) and op.name.startswith("arith."))):
            return None
        operands = {}
        for position, operand in enumerate(op.operands):
            if shape_of(operand.type):
                operands[position] = self.scalar(Varying(operand, elements.axes), given)
                if operands[position] is None:
                    return None
        with rewriting.before(op):
            copy = building.clone(op, operands)
        copy.result.set_type(element)
        return copy.result

    def _size(self, scalar: ir.Value) -> Size:
        if scalar.type != integer(64):
            is_argument = isinstance(scalar.owner, ir.Block)
            at = ir.InsertionPoint.at_block_begin if is_argument else ir.InsertionPoint.after
            if scalar not in self._widened:
                with at(scalar.owner), scalar.location:
                    self._widened[scalar] = rewriting.emit("arith.extsi", integer(64), scalar)
            scalar = self._widened[scalar]
        return self.symbols.size(scalar)

    def _derive(self, elements: Varying, given: Given) -> "Size | None":
        value, op = elements.value, elements.value.owner
        if (number := constant_value(value)) is not None:
            return int(number)
        if not shape_of(value.type):
            return self._size(value)
        if isinstance(op, tile.IotaOp):
            return self.symbols.element(elements.axes[0], shape_of(value.type)[0])
        if isinstance(op, tile.MaskOp):
            return self.of(Varying(op.source, elements.axes), given)
        if isinstance(op, arith.SelectOp):
            return self._choice(op, elements.axes, given)
        if isinstance(op, ir.Block) or op.name not in _RULES:
            return None
        if element_of(op.operands[0].type) == integer(1):
            return None
        lines = [self.of(Varying(operand, elements.axes), given) for operand in op.operands]
        line = None if None in lines else _RULES[op.name](self, *lines)
        return line if line is not None and self._fits(line, element_of(value.type).width) else None

    def _choice(self, op: arith.SelectOp, axes: tuple[int, ...], given: Given) -> "Size | None":
        if (test := self.scalar(Varying(op.condition, axes), given)) is None:
            return None
        sides = [self.of(Varying(side, axes), given) for side in list(op.operands)[1:]]
        if (answer := constant_value(test)) is not None:
            return sides[0 if answer else 1]
        parts = [self.symbols.split(side) for side in sides if side is not None]
        if len(parts) < 2 or parts[0][1] != parts[1][1]:
            return None
        starts = [self.emitter(op).scalar(start) for start, _ in parts]
        with rewriting.before(op):
            return self._size(building.select(test, *starts)) + parts[0][1]

    def _fits(self, line: Size, bits: int) -> bool:
        """Whether arithmetic of this width gives `line` without wrapping."""
        if bits == 64:
            return self.symbols.is_exact(line)
        terms, (low, high) = _terms(line), symbolic.interval(line)
        high -= sum(symbolic.interval(term)[1] % (self._multiple(term) or 1) for term in terms)
        return Range(low, high).within(Range.of_width(bits)) and len(terms) <= MAX_TERMS

    def _multiple(self, line: Size) -> int:
        """What divides each term of `line` that is a scalar and no number. With none, 0."""

        def of(atom: symbolic.Atom) -> int:
            if isinstance(atom, Variable):
                meaning = self.symbols.meanings[atom.name]
                return self.symbols.ranges.of(v).multiple if (v := _value_of(meaning)) else 1
            sides = (math.gcd(self._multiple(s), _number_in(s)) for s in (atom.lhs, atom.rhs))
            return 1 if atom.function == "div" else math.gcd(*sides)

        terms = symbolic.terms(self.symbols.split(line)[0])
        return math.gcd(*(factor * math.prod(map(of, atoms)) for atoms, factor in terms if atoms))

    def _start_of_block(self, line: Size, size: int) -> "Size | None":
        """Its least element, if all lie between two multiples of `size`, which divides the rest."""
        start, rest = self.symbols.split(line)
        low, high = symbolic.interval(rest)
        if rest == 0 or (size and (_number_in(start) + low) % size + high - low < size):
            return start + low
        return None

    def divide(self, line: Size, divisor: Size) -> "Size | None":
        if not isinstance(divisor, int) or divisor < 1:
            return None
        start = self._start_of_block(line, math.gcd(self._multiple(line), divisor))
        return symbolic.floor_div(line if start is None else start, divisor)

    def remainder(self, line: Size, divisor: Size) -> "Size | None":
        if (quotient := self.divide(line, divisor)) is None:
            return None
        return _difference(line, quotient * divisor)

    def low_bits(self, line: Size, mask: Size) -> "Size | None":
        """`line & mask`, for a mask of the low bits or of all the others."""
        if not isinstance(mask, int):
            return self.low_bits(mask, line) if isinstance(line, int) else None
        size = -mask if mask < 0 else mask + 1
        low = self.remainder(line, size) if size.bit_count() == 1 else None
        return line - low if mask < 0 and low is not None else low

    def joined_bits(self, lhs: Size, rhs: Size) -> "Size | None":
        """`lhs | rhs`, if one has only bits below those of the other."""
        for high, low in ((lhs, rhs), (rhs, lhs)):
            multiple = math.gcd(self._multiple(high), _number_in(high))
            is_below = self.divide(low, multiple & -multiple) == 0
            if is_below and not self.symbols.axes(high):
                return high + low
        return None


def _value_of(meaning: object) -> ir.Value | None:
    return meaning.value if isinstance(meaning, Varying) else None


def _terms(line: Size) -> list[Size]:
    return [symbolic.from_terms([term]) for term in symbolic.terms(line)]


def _difference(lhs: Size, rhs: Size) -> Size:
    """`a - a // b * b` is a remainder, which has a far smaller range."""
    found = [lhs - rhs]
    for atoms, factor in symbolic.terms(rhs):
        match atoms:
            case (Application("div", top, int(bottom)) as quotient,) if factor == bottom:
                exact = top - symbolic.divide(top, bottom)[1]
                found.append(found[0] + factor * symbolic.from_atom(quotient) - exact)
    return min(found, key=lambda line: -operator.sub(*symbolic.interval(line)))


def _number_in(line: Size) -> int:
    return sum(factor for atoms, factor in symbolic.terms(line) if not atoms)


Rule: TypeAlias = Callable[..., "Size | None"]


def _if_natural(rule: Rule) -> Rule:
    return lambda lines, a, *rest: rule(lines, a, *rest) if symbolic.is_at_most(0, a) else None


def _by_power(rule: Rule) -> Rule:
    return lambda lines, a, b: rule(lines, a, 2**b) if isinstance(b, int) and 0 <= b < 63 else None


_RULES: dict[str, Rule] = {
    "arith.addi": lambda _, a, b: a + b,
    "arith.subi": lambda _, a, b: _difference(a, b),
    "arith.muli": lambda _, a, b: a * b,
    "arith.shli": _by_power(lambda _, a, b: a * b),
    "arith.floordivsi": Lines.divide,
    "arith.shrsi": _by_power(Lines.divide),
    "arith.shrui": _if_natural(_by_power(Lines.divide)),
    "arith.divsi": _if_natural(Lines.divide),
    "arith.divui": _if_natural(Lines.divide),
    "arith.remsi": _if_natural(Lines.remainder),
    "arith.remui": _if_natural(Lines.remainder),
    "arith.andi": Lines.low_bits,
    "arith.ori": Lines.joined_bits,
    "arith.extsi": lambda _, a: a,
    "arith.extui": _if_natural(lambda _, a: a),
    "arith.trunci": lambda _, a: a,
}
