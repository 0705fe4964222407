"""The notation's text as a tree."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from tilewright.core.errors import Error
from tilewright.core.limits import MAX_EXPRESSION_DEPTH, MAX_EXPRESSION_LENGTH
from tilewright.core.symbolic import MAX_SIZE

Extent: TypeAlias = tuple[int, int]
"""Where something starts and ends in the text."""

ANONYMOUS = "..."
"""The name of the axis that a bare ellipsis repeats."""

_TOKEN = re.compile(r"\w+|\.\.\.|->|\S", re.ASCII)
_CLOSERS = {"(": ")", "[": "]"}


@dataclass(frozen=True)
class Axis:
    name: str
    extent: Extent
    bracket: int | None
    """Where the bracket around it opens."""
    value: int | None = None
    """Of a numeral."""
    stem: str | None = None
    """The name as it was written, if this is one of an ellipsis's repetitions."""

    @property
    def is_bracketed(self) -> bool:
        return self.bracket is not None

    @property
    def written(self) -> str:
        return self.stem or self.name if self.value is None else str(self.value)


@dataclass(frozen=True)
class Group:
    """`(a b)`: one axis of an array, in row-major order."""

    items: "Term"
    extent: Extent


@dataclass(frozen=True)
class Sum:
    """`(a + b)`: one axis of an array, part after part."""

    items: "Term"
    extent: Extent
    is_bracketed: bool


@dataclass(frozen=True)
class Repeat:
    """`a...`"""

    items: "Term"
    extent: Extent


Node: TypeAlias = Axis | Group | Sum | Repeat
Term: TypeAlias = tuple[Node, ...]
"""The axes of one array."""


@dataclass(frozen=True)
class Expression:
    text: str
    inputs: tuple[Term, ...] = ()
    outputs: tuple[Term, ...] | None = None
    """`None` if there is no arrow."""

    @property
    def terms(self) -> tuple[Term, ...]:
        return (*self.inputs, *(self.outputs or ()))

    def error(self, message: str, *marked: Node | Extent, remedy: str | None = None) -> Error:
        """An error that shows the text, with carets under what is `marked`."""
        extents = [mark if isinstance(mark, tuple) else mark.extent for mark in marked]
        text = "".join(c if c.isprintable() else " " for c in self.text)
        places = range(len(text) + 1)
        carets = "".join("^" if any(a <= at < b for a, b in extents) else " " for at in places)
        remedy = _for_einsum(self.text) or remedy
        return Error(f"{message}\n    {text}\n    {carets}".rstrip(), remedy=remedy)

    def named(self, *names: str) -> list[Axis]:
        """Every place where one of these axes is written."""
        return [axis for term in self.terms for axis in axes_of(term) if axis.written in names]


def _for_einsum(text: str) -> str | None:
    """A remedy, if `text` seems to have a letter for each axis, as in "mk,kn->mn"."""
    if not (match := re.fullmatch(r"([a-zA-Z]+(?:, ?[a-zA-Z]+)*) ?-> ?([a-zA-Z]+)", text)):
        return None
    inputs, output = re.split(", ?", match[1]), match[2]
    if output in inputs or not {*output} <= {*match[1]} or max(map(len, inputs)) < 2:
        return None
    terms = (" ".join(a if a in output else f"[{a}]" for a in term) for term in inputs)
    return f'put spaces between the axes: "{", ".join(terms)} -> {" ".join(output)}"'


def nodes_of(term: Sequence[Node]) -> Iterator[Node]:
    """Outer nodes before those inside them."""
    for node in term:
        yield node
        if not isinstance(node, Axis):
            yield from nodes_of(node.items)


def axes_of(term: Sequence[Node]) -> list[Axis]:
    return [node for node in nodes_of(term) if isinstance(node, Axis)]


def extent_of(term: Term) -> Extent:
    return (term[0].extent[0], term[-1].extent[1]) if term else (0, 0)


def spell(term: Term) -> str:
    """The text of a term, but for its brackets."""

    def of_node(node: Node) -> str:
        if isinstance(node, Axis):
            return node.written
        text = (" + " if isinstance(node, Sum) else " ").join(map(of_node, node.items))
        return f"{text}..." if isinstance(node, Repeat) else f"({text})"

    return " ".join(map(of_node, term))


def rewrite(term: Term, change: Callable[[Axis], Term]) -> Term:
    """`term`, with each axis replaced by any number of nodes."""
    nodes: list[Node] = []
    for node in term:
        if isinstance(node, Axis):
            nodes += change(node)
        else:
            nodes.append(replace(node, items=rewrite(node.items, change)))
    return tuple(nodes)


def parse(text: object) -> Expression:
    if not isinstance(text, str):
        remedy = 'pass one such as "m [k], [k] n -> m n"'
        raise Error(f"an expression is a string, not {type(text).__name__}", remedy=remedy)
    if len(text) > MAX_EXPRESSION_LENGTH:
        limit = f"at most {MAX_EXPRESSION_LENGTH} characters"
        raise Error(f"an expression can have {limit}, not {len(text)}")
    inputs, *outputs = _Parser(text).parse()
    return Expression(text, tuple(inputs), tuple(outputs[0]) if outputs else None)


_Sides: TypeAlias = list[list[Term]]
"""A term for each array, on each side of the arrow.

Commas and arrows may stand inside brackets, and what surrounds them goes to every array and side:
`a [b -> c]` is `a [b] -> a [c]`. So every part of the text parses to this.
"""


class _Parser:
    def __init__(self, text: str) -> None:
        self.fail = Expression(text).error
        self.tokens = [(match[0], match.span()) for match in _TOKEN.finditer(text)]
        self.tokens = [("", (len(text), len(text) + 1)), *reversed(self.tokens)]
        self.open: list[tuple[str, int]] = []
        """The parentheses and brackets around the next token, and their places."""

    @property
    def bracket(self) -> int | None:
        return next((start for opener, start in self.open if opener == "["), None)

    @property
    def next(self) -> str:
        return self.tokens[-1][0]

    def parse(self) -> _Sides:
        sides = self._sides()
        if self.next:
            raise self.fail(f"this '{self.next}' closes nothing", self.tokens[-1][1])
        return sides

    def _sides(self) -> _Sides:
        sides = self._arrays()
        while self.next == "->":
            _, arrow = self.tokens.pop()
            sides += self._arrays()
            if len(sides) > 2:
                raise self.fail("an expression can have only one '->'", arrow)
        return sides

    def _arrays(self) -> _Sides:
        parts = [self._sum()]
        while self.next == ",":
            self.tokens.pop()
            parts.append(self._sum())
        count = max(map(len, parts))
        return [[term for part in parts for term in part[s % len(part)]] for s in range(count)]

    def _sum(self) -> _Sides:
        start, parts = self.tokens[-1][1][0], [self._sequence()]
        while self.next == "+":
            _, plus = self.tokens.pop()
            if not self.open or self.open[-1][0] != "(":
                raise self.fail("a '+' needs parentheses around it", plus, remedy="write (a + b)")
            parts.append(self._sequence())
            if any(not term for part in parts[-2:] for side in part for term in side):
                raise self.fail("a '+' needs an axis on each side", plus)
        if len(parts) == 1:
            return parts[0]
        extent = start, self.tokens[-1][1][0]
        return [
            [(Sum(tuple(map(_as_one, terms)), extent, self.bracket is not None),) for terms in side]
            for side in self._align(parts, extent)
        ]

    def _sequence(self) -> _Sides:
        start, parts = self.tokens[-1][1][0], []
        while self.next not in ("", ")", "]", ",", "->", "+"):
            parts.append(self._repeated())
        aligned = self._align(parts, (start, self.tokens[-1][1][0]))
        return [[tuple(node for term in terms for node in term) for terms in s] for s in aligned]

    def _repeated(self) -> _Sides:
        start = self.tokens[-1][1][0]
        if self.next == "...":
            extent = self.tokens.pop()[1]
            sides: _Sides = [[(Repeat((Axis(ANONYMOUS, extent, self.bracket),), extent),)]]
            end = extent[1]
        else:
            sides, end = self._enclosed() if self.next in _CLOSERS else self._axis()
        while self.tokens[-1] == ("...", (end, end + 3)):
            end = self.tokens.pop()[1][1]
            for term in (term for side in sides for term in side):
                if any(isinstance(node, Repeat) for node in nodes_of(term)):
                    raise self.fail("an ellipsis cannot repeat another", (start, end))
                if not axes_of(term):
                    raise self.fail("this ellipsis has no axis to repeat", (start, end))
            sides = [[(Repeat(term, (start, end)),) for term in side] for side in sides]
        return sides

    def _enclosed(self) -> tuple[_Sides, int]:
        opener, (start, _) = self.tokens.pop()
        if len(self.open) == MAX_EXPRESSION_DEPTH:
            message = f"parentheses and brackets can nest at most {MAX_EXPRESSION_DEPTH} deep"
            raise self.fail(message, (start, start + 1))
        self.open.append((opener, start))
        sides = self._sides()
        self.open.pop()
        if self.next != _CLOSERS[opener]:
            raise self.fail(f"this '{opener}' has no '{_CLOSERS[opener]}'", (start, start + 1))
        end = self.tokens.pop()[1][1]
        if opener == "(":
            sides = [[(_enclose(term, (start, end)),) for term in side] for side in sides]
        return sides, end

    def _axis(self) -> tuple[_Sides, int]:
        token, extent = self.tokens.pop()
        axis = Axis(token, extent, self.bracket)
        if token.isascii() and token.isdecimal():
            if (value := int(token)) > MAX_SIZE:
                raise self.fail(f"an axis can have at most {MAX_SIZE} elements", axis)
            # Each numeral is an axis of its own, except that a body pairs those that it sees whole.
            name = str(value) if axis.is_bracketed else f"{value}@{extent[0]}"
            axis = replace(axis, name=name, value=value)
        elif not (token.isascii() and token.isidentifier()):
            remedy = "name an axis with letters, digits and '_', starting with no digit"
            raise self.fail(f"{token!r} is not an axis", axis, remedy=remedy)
        return [[(axis,)]], extent[1]

    def _align(self, parts: Sequence[_Sides], extent: Extent) -> list[list[list[Term]]]:
        """For each side and each array, the term that each part gives it."""
        aligned = []
        for side in range(max(map(len, parts), default=1)):
            choices = [part[side % len(part)] for part in parts]
            count = max(map(len, choices), default=1)
            if any(len(terms) not in (1, count) for terms in choices):
                raise self.fail("the commas here give different numbers of arrays", extent)
            aligned.append([[terms[at % len(terms)] for terms in choices] for at in range(count)])
        return aligned


def _as_one(term: Term) -> Node:
    is_one = len(term) == 1 and not isinstance(term[0], Repeat)
    return term[0] if is_one else Group(term, extent_of(term))


def _enclose(term: Term, extent: Extent) -> Node:
    is_sum = len(term) == 1 and isinstance(term[0], Sum)
    return replace(term[0], extent=extent) if is_sum else Group(term, extent)
