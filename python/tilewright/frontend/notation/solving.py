"""How often each ellipsis repeats, and the size of each axis, from shapes and keywords."""

import math
import numbers
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeAlias

from tilewright.core.errors import Error
from tilewright.core.limits import MAX_RANK
from tilewright.core.symbolic import MAX_SIZE
from tilewright.frontend.notation.syntax import (
    ANONYMOUS,
    Axis,
    Expression,
    Group,
    Node,
    Repeat,
    Term,
    axes_of,
    extent_of,
    nodes_of,
    rewrite,
)

Shapes: TypeAlias = Mapping[int, tuple[str, tuple[int, ...]]]
"""The name and the shape of each array that is known, by the position of its term."""

MAX_AXES = 64
"""Of one array, once its ellipses and parentheses are spelt out."""

_FOR_TRITONS_OPTIONS = {
    f"num_{name}": f"leave it to the tuner, or call kernel.configure({name}=...) first"
    for name in ("warps", "stages")
}


@dataclass(frozen=True)
class Solution:
    terms: tuple[Term, ...]
    """With no ellipses. `b...` is `b.0 b.1` and so on, or `b` if it stands for one axis."""
    sizes: Mapping[str, int]

    def shape(self, position: int) -> tuple[int, ...]:
        return tuple(size_of(node, self.sizes) for node in self.terms[position])


def size_of(node: Node, sizes: Mapping[str, Any]) -> Any:
    """The sizes may be symbolic."""
    if isinstance(node, Axis):
        return sizes[node.name]
    parts = [size_of(item, sizes) for item in node.items]
    return math.prod(parts) if isinstance(node, Group) else sum(parts)


def solve(
    expression: Expression, shapes: Shapes, keywords: Mapping[str, object], *, merge: bool = False
) -> Solution:
    """With `merge`, axes that only ever stand together, as `(a b)`, need no sizes of their own."""
    solver = _solver(expression, shapes, keywords, merge)
    sizes = solver.solve(
        shapes, check_sizes(expression, keywords), solver.merge_a_pair if merge else None
    )
    kept = (
        rewrite(term, lambda a: () if a.name in solver.merged else (a,)) for term in solver.terms
    )
    return Solution(tuple(kept), sizes)


def shapes_of(
    expression: Expression, shapes: Shapes, keywords: Mapping[str, object]
) -> tuple[tuple[int, ...], ...]:
    """The shape of each term. Axes that no shape tells apart, as in `(a + b)`, need no sizes."""
    solver = _solver(expression, shapes, keywords, merge=True)

    def merge() -> bool:
        return solver.merge_a_pair() or solver.merge_a_node()

    sizes = solver.solve(shapes, check_sizes(expression, keywords), merge)
    return tuple(tuple(size_of(node, sizes) for node in term) for term in solver.terms)


def check_sizes(expression: Expression, keywords: Mapping[str, object]) -> dict[str, Any]:
    return {name: _checked(expression, name, value) for name, value in keywords.items()}


def _solver(
    expression: Expression, shapes: Shapes, keywords: Mapping[str, object], merge: bool
) -> "_Sizes":
    terms = expand(expression, shapes, keywords, merge=merge)
    for term, written in zip(terms, expression.terms, strict=True):
        if len(term) > MAX_RANK or len(axes_of(term)) > MAX_AXES:
            message = f"an array can have at most {MAX_RANK} axes, made of {MAX_AXES} in all"
            raise expression.error(message, extent_of(written))
    return _Sizes(expression, terms)


def expand(
    expression: Expression, shapes: Shapes, keywords: Mapping[str, object], *, merge: bool = False
) -> tuple[Term, ...]:
    """The terms with no ellipses. Of the shapes, only the ranks count."""
    counts = _Counts(expression).solve(shapes, check_sizes(expression, keywords), merge)
    return tuple(_expand(term, counts) for term in expression.terms)


def _checked(expression: Expression, name: str, value: object) -> int | tuple[int, ...]:
    if not (axes := [axis for axis in expression.named(name) if axis.value is None]):
        remedy = _FOR_TRITONS_OPTIONS.get(name)
        raise expression.error(f"there is no axis or parameter named '{name}'", remedy=remedy)
    value = value.tolist() if hasattr(value, "tolist") else value
    value = tuple(value) if isinstance(value, range) else value
    sizes: list[Any] = list(value) if isinstance(value, tuple | list) else [value]
    for size in sizes:
        is_integer = isinstance(size, numbers.Integral) and not isinstance(size, bool)
        if not (is_integer and 0 <= size <= MAX_SIZE):
            is_short = isinstance(size, float) or (is_integer and abs(size) < 2**64)
            shown = size if is_short else "an array" if hasattr(size, "shape") else "that"
            message = f"the size of {name} must be an integer from 0 to {MAX_SIZE}, not {shown}"
            remedy = "pass a Python integer, which under jax.jit must be static"
            raise expression.error(message, *axes, remedy=remedy if shown == "an array" else None)
    return tuple(map(int, sizes)) if isinstance(value, tuple | list) else int(sizes[0])


class _Counts:
    """Ellipses that share an axis, or a place in the text, repeat equally often."""

    def __init__(self, expression: Expression) -> None:
        self.expression = expression
        nodes = [node for term in expression.terms for node in nodes_of(term)]
        self.names = {
            node: {f"@{node.extent}", *(a.name for a in axes_of(node.items) if a.value is None)}
            for node in nodes
            if isinstance(node, Repeat)
        }
        self.counts: dict[Repeat, int] = {}
        repeated = {axis for repeat in self.names for axis in axes_of(repeat.items)}
        self.stems = {name for names in self.names.values() for name in names}
        for axis in nodes:
            if isinstance(axis, Axis) and axis.name in self.stems and axis not in repeated:
                message = f"axis {axis.name} is written both with and without an ellipsis"
                raise expression.error(message, *expression.named(axis.name))

    def solve(self, shapes: Shapes, given: Mapping[str, object], merge: bool) -> dict[Repeat, int]:
        for name, sizes in given.items():
            if isinstance(sizes, tuple):
                self._fix_by_keyword(name, len(sizes))
        pending = dict(shapes)
        while done := [at for at, array in pending.items() if self._fix_by_rank(at, *array)]:
            pending = {at: array for at, array in pending.items() if at not in done}
        outermost = {node for term in self.expression.terms for node in term}
        if open := [repeat for repeat in self.names if repeat not in self.counts]:
            is_sized = any(self.names[repeat] & given.keys() for repeat in open)
            if not merge or is_sized or not outermost.isdisjoint(open):
                remedy = "name it, as b..., and pass its sizes as a tuple"
                message = "cannot tell how many axes this ellipsis stands for"
                raise self.expression.error(message, *open, remedy=remedy)
        return dict.fromkeys(open, 1) | self.counts

    def _kin(self, repeat: Repeat) -> list[Repeat]:
        """`repeat`, and all that must repeat as often."""
        names, known = set(self.names[repeat]), 0
        while len(names) > known:
            known = len(names)
            names = names.union(*(own for own in self.names.values() if own & names))
        return [other for other, own in self.names.items() if own & names]

    def _fix_by_keyword(self, name: str, count: int) -> None:
        repeat = next((repeat for repeat, names in self.names.items() if name in names), None)
        if repeat is None:
            message = f"{name} is one axis, so its size must be an integer"
        elif self.counts.get(repeat, count) != count:
            message = f"{name} has {count} sizes, but its ellipsis stands for {self.counts[repeat]}"
        elif count > MAX_AXES:
            message = f"an ellipsis can stand for at most {MAX_AXES} axes"
        else:
            self.counts |= dict.fromkeys(self._kin(repeat), count)
            return
        raise self.expression.error(message, *self.expression.named(name))

    def _fix_by_rank(self, position: int, name: str, shape: tuple[int, ...]) -> bool:
        """Whether the array's term has no open ellipsis left."""
        term, counts = self.expression.terms[position], self.counts
        open = [node for node in term if isinstance(node, Repeat) and node not in counts]
        fixed = sum(
            counts.get(node, 0) * len(node.items) if isinstance(node, Repeat) else 1
            for node in term
        )
        rest, step = len(shape) - fixed, sum(len(repeat.items) for repeat in open)
        if rest < 0 or (rest and not open):
            wanted = f"{'at least ' if open else ''}{fixed}"
            message = f"{name} must have rank {wanted}, but its shape is {shape}"
            remedy = "for any number of leading axes, start it and each result with `b...`"
            is_closed = rest > 0 and not any(isinstance(node, Repeat) for node in term)
            raise self.expression.error(
                message, extent_of(term), remedy=remedy if is_closed else None
            )
        if rest and not set(open) <= set(self._kin(open[0])):
            return False
        if rest and rest % step:
            message = f"no count of this ellipsis gives {name} its shape, {shape}"
            raise self.expression.error(message, *open)
        for repeat in open:
            counts |= dict.fromkeys(self._kin(repeat), rest // step)
        return True


def _expand(term: Term, counts: Mapping[Repeat, int], suffix: str | None = None) -> Term:
    nodes: list[Node] = []
    for node in term:
        if isinstance(node, Repeat):
            for repeat in range(count := counts[node]):
                nodes += _expand(node.items, counts, f".{repeat}" if count > 1 else "")
        elif not isinstance(node, Axis):
            nodes.append(replace(node, items=_expand(node.items, counts, suffix)))
        elif suffix is None:
            nodes.append(node)
        else:
            name = node.name + (suffix.lstrip(".") if node.name == ANONYMOUS else suffix)
            nodes.append(replace(node, name=name, stem=node.name))
    return tuple(nodes)


def _form(node: Node) -> object:
    """Equal for nodes that are written alike, wherever they stand."""
    if isinstance(node, Axis):
        return node.name if node.value is None else node.value
    return type(node), *map(_form, node.items)


class _Sizes:
    """Each axis of an array is an equation. One with a single unknown gives its value."""

    def __init__(self, expression: Expression, terms: Sequence[Term]) -> None:
        self.expression, self.terms = expression, terms
        self.axes = {axis.name: axis for term in terms for axis in axes_of(term)}
        self.sizes = {name: a.value for name, a in self.axes.items() if a.value is not None}
        self.origins: dict[str, str] = {}
        self.merged: set[str] = set()

    def solve(
        self, shapes: Shapes, given: Mapping[str, Any], merge: Callable[[], bool] | None
    ) -> dict[str, int]:
        """Where the equations leave sizes open, `merge` fixes one that does not matter."""
        for name, axis in self.axes.items():
            if (size := given.get(axis.written)) is not None:
                repeat = name.removeprefix(axis.written).lstrip(".")
                self.sizes[name] = size[int(repeat or 0)] if isinstance(size, tuple) else size
                self.origins[name] = "by keyword"
        pending = [
            (node, size, name)
            for position, (name, shape) in shapes.items()
            for node, size in zip(self.terms[position], shape, strict=True)
        ]
        pending.sort(key=lambda equation: not isinstance(equation[0], Axis))
        while True:
            rest = [equation for equation in pending if not self._settle(*equation)]
            if len(rest) == len(pending) and not (merge and merge()):
                break
            pending = rest
        if open := [axis for name, axis in self.axes.items() if name not in self.sizes]:
            names = list(dict.fromkeys(axis.written for axis in open))
            message = f"nothing fixes the size of {' or '.join(names)}"
            remedy = None if names[0] == ANONYMOUS else f"pass it by keyword, as {names[0]}=..."
            raise self.expression.error(message, *self.expression.named(*names), remedy=remedy)
        return self.sizes

    def _settle(self, node: Node, size: int, array: str) -> bool:
        """Whether the equation has no unknown left."""
        unknown, *others = {a.name for a in axes_of([node])} - self.sizes.keys() or [None]
        if others:
            return False
        if unknown is None:
            if size_of(node, self.sizes) != size:
                raise self._mismatch(node, size, array)
            return True

        def with_size(candidate: int) -> int:
            return int(size_of(node, self.sizes | {unknown: candidate}))

        if with_size(0) == with_size(1) == size:  # It is multiplied by 0.
            return False
        # A size never falls when one of its axes grows.
        found = size if isinstance(node, Axis) else bisect_left(range(size), size, key=with_size)
        if with_size(found) != size:
            raise self._mismatch(node, size, array)
        self.sizes[unknown], self.origins[unknown] = found, f"in {array}"
        return True

    def _mismatch(self, node: Node, size: int, array: str) -> Error:
        known = {a.name: a for a in axes_of([node]) if a.name in self.origins}
        text = self.expression.text[slice(*node.extent)]
        if isinstance(node, Axis) and known:
            earlier = f"{self.sizes[node.name]} {self.origins[node.name]}"
            message = f"axis {node.name} has size {earlier}, but {size} in {array}"
        elif isinstance(node, Axis):
            message = f"this axis of {array} has size {size}, not {text}"
        else:
            facts = [f"{name} is {self.sizes[name]} {self.origins[name]}" for name in known]
            message = f"{text} cannot have size {size}, as it does in {array}"
            message += f": {' and '.join(facts)}" if facts else ""
        names = [axis.written for axis in known.values()]
        return self.expression.error(message, node, *self.expression.named(*names))

    def merge_a_pair(self) -> bool:
        """Give size 1 to an unknown axis that always follows one other, which then has it all."""
        pairs = list(self._neighbours())
        names = [axis.name for term in self.terms for axis in axes_of(term)]
        for first, second in pairs:
            is_unknown = first != second and self.sizes.keys().isdisjoint((first, second))
            uses = {names.count(first), names.count(second), pairs.count((first, second))}
            if is_unknown and len(uses) == 1:
                self.sizes[second] = 1
                self.merged.add(second)
                return True
        return False

    def merge_a_node(self) -> bool:
        """Where a sum or a product has unknowns of its own, let the first stand for them all."""
        nodes = [n for term in self.terms for n in nodes_of(term) if not isinstance(n, Axis)]
        names = [axis.name for term in self.terms for axis in axes_of(term)]
        for node in reversed(nodes):  # The inner ones first.
            own = [axis.name for axis in axes_of([node]) if axis.name not in self.sizes]
            copies = sum(_form(other) == _form(node) for other in nodes)
            if any(names.count(name) != copies * own.count(name) for name in own):
                continue
            open = [item for item in node.items if {a.name for a in axes_of([item])} & {*own}]
            neutral = int(isinstance(node, Group))
            for item in reversed(open) if len(set(own)) > 1 else ():
                name, *others = (a.name for a in axes_of([item]) if a.name in own)
                is_alone = not others and own.count(name) == 1
                if is_alone and size_of(item, self.sizes | {name: neutral}) == neutral:
                    self.sizes[name] = neutral
                    return True
        return False

    def _neighbours(self) -> Iterator[tuple[str, str]]:
        for group in (n for term in self.terms for n in nodes_of(term) if isinstance(n, Group)):
            items = [n for n in group.items if getattr(n, "name", None) not in self.merged]
            for a, b in pairwise(items):
                if isinstance(a, Axis) and isinstance(b, Axis) and a.is_bracketed == b.is_bracketed:
                    yield a.name, b.name
