"""Attention under `torch.compile` trains in our kernels."""

import pytest
import torch

from support.torch_backend import check, check_gradients, compiled, fresh_device
from tilewright import pytorch

F = torch.nn.functional
pytestmark = pytest.mark.costly


@pytest.fixture
def device(backend):
    return fresh_device(backend)


def heads(device, *shapes, dtype=torch.float32):
    """As a model has them: (batch, length, heads, width) in memory."""
    options = {"device": device, "dtype": dtype, "requires_grad": True}
    return [torch.randn(shape, **options) for shape in shapes]


def attention(q, k, v, mask=None, **options):
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, mask, **options)


@pytest.mark.parametrize("case", ["causal", "grouped", "mask", "bias"])
def test_gradients(device, case):
    dtype = torch.bfloat16 if case in ("grouped", "mask") else torch.float32
    key_heads, mask, options = 2 if case == "grouped" else 4, None, {}
    q, k, v = heads(device, (2, 24, 4, 16), *[(2, 40, key_heads, 16)] * 2, dtype=dtype)
    if case == "mask":
        mask = torch.rand(2, 1, 24, 40, device=device) < 0.7
    elif case == "bias":
        (mask,) = heads(device, (1, 4, 24, 40))
    else:
        options = {"is_causal": True, "enable_gqa": case == "grouped"}
    tolerance = 6e-2 if dtype == torch.bfloat16 else 2e-4
    forward, backward = check_gradients(
        lambda *args: attention(*args, **options), q, k, v, mask, atol=tolerance, rtol=tolerance
    )
    assert (forward.launches, forward.in_pytorch, backward.in_pytorch) == (1, {}, {})
    if case in ("causal", "mask"):
        assert backward.launches <= 3


def test_keys_and_values_that_differ_in_their_heads(device):
    q, k, v = heads(device, (1, 3, 4, 4), (1, 5, 2, 4), (1, 5, 1, 4))
    check_gradients(lambda *args: attention(*args, enable_gqa=True), q, k, v, atol=1e-3, rtol=1e-3)


def test_dropout_drops_the_same_weights_in_the_backward(device):
    (q, k), identity = heads(device, *[(2, 64, 2, 64)] * 2), torch.eye(64, device=device)
    v = identity[:, None].repeat(2, 1, 2, 1).requires_grad_()
    function = compiled(lambda q, k, v: attention(q, k, v, dropout_p=0.25))
    torch.manual_seed(1)
    weights = function(q, k, v)
    is_kept = weights != 0
    assert abs(is_kept.float().mean().item() - 0.75) < 0.02
    for axis in range(4):  # Neighbours are independent.
        both = is_kept & is_kept.roll(1, axis)
        assert abs(both.float().mean().item() - 0.75**2) < 0.03

    q_, k_, v_ = (x.transpose(1, 2) for x in (q, k, v))
    expected = ((q_ @ k_.mT / 8).softmax(-1) * is_kept / 0.75) @ v_
    cotangent = torch.randn_like(expected)
    found = [(y, *torch.autograd.grad(y, (q, k, v), cotangent)) for y in (weights, expected)]
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-3)
    assert not any(report.in_pytorch for report in pytorch.reports()[-2:])

    assert not torch.equal(function(q, k, v), weights)
    torch.manual_seed(1)
    assert torch.equal(function(q, k, v), weights)


def test_attention_inside_a_module_that_dynamo_does_not_enter(device):
    layer = torch.nn.MultiheadAttention(32, 2, batch_first=True).to(device)
    (x,) = heads(device, (2, 9, 32))
    reports = check_gradients(
        lambda x: layer(x, x, x, need_weights=False)[0], x, atol=1e-4, rtol=1e-4
    )
    assert [report.in_pytorch for report in reports] == [{}, {}]
    assert not torch.ops.aten.scaled_dot_product_attention.default.py_kernels


def test_under_autocast_and_a_checkpoint(device):
    def function(q, k, v):
        with torch.autocast(device, torch.bfloat16):
            return torch.utils.checkpoint.checkpoint(attention, q, k, v, use_reentrant=False)

    reports = check_gradients(function, *heads(device, *[(1, 24, 2, 16)] * 3), atol=5e-2, rtol=5e-2)
    assert [report.in_pytorch for report in reports] == [{}, {}]


def test_one_graph_trains_at_every_length(device):
    function = compiled(lambda x: attention(x, x, x, is_causal=True) * 2, dynamic=True)
    for length in (9, 20):
        (x,) = heads(device, (3, length, 2, 16))
        results = function(x), attention(x, x, x, is_causal=True) * 2
        found = [(y, *torch.autograd.grad(y.square().sum(), x)) for y in results]
        torch.testing.assert_close(*found, atol=1e-3, rtol=1e-3)


def test_causal_inference_with_more_keys_than_queries(device):
    q, k = (x.detach() for x in heads(device, (1, 5, 2, 16), (1, 9, 2, 16)))
    report = check(lambda: attention(q, k, k, is_causal=True), atol=1e-4, rtol=1e-4)
    assert (report.launches, report.in_pytorch) == (1, {})


def test_keys_that_have_just_been_written_through_a_view(device):
    def function(q, k):
        cache = torch.zeros_like(k)
        shown = cache.transpose(1, 2)
        cache[:, 2:] = k[:, 2:]
        return F.scaled_dot_product_attention(q.transpose(1, 2), shown, shown)

    check_gradients(function, *heads(device, *[(1, 6, 2, 16)] * 2), atol=1e-4, rtol=1e-4)
