"""Solving an expression, with no kernel."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tilewright.core.errors import Error
from tilewright.core.reporting import for_the_user
from tilewright.frontend.notation.solving import Shapes, check_sizes, shapes_of, solve
from tilewright.frontend.notation.syntax import (
    ANONYMOUS,
    Expression,
    Repeat,
    axes_of,
    nodes_of,
    parse,
)
from tilewright.runtime.unpacking import is_jagged


def solve_axes(description: str, /, *arrays: Any, **sizes: Any) -> dict[str, Any]:
    """The size of each named axis, or a tuple of them for one under an ellipsis.

    `None` stands for an array of any shape.
    """
    with for_the_user():
        expression = _parsed(description, arrays)
        solution = solve(expression, _shapes(arrays), sizes)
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
        return shapes_of(_parsed(description, arrays), _shapes(arrays), sizes)


def matches(description: str, /, *arrays: Any, **sizes: Any) -> bool:
    """Whether `solve_shapes` finds an answer. An expression that is malformed is an error."""
    with for_the_user():
        expression = _parsed(description, arrays)
        check_sizes(expression, sizes)
    try:
        shapes_of(expression, _shapes(arrays), sizes)
    except Error:
        return False
    return True


def input_shapes(
    expression: Expression, arrays: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[tuple[int, ...], ...]:
    """The same for the inputs of an operation, which has other keywords too."""
    inputs = replace(expression, outputs=None)
    _check_arrays(inputs, arrays)
    sizes = {name: size for name, size in keywords.items() if inputs.named(name)}
    return shapes_of(inputs, _shapes(arrays), sizes)


def _parsed(description: str, arrays: Sequence[Any]) -> Expression:
    expression = parse(description)
    if expression.outputs is not None:
        raise expression.error("there is no result here, so there can be no '->'")
    _check_arrays(expression, arrays)
    return expression


def _check_arrays(expression: Expression, arrays: Sequence[Any]) -> None:
    if len(arrays) != len(expression.inputs):
        message = f"the expression has {len(expression.inputs)} inputs, not {len(arrays)}"
        raise expression.error(message)
    for position, array in enumerate(arrays):
        if not (_is_open(array) or isinstance(array, int | float) or hasattr(array, "shape")):
            raise Error(f"input {position} must be an array, not {type(array).__name__}")
        if is_jagged(array):
            raise Error("a jagged axis has no one size to solve for", remedy="pass the values")


def _is_open(array: object) -> bool:
    return array is None or callable(array)


def _shapes(arrays: Sequence[Any]) -> Shapes:
    return {
        position: (f"input {position}", tuple(map(int, getattr(array, "shape", ()))))
        for position, array in enumerate(arrays)
        if not _is_open(array)
    }
