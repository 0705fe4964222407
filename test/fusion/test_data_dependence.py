"""Sizes and numbers that depend on data."""

import pytest
import torch

from support.torch_backend import compiled, fresh_device, left_to_pytorch, reports_since
from tilewright import pytorch

pytestmark = pytest.mark.costly


@pytest.fixture
def device(backend):
    options = {"capture_dynamic_output_shape_ops": True, "capture_scalar_outputs": True}
    with torch._dynamo.config.patch(options):
        yield fresh_device(backend)


def with_positives(count, device):
    x = torch.rand(12, 4, device=device)
    x[count:] *= -1
    return x


def test_only_the_op_that_finds_a_size_runs_in_pytorch(device):
    def function(x):
        rows = (x.sum(1) > 0).nonzero()[:, 0]
        return torch.zeros_like(x).index_add(0, rows, x[rows].exp()), x[rows].repeat(2, 1) + 1

    ours, earlier = compiled(function), pytorch.reports()
    for count in (5, 7, 11):
        x = with_positives(count, device)
        torch.testing.assert_close(ours(x), function(x))
    cuts, before, after = reports_since(earlier)  # The last one serves every count.
    assert [*left_to_pytorch(cuts)] == ["nonzero.default"]
    assert (before.launches, before.in_pytorch, after.in_pytorch) == (1, {}, {})
    for count in (0, 1):
        x = with_positives(count, device)
        torch.testing.assert_close(ours(x), function(x))


def test_gradients_through_a_mask_that_is_used_twice(device):
    def function(x):
        mask = x[:, 0] > 0
        return (x.sin()[mask] * x.cos()[mask]).tanh()

    ours = compiled(function)
    for count in (3, 8):
        x = with_positives(count, device).requires_grad_()
        found = [(y := f(x), *torch.autograd.grad(y.sum(), x)) for f in (ours, function)]
        torch.testing.assert_close(*found)


def test_a_float_from_the_device_compiles_nothing_again(device):
    def function(x):
        return torch.full_like(x, x.exp().max().item()).log() + x

    ours = compiled(function)
    ours(torch.randn(5, device=device))
    earlier, x = pytorch.reports(), torch.randn(5, device=device)
    torch.testing.assert_close(ours(x), function(x))
    assert not reports_since(earlier)


def test_a_check_on_a_size_still_fails(device):
    def function(x, count):
        torch._check((n := count.item()) <= 4)
        torch._check(n >= 0)
        return x[:n] * 2

    ours, x = compiled(function), torch.arange(6.0, device=device)
    assert ours(x, torch.tensor(3, device=device)).tolist() == [0, 2, 4]
    with pytest.raises(RuntimeError, match="<= 4"):
        ours(x, torch.tensor(5, device=device))
