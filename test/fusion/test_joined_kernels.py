"""A kernel that a compiled function calls joins its graph, or else is a launch of its own there."""

import pytest
import torch

import tilewright as tw
import tilewright.language as tl
from support.torch_backend import check, check_gradients, compiled, fresh_device, reports_since
from tilewright import ein, ops, pytorch

FACTOR = 2


@pytest.fixture
def device(backend):
    return fresh_device(backend)


@tw.kernel("b... [d], [d] -> b... [d]")
def normalize(x, gain, *, eps=1e-6):
    return x * tl.rsqrt(tl.mean(x * x) + eps) * gain


def normalized(x, gain, eps=1e-6):
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * gain


@tw.kernel("n -> n")
def scale(x):
    return x * FACTOR


@tw.kernel("m d, m, [c] d ->")
def add_by_label(x, label, total):
    tl.atomic_add(total[label], x)


@pytest.mark.costly
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_kernel_fuses_with_its_neighbours(device, dynamic):
    function = compiled(lambda x, g: normalize((x + 1).mT, g, eps=0.5).tanh(), dynamic=dynamic)
    earlier = pytorch.reports()
    for shape in [(2, 6, 3), (4, 9, 5)][: 1 + dynamic]:
        x, gain = torch.randn(shape, device=device), torch.randn(shape[1], device=device)
        torch.testing.assert_close(function(x, gain), normalized((x + 1).mT, gain, 0.5).tanh())
    (report,) = reports_since(earlier)
    assert (report.launches, report.in_pytorch) == (1, {})


@pytest.mark.costly
def test_a_derived_backward_fuses_too(device):
    x, gain = (torch.randn(shape, device=device, requires_grad=True) for shape in ((3, 8), 8))
    forward, backward = check_gradients(
        lambda x, gain: normalize(x.sin(), gain).exp(),
        x,
        gain,
        reference=lambda x, gain: normalized(x.sin(), gain).exp(),
    )
    assert (forward.launches, forward.in_pytorch, backward.in_pytorch) == (1, {}, {})
    assert backward.launches <= 3


@pytest.mark.costly
def test_ops_and_ein_join_the_graph(device):
    def function(x, w):
        return ops.silu(ein.dot("m [k], [k] n -> m n", x, w) + 1) * 2

    report = check(function, torch.randn(5, 8, device=device), torch.randn(8, 4, device=device))
    assert (report.launches, report.in_pytorch) == (1, {})


@pytest.mark.costly
def test_an_output_that_is_passed_needs_no_copy(device):
    def function(x):
        out = torch.empty_like(x)
        scale(x + 1, out=out)
        return out.cos()

    report = check(function, torch.randn(7, device=device))
    assert (report.launches, report.in_pytorch) == (1, {})


@pytest.mark.costly
def test_a_kernel_that_updates_a_view_stays_a_launch(device):
    def function(x, label, total):
        before = total + 1
        add_by_label(x * 2, label, before[1:])
        return before, (total + 1) * 3

    x, total = torch.randn(5, 4, device=device), torch.randn(4, 4, device=device)
    report = check(function, x, torch.tensor([2, 0, 2, -1, 0], device=device), total)
    assert not report.in_pytorch
    assert "add_by_label" in report.graph


@pytest.mark.costly
def test_a_configured_kernel_keeps_its_config(device):
    pinned = scale.configure(n=64)
    report = check(lambda x: pinned(x + 1) + 1, torch.randn(7, device=device))
    assert (report.launches, report.in_pytorch) == (3, {})


@pytest.mark.costly
def test_a_kernel_that_has_joined_sees_a_changed_global(device, monkeypatch):
    function, x = compiled(lambda x: scale(x + 1)), torch.ones(3, device=device)
    assert function(x).tolist() == [4] * 3
    monkeypatch.setitem(globals(), "FACTOR", 5)
    assert function(x).tolist() == [10] * 3


@pytest.mark.costly
def test_a_derived_gradient_sees_a_changed_global(device, monkeypatch):
    function, x = compiled(scale), torch.ones(1, device=device, requires_grad=True)
    for factor in (2, 5):
        monkeypatch.setitem(globals(), "FACTOR", factor)
        assert torch.autograd.grad(function(x), x)[0].item() == factor
