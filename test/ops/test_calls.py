"""What the ops take, what they refuse, and dropout, which has no reference."""

import ast
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import ones
from torch.nn import functional

import tilewright as tw
from tilewright import ops

attention = ops.scaled_dot_product_attention


def test_the_ops_use_only_public_names():
    folder = Path(ops.__file__).parent
    no_ops = "autocast", "mistakes", "outputs", "seeds", "titles"
    checks = {folder / f"_{name}.py" for name in no_ops}
    for path in set(folder.glob("*.py")) - checks:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                package, folder, *_ = f"{node.module}.".split(".")
                assert package != "tilewright" or folder in ("", "ein", "language", "ops"), path
            if isinstance(node, ast.Attribute):
                assert not node.attr.startswith("_"), path


def test_numpy_arrays_will_do(backend, rng):
    x = rng.standard_normal((2, 3, 4, 6), np.float32)
    np.testing.assert_array_equal(backend.call(ops.add, x, x[0, 0, 0]), x + x[0, 0, 0])
    np.testing.assert_allclose(backend.call(ops.sum, x, (0, 2)), x.sum((0, 2)), atol=1e-5)
    pooled = x.reshape(2, 3, 2, 2, 3, 2).max((3, 5))
    np.testing.assert_array_equal(backend.call(ops.max_pool2d, x, 2), pooled)


def test_integers_add_up_exactly(device):
    x = torch.full((3,), 2**31 - 1, dtype=torch.int32, device=device)
    assert ops.sum(x).item() == 3 * (2**31 - 1)
    assert ops.sum(x > 0).dtype == torch.int64
    assert ops.add(x, x, alpha=-1).tolist() == [0, 0, 0]


def test_types_follow_pytorch(device):
    x = torch.tensor([1, 2**-30, 2**-31, 2**-32], device=device)
    assert ops.sum(x, dtype=torch.float64).item() == 1 + 7 * 2**-32
    found = ops.softmax(x, 0, torch.float64)
    torch.testing.assert_close(found, x.double().softmax(0), rtol=1e-14, atol=0)
    assert ops.add(x.half(), x[0]).dtype == torch.float16
    torch.testing.assert_close(ops.add(x.half(), np.float64(2)), x.half() + np.float64(2))


def test_a_scaled_term_keeps_the_precision_of_the_sum(device):
    x, one = torch.tensor([[2**24 + 1]], device=device), ones(1, 1, device=device)
    assert ops.addmm(x, one.long(), one.long(), beta=2).item() == 2**25 + 3
    assert ops.add(one.double(), one * 3, alpha=0.1).item() == pytest.approx(1.3, rel=1e-15)
    assert ops.add(one.double(), x, alpha=0.5).item() == 2**23 + 1.5


def test_numpy_integers_will_do_for_sizes(device):
    x, two = torch.arange(8.0, device=device).view(1, 4, 2), np.int64(2)
    torch.testing.assert_close(ops.max_pool2d(x, two, two), functional.max_pool2d(x, 2, 2))
    torch.testing.assert_close(ops.layer_norm(x, two), functional.layer_norm(x, (2,)))


def test_results_can_go_to_a_given_array(device):
    x, out = torch.linspace(-3, 3, 16, device=device).view(4, 4), ones(4, 4, device=device)
    assert ops.mm(x, x, out=out) is out
    torch.testing.assert_close(out, x @ x)
    expected = functional.silu(x)
    assert ops.silu(x, inplace=True) is x
    torch.testing.assert_close(x, expected)


def test_dropout_keeps_the_mean_and_masks_its_gradient(device):
    torch.manual_seed(0)
    x = ones(200, 100, device=device, requires_grad=True)
    y = ops.dropout(x, 0.75)
    assert y.unique().tolist() == [0, 4]
    assert abs(y.mean().item() - 1) < 0.05  # Four standard deviations.
    assert torch.equal(*torch.autograd.grad(y, x, ones(200, 100, device=device)), y)


def test_dropout_follows_its_seed(device):
    x = ones(20, 10, device=device)
    first, second = ops.dropout(x), ops.dropout(x)
    assert not torch.equal(first, second)
    again = []
    for _ in range(2):
        torch.manual_seed(5)
        again.append(ops.dropout(x))
    assert torch.equal(*again)
    on_the_host = ops.dropout(np.ones((10, 20), np.float32).T, seed=7)
    np.testing.assert_array_equal(ops.dropout(x, seed=7).cpu(), on_the_host)


def test_dropout_at_its_limits(device):
    x = ones(50, device=device)
    assert ops.dropout(x, 0) is x
    assert ops.dropout(x, training=False) is x
    assert not ops.dropout(x, 1).any()


@pytest.mark.costly
def test_a_model_of_ops_compiles_to_one_graph(device):
    def model(library, x, weight, target):
        x = library.linear(library.layer_norm(x, (8,)), weight)
        x = ops.add(x, weight[0, 0]) if library is ops else x + weight[0, 0]
        x = library.scaled_dot_product_attention(x, x, x, is_causal=True)
        return library.cross_entropy(library.softmax(library.gelu(x[0]), -1), target)

    torch.manual_seed(0)
    args = [torch.randn(s, device=device, requires_grad=True) for s in ((2, 5, 8), (8, 8))]
    target = torch.arange(5, device=device)
    found = torch.compile(model, fullgraph=True, backend="aot_eager")(ops, *args, target)
    expected = model(functional, *args, target)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, args) for y in (found, expected)))


IMAGE, CLASSES = ones(1, 4, 5, 5), torch.tensor([0, 1])
REFUSED = {
    "does not broadcast to": lambda: ops.add(ones(3), ones(4)),
    "approximate cannot be 'fast'": lambda: ops.gelu(ones(3), "fast"),
    "p must be from 0 to 1": lambda: ops.dropout(ones(3), 1.5),
    "must be even": lambda: ops.rotary_embedding(ones(3), ones(1), ones(1)),
    "has no dim 2": lambda: ops.softmax(ones(3, 3), 2),
    "names an axis twice": lambda: ops.sum(ones(3, 3), (1, -1)),
    "axis n has size 4": lambda: ops.layer_norm(ones(3, 3), (4,)),
    "axis k has size 3": lambda: ops.mm(ones(2, 3), ones(4, 2)),
    "input must have rank 3": lambda: ops.bmm(ones(2, 2), ones(2, 2)),
    "activation cannot be": lambda: ops.linear(ones(2, 2), ones(2, 2), activation="tanh"),
    "not the number of a class": lambda: ops.cross_entropy(ones(2, 3), CLASSES + 2),
    "must hold class numbers": lambda: ops.cross_entropy(ones(2, 3), ones(2)),
    "must hold probabilities": lambda: ops.cross_entropy(ones(2), CLASSES),
    "reduction cannot be": lambda: ops.cross_entropy(ones(2, 3), CLASSES, reduction="max"),
    "dropout_p must be from": lambda: attention(IMAGE, IMAGE, IMAGE, dropout_p=2),
    "must hold bools or floats": lambda: attention(IMAGE, IMAGE, IMAGE, IMAGE.long()),
    "stride takes integers": lambda: ops.max_pool2d(IMAGE, 2, stride=1.5),
    "cannot share 3 heads": lambda: attention(IMAGE, *[IMAGE[:, :3]] * 2, enable_gqa=True),
    "key has shape": lambda: attention(IMAGE, *[IMAGE[:, :2]] * 2),
    "do not make 3 groups": lambda: ops.conv2d(IMAGE, ones(3, 1, 1, 1), groups=3),
    "a window of 6 does not fit": lambda: ops.conv2d(IMAGE, ones(1, 4, 6, 1)),
    "stride must be": lambda: ops.max_pool2d(IMAGE, 2, stride=0),
    "more than half": lambda: ops.avg_pool2d(IMAGE, 2, padding=2),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_input_is_refused(message):
    with pytest.raises(tw.Error, match=message) as caught:
        REFUSED[message]()
    assert "kernel.backward" not in str(caught.value)


@pytest.mark.costly
def test_the_ops_fuse(device):
    def model(library, x, weight):
        x = library.max_pool2d(x, 2)
        return library.scaled_dot_product_attention(x, x, x, weight[0] > -1)

    torch.manual_seed(0)
    x, weight = torch.randn(2, 6, 8, device=device), torch.randn(2, 3, 3, device=device)
    found = tw.fuse(lambda x, weight: model(ops, x, weight))(x, weight)
    torch.testing.assert_close(found, model(functional, x, weight))
    with pytest.raises(tw.Error, match="cannot draw a seed"):
        tw.fuse(ops.dropout)(x)


def test_a_fused_function_draws_no_seed_for_an_array_that_it_captures():
    captured = np.ones(4)
    with pytest.raises(tw.Error, match="cannot draw a seed"):
        tw.fuse(lambda x: x * ops.dropout(captured))(np.ones(4))
