"""NumPy in place of the builder and of `tilewright.language`, for kernels with whole tiles."""

import numpy as np
from numpy import (  # noqa: F401
    abs,
    arange,
    argmax,
    broadcast_to,
    exp,
    exp2,
    expand_dims,
    flip,
    float32,
    float64,
    full,
    int32,
    int64,
    log,
    maximum,
    minimum,
    reshape,
    sort,
    where,
)

gather, permute = np.take_along_axis, np.transpose


class View:
    def __init__(self, array):
        self.array, self.shape = array, array.shape

    def permute(self, order):
        return View(self.array.transpose(order))

    def load(self):
        return self.array.copy()

    def store(self, value, mask=True):
        np.copyto(self.array, value, "unsafe", where=mask)


def atomic_add(view, value):
    view.store(view.load() + value)


def cast(x, dtype):
    return np.asarray(x).astype(dtype)


def fill(x, value):
    return x


def sum(x, axis):
    return np.sum(x, axis, x.dtype)


def max(x, axis):
    return np.max(x, axis, initial=-np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min)


def min(x, axis):
    return np.min(x, axis, initial=np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).max)


def reduce(x, axis, combiner):
    return cast(np.frompyfunc(combiner, 2, 1).reduce(x, axis), x.dtype)


def cumsum(x, axis, reverse):
    flipped = axis if reverse else ()
    return np.flip(np.cumsum(np.flip(x, flipped), axis, x.dtype), flipped)


def associative_scan(x, axis, combiner, reverse):
    flipped = axis if reverse else ()
    scanned = np.frompyfunc(combiner, 2, 1).accumulate(np.flip(x, flipped), axis)
    return cast(np.flip(scanned, flipped), x.dtype)


def topk(x, count, axis):
    return np.flip(np.sort(x, axis), axis).take(range(count), axis)


def cat(first, second, dim):
    return np.concatenate([first, second], dim)


def dot(lhs, rhs, accumulator=0):
    wide = np.promote_types(lhs.dtype, float32 if lhs.dtype.kind == "f" else int32)
    return lhs.astype(wide) @ rhs.astype(wide) + accumulator


def helper(function):
    return function


def branch(condition, then, otherwise):
    return then() if condition else otherwise()


def loop(start, stop, body, state):
    for iteration in range(start, stop):
        state = body(iteration, state)
    return state


def while_loop(condition, body, state):
    while condition(state):
        state = body(state)
    return state
