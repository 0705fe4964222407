"""What a compiled graph saves, copies and allocates."""

import re

import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402, N812

from support.torch_backend import compiled, fresh_device  # noqa: E402
from tilewright import pytorch  # noqa: E402
from tilewright.passes.fuse import reuse  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error:.*a fault in Tilewright")


@pytest.fixture
def device(backend):
    return fresh_device(backend)


def allocated(report):
    """The shape of each array that it allocates."""
    return re.findall(r'"tile.buffer".*\[\[(.*)\]\]', report.graph)


def check_updates(function, *arrays):
    """Compare results and arguments after two calls, and give the report."""
    ours, theirs, run = [x.clone() for x in arrays], [x.clone() for x in arrays], compiled(function)
    for _ in range(2):
        torch.testing.assert_close((run(*ours), ours), (function(*theirs), theirs))
    assert [x._version > 0 for x in ours] == [x._version > 0 for x in theirs]
    return pytorch.reports()[-1]


def test_a_loss_saves_its_logits_as_they_were(device):
    logits = torch.randn(6, 200, device=device).bfloat16().requires_grad_()
    labels, saved = torch.tensor([0, 199, -100, 3, 3, 7], device=device), []

    def loss(logits):
        return F.cross_entropy(logits.float(), labels)

    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        found = compiled(loss)(logits)
    assert [x.data_ptr() for x in saved if x.numel() > 6] == [logits.data_ptr()]
    gradients = [torch.autograd.grad(y, logits) for y in (found, loss(logits))]
    torch.testing.assert_close((found, gradients[0]), (loss(logits), gradients[1]))
    assert "6, 200" not in allocated(pytorch.reports()[-2])


@pytest.mark.parametrize("kind", ["broadcast", "transposed"])
def test_attention_with_any_mask_stays_in_16_bits(device, kind):
    def function(q, k, v, bias):
        mask = (
            bias[0, :, :1].expand(6, 6) > -1 if kind == "broadcast" else bias.permute(2, 0, 1)[None]
        )
        return F.scaled_dot_product_attention(q, k, v, mask)

    q, k, v = torch.randn(3, 2, 2, 6, 16, device=device).half()
    bias = torch.randn(6, 6, 2, device=device).half().abs()
    found, expected = compiled(function)(q, k, v, bias), function(q, k, v, bias)
    torch.testing.assert_close(found, expected, check_stride=True, atol=4e-3, rtol=4e-3)
    dots = [line for line in pytorch.reports()[-1].graph.splitlines() if '"tile.dot"' in line]
    assert [line.count("xf16") for line in dots] == [2, 2]


WRITES = {
    "index_copy_": lambda cache, at, row: cache.index_copy_(1, at, row),
    "indices": lambda cache, at, row: cache.__setitem__((slice(None), at), row),
    "a slice": lambda cache, at, row: cache[:, 3:4].copy_(row),
    "an integer": lambda cache, at, row: cache[:, 3].copy_(row[:, 0]),
}


@pytest.mark.costly
@pytest.mark.parametrize("spelling", WRITES)
def test_a_cache_gets_a_row_without_a_copy(device, spelling):
    def step(cache, at, row):
        WRITES[spelling](cache, at, 2 * row)
        at += 1
        return (cache * row).sum(1)

    cache, row = torch.randn(2, 11, 4, device=device), torch.randn(2, 1, 4, device=device)
    report = check_updates(step, cache, torch.tensor([5], device=device), row)
    assert "2, 11, 4" not in allocated(report)
    assert not report.in_pytorch


def shift(x, y):
    x[1:] = x[:-1].clone()


def swap(x, y):
    old = x.clone()
    x.copy_(y.T)
    y.copy_(old)


def read_before(x, y):
    old = x.sum(0)
    x[2] = y[1]
    return old + x.sum(0)


def accumulate(x, y):
    x[2] += y[1]
    return x[1:]


def through_pytorch(x, y):
    inverse = torch.linalg.pinv(x)
    x.mul_(y)
    return inverse, torch.linalg.pinv(x + 9 * torch.eye(4, device=x.device))


def after_a_wait(x, y):
    view, count = x[0], (y > 0).nonzero().shape[0]
    before = view * count
    x.add_(1)
    return before + view


@pytest.mark.costly
@pytest.mark.parametrize(
    "function", [shift, swap, read_before, accumulate, through_pytorch, after_a_wait]
)
def test_an_update_leaves_the_old_contents_to_those_who_need_them(device, function):
    x, y = torch.randn(2, 4, 4, device=device)
    check_updates(function, x + 4 * torch.eye(4, device=device), y)


@pytest.mark.costly
@pytest.mark.parametrize("foreach", [False, True])
def test_an_optimiser_writes_its_state_in_place(device, foreach):
    def trained(wrap):
        torch.manual_seed(0)
        weights = [torch.randn(n, 5, device=device, requires_grad=True) for n in (7, 9)]
        optimiser = torch.optim.AdamW(weights, foreach=foreach, capturable=device == "cuda")
        step = wrap(lambda: optimiser.step())
        for _ in range(3):
            for weight in weights:
                weight.grad = torch.randn_like(weight)
            step()
        return weights, [optimiser.state[weight]["exp_avg_sq"] for weight in weights]

    ours = trained(torch.compile(backend="tilewright"))
    report = pytorch.reports()[-1]
    torch.testing.assert_close(ours, trained(lambda step: step))
    assert not {"7, 5", "9, 5"} & {*allocated(report)}
    assert not report.in_pytorch


@pytest.mark.costly
def test_ops_on_lists_are_ours(device):
    def function(xs, ys, scale):
        norms = torch._foreach_norm(xs, 1, torch.float64), torch._foreach_norm(ys)
        torch._foreach_mul_(ys, scale)
        torch._foreach_addcdiv_(xs, ys, torch._foreach_maximum(ys, 0.5), [2.0, 3.0])
        torch._foreach_zero_(ys)
        return norms, torch._foreach_pow(2.0, xs), torch._foreach_sub(xs, xs, alpha=3)

    a, b, c, d = (torch.randn(n, device=device) for n in (3, 5, 3, 5))
    scale = torch.tensor(0.5, device=device)
    report = check_updates(lambda a, b, c, d, s: function([a, b], [c, d], s), a, b, c, d, scale)
    assert not report.in_pytorch


def test_a_result_takes_the_memory_of_an_input_that_dies(device, monkeypatch):
    def function(x, y, z):
        dying, kept = torch.linalg.pinv(x), torch.linalg.pinv(y)
        viewed = torch.view_as_real(torch.view_as_complex(z))
        return dying.sin(), kept.cos(), kept, viewed.exp()

    monkeypatch.setattr(reuse, "LARGE_ARRAY", 1)
    arrays = (torch.randn(shape, device=device) for shape in ((3, 3), (4, 4), (5, 2)))
    assert sorted(allocated(check_updates(function, *arrays))) == ["4, 4", "5, 2"]
