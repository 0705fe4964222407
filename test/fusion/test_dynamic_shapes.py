"""`torch.compile(dynamic=True)`: a graph is lowered and fused once for all its sizes."""

import pytest
import torch
import torch.nn.functional as F  # noqa: N812

from support.torch_backend import compiled, fresh_device, reports_since
from tilewright import pytorch


@pytest.fixture
def device(backend):
    return fresh_device(backend)


def attention(x):
    batch, length, _ = x.shape
    q, k, v = x.view(batch, length, 3, 2, 2).permute(2, 0, 3, 1, 4)
    mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    return mixed.transpose(1, 2).reshape(batch, length, 4)


def shifts(x):
    padded = F.pad(x, (0, 0, 2, 1))
    return torch.cat([padded[:, 3:] - x.flip(1), x.var(1, keepdim=True)], 1), x.shape[1] + 1


def sorts(x):
    values = (x * torch.arange(x.shape[1], device=x.device)[:, None]).sort(1).values
    return values.roll(x.shape[1] // 2, 1).mT[:, 1:] + 1, values[:, 1:]


@pytest.mark.costly
@pytest.mark.parametrize("function", [attention, shifts, sorts])
def test_one_fusion_serves_every_length(device, function):
    dynamic, earlier = compiled(function, dynamic=True), pytorch.reports()
    for shape in ((3, 7, 12), (2, 9, 12), (4, 33, 12), (5, 5, 12)):
        x = torch.randn(shape, device=device)
        torch.testing.assert_close(dynamic(x), function(x), check_stride=True)
    (report,) = reports_since(earlier)
    assert report.launches


@pytest.mark.costly
def test_the_backward_graph_is_fused_once_too(device):
    def function(x):
        return (x.reshape(-1, x.shape[0]) * 2).softmax(-1).mean(0)

    dynamic, earlier = compiled(function, dynamic=True), pytorch.reports()
    for shape in ((4, 6), (5, 7), (9, 2), (1, 3), (3, 0)):
        x = torch.randn(shape, device=device, requires_grad=True)
        results = [(y := f(x), *torch.autograd.grad(y[0], x)) for f in (dynamic, function)]
        torch.testing.assert_close(*results, equal_nan=True)
        if shape == (9, 2):
            assert [report.name for report in reports_since(earlier)] == ["forward", "backward"]


@pytest.mark.costly
def test_an_integer_is_a_run_time_value(device):
    def function(x, n):
        return x[n] * n + x.roll(n, 0).tril(n).sum(0)

    dynamic, x = compiled(function, dynamic=True), torch.randn(40, 8, device=device)
    for numbers in (5, 6, 19), (-3, -2, -17):
        earlier = pytorch.reports()
        for n in numbers:
            torch.testing.assert_close(dynamic(x, n), function(x, n))
        assert len(reports_since(earlier)) == 1


@pytest.mark.costly
def test_the_gradient_of_a_slice_with_a_step_serves_odd_and_even_lengths(device):
    dynamic, earlier = compiled(lambda x: x[1::2].sin(), dynamic=True), pytorch.reports()
    for length in range(10, 16):
        x = torch.randn(length, device=device, requires_grad=True)
        found, expected = (torch.autograd.grad(y.sum(), x) for y in (dynamic(x), x[1::2].sin()))
        torch.testing.assert_close(found, expected)
    assert [report.name for report in reports_since(earlier)] == ["forward", "backward"]


@pytest.mark.costly
def test_a_float_that_follows_from_sizes_is_a_run_time_value(device):
    def function(x, mean, variance):
        normed = F.batch_norm(x, mean, variance, training=True)
        return normed * len(x) ** -0.5 + 0.1 / len(x) - torch.sym_sqrt(len(x))

    dynamic, earlier = compiled(function, dynamic=True), pytorch.reports()
    ours, theirs = ([torch.ones(3, device=device) for _ in range(2)] for _ in range(2))
    for length in (7, 5, 12):
        x = torch.randn(length, 3, device=device)
        torch.testing.assert_close((dynamic(x, *ours), ours), (function(x, *theirs), theirs))
    (report,) = reports_since(earlier)
    assert not report.in_pytorch
