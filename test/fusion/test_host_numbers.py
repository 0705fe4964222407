"""Tensors of rank 0 on the host, in a graph on a GPU. Dynamo makes them of floats."""

import pytest
import torch

from support.torch_backend import (
    check,
    check_gradients,
    compiled,
    fresh_device,
    left_to_pytorch,
    reports_since,
)
from tilewright import pytorch
from tilewright.pytorch.fx.tensors import Tensors

pytestmark = pytest.mark.filterwarnings("error:.*a fault in Tilewright")


@pytest.fixture
def device(backend, monkeypatch):
    """With no GPU, every tensor of rank 0 counts as being elsewhere."""
    if not backend.is_gpu:
        layout = Tensors._layout
        monkeypatch.setattr(Tensors, "_layout", lambda own, x: layout(own, x) if x.ndim else None)
    return fresh_device(backend)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_an_argument_is_a_run_time_value(device, dtype):
    def function(x, scale):
        return (x * scale.exp() + torch.tensor(0.25)).softmax(-1) / (scale + 1)

    x, earlier = torch.randn(3, 5, device=device), pytorch.reports()
    for number in (0.5, 1.25):
        report = check(function, x, torch.tensor(number, dtype=dtype), atol=1e-2, rtol=1e-2)
    assert (reports_since(earlier), report.launches, report.in_pytorch) == ([report], 1, {})


@pytest.mark.costly
def test_floats_that_dynamo_leaves_open(device):
    def function(x, eps):
        return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * len(x) ** -0.5

    dynamic, earlier = compiled(function, dynamic=True), pytorch.reports()
    for length, eps in (7, 0.5), (12, 3.0):
        x = torch.randn(length, 4, device=device)
        torch.testing.assert_close(dynamic(x, eps), function(x, eps))
    assert [report.in_pytorch for report in reports_since(earlier)] == [{}]


def test_a_result_stays_on_the_host(device):
    def function(x, scale):
        half = scale / 2
        return x * half, half + 1

    report = check(function, torch.randn(5, device=device), torch.tensor(3.0))
    assert set(left_to_pytorch(report)) == {"div.Tensor", "add.Tensor"}
    assert report.launches == 1


def test_an_update_does_not_reach_what_was_computed_before_it(device):
    def function(x, step):
        before = step * 2
        step += 1
        return x * step, before

    x, step = torch.randn(5, device=device), torch.tensor(3.0)
    torch.testing.assert_close(compiled(function)(x, step), (x * 4, torch.tensor(6.0)))
    assert step == 4


def test_a_random_number_is_drawn_once(device):
    def function(x):
        number = torch.rand(())
        return x * number, number

    product, number = compiled(function)(x := torch.randn(5, device=device))
    torch.testing.assert_close(product, x * number)


@pytest.mark.costly
def test_the_backward_gets_it_too(device):
    x = torch.randn(3, 5, device=device, requires_grad=True)
    _, backward = check_gradients(lambda x, scale: (x * scale.exp()).sin(), x, torch.tensor(0.5))
    assert not backward.in_pytorch


@pytest.mark.costly
def test_a_long_chain_on_the_host(device):
    def function(x, step):
        for _ in range(500):
            step = step + 1
        return x + 1, step

    report = check(function, torch.randn(5, device=device), torch.tensor(3.0))
    assert (report.launches, set(left_to_pytorch(report))) == (1, {"add.Tensor"})
