"""If the compiler fails on a graph, the ops that make it fail run in PyTorch."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilewright.core.reporting import warn
from tilewright.pytorch.fx.lowering import OUR_FAULT, Lowering, NotLowered

Lower = Callable[[Mapping[Any, str]], Lowering]
"""Compiles a graph, given the ops to leave to PyTorch and the reasons."""


def lower_what_can_be(lower: Lower, ops: Sequence[Any]) -> Lowering:
    """Bisection finds the first of `ops` with which the graph fails, until it no longer does."""
    refused: dict[Any, str] = {}

    def fails_up_to(last: int) -> bool:
        return not isinstance(
            _attempt(lower, dict.fromkeys(ops[last + 1 :], "") | refused), Lowering
        )

    while not isinstance(outcome := _attempt(lower, refused), Lowering):
        if fails_up_to(-1):
            warn(f"a whole graph runs in PyTorch, because of {outcome}")
            raise NotLowered(outcome)
        culprit = ops[bisect_left(range(len(ops) - 1), True, key=fails_up_to)]
        warn(f"{culprit} runs in PyTorch, because of {outcome}")
        refused[culprit], ops = outcome, [op for op in ops if op != culprit]
    return outcome


def _attempt(lower: Lower, refused: Mapping[Any, str]) -> Lowering | str:
    try:
        return lower(refused)
    except NotLowered:
        raise
    except Exception as error:
        message = getattr(error, "message", None) or repr(error)
        return f"{OUR_FAULT}: {message.splitlines()[0]}"
