"""How each family of operations completes an expression, and what its body sees."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from tilewright.core.sources import Argument
from tilewright.ein._numbers import CheckedProgram
from tilewright.frontend.notation.dense import check_brackets
from tilewright.frontend.notation.operands import Piece, Seen
from tilewright.frontend.notation.parameters import Matched
from tilewright.frontend.notation.plans import MIN_DOT_ROWS, Keyword
from tilewright.frontend.notation.program import Program
from tilewright.frontend.notation.solving import Shapes, Solution, size_of, solve
from tilewright.frontend.notation.source import NotationSource
from tilewright.frontend.notation.syntax import (
    Axis,
    Expression,
    Group,
    Node,
    Repeat,
    Sum,
    Term,
    axes_of,
    extent_of,
    nodes_of,
    rewrite,
    spell,
)

MAX_STATIC_FACTOR = 8
"""A kernel is compiled for each size up to this that a keyword gives to a factor of an axis."""

MIN_DOT_SIDE = 4
"""With fewer rows or columns, a dot is faster as a sum of products."""

_COORDINATE = "coordinate axis"


class Operation(NotationSource):
    """The body sees none of the axes out of brackets, and those in brackets as one."""

    program: type[Program] = CheckedProgram
    merges_axes = True
    inputs_have_brackets = True
    outputs_have_brackets = False
    concatenates = False

    def __init__(self, name: str, expression: Expression, body: Callable[..., Any]) -> None:
        self.name = name
        if expression.outputs is None:
            expression = replace(expression, outputs=self.implied_outputs(expression))
        else:
            expression = self.with_implied_brackets(expression)
        super().__init__(expression, body, name, derived=["lengths"])

    def implied_outputs(self, expression: Expression) -> tuple[Term, ...]:
        raise expression.error(f"{self.name} needs a '->', and the axes of its result")

    def with_implied_brackets(self, expression: Expression) -> Expression:
        return expression

    def check_expression(self) -> None:
        expression, name = self.expression, self.name
        check_brackets(expression)
        sums = [n for term in expression.terms for n in nodes_of(term) if isinstance(n, Sum)]
        if sums and not self.concatenates:
            raise expression.error(f"{name} takes no concatenation", *sums, remedy="use ein.id")
        if len(expression.outputs or ()) > 1 and not self.concatenates:
            raise expression.error(f"{name} has one result")
        for side, terms, is_allowed in (
            ("inputs", expression.inputs, self.inputs_have_brackets),
            ("result", expression.outputs or (), self.outputs_have_brackets),
        ):
            if (found := [axis for term in terms for axis in bracketed(term)]) and not is_allowed:
                raise expression.error(f"the {side} of {name} cannot have brackets", *found)
        code, count = self.body.__code__, len(expression.inputs)
        is_variadic = code.co_flags & inspect.CO_VARARGS
        if count != code.co_argcount and not (is_variadic and count > code.co_argcount):
            raise expression.error(f"{name} cannot take {count} inputs")

    def solve(self, call: Matched, shapes: Shapes) -> Solution:
        for name, argument in call.inputs.items():
            if argument.value is None:
                raise self.expression.error(f"'{name}' must be an array or a number, not None")
        return super().solve(call, shapes)

    def seen(self, position: int, piece: Piece, solution: Solution) -> tuple[Seen, ...]:
        is_input = position < len(self.expression.inputs)
        if not (self.inputs_have_brackets if is_input else self.outputs_have_brackets):
            return ()
        return (flattened(piece, bracketed(piece.axes)),)

    def constant_axes(self, call: Matched, solution: Solution) -> Collection[str]:
        groups = [n for term in solution.terms for n in nodes_of(term) if isinstance(n, Group)]
        return {
            axis.name
            for axis in axes_of(groups)
            if axis.written in call.sizes and solution.sizes[axis.name] <= MAX_STATIC_FACTOR
        }

    def keyword(self, name: str, argument: Argument | None, solution: Solution) -> Keyword:
        if name == "lengths":
            return Keyword(axes=tuple(axis.name for axis in bracketed(solution.terms[0])))
        return super().keyword(name, argument, solution)


class Identity(Operation):
    inputs_have_brackets = False
    concatenates = True

    def implied_outputs(self, expression: Expression) -> tuple[Term, ...]:
        return expression.inputs


class Elementwise(Operation):
    inputs_have_brackets = False

    def implied_outputs(self, expression: Expression) -> tuple[Term, ...]:
        names = [{a.name for a in axes_of(term) if a.value != 1} for term in expression.inputs]
        pairs = zip(expression.inputs, names, strict=True)
        covering = {spell(term): term for term, own in pairs if own == set().union(*names)}
        if len(covering) != 1:
            fault = "several inputs have" if covering else "no input has"
            message = f"{fault} all the axes, so the result's are not implied"
            raise expression.error(message, remedy="add '->' and the axes of the result")
        return tuple(covering.values())


class Contraction(Operation):
    def with_implied_brackets(self, expression: Expression) -> Expression:
        return with_implied_brackets(expression)


class Reduction(Contraction):
    def implied_outputs(self, expression: Expression) -> tuple[Term, ...]:
        return (_replace_brackets(expression.inputs[0], ()),)


class KeepingReduction(Reduction):
    """Each bracket leaves an axis of size 1."""

    def implied_outputs(self, expression: Expression) -> tuple[Term, ...]:
        return (_replace_brackets(expression.inputs[0], (Group((), (0, 0)),)),)

    def with_implied_brackets(self, expression: Expression) -> Expression:
        raise expression.error("`keepdims` is for an expression with no '->'")


class Dot(Contraction):
    """Of two inputs. Their own axes are the rows and the columns of a matrix product."""

    def check_expression(self) -> None:
        super().check_expression()
        check_pairs(self.expression)

    def seen(self, position: int, piece: Piece, solution: Solution) -> tuple[Seen, ...]:
        lhs, rhs = ([axis.name for axis in axes_of(term)] for term in solution.terms[:2])

        def side(own: Sequence[str], other: Sequence[str]) -> list[Axis]:
            axes = axes_of(solution.terms[2])
            axes = [a for a in axes if own.count(a.name) == 1 and a.name not in other]
            long = [axis for axis in axes if solution.sizes[axis.name] >= MIN_DOT_ROWS]
            return long[-1:] or axes  # TMA cannot follow a flattening.

        rows, columns, depth = side(lhs, rhs), side(rhs, lhs), bracketed(solution.terms[0])
        sides = (size_of(Group(tuple(axes), (0, 0)), solution.sizes) for axes in (rows, columns))
        if depth and min(sides) >= MIN_DOT_SIDE:
            groups = [(rows, depth), (depth, columns), (rows, columns)][position]
            return tuple(flattened(piece, axes) for axes in groups)
        return (flattened(piece, depth),) if position < 2 else ()


class AlongAxes(Operation):
    """The result has the same axes in brackets as the first input."""

    outputs_have_brackets = True

    def implied_outputs(self, expression: Expression) -> tuple[Term, ...]:
        return expression.inputs[:1]

    def solve(self, call: Matched, shapes: Shapes) -> Solution:
        solution = super().solve(call, shapes)
        before, after = bracketed(solution.terms[0]), bracketed(solution.terms[-1])
        if [axis.name for axis in before] != [axis.name for axis in after]:
            message = f"{self.name} keeps the axes in brackets, and their order"
            raise self.expression.error(message, *before, *after)
        return solution


class Sort(AlongAxes):
    def solve(self, call: Matched, shapes: Shapes) -> Solution:
        solution = super().solve(call, shapes)
        if len(axes := bracketed(solution.terms[0])) != 1:
            message = f"{self.name} needs one axis in brackets, not {len(axes)}"
            raise self.expression.error(message, *axes)
        return solution


class Search(Operation):
    """The result has a coordinate for each axis that the input has in brackets."""

    outputs_have_brackets = True

    def implied_outputs(self, expression: Expression) -> tuple[Term, ...]:
        axis = Axis(_COORDINATE, extent_of(tuple(bracketed(expression.inputs[0]))), 0)
        output = _replace_brackets(expression.inputs[0], (axis,))
        repeats = [node for node in nodes_of(output) if isinstance(node, Repeat)]
        if len(bracketed(output)) != 1 or bracketed(repeats):
            return super().implied_outputs(expression)
        return (output,)

    def solve(self, call: Matched, shapes: Shapes) -> Solution:
        inputs = replace(self.expression, outputs=None)
        sizes = {name: size for name, size in call.sizes.items() if inputs.named(name)}
        given = {position: shape for position, shape in shapes.items() if position == 0}
        count = len(bracketed(solve(inputs, given, sizes, merge=True).terms[0]))
        axes = bracketed(self.expression.terms[-1])
        named = {axis.name: count for axis in axes[:1] if axis.value is None}
        solution = super().solve(call._replace(sizes=named | call.sizes), shapes)
        check_coordinates(self.expression, solution, [1])
        return solution

    def constant_axes(self, call: Matched, solution: Solution) -> Collection[str]:
        coordinates = (axis.name for axis in bracketed(solution.terms[-1]))
        return {*super().constant_axes(call, solution), *coordinates}


def bracketed(term: Sequence[Node]) -> list[Axis]:
    return [axis for axis in axes_of(term) if axis.is_bracketed]


def flattened(piece: Piece, axes: Sequence[Axis]) -> Seen:
    """One axis of the body, made of those of `piece` that have the names of `axes`."""
    names: list[str | None] = [axis.name for axis in axes_of(piece.axes)]
    leaves = []
    for axis in axes:
        leaves.append(names.index(axis.name))
        names[leaves[-1]] = None
    stems = dict.fromkeys(axis.written for axis in axes)
    return Seen(axes[0].name if len(axes) == 1 else " ".join(stems), tuple(leaves))


def with_implied_brackets(expression: Expression) -> Expression:
    """With no brackets at all, the axes that the result lacks are in brackets."""
    if any(map(bracketed, expression.terms)):
        return expression
    kept = {axis.name for term in expression.outputs or () for axis in axes_of(term)}

    def mark(axis: Axis) -> Term:
        is_kept = axis.name in kept or axis.value == 1
        return (axis if is_kept else replace(axis, bracket=axis.extent[0]),)

    inputs = tuple(rewrite(term, mark) for term in expression.inputs)
    for axes in map(bracketed, inputs):
        if twice := [a for a in axes if [b.name for b in axes].count(a.name) > 1]:
            message = "without brackets, it is not clear whether this is a diagonal"
            raise expression.error(message, *twice)
    return replace(expression, inputs=inputs)


def check_pairs(expression: Expression) -> None:
    owners = [[axis.name for axis in bracketed(term)] for term in expression.inputs]
    for axis in (axis for term in expression.inputs for axis in bracketed(term)):
        if sorted(filter(None, (names.count(axis.name) for names in owners))) != [1, 1]:
            message = f"dot sums over axis {axis.written}, so exactly two inputs need it, once each"
            raise expression.error(message, *expression.named(axis.written))


def check_coordinates(expression: Expression, solution: Solution, positions: Sequence[int]) -> None:
    """The arrays at `positions` must hold a coordinate for each axis of the first in brackets."""
    targets, count = bracketed(solution.terms[0]), 0
    axes = [bracketed(solution.terms[position]) for position in positions]
    for own in axes:
        if len(own) > 1:
            raise expression.error("an array of coordinates has at most one axis in brackets", *own)
        count += solution.sizes[own[0].name] if own else 1
    if count != len(targets) or not count:
        message = f"the first input has {len(targets)} axes in brackets, for {count} coordinates"
        raise expression.error(message, *targets, *(axis for own in axes for axis in own))


def _replace_brackets(term: Term, filler: Term) -> Term:
    nodes: list[Node] = []
    seen: set[int | None] = set()
    for node in term:
        bracket = next((axis.bracket for axis in axes_of([node])), None)
        if bracket is not None and bracket < node.extent[0]:
            nodes += () if bracket in seen else filler
            seen.add(bracket)
        elif isinstance(node, Axis):
            nodes.append(node)
        elif (items := _replace_brackets(node.items, filler)) or isinstance(node, Group):
            nodes.append(replace(node, items=items))
    return tuple(nodes)
