"""Symbolic integers: polynomials over variables, quotients, remainders, minima and maxima.

Every operation returns a normal form, and a plain `int` where that is constant. So code that is
written for `Size` runs unchanged on numbers, and equal sizes usually compare equal.
Divisors are sizes: they are never negative, and zero divides as one does.
"""

import ast
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from tilewright.core.errors import Error

Size: TypeAlias = "int | Expr"
Interval: TypeAlias = tuple[int, int]

INT64: Interval = (-(2**63), 2**63 - 1)
MAX_SIZE = 2**48

_name = operator.attrgetter("name")


@dataclass(frozen=True)
class Variable:
    """An unknown between `low` and `high`. Its name is its identity."""

    name: str
    low: int = field(default=0, compare=False)
    high: int = field(default=MAX_SIZE, compare=False)

    def __str__(self) -> str:
        return self.name

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def interval(self) -> Interval:
        return self.low, self.high


@dataclass(frozen=True)
class Application:
    """A function that polynomials cannot express."""

    function: Literal["div", "mod", "min", "max"]
    lhs: Size
    rhs: Size

    def __str__(self) -> str:
        return self.name

    def __hash__(self) -> int:
        return hash(self.name)

    @cached_property
    def name(self) -> str:
        return f"{self.function}({self.lhs}, {self.rhs})"

    @cached_property
    def interval(self) -> Interval:
        (low, high), (other_low, other_high) = interval(self.lhs), interval(self.rhs)
        divisors = (max(other_low, 1), max(other_high, 1))
        match self.function:
            case "div":
                corners = [bound // divisor for bound in (low, high) for divisor in divisors]
                return min(corners), max(corners)
            case "mod":
                return 0, min(high, divisors[1] - 1) if low >= 0 else divisors[1] - 1
            case "min":
                return min(low, other_low), min(high, other_high)
            case "max":
                return max(low, other_low), max(high, other_high)


Atom: TypeAlias = Variable | Application
Monomial: TypeAlias = tuple[Atom, ...]
Term: TypeAlias = tuple[Monomial, int]


@dataclass(frozen=True, repr=False)
class Expr:
    """A sum of terms, in a fixed order, that is not constant."""

    terms: tuple[Term, ...]

    def __add__(self, other: Size) -> Size:
        if isinstance(other, Expr):
            return from_terms(self.terms + other.terms)
        if not isinstance(other, int):
            return NotImplemented
        atoms, last = self.terms[-1]
        varying, number = (self.terms, other) if atoms else (self.terms[:-1], other + last)
        return Expr((*varying, ((), number)) if number else varying)

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, int):
            return other and Expr(tuple([(atoms, factor * other) for atoms, factor in self.terms]))
        if not isinstance(other, Expr):
            return NotImplemented
        return from_terms(
            (tuple(sorted(left + right, key=_name)), a * b)
            for left, a in self.terms
            for right, b in other.terms
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __repr__(self) -> str:
        products = (
            "*".join(map(str, (*([factor] if factor != 1 or not atoms else []), *atoms)))
            for atoms, factor in self.terms
        )
        return " + ".join(products).replace("+ -1*", "- ").replace("+ -", "- ")

    @cached_property
    def interval(self) -> Interval:
        low = high = 0
        for atoms, factor in self.terms:
            product = (factor, factor)
            for atom in atoms:
                product = multiply_intervals(product, atom.interval)
            low, high = low + product[0], high + product[1]
        return low, high


def variable(name: str, low: int = 0, high: int = MAX_SIZE) -> Size:
    return low if low == high else from_atom(Variable(name, low, high))


def from_atom(atom: Atom) -> Expr:
    return Expr((((atom,), 1),))


def terms(size: Size) -> tuple[Term, ...]:
    return size.terms if isinstance(size, Expr) else (((), size),)


def from_terms(summands: Iterable[Term]) -> Size:
    total: dict[Monomial, int] = {}
    for atoms, factor in summands:
        total[atoms] = total.get(atoms, 0) + factor
    number = total.pop((), 0)
    varying = [term for term in total.items() if term[1]]
    if not varying:
        return number
    varying.sort(key=lambda term: [*map(_name, term[0])])
    return Expr((*varying, ((), number)) if number else tuple(varying))


def interval(size: Size) -> Interval:
    """The least and the greatest value that `size` can take."""
    return size.interval if isinstance(size, Expr) else (size, size)


def is_at_most(lhs: Size, rhs: Size) -> bool:
    """Whether `lhs <= rhs` is certain."""
    if isinstance(lhs, Expr) and isinstance(rhs, Expr):
        return interval(rhs - lhs)[0] >= 0
    return interval(lhs)[1] <= interval(rhs)[0]


def multiply_intervals(lhs: Interval, rhs: Interval) -> Interval:
    corners = lhs[0] * rhs[0], lhs[0] * rhs[1], lhs[1] * rhs[0], lhs[1] * rhs[1]
    return min(corners), max(corners)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def divide(lhs: Any, rhs: Any) -> tuple[Any, Any]:
    """The floored quotient and the remainder. `lhs` may also be an array of indices."""
    if not isinstance(lhs, Expr) and not (isinstance(lhs, int) and isinstance(rhs, Expr)):
        rhs = maximum(rhs, 1)
        return lhs // rhs, lhs % rhs
    whole, rest = _split_multiples(lhs, rhs) if rhs != 0 else (lhs, 0)
    quotient = Application("div", rest, rhs)
    low, high = quotient.interval
    if low == high:
        return whole + low, rest - low * maximum(rhs, 1)
    return whole + from_atom(quotient), from_atom(Application("mod", rest, rhs))


def floor_div(lhs: Size, rhs: Size) -> Size:
    quotient: Size = divide(lhs, rhs)[0]
    return quotient


def ceil_div(lhs: Size, rhs: Size) -> Size:
    return floor_div(lhs + maximum(rhs, 1) - 1, rhs)


def minimum(lhs: Any, rhs: Any) -> Any:
    if isinstance(lhs, np.ndarray) or isinstance(rhs, np.ndarray):
        return np.minimum(lhs, rhs)
    low, high = interval(rhs - lhs)
    if low >= 0 or high <= 0:
        return lhs if low >= 0 else rhs
    return from_atom(Application("min", *sorted((lhs, rhs), key=str)))


def maximum(lhs: Any, rhs: Any) -> Any:
    if isinstance(lhs, np.ndarray) or isinstance(rhs, np.ndarray):
        return np.maximum(lhs, rhs)
    low, high = interval(rhs - lhs)
    if low >= 0 or high <= 0:
        return rhs if low >= 0 else lhs
    return from_atom(Application("max", *sorted((lhs, rhs), key=str)))


FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "div": floor_div,
    "mod": lambda lhs, rhs: divide(lhs, rhs)[1],
    "min": minimum,
    "max": maximum,
}


def evaluate(
    size: Size,
    value_of: Callable[[Variable], Any],
    functions: dict[str, Callable[[Any, Any], Any]] = FUNCTIONS,
) -> Any:
    """Replace each variable, by numbers, sizes, arrays or whatever else has `+` and `*`."""

    def atom_value(atom: Atom) -> Any:
        if isinstance(atom, Variable):
            return value_of(atom)
        operands = (evaluate(operand, value_of, functions) for operand in (atom.lhs, atom.rhs))
        return functions[atom.function](*operands)

    return sum(math.prod(map(atom_value, atoms), start=factor) for atoms, factor in terms(size))


def substitute(size: Size, replacements: Mapping[str, Size]) -> Size:
    if not isinstance(size, Expr):
        return size
    result: Size = evaluate(
        size, lambda unknown: replacements.get(unknown.name, from_atom(unknown))
    )
    return result


def atoms_in(size: Size) -> Iterator[Atom]:
    """Every atom of `size`, nested ones too."""
    for atoms, _ in terms(size):
        for atom in atoms:
            yield atom
            if isinstance(atom, Application):
                yield from atoms_in(atom.lhs)
                yield from atoms_in(atom.rhs)


def variables(size: Size) -> set[str]:
    return {atom.name for atom in atoms_in(size) if isinstance(atom, Variable)}


def recombine(size: Size) -> Size:
    """Undo `n * div(i, n) + mod(i, n)`, which is what flattening a packed array leaves."""

    def remainder(lhs: Size, rhs: Size) -> Size:
        return lhs - rhs * floor_div(lhs, rhs)

    def divisions(candidate: Size) -> int:
        return len({atom for atom in atoms_in(candidate) if isinstance(atom, Application)})

    expanded: Size = evaluate(size, from_atom, FUNCTIONS | {"mod": remainder})
    quotients = {a for a in atoms_in(size) if isinstance(a, Application) and a.function == "div"}
    cancelled = quotients - set(atoms_in(expanded))
    return expanded if cancelled and divisions(expanded) < divisions(size) else size


def as_affine(
    size: Size, is_unknown: Callable[[Variable], bool]
) -> "tuple[dict[Any, Size], Size] | None":
    """The factor of each unknown and what is left, if `size` is affine in the unknowns."""
    factors: dict[Variable | None, list[Term]] = {None: []}
    for atoms, factor in terms(size):
        unknown = None
        for atom in atoms:
            if isinstance(atom, Application):
                inner = atoms_in(from_atom(atom))
                if any(isinstance(each, Variable) and is_unknown(each) for each in inner):
                    return None
            elif is_unknown(atom):
                if unknown is not None:
                    return None
                unknown = atom
        rest = tuple(atom for atom in atoms if atom is not unknown)
        factors.setdefault(unknown, []).append((rest, factor))
    offset = from_terms(factors.pop(None))
    return {unknown: from_terms(summands) for unknown, summands in factors.items()}, offset


def long_division(lhs: Size, rhs: Size) -> tuple[Size, Size]:
    """A quotient and a remainder of polynomials. The remainder is 0 if `rhs` divides `lhs`."""
    divisor, scale = _leading(rhs)
    quotient: Size = 0
    rest: Size = 0
    while lhs != 0:
        atoms, factor = _leading(lhs)
        if factor % scale or (others := _without(atoms, divisor)) is None:
            kept = from_terms([(atoms, factor)])
            lhs, rest = lhs - kept, rest + kept
        else:
            times = from_terms([(others, factor // scale)])
            lhs, quotient = lhs - times * rhs, quotient + times
    return quotient, rest


def exact_quotient(lhs: Size, rhs: Size) -> "Size | None":
    quotient, rest = long_division(lhs, rhs)
    return quotient if rest == 0 else None


def solve(equation: Size, name: str) -> "Size | None":
    """The polynomial that `name` must be for `equation` to be 0, if there is one."""
    found = as_affine(equation, lambda unknown: unknown.name == name)
    return exact_quotient(-found[1], *found[0].values()) if found and found[0] else None


def parse(text: str, variable_of: Callable[[str], Size]) -> Size:
    """The inverse of `str`, for variables whose names are identifiers."""

    def read(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int(number)):
                return int(number)
            case ast.Name(name):
                return variable_of(name)
            case ast.UnaryOp(ast.USub(), operand):
                return -read(operand)
            case ast.BinOp(lhs, sign, rhs) if type(sign) in _SIGNS:
                return _SIGNS[type(sign)](read(lhs), read(rhs))
            case ast.Call(ast.Name(name), [lhs, rhs], []) if name in FUNCTIONS:
                return FUNCTIONS[name](read(lhs), read(rhs))
        raise SyntaxError

    try:
        size: Size = read(ast.parse(text, mode="eval").body)
    except SyntaxError:
        remedy = "write it with integers, names, +, -, *, div, mod, min and max"
        raise Error(f"'{text}' is not a size", remedy=remedy) from None
    return size


_SIGNS: dict[type, Any] = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}


def _leading(size: Size) -> Term:
    """In an order that products keep, so that a division ends."""
    return min(terms(size), key=lambda term: (-len(term[0]), [*map(_name, term[0])]))


def _split_multiples(size: Size, divisor: Size) -> tuple[Size, Size]:
    """Write `size` as `whole * divisor + rest`."""
    (divisor_atoms, divisor_factor), *others = terms(divisor)
    if others or interval(divisor)[0] < 1:
        return 0, size
    whole: Size = from_terms(
        (rest, factor // divisor_factor)
        for atoms, factor in terms(size)
        if (not atoms or factor % divisor_factor == 0)
        and (rest := _without(atoms, divisor_atoms)) is not None
    )
    return whole, size - whole * divisor


def _without(atoms: Monomial, divisor: Monomial) -> Monomial | None:
    rest = list(atoms)
    for atom in divisor:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)
