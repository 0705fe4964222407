"""Helpers that assign to a parameter which holds a view."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl


def make(application):
    def arrangement(x, out):
        return x.tile((4,)), out.tile((4,))

    return tw.make(arrangement, application, (tw.Tensor(1), tw.Tensor(1)))


def rebinds(x):
    x = x * 2
    return x + 1


def updates(x):
    x *= 2
    return x + 1


def rebinds_for_the_next_iteration(x):
    total = 0
    for _ in range(2):
        total += x
        x = x * 2
    return total


def unpacks(x):
    x, one = x * 2, 1
    return x + one


@pytest.mark.parametrize("helper", [rebinds, updates, rebinds_for_the_next_iteration, unpacks])
def test_a_helper_does_not_overwrite_what_it_computes_from(helper):
    def application(x, out):
        out = helper(x)

    x = np.ones(6)
    with pytest.raises(tw.Error, match="would overwrite the array"):
        make(application)(x, np.zeros(6))
    assert (x == 1).all()


def renames(x, out):
    doubled = x * 2
    out = doubled + 1


def accumulates(x, out):
    out = tl.zeros(out.shape, out.dtype)
    for _ in range(2):
        out = out + x
    out += tl.full(out.shape, 1, out.dtype)


@pytest.mark.parametrize("helper", [renames, accumulates])
def test_an_assignment_that_nothing_else_reads_stores(backend, helper):
    x, out = np.arange(6.0), np.zeros(6)
    backend.run(make(lambda x, out: helper(x, out)), x, out)
    assert (x.tolist(), out.tolist()) == ([*range(6)], [*range(1, 12, 2)])
