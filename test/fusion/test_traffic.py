"""What the fuser does to move fewer bytes: it repeats, merges, lays out and looks up."""

import math

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.graphs import RandomGraph, check_kernels, compile_kernels, launches, programs
from tilewright.passes.fuse import costs, gathers, groups, timeline


def traffic(function, *specs):
    """The launches of a fused function, and the bytes of all their arrays."""
    fused = tw.fuse(function)
    fused(*specs, graph=True)
    (program,) = programs(fused)
    windows = [x[0] for launch in program.launches for x in launch.arguments if type(x) is tuple]
    return program.launches, sum(math.prod(w.shape) * w.dtype.itemsize for w in windows)


@pytest.fixture
def as_if_large(monkeypatch):
    """Tiny arrays get the kernels of large ones."""
    for module in groups, timeline:
        monkeypatch.setattr(module, "SMALL_ARRAY", 16)
    monkeypatch.setattr(gathers, "SPARSE", 2)
    monkeypatch.setattr(costs.Costs, "cycles", lambda _, *gs: sum(g.block == 0 for g in gs))


def means(x, axes):
    return x.mean(axes, keepdims=True) if type(x) is np.ndarray else tl.mean(x, axes, True)


def wide(x):
    return x.astype(np.float64) if type(x) is np.ndarray else x.to(tl.float32)


def layer_norm_backward(dy, normed, weight):
    scaled, leading = wide(dy) * weight, tuple(range(dy.ndim - 1))
    dx = scaled - means(scaled, -1) - normed * means(scaled * normed, -1)
    return dx, means(wide(dy) * normed, leading), means(wide(dy), leading), means(dx, leading)


def batch_norm(x):
    """Of channels-last images, as PyTorch indexes them."""
    x = (
        wide(x).transpose(0, 3, 1, 2)
        if type(x) is np.ndarray
        else tl.permute(wide(x), (0, 3, 1, 2))
    )
    centred = x - (mean := means(x, (0, 2, 3)))
    variance = means(centred * centred, (0, 2, 3))
    return means(centred * variance, 1), 0.1 * mean, 0.1 * variance


def batch_norm_backward(dy, x, y):
    """The last kernel needs the sums, so it cannot be the one to make them."""
    dy, x = wide(dy) * (y > 0), wide(x)
    total, spread = means(dy, (0, 1)), means(dy * x, (0, 1))
    return dy - total - x * spread, total, spread


def gradient_and_bias(dy, y):
    dx = dy * (1 - y * y)
    return dx, means(wide(dx), (0, 1))


LARGE, F16, F32 = (64, 197, 768), "float16", "float32"
CASES = {
    "layer norm": (layer_norm_backward, [(LARGE, F16), (LARGE, F32), ((768,), F32)], 2, 10),
    "batch norm": (batch_norm, [((8, 8, 197, 768), F16)], 2, 4),
    "its gradient": (batch_norm_backward, [(LARGE, F16)] * 3, 2, 16),
    "a bias": (gradient_and_bias, [(LARGE, F16)] * 2, 2, 6),
}
"""With the launches, and the bytes for each element that cannot be avoided."""


@pytest.mark.costly
@pytest.mark.parametrize("case", CASES)
def test_sums_over_leading_axes_share_a_pass(case):
    function, arrays, count, least = CASES[case]
    found, moved = traffic(function, *(tw.spec(*array) for array in arrays))
    assert len(found) == count
    assert moved / math.prod(LARGE) < least + 3.1  # A partial sum for every eighth row takes 1.


@pytest.mark.costly
@pytest.mark.parametrize("case", CASES)
def test_shared_passes_give_the_same_values(backend, rng, as_if_large, case):
    function, arrays, *_ = CASES[case]
    shapes = {1: (24,), 3: (16, 3, 24), 4: (2, 6, 8, 24)}
    inputs = [rng.standard_normal(shapes[len(shape)]).astype(dtype) for shape, dtype in arrays]
    results = backend.call(fused := tw.fuse(function), *inputs)
    for result, expected in zip(results, function(*inputs), strict=True):
        np.testing.assert_allclose(result, expected, rtol=2e-3, atol=2e-3)
    if not backend.is_gpu:
        check_kernels(*programs(fused), rng)


@pytest.mark.costly
def test_a_norm_that_also_sums_its_columns_has_no_loop():
    function, arrays, *_ = CASES["layer norm"]
    (fused := tw.fuse(function))(*(tw.spec(*array) for array in arrays), graph=True)
    first, _ = compile_kernels(*programs(fused))
    assert "scf.for" not in first.stages["ttir"]


PICKS = {
    "of columns": lambda s, x: (s[0][1] * x[1, 1], s[0][0] * x[:, 0], s[0]),
    "of rows": lambda s, x: (s[1][1] * x[1, 1], s[1][0] * x[0]),
    "a slice": lambda s, x: (s[1][1:] + 1, s[1][0] * x[1:], s[1][2] * x[0]),
}


@pytest.mark.parametrize("shape", [(3, 3), (5, 300)])
@pytest.mark.parametrize("case", PICKS)
def test_siblings_that_each_pick_from_a_reduction(backend, rng, case, shape):
    """One of them expects to reduce along an axis, and then only its sibling has that axis."""

    def function(x, xp=tl):
        return PICKS[case]([xp.sum(x, axis) * 2 for axis in (0, 1)], x)

    x = rng.standard_normal(shape)
    results = backend.call(fused := tw.fuse(lambda x: function(x)), x)
    for result, expected in zip(results, function(x, np), strict=True):
        np.testing.assert_allclose(result, expected)
    if not backend.is_gpu:
        check_kernels(*programs(fused), rng)


def log_likelihoods(logits, labels):
    x = logits.to(tl.float32).reshape(-1, logits.shape[-1])
    shifted = x - tl.max(x, 1, keep_dims=True)
    logs = shifted - tl.log(tl.sum(tl.exp(shifted), 1, keep_dims=True))
    return logs[tl.arange(len(labels)), labels]


def test_a_loss_reads_its_logits_once_and_writes_nothing_as_large():
    found, _ = traffic(log_likelihoods, tw.spec((8, 512, 9000), F16), tw.spec(4096, "int64"))
    windows = {x[0] for launch in found for x in launch.arguments if type(x) is tuple}
    assert {w.dtype.name for w in windows if math.prod(w.shape) > 4096} == {F16}


def test_a_lookup_computes_only_what_it_picks(backend, rng):
    fused = tw.fuse(log_likelihoods)
    for length in (3, 5, 4):
        logits = rng.standard_normal((2, length, 40)).astype(np.float16)
        labels, x = rng.integers(-40, 40, 2 * length), logits.reshape(-1, 40).astype(np.float64)
        expected = x[np.arange(2 * length), labels] - np.log(np.exp(x).sum(1))
        np.testing.assert_allclose(backend.call(fused, logits, labels), expected, rtol=1e-5)


ONE_HOTS = {
    "a choice": lambda xp, hot, g: xp.where(hot, -1.0, 0.0) * g,
    "smoothed": lambda xp, hot, g: xp.where(hot, g, 0.125) + 1,
    "a product": lambda xp, hot, g: g * hot,
}


@pytest.mark.parametrize("spelling", ONE_HOTS)
def test_the_sum_of_a_one_hot_row_takes_no_pass(backend, spelling):
    def sums(labels, g, like, xp=tl):
        hot = labels[:, None] == xp.arange(like.shape[0])[None]
        return xp.sum(ONE_HOTS[spelling](xp, hot, g[:, None]), 1)

    labels, g = np.array([0, 4, -1, 5, 2]), np.array([1, 2, 3, 4, np.inf], np.float32)
    fused = tw.fuse(lambda *args: sums(*args))
    for like in np.ones(5), np.ones(6), np.ones(2):
        assert "tile.reduce" not in fused(labels, g, like, graph=True)
        with np.errstate(invalid="ignore"):
            expected = sums(labels, g, like, np)
        np.testing.assert_array_equal(backend.call(fused, labels, g, like), expected)


def test_a_temporary_that_a_dot_reads_has_aligned_rows(backend, rng):
    def function(x, w):
        y = tl.exp(x.reshape(2, 3, -1)).reshape(x.shape)
        return y @ w, y.T @ x[:, :8]

    x, w = (rng.standard_normal(shape, np.float32) / 8 for shape in ((6, 259), (259, 8)))
    results = backend.call(fused := tw.fuse(function), x, w)
    for result, expected in zip(results, (np.exp(x) @ w, np.exp(x).T @ x[:, :8]), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4)
    assert "strides = [288, 1]" in fused(x, w, graph=True)


def test_channels_stay_last_between_dots():
    def function(x, w):
        for _ in range(2):  # As PyTorch indexes images.
            x = tl.exp(tl.permute(tl.permute(x, (0, 2, 1)) @ w, (0, 2, 1)))
        return tl.permute(x, (0, 2, 1))

    def turned(x, w):
        return function(tl.permute(x, (0, 2, 1)), w)

    found, _ = traffic(turned, tw.spec((64, 49, 512), F16), tw.spec((512, 512), F16))
    assert {x[0].shape for each in found for x in each.arguments} == {(64 * 49, 512), (512, 512)}


@pytest.mark.parametrize(("rows", "stored"), [(1500, "1500, 768"), (1504, "768, 1504")])
def test_a_sum_of_two_layouts_takes_the_first_with_aligned_rows(rows, stored):
    def function(turned, x, w):
        return tl.cumsum(total := turned.T + x @ w, 0), tl.cumsum(total, 1)

    specs = (tw.spec(shape, F16) for shape in ((768, rows), (rows, 64), (64, 768)))
    assert f"() -> !tile.view<f16, [[{stored}]]>" in tw.fuse(function)(*specs, graph=True)


@pytest.mark.costly
@pytest.mark.parametrize(("steps", "count"), [(1, 1), (8, 2)])
def test_a_long_epilogue_gets_a_kernel_of_its_own(steps, count):
    def function(x, w):
        y = wide(x @ w)
        for _ in range(steps):
            y = y * tl.erf(y)
        return y.to(x.dtype)

    specs = tw.spec((8192, 768), F16), tw.spec((768, 3072), F16)
    assert len(launches(tw.fuse(function), *specs)) == count


@pytest.mark.costly
def test_gradients_pass_through_merged_kernels(as_if_large):
    torch = pytest.importorskip("torch")

    def ours(dy, normed, weight):
        return layer_norm_backward(dy[::-1], normed, weight)

    def theirs(dy, normed, weight):
        dy = dy.flip(0)
        scaled = dy * weight
        dx = scaled - scaled.mean(-1, True) - normed * (scaled * normed).mean(-1, True)
        return dx, *(x.mean((0, 1), True) for x in (dy * normed, dy, dx))

    inputs = [torch.randn(shape, requires_grad=True) for shape in ((16, 3, 24), (16, 3, 24), 24)]
    losses = (sum(y.square().sum() for y in f(*inputs)) for f in (tw.fuse(ours), theirs))
    found, expected = (torch.autograd.grad(loss, inputs) for loss in losses)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-3)


def attention(q, k, v, table=None, buckets=None):
    scores = tl.dot(q, k.mT)
    if table is not None:
        scores += tl.permute(table[buckets], (2, 0, 1))
    return tl.softmax(scores, axis=-1).to(v.dtype) @ v


@pytest.mark.parametrize(
    ("shape", "dtype", "dots"),
    [
        ((128, 12, 197, 64), F32, 2),
        ((128, 12, 197, 64), F16, 1),
        ((1, 2, 64, 64), F32, 1),  # The launches would take longer.
        ((4, 16, 8192, 64), F32, 1),  # The scores would take 17 GB.
    ],
)
def test_attention_is_taken_apart_where_that_is_faster(shape, dtype, dots):
    names = launches(tw.fuse(attention), *[tw.spec(shape, dtype)] * 3)
    assert sum("dot" in name for name in names) == dots


def test_a_bias_that_all_sequences_share_is_looked_up_once():
    arrays = *[tw.spec((16, 12, 512, 64), F16)] * 3, tw.spec((32, 12), F16)
    found, _ = traffic(attention, *arrays, tw.spec((512, 512), "int64"))
    bias = next(x[0] for x in found[-1].arguments if x[0].shape == (12, 512, 512))
    assert bias.strides == (512 * 512, 512, 1)


class Siblings(RandomGraph):
    """With more results, and more sums over leading axes."""

    SIZES = (1, 4, 8, 8, 12, 16, 24)

    def __init__(self, seed):
        super().__init__(seed, 22)
        computed = [at for at, (function, _) in enumerate(self._steps) if function]
        self._outputs = [*self._choose(computed, 5), computed[-1]]
        self.expected = [self._values[at] for at in self._outputs]

    def _make_columns(self, at, shape):
        if axes := tuple(range(len(shape) - 1)):
            self._add(lambda x: means(x, axes), None, at)
            if self._rng.integers(2):
                self._add(lambda x, y: x * y, None, at, len(self._values) - 1)
            else:
                self._make_binary(at, shape)

    _make_more_columns = _make_yet_more_columns = _make_columns


class Parts(Siblings):
    """In which several results each take a part of one value."""

    SIZES = (2, 3, 4, 4, 8)

    def __init__(self, seed):
        self._parts = []
        super().__init__(seed)
        self._outputs += self._parts
        self.expected = [self._values[at] for at in self._outputs]

    def _make_parts(self, at, shape):
        self._choose([self._make_reduction, self._make_dot, self._make_scan])(at, shape)
        self._make_unary(len(self._values) - 1, None)
        whole = len(self._values) - 1
        for _ in range(3):
            keys = [self._part_of(self._values[n].shape) for n in (whole, at)]
            a, b = (self._values[n][key] for n, key in zip((whole, at), keys, strict=True))
            if a.shape == b.shape or not (a.ndim and b.ndim):
                self._add(lambda x, y, keys=keys: x[keys[0]] * y[keys[1]], None, whole, at)
                self._parts.append(len(self._values) - 1)

    def _part_of(self, shape):
        return tuple(self._choose([0, -1, slice(None)]) if n else slice(None) for n in shape)

    _make_more_parts = _make_yet_more_parts = _make_parts


@pytest.mark.costly
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", [Siblings, Parts])
def test_a_random_graph_with_many_siblings(as_if_large, kind, seed):
    graph = kind(seed)
    for result, expected in zip(tw.fuse(graph)(*graph.inputs), graph.expected, strict=True):
        np.testing.assert_allclose(result, expected, rtol=2e-3, atol=2e-4)
