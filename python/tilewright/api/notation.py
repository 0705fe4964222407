"""Whole-axis kernels: `kernel`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilewright.core.arrays import Array
from tilewright.core.reporting import for_the_user
from tilewright.core.sources import Argument
from tilewright.frontend.notation.dense import DenseSource
from tilewright.frontend.notation.parameters import output_keyword
from tilewright.frontend.notation.source import NotationSource
from tilewright.frontend.notation.syntax import parse
from tilewright.runtime import lists
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.naming import named_after
from tilewright.runtime.passed import Passed


class WholeAxisKernel(Kernel):
    """A kernel that also takes a tuple of arrays, or of lists, as `out`."""

    def _miss(self, /, *args: Any, **kwargs: Any) -> Any:
        if _has_many_outputs(args, kwargs):
            return self(*args, **_spread_outputs(kwargs))
        is_empty = args and type(args[0]) is list and not (args[0] or any(map(lists.is_list, args)))
        if is_empty and isinstance(source := self._traces.source, DenseSource):
            results = tuple(list[Any]() for _ in source.expression.outputs or ())
            return results[0] if len(results) == 1 else results or None
        return super()._miss(*args, **kwargs)

    def _spelled_out(self, passed: Passed) -> Passed:
        if _has_many_outputs(passed.args, passed.kwargs):
            return Passed.of(passed.args, _spread_outputs(passed.kwargs))
        return passed

    def _with_fewer_axes(self, passed: Passed) -> Passed:
        if not isinstance(source := self._traces.source, DenseSource):
            return passed
        bound = passed.replaced([Argument(value, slot) for slot, value in enumerate(passed.values)])
        values = list(passed.values)
        for slot, (before, after) in source.hidden_axes(bound.args, bound.kwargs).items():
            if isinstance(array := values[slot], Array):
                if (merged := array.merged(before, len(array.shape) - after)) is None:
                    return passed
                values[slot] = merged
        return passed.replaced(values)


def kernel(expression: str) -> Callable[[Callable[..., Any]], Kernel]:
    """Make a kernel of a function on whole axes. `expression` names the axes of its arrays.

    The body sees the axes in brackets whole. The others are tiled over the grid, and it does not
    see those under an ellipsis at all. It returns the results, which the kernel allocates.
    """
    with for_the_user():
        parsed = parse(expression)

    def decorate(body: Callable[..., Any]) -> Kernel:
        with for_the_user():
            return named_after(WholeAxisKernel(NotationSource(parsed, body)), body)

    return decorate


def _has_many_outputs(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """In a call on lists, a list of arrays is one result."""
    if not isinstance(out := kwargs.get("out"), tuple | list) or not out:
        return False
    inputs = [*args, *[value for name, value in kwargs.items() if name != "out"]]
    return not (any(map(lists.is_list, inputs)) and lists.is_list(out))


def _spread_outputs(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    others = {name: value for name, value in kwargs.items() if name != "out"}
    return others | {output_keyword(n): array for n, array in enumerate(kwargs["out"])}
