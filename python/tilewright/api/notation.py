"""Whole-axis kernels: `kernel`."""

from collections.abc import Callable, Mapping
from typing import Any

from tilewright.core.reporting import for_the_user
from tilewright.frontend.notation.parameters import output_keyword
from tilewright.frontend.notation.source import NotationSource
from tilewright.frontend.notation.syntax import parse
from tilewright.runtime.calls import Call
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.naming import named_after
from tilewright.runtime.passed import Passed


class WholeAxisKernel(Kernel):
    """A kernel that also takes a tuple of arrays, as `out`."""

    def _miss(self, /, *args: Any, **kwargs: Any) -> Any:
        if _has_many_outputs(kwargs):
            return self(*args, **_spread_outputs(kwargs))
        return super()._miss(*args, **kwargs)

    def _call(self, passed: Passed) -> Call:
        if _has_many_outputs(passed.kwargs):
            passed = Passed.of(passed.args, _spread_outputs(passed.kwargs))
        return super()._call(passed)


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


def _has_many_outputs(kwargs: Mapping[str, Any]) -> bool:
    return isinstance(out := kwargs.get("out"), tuple | list) and len(out) > 0


def _spread_outputs(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    others = {name: value for name, value in kwargs.items() if name != "out"}
    return others | {output_keyword(n): array for n, array in enumerate(kwargs["out"])}
