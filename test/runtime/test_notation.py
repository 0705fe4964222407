"""Whole-axis kernels and `ein` through the native launcher, and under autograd."""

import pytest

import tilewright as tw
import tilewright.language as tl
from tilewright import ein


@pytest.fixture
def extremes():
    return tw.kernel("(m [n]) -> m, m")(lambda x, *, gain: (tl.min(x, 1) * gain, tl.max(x, 1)))


def test_later_calls_stay_native(torch, device, extremes, monkeypatch):
    x = torch.arange(12.0, device=device)
    out = torch.empty(3, device=device), torch.empty(3, device=device)

    def calls(gain):
        allocated = extremes(x, n=3, gain=gain)
        assert extremes(x, n=4, gain=gain, out=out)[1] is out[1]
        return [r.tolist() for r in (*allocated, *out, ein.sum("(a [b])", x, b=6))]

    calls(1.0)
    monkeypatch.setattr(tw.Kernel, "_miss", None)
    assert calls(2.0) == [[0, 6, 12, 18], [2, 5, 8, 11], [0, 8, 16], [3, 7, 11], [15, 51]]


def test_a_backward_gets_a_gradient_for_each_result(torch, device, extremes):
    @extremes.backward
    def backward(low, high, x, *, gain, n):
        return ein.id(
            "m, m k, m -> (m (1 + k + 1))", low * gain, x.new_zeros(len(low), n - 2), high
        )

    x = torch.arange(6.0, device=device, requires_grad=True)
    low, high = extremes(x, n=3, gain=2.0)
    (low.sum() + 5 * high.sum()).backward()
    assert x.grad.tolist() == [2, 0, 5, 2, 0, 5]
