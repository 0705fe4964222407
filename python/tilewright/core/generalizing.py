"""Finding the most general sizes for which a graph can be built.

Building starts with a name for each size that varies. If it relies on an equation, such as
`m == n + 1`, `n % 4 == 0` or `n == 128`, that is solved for a name, and it starts again. So in the
end equal sizes are equal expressions, and each attempt has fewer or smaller named sizes.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Generic, TypeVar

from tilewright.core import symbolic
from tilewright.core.guards import LEAST, Example, Values, named
from tilewright.core.symbolic import Application, Size

Built = TypeVar("Built")

MAX_GENERALIZATIONS = 32
"""Of one graph. If so many have not covered its calls, naming its sizes is not worth the time."""

_log = logging.getLogger("tilewright")


class TooGeneralError(Exception):
    """An attempt has relied on an equation, so the rest of its work would be thrown away."""


def check_settled(example: Example) -> None:
    if any(_equations(example)):
        raise TooGeneralError


class Generalizations(Generic[Built]):
    """What has been built for one graph, each for the calls that are like its example."""

    def __init__(self) -> None:
        self._built: list[tuple[Example, Built]] = []
        self._attempts = 0

    def find(self, numbers: Sequence[int]) -> tuple[Built, Values] | None:
        for example, built in reversed(self._built):
            if (values := example.match(numbers)) is not None:
                return built, values
        return None

    def add(self, name: str, example: Example, build: Callable[[Example], Built]) -> Built:
        """What `build` makes of `example`, or of one with fewer names. It calls `check_settled`."""
        self._attempts += bool(example.values)
        if self._attempts > MAX_GENERALIZATIONS:
            example = _substituted(example, example.values, {})
        while example.values:
            try:
                built = build(example)
            except Exception as error:
                if (refined := _refined(example)) is None:
                    # With plain numbers it either works, or fails with a message that shows them.
                    _log.info("%s is fused for these sizes alone, because of %r", name, error)
                example = refined or _substituted(example, example.values, {})
            else:
                self._built = [*self._built, (example, built)]
                return built
        return build(example)


def _equations(example: Example) -> Iterator[Size]:
    return (guard.size for guard in example.guards if guard.relation == "==")


def _refined(example: Example) -> Example | None:
    """With each equation solved that has no name in common with an earlier one."""
    replacements: dict[str, Size] = {}
    values: dict[str, int] = {}
    touched: set[str] = set()
    for equation in _equations(example):
        if touched.isdisjoint(names := symbolic.variables(equation)):
            replacements |= _solve(equation, example.values, values)
            touched |= names
    return _substituted(example, replacements, values) if replacements else None


def _solve(equation: Size, old: Mapping[str, int], new: dict[str, int]) -> Mapping[str, Size]:
    """Replacements that help to make `equation` 0. A name that is used again gets a `new` value."""
    for atom in symbolic.atoms_in(equation):
        if isinstance(atom, Application) and isinstance(divisor := atom.rhs, int) and divisor > 1:
            rest, name = min((old[name] % divisor, name) for name in symbolic.variables(atom.lhs))
            if old[name] // divisor >= LEAST:
                new[name] = old[name] // divisor
                return {name: named(name) * divisor + rest}
    names = sorted(symbolic.variables(equation), key=lambda name: (-old[name], name))
    for name in names:
        # `a*b == a*c` is solved by `a = 0` too, which this call does not have.
        solution = symbolic.solve(equation, name)
        if solution is not None and symbolic.substitute(solution, old) == old[name]:
            return {name: solution}
    return {name: old[name] for name in names}


def _substituted(
    example: Example, replacements: Mapping[str, Size], new: Mapping[str, int]
) -> Example:
    values = {name: value for name, value in example.values.items() if name not in replacements}
    inputs = [symbolic.substitute(size, replacements) for size in example.inputs]
    return Example(values | dict(new), inputs)
