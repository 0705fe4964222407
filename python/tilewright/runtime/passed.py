"""The arguments of a call, as the user passed them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple


class Passed(NamedTuple):
    values: Sequence[Any]
    """One for each slot: the positional arguments, and then those passed by keyword."""
    keywords: tuple[str, ...]

    @staticmethod
    def of(args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Passed":
        return Passed([*args, *kwargs.values()], tuple(kwargs))

    @property
    def args(self) -> Sequence[Any]:
        return self.values[: len(self.values) - len(self.keywords)]

    @property
    def kwargs(self) -> dict[str, Any]:
        return dict(zip(self.keywords, self.values[len(self.args) :], strict=True))

    def replaced(self, values: Sequence[Any]) -> "Passed":
        return Passed(values, self.keywords)

    def to(self, function: Callable[..., Any]) -> Any:
        return function(*self.args, **self.kwargs)
