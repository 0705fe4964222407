"""The named sizes of a graph, and the guards that decisions about them leave.

A graph is built and fused for one example call. A question about its sizes that algebra cannot
answer is answered for that call, and the answer becomes a guard. The result serves every call in
which all guards hold.

No named size and no symbolic extent is ever 0 or 1, so `size == 1` needs no guard. Otherwise `==`
compares expressions, which is enough wherever "they may differ" is the careful answer.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, wraps
from typing import NamedTuple, ParamSpec, TypeAlias, TypeVar

from tilewright.core import symbolic
from tilewright.core.errors import Error
from tilewright.core.symbolic import Expr, Interval, Size, Variable

Values: TypeAlias = Mapping[str, int]
"""Of the named sizes, in one call."""

_Arguments = ParamSpec("_Arguments")
_Found = TypeVar("_Found")

LEAST = 2
_RELATIONS = {">=": operator.ge, "==": operator.eq, "!=": operator.ne}


class Named(Variable):
    """A size of a graph that differs between calls."""


def named(name: str) -> Size:
    return symbolic.from_atom(Named(name, LEAST))


def is_named(variable: Variable) -> bool:
    return isinstance(variable, Named)


def is_size(size: Size) -> bool:
    """Whether it follows from the named sizes alone."""
    return all(is_named(atom) for atom in symbolic.atoms_in(size) if isinstance(atom, Variable))


@lru_cache(maxsize=4096)
def parse(spelled: int | str) -> Size:
    """A size as the IR of a graph spells it."""
    return spelled if isinstance(spelled, int) else symbolic.parse(spelled, named)


def value_at(size: Size, values: Values) -> int:
    if isinstance(size, int):
        return size
    try:
        return int(symbolic.evaluate(size, lambda variable: values[variable.name]))
    except KeyError as error:
        remedy = "give it one in the graph's `tile.sizes`"
        raise Error(f"the size {error} has no example value", remedy=remedy) from None


def values_at(sizes: Iterable[Size], values: Values) -> tuple[int, ...]:
    return tuple(value_at(size, values) for size in sizes)


class Guard(NamedTuple):
    """`size` stands in `relation` to 0."""

    size: Size
    relation: str

    def __str__(self) -> str:
        return f"{self.size} {self.relation} 0"

    @staticmethod
    def parse(text: str) -> "Guard":
        match text.rsplit(" ", 2):
            case [size, relation, "0"] if relation in _RELATIONS:
                return Guard(parse(size), relation)
        raise Error(f"a guard compares a size with 0 by >=, == or !=, unlike '{text}'")

    def holds(self, values: Values) -> bool:
        return bool(_RELATIONS[self.relation](value_at(self.size, values), 0))


class Example:
    """One call of a graph, and what has been decided for it so far."""

    def __init__(
        self,
        values: Values | None = None,
        inputs: Sequence[Size] = (),
        guards: Iterable[Guard] = (),
    ) -> None:
        self.values = dict(values or {})
        self.inputs = tuple(inputs)
        """The sizes, strides and integers that the call was given."""
        self.guards = dict.fromkeys(guards)
        self.checks: list[Callable[[Values], bool]] = []
        """Further guards, which no formula states."""

    @contextmanager
    def deciding(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def decide(self, guard: Guard, otherwise: Guard) -> bool:
        """Whether `guard` holds. `otherwise` is its negation."""
        answer = guard.holds(self.values)
        self.guards[guard if answer else otherwise] = None
        return answer

    def match(self, numbers: Sequence[int]) -> Values | None:
        """The named sizes of a call that is given `numbers`, if all guards hold for it."""
        values: dict[str, int] = {}
        for size, number in zip(self.inputs, numbers, strict=True):
            match size.terms if isinstance(size, Expr) else None:
                case (((Named(name),), factor),):
                    values.setdefault(name, number // factor)
                case ((Named(name),), factor), ((), rest):
                    values.setdefault(name, (number - rest) // factor)
        if values.keys() != self.values.keys() or min(values.values(), default=LEAST) < LEAST:
            return None
        is_alike = (
            values_at(self.inputs, values) == tuple(numbers)
            and all(guard.holds(values) for guard in self.guards)
            and all(check(values) for check in self.checks)
        )
        return values if is_alike else None


_current: ContextVar[Example | None] = ContextVar("example", default=None)


def current() -> Example:
    return _current.get() or Example()


def attempt(function: Callable[_Arguments, _Found | None]) -> Callable[_Arguments, _Found | None]:
    """For a search whose caller copes with `None` at any sizes, so that a miss needs no guards."""

    @wraps(function)
    def search(*args: _Arguments.args, **options: _Arguments.kwargs) -> _Found | None:
        example = current()
        before = example.guards.copy()
        if (found := function(*args, **options)) is None:
            example.guards = before
        return found

    return search


def estimate(size: Size) -> int:
    """Its value in the example, with no guard. This is for choices that are right either way."""
    return size if isinstance(size, int) else value_at(size, current().values)


def _interval(size: Size) -> Interval:
    """With each name counted from its least value, so that `m*n - n` is seen to be positive."""
    names = symbolic.variables(size) if isinstance(size, Expr) and is_size(size) else ()
    shifted = {name: symbolic.variable(name) + LEAST for name in names}
    return symbolic.interval(symbolic.substitute(size, shifted) if shifted else size)


def at_most(lhs: Size, rhs: Size) -> bool:
    low, high = _interval(gap := rhs - lhs)
    if low >= 0 or high < 0:
        return low >= 0
    return current().decide(Guard(gap, ">="), Guard(-gap - 1, ">="))


def equal(lhs: Size, rhs: Size) -> bool:
    low, high = _interval(gap := lhs - rhs)
    if gap == 0 or low > 0 or high < 0:
        return gap == 0
    return current().decide(Guard(gap, "=="), Guard(gap, "!="))


def pinned(size: Size) -> int:
    """Its value in the example. Each named size in it must keep its own."""
    for name in sorted(symbolic.variables(size)):
        equal(named(name), estimate(named(name)))
    return estimate(size)


def divide(lhs: Size, rhs: Size) -> tuple[Size, Size]:
    """The floored quotient and the remainder, as polynomials. `rhs` is positive."""
    quotient, rest = symbolic.long_division(lhs, rhs)
    more = estimate(rest) // estimate(rhs)
    quotient, rest = quotient + more, rest - more * rhs
    is_reduced = at_most(0, rest), at_most(rest + 1, rhs)
    assert all(is_reduced)
    return quotient, rest


def resolved(size: Size) -> Size:
    """`size` with its minima and maxima decided, and its quotients where they are polynomials."""
    if all(isinstance(atom, Variable) for atom in symbolic.atoms_in(size)):
        return size
    result: Size = symbolic.evaluate(size, symbolic.from_atom, _RESOLVING)
    return result


def extent(size: Size) -> Size:
    """`size` as an axis has it: a number, or else at least 2."""
    size = resolved(size)
    return size if isinstance(size, int) or at_most(LEAST, size) else pinned(size)


def _resolving(name: str) -> Callable[[Size, Size], Size]:
    def function(lhs: Size, rhs: Size) -> Size:
        if is_size(lhs) and is_size(rhs):
            if name in ("min", "max"):
                return lhs if at_most(lhs, rhs) == (name == "min") else rhs
            # Otherwise the quotient has no limit, and a guard would hold for few sizes.
            is_settled = rhs != 0 and _degree(symbolic.long_division(lhs, rhs)[1]) < _degree(rhs)
            if is_settled and at_most(1, rhs):
                return divide(lhs, rhs)[name == "mod"]
        result: Size = symbolic.FUNCTIONS[name](lhs, rhs)
        return result

    return function


def _degree(size: Size) -> int:
    return max(len(atoms) for atoms, _ in symbolic.terms(size))


_RESOLVING = {name: _resolving(name) for name in symbolic.FUNCTIONS}
