"""Whether arrays share elements. It looks at addresses alone, so the arrays may be anywhere."""

from typing import Any

import numpy as np

from tilewright.core.arrays import Array

_MAX_WORK: Any = 100_000
"""The exact question is NP-complete. Past this many steps, the answer is the safe one."""


def spans_meet(first: range, second: range) -> bool:
    return max(first.start, second.start) < min(first.stop, second.stop)


def are_same(first: Array, second: Array) -> bool:
    """Whether two normalised arrays have the same element at every index."""
    return all(
        getattr(first, field) == getattr(second, field)
        for field in ("address", "shape", "strides", "dtype")
    )


def overlap(first: Array, second: Array) -> bool:
    if not first.address or not second.address or not spans_meet(first.span, second.span):
        return False
    return _share_memory(first.bits(), second.bits())


def overlaps_itself(array: Array) -> bool:
    if not array.size or not array.address:
        return False
    # Two indices of one element differ first at some axis. Shift both until the earlier axes, and
    # the lower of the two on that axis, are at 0.
    view = array.bits()
    while view.ndim:
        if _share_memory(view[:1], view[1:]):
            return True
        view = view[0, ...]
    return False


def _share_memory(first: Any, second: Any) -> bool:
    try:
        return bool(np.shares_memory(first, second, max_work=_MAX_WORK))
    except (np.exceptions.TooHardError, OverflowError):
        return True
