"""Each op, and its gradients, against PyTorch's in float64."""

import math
from functools import partial

import pytest
import torch
from torch import randn
from torch.nn import functional

import tilewright as tw
from tilewright import ops

DTYPES = [torch.float16, torch.bfloat16, torch.float32]
CLASSES = torch.tensor([3, 0, -100, 36, 7])


def swiglu(gate, up):
    return functional.silu(gate) * up


def rotary_embedding(x, cos, sin, interleaved=False):
    real, imaginary = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    turned = torch.complex(real, imaginary) * torch.complex(cos, sin)
    return torch.stack([turned.real, turned.imag], -1 if interleaved else -2).flatten(-2)


def linear(x, weight, bias=None, activation=None):
    y = functional.linear(x, weight, bias)
    if activation == "gelu_tanh":
        return functional.gelu(y, approximate="tanh")
    return getattr(functional, activation)(y) if activation else y


def pair(name):
    """Ours and the reference."""
    own = {f.__name__: f for f in (swiglu, rotary_embedding, linear)}
    return getattr(ops, name), own.get(name) or getattr(functional, name, None) or getattr(
        torch, name
    )


attention = pair("scaled_dot_product_attention")

TYPICAL = {
    "add": lambda: ((randn(5, 37), randn(5, 37)), {"alpha": -0.3}),
    "silu": lambda: ((3 * randn(5, 37),), {}),
    "gelu": lambda: ((3 * randn(5, 37),), {}),
    "swiglu": lambda: ((randn(5, 37), randn(5, 37)), {}),
    "rotary_embedding": lambda: ((randn(2, 5, 12),), {"cos": randn(5, 6), "sin": randn(5, 6)}),
    "sum": lambda: ((randn(37, 5), 0), {}),
    "softmax": lambda: ((3 * randn(5, 37), -1), {}),
    "log_softmax": lambda: ((3 * randn(5, 37), -1), {}),
    "rms_norm": lambda: ((randn(5, 37), (37,), randn(37), 1e-3), {}),
    "layer_norm": lambda: ((randn(5, 37) + 4, (37,), randn(37), randn(37)), {}),
    "cross_entropy": lambda: ((3 * randn(5, 37), CLASSES), {}),
    "mm": lambda: ((randn(19, 37), randn(37, 21)), {}),
    "bmm": lambda: ((randn(2, 19, 37), randn(2, 37, 21)), {}),
    "addmm": lambda: ((randn(21), randn(19, 37), randn(37, 21)), {"beta": 0.5, "alpha": -2}),
    "linear": lambda: ((randn(2, 9, 37), randn(21, 37), randn(21)), {}),
    "scaled_dot_product_attention": lambda: (
        (randn(2, 19, 12), randn(2, 37, 12), randn(2, 37, 20)),
        {"is_causal": True},
    ),
    "conv2d": lambda: ((randn(2, 4, 7, 8), randn(6, 2, 3, 2), randn(6), 2, 1, 1, 2), {}),
    "max_pool2d": lambda: ((randn(2, 3, 7, 8) - 3, 3, 2, 1), {}),
    "avg_pool2d": lambda: ((randn(2, 3, 7, 8), 3, 2, 1, True), {}),
}
WINDOWS = "conv2d", "max_pool2d", "avg_pool2d"


def typical(compare, name, dtype):
    args, kwargs = TYPICAL[name]()
    # The gradients of windows take several kernels each, and have tests of their own below.
    gradients = name not in WINDOWS or dtype == torch.bfloat16
    compare(*pair(name), *args, **kwargs, dtype=dtype, gradients=gradients)


@pytest.mark.costly
@pytest.mark.parametrize("dtype", [*DTYPES, torch.float64], ids=str)
@pytest.mark.parametrize("name", TYPICAL)
def test_each_op_in_each_type(compare, name, dtype):
    typical(compare, name, dtype)


@pytest.mark.costly
@pytest.mark.usefixtures("every_pass")
@pytest.mark.parametrize(
    "name", ["rotary_embedding", "cross_entropy", "scaled_dot_product_attention", *WINDOWS]
)
def test_every_pass_keeps_the_result(compare, name):
    typical(compare, name, torch.float32)


@pytest.mark.parametrize("shapes", [[(3, 1, 5), (4, 1)], [(), (4,)], [(0, 3), (1, 3)]], ids=str)
def test_add_broadcasts(compare, shapes):
    compare(*pair("add"), *map(randn, shapes))


def test_add_takes_a_number(compare):
    compare(*pair("add"), randn(7), 2.5, alpha=2, dtype=torch.float16)


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_holds_far_from_zero(compare, approximate):
    x = torch.tensor([-6e4, -300, -9, -1, -0.0, 1e-3, 2, 9, 300, 6e4])
    for part in (x, x[2:8]):
        compare(*pair("gelu"), part, approximate=approximate, dtype=torch.float16)


def test_rotary_embedding_of_neighbours(compare):
    angles = {"cos": randn(5, 1, 3), "sin": randn(5, 1, 3)}
    compare(*pair("rotary_embedding"), randn(2, 5, 4, 6), **angles, interleaved=True)


@pytest.mark.parametrize(
    ("shape", "dim", "keepdim"),
    [
        ((3, 4, 5), None, False),
        ((3, 4, 5), (2, 0), True),
        ((3, 4, 5), -2, True),
        ((3, 0), 1, False),
        ((), 0, False),
    ],
)
def test_sum_over_any_axes(compare, shape, dim, keepdim):
    compare(*pair("sum"), randn(shape), dim, keepdim)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize(("shape", "dim"), [((9, 4), 0), ((2, 9, 3, 4), 1), ((), 0), ((0, 3), 1)])
def test_softmax_along_any_axis(compare, name, shape, dim):
    compare(*pair(name), randn(shape) + 1000, dim)


@pytest.mark.costly
@pytest.mark.parametrize("name", ["rms_norm", "layer_norm"])
@pytest.mark.parametrize("shape", [(4, 5), (2, 3, 4, 5)], ids=str)
@pytest.mark.parametrize("has_weight", [False, True])
def test_norms_over_two_axes(compare, name, shape, has_weight):
    compare(*pair(name), randn(shape), (4, 5), randn(4, 5) if has_weight else None)


def test_layer_norm_with_only_a_bias(compare):
    compare(*pair("layer_norm"), randn(3, 5), (5,), None, randn(5))


@pytest.mark.costly
@pytest.mark.parametrize(
    "options",
    [
        {"reduction": "none", "label_smoothing": 0.2},
        {"reduction": "sum", "weight": torch.linspace(0.1, 2, 37)},
        {"weight": torch.linspace(0.1, 2, 37), "label_smoothing": 0.2},
    ],
    ids=" ".join,
)
def test_cross_entropy_options(compare, options):
    compare(*pair("cross_entropy"), 3 * randn(5, 37), CLASSES, **options)


@pytest.mark.parametrize(("shape", "targets"), [((6,), ()), ((2, 6, 3, 4), (2, 3, 4))], ids=str)
def test_cross_entropy_of_any_rank(compare, shape, targets):
    compare(*pair("cross_entropy"), randn(shape), torch.randint(1, 6, targets), ignore_index=0)


@pytest.mark.parametrize(
    "options",
    [{}, {"reduce": False, "weight": torch.linspace(0.1, 2, 37), "label_smoothing": 0.2}],
    ids=" ".join,
)
@pytest.mark.filterwarnings("ignore:size_average")
def test_cross_entropy_with_probabilities(compare, options):
    compare(*pair("cross_entropy"), 3 * randn(5, 37, 2), torch.rand(5, 37, 2), **options)


def test_cross_entropy_of_huge_logits(compare):
    compare(*pair("cross_entropy"), torch.full((5, 37), 1e8), CLASSES)


def test_cross_entropy_with_impossible_classes(compare):
    x = randn(5, 37).index_fill(1, torch.tensor([1, 2]), -math.inf)
    compare(*pair("cross_entropy"), x, CLASSES)


@pytest.mark.parametrize(("m", "k", "n"), [(1, 40, 33), (5, 0, 3), (0, 4, 3)])
def test_products_of_thin_and_transposed_matrices(compare, m, k, n):
    compare(*pair("mm"), randn(k, m).T, randn(n, k).T)


def test_addmm_ignores_its_input_if_beta_is_zero(compare):
    args = torch.full((3, 1), math.nan), randn(3, 4), randn(4, 5)
    compare(*pair("addmm"), *args, beta=0, gradients=False)


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize("activation", ["relu", "silu", "gelu", "gelu_tanh"])
def test_linear_with_an_activation(compare, activation, gradients):
    args = randn(9, 16) / 4, randn(21, 16), randn(21)
    compare(*pair("linear"), *args, activation=activation, gradients=gradients)


@pytest.mark.parametrize("scales", [[(), ()], [(19, 1), (1, 32)]], ids=str)
def test_scaled_mm(device, scales):
    torch.manual_seed(0)
    a, b = (randn(n, 48).to(device, torch.float8_e4m3fn) for n in (19, 32))
    scale_a, scale_b, bias = (randn(shape).to(device) for shape in (*scales, 32))
    found = ops.scaled_mm(a, b.T, scale_a, scale_b, bias, out_dtype=torch.float32)
    expected = (a.double() * scale_a) @ (b.double().T * scale_b) + bias
    # Tensor cores keep about 13 bits of a sum of fp8 products.
    torch.testing.assert_close(found, expected.float(), rtol=0, atol=2e-3 * expected.abs().max())


@pytest.mark.costly
@pytest.mark.parametrize("dtype", [torch.bool, torch.float32], ids=str)
def test_attention_with_a_mask(compare, dtype):
    keep = torch.rand(2, 1, 9, 21) < 0.6
    keep[0, 0, 4] = False
    mask = keep if dtype == torch.bool else randn(keep.shape).where(keep, -math.inf)
    compare(*attention, randn(2, 2, 9, 8), *randn(2, 2, 2, 21, 8), attn_mask=mask, scale=-0.4)


def test_attention_gives_zeros_where_every_score_is_minus_infinity(compare):
    q, (k, v) = randn(1, 2, 9, 8), randn(2, 1, 2, 21, 8)
    q[0, 1, 4, 0] = -math.inf
    compare(*attention, q, k.abs() + 0.1, v, gradients=False)


def test_attention_learns_a_mask_that_may_cover_every_key(compare):
    mask = randn(9, 21)
    mask[4] = torch.finfo(torch.float32).min
    compare(*attention, randn(2, 9, 8), *randn(2, 2, 21, 8), mask)


@pytest.mark.costly
@pytest.mark.usefixtures("every_pass")
def test_attention_drops_the_same_weights_in_both_passes(compare, device):
    def ours(q, k, v):
        torch.manual_seed(3)
        return attention[0](q, k, v, dropout_p=0.25, is_causal=True)

    zeros, identity = torch.zeros(2, 40, 8, device=device), torch.eye(40, device=device)
    kept = ours(zeros, zeros, identity).cpu() > 0
    assert abs(kept.sum() / (40 * 41) - 0.75) < 0.045  # Four standard deviations.
    assert not torch.equal(*kept)

    def theirs(q, k, v):
        weights = attention[1](q, k, identity.to(q), is_causal=True)
        return (weights * kept / 0.75) @ v

    compare(ours, theirs, *randn(3, 2, 40, 8))


@pytest.mark.costly
@pytest.mark.parametrize(("length", "is_causal"), [(9, True), (1, False), (1, True)])
def test_attention_with_grouped_queries(compare, length, is_causal):
    q, k, v = randn(2, 6, length, 8), *randn(2, 2, 2, 21, 8)
    options = {"is_causal": is_causal, "enable_gqa": True, "dtype": torch.float16}
    # A query that sees one key has a gradient of 0, against which any rounding is large.
    compare(*attention, q, k, v, **options, gradients=length > 1 or not is_causal)


def test_attention_broadcasts_its_batch(compare):
    compare(*attention, randn(2, 3, 9, 8), randn(1, 21, 8), randn(2, 1, 21, 5))


def test_a_single_query_against_a_long_cache(compare):
    q, (k, v) = randn(1, 4, 1, 32), randn(2, 1, 1, 5000, 32)
    mask = torch.arange(5000)[None] < 4321
    ours, theirs = (partial(f, enable_gqa=True) for f in attention)
    compare(ours, theirs, q, k, v, mask, dtype=torch.float16, gradients=False)


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


@pytest.mark.costly
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("shape", "filters", "options", "layout"),
    [
        ((3, 8, 9), (5, 3, 1, 1), {"padding": "valid"}, torch.clone),
        ((2, 3, 8, 9), (5, 3, 4, 3), {"padding": "same", "dilation": (1, 2)}, channels_last),
        ((2, 3, 8, 9), (3, 1, 3, 4), {"groups": 3, "stride": (2, 1), "padding": 4}, channels_last),
        ((2, 2, 17), (8, 2, 3), {"stride": 2, "padding": 1}, torch.clone),
        ((2, 3, 17), (3, 1, 4), {"groups": 3, "dilation": 2}, torch.clone),
        ((2, 4, 17), (6, 2, 2), {"groups": 2, "stride": 4, "dilation": 2}, channels_last),
        ((2, 3, 4, 5, 3), (4, 3, 2, 3, 1), {"padding": (1, 0, 0)}, torch.clone),
    ],
)
def test_convolution_options(compare, shape, filters, options, layout):
    arrays = layout(randn(shape)), randn(filters), randn(filters[0])
    compare(*pair(f"conv{len(filters) - 2}d"), *arrays, **options)


@pytest.mark.costly
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("max_pool1d", {"kernel_size": 11, "stride": 1, "padding": 2}),
        ("max_pool2d", {"kernel_size": (2, 3), "stride": 2, "dilation": 2, "ceil_mode": True}),
        ("max_pool2d", {"kernel_size": 2, "stride": 3, "padding": 1, "ceil_mode": True}),
        ("max_pool3d", {"kernel_size": (2, 1, 1)}),
        ("avg_pool1d", {"kernel_size": 1, "stride": 2}),
        ("avg_pool2d", {"kernel_size": 3, "stride": 1, "padding": 1, "count_include_pad": False}),
        ("avg_pool2d", {"kernel_size": (1, 2), "ceil_mode": True}),
        ("avg_pool3d", {"kernel_size": (1, 1, 3), "ceil_mode": True, "divisor_override": 5}),
    ],
)
def test_pooling_options(compare, name, options):
    shape = (2, 3, 4, 3, 5) if name.endswith("3d") else (3, 8, 11)
    compare(*pair(name), channels_last(randn(shape).round()), **options)


@pytest.mark.parametrize(
    ("layout", "step"), [(torch.clone, 1), *((channels_last, n) for n in (1, 2))]
)
def test_windows_keep_the_layout_of_their_input(device, layout, step):
    x = layout(randn(2, 4, 6, 6)).to(device)[:, ::step]
    for name, *args in ("conv2d", x[:, :, :3, :3]), ("max_pool2d", 2), ("avg_pool2d", 2):
        ours, theirs = (function(x, *args) for function in pair(name))
        assert ours.stride() == theirs.stride()


@pytest.mark.costly
@pytest.mark.parametrize("dilation", [1, 2])
def test_max_pooling_gives_indices(device, dilation):
    x = randn(2, 3, 7, 8).round().index_fill(1, torch.tensor(1), -math.inf)
    options = {"stride": 2, "padding": 1, "dilation": dilation, "return_indices": True}
    found = ops.max_pool2d(x.to(device), (3, 2), **options)
    expected = functional.max_pool2d(x, (3, 2), **options)
    torch.testing.assert_close(found, expected, check_device=False)


def test_a_second_call_needs_no_planning(gpu, monkeypatch):
    def moved(x):
        return x.cuda() if isinstance(x, torch.Tensor) else x

    calls = [partial(ops.dropout, randn(9).cuda())]
    for name, make in TYPICAL.items():
        args, kwargs = make()
        kwargs = {key: moved(x) for key, x in kwargs.items()}
        calls.append(partial(getattr(ops, name), *map(moved, args), **kwargs))
    for call in calls:
        call()
    monkeypatch.setattr(tw.Kernel, "_miss", lambda kernel, *_, **__: pytest.fail(repr(kernel)))
    for call in calls:
        call()
