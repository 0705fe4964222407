"""The core ATen ops run in our kernels."""

import pytest
import torch

import tilewright as tw
from support.torch_backend import check, check_gradients, compiled, fresh_device, left_to_pytorch
from tilewright.pytorch.fx.decompositions import decompositions
from tilewright.pytorch.fx.lowering import has_rule

F = torch.nn.functional

WITHOUT_A_RULE = {
    "an FFT": {"_fft_c2r.default", "_fft_r2c.default"},
    "the host waits for it": {"_local_scalar_dense.default", "nonzero.default"},
    "it asks about a layout": {"sym_numel.default", "sym_storage_offset.default"},
}


@pytest.fixture
def device(backend):
    return fresh_device(backend)


def test_every_core_op_has_a_rule():
    names = (name.partition("::") for name in torch._C._dispatch_get_all_op_names())
    parts = (name.partition(".") for space, _, name in names if space == "aten")
    ops = {getattr(getattr(torch.ops.aten, op), overload or "default") for op, _, overload in parts}
    # One that writes never reaches a backend.
    core = {op for op in ops if torch.Tag.core in op.tags and not op._schema.is_mutable}
    assert len(core) > 180
    lacking = {op.__name__ for op in core if not has_rule(op) and op not in decompositions()}
    assert lacking <= set().union(*WITHOUT_A_RULE.values())


def scatters(x, n):
    rows, unique = n[:, 0], n.argsort(dim=1, stable=True)
    return (
        x.scatter(1, unique[:, :3], x * 2) + x.scatter(1, n[:2], 0.5) + x.scatter_add(0, n, x),
        x.scatter_reduce(0, n, x.flip(0), "amax", include_self=False),
        x.half().scatter_reduce(1, n, x.half(), "mean")
        + n.to(torch.int8).index_add(0, rows, n.char()),
        x.index_add(1, n[0], x, alpha=2) + x.index_copy(1, unique[0], x).index_fill(0, -rows, 7),
        x.index_put((rows, -n[:, 1] - 1), x[:, 0], accumulate=True),
        x.t().index_put((x.t() > 0,), x.new_ones(())) + x.masked_scatter(n > 1, x.t()).t(),
        F.embedding_bag(n.flatten(), x, torch.arange(0, 20, 6, device=x.device), padding_idx=1),
    )


def orders(x, n):
    spoiled = torch.where(n == 0, torch.nan, x)
    return (
        *n.sort(dim=0, descending=True, stable=True),
        *x.topk(3),
        *x.t().half().topk(2, 0, largest=False),
        spoiled.topk(5, largest=False).values,
        spoiled.sort().values,
    )


def others(x, n):
    image = x.view(1, 1, 4, 6)
    return (
        x.repeat(2, 1, 3) + (x > 1).any((0, 1)) + (x + 1).as_strided((4, 1), (5, 1), 2),
        torch.cdist(x, x[:3], 3).sum() + F.pdist(x),
        F.interpolate(image, (5, 9), mode="bilinear") + F.interpolate(image, (5, 9)),
        F.grid_sample(image, x.view(1, 3, 4, 2), align_corners=False),
    )


@pytest.mark.costly
@pytest.mark.parametrize("function", [scatters, orders, others])
def test_ops(device, function):
    x, n = torch.randn(4, 6, device=device), torch.randint(4, (4, 6), device=device)
    assert not check(function, x, n, rtol=2e-3, atol=2e-3).in_pytorch


@pytest.mark.costly
@pytest.mark.parametrize(
    "pool",
    [
        lambda x: F.max_pool2d(x, 2, 2, 1),
        # With padding, the gradient of PyTorch 2.11 is wrong for channels-last on a GPU.
        lambda x: F.avg_pool2d(x.contiguous(), 4, 1, 2, ceil_mode=True, count_include_pad=False),
        lambda x: F.adaptive_avg_pool2d(x, (4, 2)),
        lambda x: F.max_pool3d(x[None], (1, 2, 2), 1, dilation=(1, 2, 1)),
    ],
)
def test_pools_and_their_gradients(device, pool):
    x = torch.randn(2, 7, 9, 3, device=device).permute(0, 3, 1, 2).requires_grad_()
    forward, backward = check_gradients(lambda x: pool(x * 2), x)
    assert (forward.in_pytorch, backward.in_pytorch) == ({}, {})
    assert backward.launches <= 2


@pytest.mark.costly
@pytest.mark.parametrize(
    "pool",
    [
        lambda x: F.max_pool2d(x, 3, 2, 1),
        lambda x: F.max_pool2d(x[0].contiguous(), (3, 4), (2, 3), (0, 2), ceil_mode=True),
        lambda x: F.max_pool2d(x, (3, 2), 2, 1, dilation=2),  # No window reaches some pixels.
    ],
)
def test_the_gradient_of_overlapping_max_pools_gathers_nothing(device, pool):
    x = torch.randn(2, 7, 9, 3, device=device).permute(0, 3, 1, 2).requires_grad_()
    _, backward = check_gradients(lambda x: pool(x * 2), x)
    assert not backward.in_pytorch
    assert "gather" not in backward.graph


@pytest.mark.costly
@pytest.mark.parametrize("size", [8, 9])
def test_the_gradients_of_slices_with_a_step(device, size):
    def function(x):
        parts = x[::2, 1::2], x[1::2, :-1:3], x[-5::4, 2:3:2], x[3:3:2], x[:, 7::5]
        return torch.cat([part.flatten() for part in parts]).sin()

    _, backward = check_gradients(function, torch.randn(size, size, device=device).requires_grad_())
    assert not backward.in_pytorch


@pytest.mark.costly
def test_a_mean_of_narrow_integers_wraps_round(device):
    x, index = torch.tensor([200, 100], dtype=torch.uint8), torch.tensor([0, 0])
    found = compiled(torch.scatter_reduce)(x.to(device), 0, index.to(device), x.to(device), "mean")
    assert found.tolist() == x.scatter_reduce(0, index, x, "mean").tolist()


def test_the_gradient_of_an_embedding_is_summed_in_32_bits(device):
    table = torch.zeros(3, 2, dtype=torch.bfloat16, device=device, requires_grad=True)
    rows = torch.tensor([0] * 600 + [1, 2], device=device)
    compiled(lambda: F.embedding(rows, table, padding_idx=1))().sum().backward()
    assert table.grad[:, 0].tolist() == [600, 0, 1]


@pytest.mark.costly
@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x.index_add(0, n - 1, x[:1]),
        lambda x, n: x.scatter(1, n[None] + 3, x),
        lambda x, n: x.index_put((n, n + 3), x[0, :1]),
    ],
)
def test_an_index_out_of_range_is_an_error(function):
    torch.compiler.reset()
    with pytest.raises(tw.Error, match="index"):
        compiled(function)(torch.ones(3, 3), torch.tensor([0]))


@pytest.mark.costly
def test_deterministic_algorithms_leave_sums_of_floats_to_pytorch(device):
    x, n = torch.randn(4, 2, device=device), torch.tensor([1, 1, 0, 1], device=device)
    torch.use_deterministic_algorithms(True)
    try:
        report = check(lambda: (x.index_add(0, n, x), n.scatter_add(0, n, n)))
    finally:
        torch.use_deterministic_algorithms(False)
    ((op, why),) = left_to_pytorch(report).items()
    assert (op, "deterministic" in why) == ("index_add.default", True)


@pytest.mark.costly
@pytest.mark.parametrize(
    ("shape", "options", "launches"),
    [
        ((16, 16, 3, 3), {"stride": 2, "padding": 1}, 2),
        ((16, 1, 3, 3), {"groups": 16}, 3),
        ((16, 16, 1, 1), {}, 1),
        ((16, 16, 4, 4), {"stride": 4}, 3),
    ],
)
def test_convolutions_in_16_bits(device, shape, options, launches):
    x = torch.randn(2, 9, 9, 16, device=device).permute(0, 3, 1, 2).half()
    weight, bias = ((torch.randn(each, device=device) / 8).half() for each in (shape, 16))
    report = check(lambda: F.conv2d(x, weight, bias, **options).relu(), atol=1e-2, rtol=1e-2)
    assert not report.in_pytorch
    assert report.launches <= launches


@pytest.mark.costly
def test_the_report_says_why_a_convolution_is_not_ours(device):
    x, weight = (torch.randn(2, 3, n, n, device=device, requires_grad=True) for n in (6, 3))
    forward, backward = check_gradients(F.conv2d, x, weight, atol=5e-2, rtol=1e-2)
    assert "16 bits" in left_to_pytorch(forward)["convolution.default"]
    assert "faster" in left_to_pytorch(backward)["convolution_backward.default"]


@pytest.mark.costly
@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (3, 2), (1, 2)])
def test_the_gradients_of_a_channels_last_convolution(device, taps, stride):
    shapes = (2, 7, 7, 16), (8, taps, taps, 16)
    x, weight = (torch.randn(shape, device=device).movedim(-1, 1).half() / 4 for shape in shapes)
    tensors = [each.requires_grad_() for each in (x, weight, weight[:, 0, 0, 0].clone())]
    reports = check_gradients(
        lambda *args: F.conv2d(*args, stride, taps // 2).square(), *tensors, atol=5e-2, rtol=2e-2
    )
    assert [report.in_pytorch for report in reports] == [{}, {}]
