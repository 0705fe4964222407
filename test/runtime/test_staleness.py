"""The native launcher never runs a kernel whose source has changed."""

import math
import types

import pytest

from support import runtime_kernels as kernels

OFFSET = 1


@pytest.fixture
def run(torch, device):
    """Gives what a kernel makes of a 2 and a 3. It calls twice, so that a plan is in use."""

    def run(kernel):
        x, y = (torch.full((4,), value, device=device) for value in (2.0, 3.0))
        outs = torch.zeros(2, 4, device=device)
        for out in outs:
            kernel(x, y, out)
        assert torch.equal(*outs)
        return outs[0, 0].item()

    return run


def test_an_edited_helper(run):
    def combine(x, y):
        return x * y

    def application(x, y, out):
        out = combine(x, y)

    def edited(x, y):
        return x + y

    kernel = kernels.elementwise(application, 3, block=4)
    assert run(kernel) == 6
    combine.__code__ = edited.__code__
    assert run(kernel) == 5


def test_a_global(run, monkeypatch):
    def application(x, y, out):
        out = x + OFFSET

    kernel = kernels.elementwise(application, 3, block=4)
    assert run(kernel) == 3
    monkeypatch.setitem(globals(), "OFFSET", 10)
    assert run(kernel) == 12


def test_captured_values_that_python_calls_equal(run):
    def application(x, y, out):
        out = 10 * isinstance(value, float) + 100 * isinstance(value, bool) + value

    def zero(x, y, out):
        out = x * value

    kernel, seen = kernels.elementwise(application, 3, block=4), []
    for value in (1, 1.0, True):  # noqa: B007 (the kernel captures it)
        seen.append(run(kernel))
    assert seen == [1, 11, 101]
    kernel = kernels.elementwise(zero, 3, block=4)
    for value in (0.0, -0.0):
        assert math.copysign(1, run(kernel)) == math.copysign(1, value)


def test_values_inside_captured_objects(run):
    settings, items, table = types.SimpleNamespace(value=1), [10], {"key": 100}

    def application(x, y, out):
        out = settings.value + items[-1] + table["key"]

    kernel = kernels.elementwise(application, 3, block=4)
    assert run(kernel) == 111
    settings.value = 2
    assert run(kernel) == 112
    items.append(20)
    assert run(kernel) == 122
    table["key"] = 200
    assert run(kernel) == 222
