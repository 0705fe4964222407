"""Where the backend of `torch.compile` could differ from eager, it does not."""

import logging
import math

import pytest
import torch
from torch.nn import functional as F  # noqa: N812
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import tilewright as tw
from support import torch_models
from support.torch_backend import check, compiled, fresh_device, left_to_pytorch
from tilewright import pytorch
from tilewright.pytorch.fx.rules import RULES, aten
from tilewright.runtime import programs

EXACT = {"rtol": 0, "atol": 0}


@pytest.fixture
def device(backend):
    return fresh_device(backend)


def with_gradients(function, *args):
    result = function(*args)
    weights = torch.arange(result.numel(), device=result.device).view(result.shape) % 5
    return result, *torch.autograd.grad(result, args, weights.to(result.dtype))


@pytest.mark.costly
def test_a_resnet_in_eval_mode(device):
    model, x = (part.to(device) for part in torch_models.resnet())
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        report = check(model.eval(), x, rtol=1e-4, atol=1e-4)
    assert {*left_to_pytorch(report)} == {"convolution.default"}


@pytest.mark.costly
def test_a_frozen_batch_norm_has_gradients(device):
    norm = torch.nn.BatchNorm1d(3).to(device).eval()
    norm.running_var += 2
    x = torch.randn(5, 3, 7, device=device, requires_grad=True)
    torch.testing.assert_close(with_gradients(compiled(norm), x), with_gradients(norm, x))
    assert not any(report.in_pytorch for report in pytorch.reports()[-2:])


def test_an_option_that_only_inductor_has_is_logged(device, caplog):
    with caplog.at_level(logging.INFO, "tilewright"):
        run = compiled(lambda x: x + 1, options={"trace.enabled": False})
        assert run(torch.arange(3, device=device)).tolist() == [1, 2, 3]
    assert "'trace.enabled' is Inductor's, and has no effect" in caplog.text


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [({"mode": "fast"}, "reduce-overhead"), ({"options": {"max_autotun": True}}, "max_autotune")],
)
def test_a_setting_that_inductor_lacks_too_is_refused(settings, remedy):
    torch.compiler.reset()
    with pytest.raises(RuntimeError, match=f"(?s)torch.compile has no.*help: .*{remedy}"):
        compiled(lambda x: x + 1, **settings)(torch.ones(3))


@pytest.mark.costly
@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention_may_capture_tensors(device):
    q, k, v = torch.randn(3, 1, 2, 24, 16, device=device)
    slopes, documents = torch.rand(2, device=device), torch.arange(24, device=device) // 9
    mask = create_block_mask(lambda b, h, m, n: documents[m] == documents[n], 1, 1, 24, 24, device)

    def attend(q):
        return flex_attention(q * 2, k, v, lambda s, b, h, m, n: s + slopes[h] * (n - m), mask)

    places = torch.arange(24, device=device)
    bias = slopes[:, None, None] * (places - places[:, None])
    bias = bias.masked_fill(documents != documents[:, None], -math.inf)
    expected = (q * 2 @ k.mT / 4 + bias).softmax(-1) @ v
    torch.testing.assert_close(compiled(attend)(q), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.costly
def test_a_scatter_into_a_broadcast_tensor(device):
    def function(x, y):
        return torch.slice_scatter(x, y, 1, 2, 5).sum(1)

    x, y = (torch.randn(3, n, 4, device=device, requires_grad=True) for n in (7, 3))
    found = with_gradients(compiled(function), x, y)
    torch.testing.assert_close(found, with_gradients(function, x, y))
    assert not pytorch.reports()[-1].in_pytorch

    def scatters(row, y):
        x = row.expand(3, 7, 4)
        return (
            torch.slice_scatter(x, y, 1, 2, 5),
            torch.slice_scatter(x, y, 1, 1, 7, 2),
            torch.select_scatter(x, y[0, :, :1].expand(3, 4), 1, 2),
            torch.diagonal_scatter(x, y[0].T, 0, 0, 1),
        )

    arguments = x.detach()[:, :1], y.detach()
    torch.testing.assert_close(compiled(scatters)(*arguments), scatters(*arguments), **EXACT)


@pytest.mark.parametrize("stage", ["rule", "kernel"])
def test_an_op_that_the_compiler_fails_on_runs_in_pytorch(device, monkeypatch, stage):
    make_kernel = programs._kernel

    def fail(*_):
        raise KeyError("lost")

    if stage == "rule":
        monkeypatch.setitem(RULES, aten.cos.default, fail)
    else:
        monkeypatch.setattr(
            programs, "_kernel", lambda f: (fail if "math.cos" in str(f) else make_kernel)(f)
        )
    with pytest.warns(RuntimeWarning, match="aten.cos.default runs in PyTorch"):
        report = check(lambda x: ((x * 2).cos() + 1).exp(), torch.randn(5, device=device))
    assert left_to_pytorch(report) == {"cos.default": "a fault in Tilewright: KeyError('lost')"}
    assert report.launches == 2


def test_a_cast_to_a_narrow_integer_wraps_around(device):
    def casts(x):
        nibbles = x.clamp(-8, 7).to(torch.uint8) & 15
        copy = torch.zeros_like(x, dtype=torch.uint8).copy_(x)
        return x.byte(), x.half().byte(), x.double().int(), nibbles, copy, x.sum(dtype=torch.uint8)

    x = torch.tensor([-3.5, -1, -0.5, 7, 255.5, 300, -200], device=device)
    assert not check(casts, x).in_pytorch
    assert compiled(casts)(x)[0].tolist() == [253, 255, 0, 7, 255, 44, 56]
    check(lambda x: (x.to(torch.int8), (x * 200).to(torch.int16)), x)


def test_what_no_integer_holds_is_cast_as_the_device_does(device):
    x = torch.tensor([math.nan, math.inf, -math.inf, 3e9, -3e9, 1e19, 2.5], device=device)
    assert not check(lambda x: (x.int(), x.long(), x.double().int()), x).in_pytorch


@pytest.mark.parametrize("dtype", [torch.float8_e5m2, torch.float8_e4m3fn], ids=str)
def test_a_cast_to_fp8_overflows(device, dtype):
    x = torch.tensor([0.3, 448, 464, 465, 57344, 61439, 61440, math.inf, math.nan], device=device)
    x = torch.cat([x, -x])
    report = check(lambda x: (x.to(dtype).float(), x.bfloat16().to(dtype).float()), x, **EXACT)
    assert not report.in_pytorch


def test_a_tensor_of_rank_0_keeps_its_range(device):
    x = torch.full((70_000,), 0.5, dtype=torch.float16, device=device)
    assert compiled(lambda x, mask: (x * mask).sum() / mask.sum())(x, x > 0).item() == 0.5

    def scale(x, factor):
        return x * factor, factor * x, x * 60_000 - factor, x / factor, (x * 60_000) // -factor

    factor = torch.tensor(65536.0, device=device)
    found = [result.item() for result in compiled(scale)(x[:1], factor)]
    assert found == [32768, 32768, -35520, 2**-17, -1]


@pytest.mark.costly
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("bound", [0.3, 0.7, 0.1])
def test_a_bound_is_rounded_where_eager_rounds_it(device, dtype, bound):
    def jumps(x):
        steps = F.threshold(x, bound, 9), F.hardshrink(x, bound), F.hardtanh(x, -bound, bound)
        return torch.stack(steps)

    x = torch.tensor([bound, -bound, 1], dtype=dtype, device=device, requires_grad=True)
    torch.testing.assert_close(
        with_gradients(compiled(jumps), x), with_gradients(jumps, x), **EXACT
    )
    check(lambda x: (x % bound, x.fmod(bound)), x.detach())


@pytest.mark.parametrize("name", ["index_add", "index_copy"])
def test_an_index_that_eager_refuses_does_not_wrap_around(name):
    """On a GPU the same op fails an assertion, which ends the process's use of it."""
    torch.compiler.reset()
    function = compiled(lambda x, picks: getattr(x * 2, name)(0, picks, x[:1]))
    x = torch.arange(1.0, 5)
    torch.testing.assert_close(
        function(x, torch.tensor([2])), getattr(x * 2, name)(0, torch.tensor([2]), x[:1])
    )
    with pytest.raises((IndexError, RuntimeError, tw.Error), match=r"out of (range|bounds)"):
        function(x, torch.tensor([-2]))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda n: 5 // n, "divided by zero"),
        (lambda n: n.gather(0, n.long() - 1), "out of range"),
        (lambda n: n.masked_fill(n > 0, 300), "overflow"),
        (lambda n: F.binary_cross_entropy(n / 1, n / 2), "between 0 and 1"),
    ],
)
def test_a_value_that_eager_refuses_is_refused(function, message):
    torch.compiler.reset()
    with pytest.raises((RuntimeError, tw.Error), match=message):
        compiled(function)(torch.tensor([0, 2], dtype=torch.uint8))


def test_an_index_that_eager_takes_does(device):
    x, picks = torch.zeros(4, device=device), torch.tensor([-2], device=device)
    assert compiled(torch.index_fill)(x, 0, picks, 7).tolist() == [0, 0, 7, 0]


@pytest.mark.costly
def test_results_keep_the_layout_that_eager_keeps(device):
    def moves(x):
        rolled = x.roll(1, 2)
        return (
            rolled,
            rolled.as_strided((7,), (3,)),
            rolled.contiguous(),
            rolled.reshape(2, -1),
            x.roll((1, 2), (1, 3)) + 1,
            F.channel_shuffle(x, 2),
            F.pad(x, (1, 1, 1, 1), mode="replicate"),
            torch.logical_and(x[:, :1].contiguous(), x),
        )

    x = torch.randn(2, 4, 3, 5, device=device).to(memory_format=torch.channels_last)
    check(moves, x, **EXACT)


@pytest.mark.costly
def test_a_reshape_copies_where_eagers_does(device):
    def views(x):
        rolled = x.roll(1, 2)
        return rolled, rolled[0], rolled.flatten(1)

    x = torch.randn(2, 4, 3, 5, device=device).to(memory_format=torch.channels_last)
    found = compiled(views, dynamic=True)(x.requires_grad_())
    torch.testing.assert_close(found, views(x), check_stride=True, **EXACT)


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_gives_zeros_where_every_score_is_minus_infinity(device, is_causal):
    q, k, v = torch.rand(3, 1, 2, 40, 16, device=device).half() + 0.5
    q[0, 1, 7, 3] = -math.inf
    found = compiled(F.scaled_dot_product_attention)(q, k, v, is_causal=is_causal)
    assert (pytorch.reports()[-1].launches, pytorch.reports()[-1].in_pytorch) == (1, {})
    q[0, 1, 7, 3] = 0
    expected = F.scaled_dot_product_attention(q, k, v, is_causal=is_causal)
    expected[0, 1, 7] = 0
    torch.testing.assert_close(found, expected, rtol=0, atol=4e-3)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64], ids=str)
def test_a_range_of_integers_truncates_its_start_and_its_step(device, dtype):
    check(
        lambda x: x + torch.arange(-3.5, 40, 2.5, dtype=dtype, device=device),
        torch.ones((), dtype=dtype, device=device),
    )


def test_an_op_in_pytorch_whose_result_has_another_type_than_its_trace():
    def normalized(x, weight, mean, variance):
        return aten._batch_norm_with_update(x, weight, weight, mean, variance, 0.5, 1e-5)[0]

    x, weight = torch.randn(3, 2).bfloat16(), torch.ones(2, dtype=torch.bfloat16)
    statistics = [torch.ones(2, 2, dtype=torch.bfloat16) for _ in range(2)]
    torch.compiler.reset()
    found = compiled(normalized)(
        x.requires_grad_(), weight, *(row.clone() for row in statistics[0])
    )
    torch.testing.assert_close(found, normalized(x, weight, *statistics[1]))


def test_an_op_that_updates_an_argument_gives_eagers_strides(device):
    def normalized(x, statistics):
        return F.batch_norm(x, *statistics, training=True)

    x = torch.randn(5, 4, 3, device=device).permute(2, 1, 0)
    check(normalized, x, [torch.ones(4, device=device) for _ in range(2)])


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.costly)])
def test_evenly_spaced_integers(device, dynamic):
    """In f32 the first would have a 3 for a 4, and the second would lose its last digits."""

    def function(x):
        like = {"dtype": x.dtype, "device": x.device}
        return (
            x + torch.linspace(0, 7, len(x), **like),
            x + torch.linspace(1, 2**40 + 1, len(x), **like),
            x + torch.logspace(0, 15, len(x), **like),
        )

    x = torch.arange(50, device=device)
    torch.testing.assert_close(compiled(function, dynamic=dynamic)(x), function(x))
