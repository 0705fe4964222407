"""Solving an expression, with no kernel."""

from collections.abc import Mapping, Sequence
from typing import Any

from tilewright._core.errors import Error
from tilewright._frontend.notation.solving import Solution, solve
from tilewright._frontend.notation.syntax import (
    ANONYMOUS,
    Expression,
    Repeat,
    axes_of,
    nodes_of,
    parse,
)
from tilewright._runtime.ragged import is_jagged
from tilewright._runtime.reporting import for_the_user


def solve_axes(description: str, /, *arrays: Any, **sizes: Any) -> dict[str, Any]:
    """The size of each named axis, or a tuple of them for one under an ellipsis.

    `None` stands for an array of any shape.
    """
    with for_the_user():
        expression = _parsed(description, arrays)
        solution = _solved(expression, arrays, sizes, merge=False)
    written = [node for term in expression.terms for node in nodes_of(term)]
    repeated = {axis.name for axis in axes_of([n for n in written if isinstance(n, Repeat)])}
    solved = {axis.name: axis.written for term in solution.terms for axis in axes_of(term)}
    return {
        axis.name: tuple(solution.sizes[name] for name, stem in solved.items() if stem == axis.name)
        if axis.name in repeated
        else solution.sizes[axis.name]
        for axis in axes_of(written)
        if axis.value is None and axis.name != ANONYMOUS
    }


def solve_shapes(description: str, /, *arrays: Any, **sizes: Any) -> tuple[tuple[int, ...], ...]:
    """The shape of each array. `None` stands for one whose shape follows from the others."""
    with for_the_user():
        solution = _solved(_parsed(description, arrays), arrays, sizes, merge=True)
    return tuple(map(solution.shape, range(len(arrays))))


def matches(description: str, /, *arrays: Any, **sizes: Any) -> bool:
    """Whether `solve_shapes` finds an answer. An expression that is malformed is an error."""
    with for_the_user():
        expression = _parsed(description, arrays)
    try:
        _solved(expression, arrays, sizes, merge=True)
    except Error:
        return False
    return True


def _parsed(description: str, arrays: Sequence[Any]) -> Expression:
    expression = parse(description)
    if expression.outputs is not None:
        raise expression.error("there is no result here, so there can be no '->'")
    if len(arrays) != len(expression.inputs):
        message = f"the expression has {len(expression.inputs)} inputs, not {len(arrays)}"
        raise expression.error(message)
    for position, array in enumerate(arrays):
        if not (array is None or isinstance(array, int | float) or hasattr(array, "shape")):
            raise Error(f"input {position} must be an array, not {type(array).__name__}")
        if is_jagged(array):
            raise Error("a ragged axis has no one size to solve for", remedy="pass the values")
    return expression


def _solved(
    expression: Expression, arrays: Sequence[Any], sizes: Mapping[str, Any], *, merge: bool
) -> Solution:
    shapes = {
        position: (f"input {position}", tuple(map(int, getattr(array, "shape", ()))))
        for position, array in enumerate(arrays)
        if array is not None
    }
    return solve(expression, shapes, sizes, merge=merge)
