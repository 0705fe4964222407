"""Under `torch.autocast`, each op gives the type and the values that PyTorch's does."""

import pytest
import torch
from torch.nn import functional

import tilewright as tw
from tilewright import ops

CALLS = {
    "add": lambda op, x, w: op(x, w),
    "addmm": lambda op, x, w: op(w[0], x, w),
    "avg_pool2d": lambda op, x, w: op(x[None], 2),
    "bmm": lambda op, x, w: op(x[None], w[None]),
    "conv2d": lambda op, x, w: op(x[None], w[None, None, :3, :3], w[0, :1]),
    "cross_entropy": lambda op, x, w: op(x, w.argmax(1)),
    "gelu": lambda op, x, w: op(x),
    "layer_norm": lambda op, x, w: op(x, (8,), w[0].to(x.dtype)),
    "linear": lambda op, x, w: op(x.view(2, 4, 8), w, w[0]),
    "log_softmax": lambda op, x, w: op(x, 1),
    "max_pool2d": lambda op, x, w: op(x[None], 2),
    "mm": lambda op, x, w: op(x, w),
    "rms_norm": lambda op, x, w: op(x, (8,), eps=1e-5),
    "scaled_dot_product_attention": lambda op, x, w: op(x[None], w[None], x[None]),
    "silu": lambda op, x, w: op(x),
    "softmax": lambda op, x, w: op(x, 1),
    "sum": lambda op, x, w: op(x, 1),
}
LOOSELY = {"rtol": 3e-2, "atol": 5e-2}


@pytest.fixture
def matrices(device):
    torch.manual_seed(0)
    return [torch.randn(8, 8, device=device) for _ in range(2)]


@pytest.mark.costly
@pytest.mark.parametrize("name", CALLS)
def test_an_op_gives_the_type_of_pytorchs(device, matrices, name):
    (x, w), call = matrices, CALLS[name]
    theirs = getattr(functional, name, None) or getattr(torch, name)
    with torch.autocast(device, torch.bfloat16):
        for arguments in ((x, w), (x.bfloat16(), w), (x.double(), w.double())):
            found = call(getattr(ops, name), *arguments)
            torch.testing.assert_close(found, call(theirs, *arguments), **LOOSELY)


def test_gradients_have_the_types_of_the_parameters(device, matrices):
    x, w = (matrix.requires_grad_() for matrix in matrices)

    def gradients(library):
        with torch.autocast(device, torch.float16):
            y = library.layer_norm(library.linear(x, w, w[0]), (8,))
            loss = library.cross_entropy(library.softmax(y, 1), w.argmax(1))
        return loss, *torch.autograd.grad(loss, (x, w))

    torch.testing.assert_close(gradients(ops), gradients(functional), rtol=1e-2, atol=1e-3)


def test_what_autocast_leaves_alone(device, matrices):
    x, w = matrices
    with torch.autocast(device, torch.bfloat16):
        product = ops.mm(x, w, out=torch.empty_like(x))
        assert ops.softmax(x, 1, torch.float16).dtype == torch.float16
        assert ops.sum(x > 0).dtype == torch.int64
        assert ops.mm(x.cpu().numpy(), w.cpu().numpy()).dtype == "float32"
    torch.testing.assert_close(product, x @ w, rtol=1e-5, atol=1e-5)


@pytest.mark.costly
@pytest.mark.parametrize("wrap", ["fuse", "compile"])
def test_a_traced_function_follows_autocast_from_call_to_call(device, matrices, wrap):
    def layer(x, w, library=ops):
        y = library.linear(x, w)
        return y, library.softmax(y, 1)

    torch.compiler.reset()
    if wrap == "fuse":
        traced = tw.fuse(lambda x, w: layer(x, w))
    else:
        traced = torch.compile(layer, backend="aot_eager", fullgraph=True)
    for dtype, enabled in ((torch.float16, False), (torch.float16, True), (torch.bfloat16, True)):
        with torch.autocast(device, dtype, enabled):
            torch.testing.assert_close(traced(*matrices), layer(*matrices, functional), **LOOSELY)
