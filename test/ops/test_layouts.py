"""Results have the layouts and the casts of PyTorch's."""

import pytest

from tilewright import ops

torch = pytest.importorskip("torch")
F = torch.nn.functional

PAIRS = {
    "silu": (ops.silu, F.silu),
    "gelu": (ops.gelu, F.gelu),
    "swiglu": (lambda x: ops.swiglu(x, x), lambda x: F.silu(x) * x),
    "add": (lambda x: ops.add(x, 2), lambda x: x + 2),
    "add to a bias": (lambda x: ops.add(x[0, 0, 0], x), lambda x: x[0, 0, 0] + x),
    "dropout": (
        lambda x: ops.dropout(x, seed=3),
        lambda x: x * ops.dropout(torch.ones(x.shape, device=x.device), seed=3),
    ),
}


@pytest.mark.costly
@pytest.mark.parametrize(("ours", "theirs"), PAIRS.values(), ids=PAIRS)
def test_a_result_keeps_the_order_of_the_axes(backend, ours, theirs):
    device = "cuda" if backend.is_gpu else "cpu"
    whole = torch.linspace(-2, 2, 120, device=device).reshape(2, 3, 4, 5).requires_grad_()
    for x in (whole.permute(0, 3, 1, 2), whole.permute(2, 0, 3, 1)[:, :, ::2], whole[..., 1:]):
        found, expected = ours(x), theirs(x)
        torch.testing.assert_close(found, expected, check_stride=True)
        gradients = [torch.autograd.grad(y, whole, expected.detach()) for y in (found, expected)]
        torch.testing.assert_close(*gradients)


@pytest.mark.costly
def test_also_under_torch_compile():
    x = torch.linspace(-2, 2, 120).reshape(2, 3, 4, 5).permute(0, 3, 1, 2)
    compiled = torch.compile(ops.silu, backend="aot_eager", fullgraph=True, dynamic=True)
    torch.testing.assert_close(compiled(x), F.silu(x), check_stride=True)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16"])
def test_a_sum_in_narrow_integers_wraps_each_float(dtype):
    x, dtype = torch.tensor([[-3.5, 1], [300.5, 2], [40000, -1]]), getattr(torch, dtype)
    assert torch.equal(ops.sum(x, 1, dtype=dtype), x.sum(1, dtype=dtype))
