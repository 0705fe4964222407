"""`torch.compile(backend="tilewright")` against eager PyTorch."""

import os
import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
import torch

import tilewright as tw
from support.torch_backend import check, compiled, fresh_device, left_to_pytorch
from tilewright import ops, pytorch

F = torch.nn.functional


@pytest.fixture
def device(backend):
    return fresh_device(backend)


def elementwise(x, y, n):
    return (
        F.gelu(x) + F.silu(y) - F.gelu(x, approximate="tanh") * F.leaky_relu(x) + F.softplus(y),
        torch.add(x, n, alpha=2) / y.abs().clamp(min=0.1) + x.clamp(y, y + 1) + x.sign() * y.relu(),
        x.abs() ** 0.5 + y**2 + 2**x + (y.abs() + 1) ** -2 + (3 * x).round() + (1 - x).floor(),
        x % 0.3 + x.fmod(0.3) + torch.div(x, 0.3, rounding_mode="trunc") + torch.atan2(x, y),
        n // 3
        + n % 3
        + n.fmod(3)
        + torch.div(n, -2, rounding_mode="trunc")
        + (n & 6)
        + ~n
        + n.ceil(),
        n / 3 + n.abs().sqrt() + (x.half() * 0.1 + y.half()).float(),
        ((x > y) | (n == 2)) & torch.logical_not(x.log().isnan()) ^ (x.half() <= 0.1),
        torch.where(x > 0, n, y).masked_fill(y < 0, -torch.inf) + ((x > 0) + (y > 0)),
    )


def movements(x, y, n):
    return (
        x.t().contiguous().view(-1)[1::3] + 1,
        torch.cat([x, y.expand(2, -1)]).flip(0, 1) + torch.stack([y, -y], 1).sum(1),
        F.pad(x, (2, -1, 0, 1), value=0.5).tril() * x.diagonal().sum(),
        x.unfold(1, 2, 2).amax(2) + torch.cat(x.split(4, 1)[::-1], 1)[:, 1:4].unbind(0)[2],
        x[n[0].abs() % 4]
        + x.gather(1, n.abs() % 6).index_select(0, torch.arange(6, device=x.device) // 2),
        torch.slice_scatter(x, x[:, :2] * 2, 1, 3, 5) + torch.arange(1, 4, 0.5, device=x.device),
        x.t() * 2,
        x[1:, 2],
    )


def reductions(x, y, n):
    return (
        x.softmax(0) + x.log_softmax(1) + F.layer_norm(x, (6,), y, y) + x.cumsum(1),
        x.var(1, keepdim=True) + x.mean() + x.amin((0, 1)) + x.prod(0) + x.half().sum(0),
        x.max(1),
        n.sum(0) + x.argmin(0) + (x > 1).any(0) + (x > -1).all(0) + (x > 0).sum(),
        torch.addmm(y, x, torch.outer(y, y), alpha=0.5, beta=2) + x.sum(()) + x[:0].sum(),
    )


@pytest.mark.costly
@pytest.mark.parametrize("function", [elementwise, movements, reductions])
def test_ops(device, function):
    x, y = torch.randn(4, 6, device=device), torch.randn(6, device=device)
    report = check(
        function, x, y, torch.randint(-9, 9, (4, 6), device=device), rtol=1e-4, atol=1e-4
    )
    assert not report.in_pytorch


def test_a_dense_layer_is_one_launch(device):
    layer = torch.nn.Sequential(torch.nn.Linear(64, 48), torch.nn.GELU()).to(device, torch.bfloat16)
    with torch.no_grad():
        report = check(
            layer, torch.randn(2, 40, 64, device=device, dtype=torch.bfloat16), rtol=2e-2, atol=1e-2
        )
    assert (report.name, report.launches, report.in_pytorch) == ("inference", 1, {})
    assert "tile.dot" in report.graph


@pytest.mark.parametrize("masking", ["causal", "mask"])
def test_attention_is_one_launch(device, masking):
    q, k, v = (torch.randn(2, heads, 48, 16, device=device).half() for heads in (4, 2, 2))
    if masking == "causal":
        options = {"is_causal": True, "enable_gqa": True}
    else:
        q, mask = q[:, :2], torch.randn(2, 1, 48, 48, device=device).half()
        mask[0, 0, :, :9] = -torch.inf
        options = {"attn_mask": mask}
    report = check(lambda: F.scaled_dot_product_attention(q, k, v, **options), atol=4e-3, rtol=0)
    assert (report.launches, report.in_pytorch) == (1, {})


@pytest.mark.costly
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("cudnn", (None, False, 0.0, True)),
        ("efficient", (None, False, 0.0, True)),
        ("flash", (0.0, True)),
    ],
)
def test_each_of_the_attention_ops_of_cuda_has_a_rule(name, options):
    op = getattr(torch.ops.aten, f"_scaled_dot_product_{name}_attention")
    q, k, v = torch.randn(3, 1, 2, 24, 8)
    torch.compiler.reset()
    result = compiled(lambda: op(q, k, v, *options, scale=0.3)[0])()
    expected = F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.3)
    torch.testing.assert_close(result, expected)


def test_a_wholly_masked_row_of_attention_is_zero():
    q, mask = torch.randn(1, 1, 5, 8), torch.ones(5, 5, dtype=torch.bool).tril(-1)
    check(lambda q, mask: F.scaled_dot_product_attention(q, q, q, mask), q, mask)


@pytest.mark.costly
def test_gradients(device):
    model = torch.nn.Sequential(
        torch.nn.Embedding(20, 16),
        torch.nn.LayerNorm(16),
        torch.nn.Linear(16, 24),
        torch.nn.GELU(),
        torch.nn.Linear(24, 20),
    ).to(device)
    tokens = torch.randint(20, (3, 5), device=device)

    def loss():
        return F.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten(), ignore_index=3)

    ours, eager = compiled(loss)(), loss()
    gradients = [torch.autograd.grad(value, [*model.parameters()]) for value in (ours, eager)]
    torch.testing.assert_close((ours, gradients[0]), (eager, gradients[1]))
    forward, backward = pytorch.reports()[-2:]
    assert (forward.name, backward.name, forward.in_pytorch) == ("forward", "backward", {})
    assert not backward.in_pytorch


def test_the_report_says_what_ran_in_pytorch_and_why(device):
    def function(x):
        spectrum = torch.fft.rfft(x.t() + 1)
        return (spectrum * 2).abs().sort(0).values.cumsum(0), (x + 1).cpu()

    report = check(function, torch.randn(8, 3, device=device), rtol=1e-4, atol=1e-4)
    reasons = left_to_pytorch(report)
    assert "complex64" in reasons["mul.Tensor"]
    assert "no rule" in reasons["_fft_r2c.default"]
    assert "1 x aten.mul.Tensor in PyTorch" in str(report)


def test_writes_aliases_and_randomness(device):
    def function(x, counter):
        counter.add_(1)
        y = x * counter
        return y, y[0], x.clone(), F.dropout(y, 0.5)

    x, counter = torch.ones(4, 64, device=device), torch.ones((), device=device)
    y, row, copy, dropped = compiled(function)(x, counter)
    assert (counter.item(), set(dropped.flatten().tolist())) == (2, {0, 4})
    row.zero_(), copy.zero_()
    assert (y.sum().item(), x.sum().item()) == (2 * 3 * 64, 4 * 64)


def test_kernels_and_fused_functions_can_be_called(device):
    @tw.kernel("m [n] -> m [n]")
    def center(x):
        return x - x.mean(1, keep_dims=True)

    halve = tw.fuse(lambda x: x / 2)
    x = torch.randn(3, 5, device=device)
    result = torch.compile(lambda x: halve(center(x * 2) + 2).exp(), backend="tilewright")(x)
    torch.testing.assert_close(result, (x - x.mean(1, keepdim=True) + 1).exp())


def test_a_graph_does_not_depend_on_what_is_imported(device):
    """Dynamo fails if it reads `sys.modules` while an import changes that."""
    double = tw.kernel("n -> n")(lambda x: x * 2)
    x = torch.randn(5, device=device, requires_grad=True)
    guards = torch._dynamo.explain(lambda x: ops.silu(x) + double(x.detach()))(x).out_guards
    assert guards
    assert not [guard.name for guard in guards if "sys.modules" in guard.name]


def test_the_entry_point_names_the_backend():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    target = project["entry-points"]["torch_dynamo_backends"]["tilewright"]
    assert EntryPoint("tilewright", target, "torch_dynamo_backends").load() is pytorch.backend


@pytest.mark.skipif(not os.environ.get("TILEWRIGHT_TEST_MODELS"), reason="downloads 350 MB")
def test_distilgpt2_gives_the_logits_of_eager():
    transformers = pytest.importorskip("transformers")
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokens = tokenizer("A compiler turns a formula into a loop, and", return_tensors="pt")
    with torch.no_grad():
        report = check(lambda: model(**tokens, use_cache=False).logits, rtol=1e-4, atol=1e-3)
    assert not report.in_pytorch


def test_a_mask_is_not_rounded_to_the_type_of_the_queries():
    torch.compiler.reset()
    q = torch.linspace(-1, 1, 64).view(1, 2, 4, 8).half()
    found = compiled(F.scaled_dot_product_attention)(q, q, q, torch.full((4, 4), -1e9))
    assert not pytorch.reports()[-1].in_pytorch
    torch.testing.assert_close(found, q.mean(2, keepdim=True).expand_as(q))


def test_the_bound_of_a_clamp_does_not_wrap_around(device):
    x = torch.tensor([1, 200], dtype=torch.uint8, device=device)
    check(lambda x: x.clamp(2, 255), x)
    with pytest.raises(RuntimeError, match="overflow"):
        compiled(lambda x: x.clamp(max=300))(x)


@pytest.mark.parametrize("precision", ["tf32", "ieee"])
def test_the_precision_of_a_matmul_follows_pytorch(device, precision):
    settings = torch.backends.cuda.matmul
    before, settings.fp32_precision = settings.fp32_precision, precision
    try:
        report = check(lambda x: x @ x, torch.arange(16.0, device=device).view(4, 4))
    finally:
        settings.fp32_precision = before
    assert ("tf32" in report.graph) == (precision == "tf32")
