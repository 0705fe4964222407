"""Indices that are affine in coordinates, and whole axes that a reshape or a dot merges."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl

CONVOLUTION = "n [h w c], k [r s c] -> n p q k"


def rows_and_columns(stride):
    rows = tl.index("p")[:, None] * stride + tl.index("r")
    return rows[:, None, :, None], (tl.index("q")[:, None] * stride + tl.index("s"))[:, None, :]


def padded(x):
    return tl.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))


@tw.kernel(CONVOLUTION)
def as_one_dot(x, weight, *, stride: tl.constexpr):
    patches = padded(x)[:, *rows_and_columns(stride)]
    n, p, q = patches.shape[:3]
    y = tl.dot(patches.reshape(n * p * q, -1), weight.reshape(weight.shape[0], -1).T)
    return y.reshape(n, p, q, -1)


@tw.kernel(CONVOLUTION)
def as_a_batch_of_dots(x, weight, *, stride: tl.constexpr):
    i, j = (at - 1 for at in rows_and_columns(stride))
    outside = (i < 0) | (i >= tl.size("h")) | (j < 0) | (j > tl.size("w") - 1)
    patches = x[:, tl.where(outside, 0, i), tl.where(outside, 0, j)]
    patches = tl.where(outside[..., None], 0, patches)
    return patches.reshape(*patches.shape[:3], -1) @ weight.reshape(weight.shape[0], -1).T


def tap_by_tap(x, weight, stride):
    total = 0
    for r in range(tl.size("r")):
        for s in range(tl.size("s")):
            i, j = tl.index("p") * stride + r, tl.index("q") * stride + s
            total += tl.dot(padded(x)[:, i[:, None], j], weight[:, r, s].T)
    return total


@tw.kernel(CONVOLUTION)
def as_loops(x, weight, *, stride: tl.constexpr):
    return tap_by_tap(x, weight, stride)


@tw.kernel(CONVOLUTION)
def with_any_stride(x, weight, *, stride):
    return tap_by_tap(x, weight, stride)


SPELLINGS = {
    "one dot": as_one_dot,
    "a batch of dots": as_a_batch_of_dots,
    "loops": as_loops,
    "any stride": with_any_stride,
}


def convolved(x, weight, stride):
    wide = np.pad(x.astype(np.float64), ((0, 0), (1, 1), (1, 1), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(wide, weight.shape[1:3], (1, 2))
    return np.einsum("npqcrs,krsc->npqk", windows[:, ::stride, ::stride], weight)


def small_integers(rng, *shape):
    return rng.integers(-2, 3, shape).astype(np.float16)


def lowered(kernel, backend, **config):
    return kernel.configure(**config, **({} if backend.is_gpu else {"interpret": "lowered"}))


@pytest.mark.costly
@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_convolves(backend, rng, name):
    x, weight = small_integers(rng, 3, 7, 9, 24), small_integers(rng, 40, 3, 2, 24)
    found = backend.call(lowered(SPELLINGS[name], backend), x, weight, stride=2, p=4, q=5)
    np.testing.assert_array_equal(found, convolved(x, weight, 2))


@pytest.mark.costly
@pytest.mark.parametrize("name", ["a batch of dots", "loops"])
def test_a_convolution_is_one_loop_over_tma_boxes(name):
    x, weight = tw.spec((64, 28, 28, 256), tw.float16), tw.spec((128, 3, 3, 256), tw.float16)
    kernel = SPELLINGS[name].configure(warp_specialize=False, persistent=False, c=64)
    compiled = kernel.compile(x, weight, stride=2, p=14, q=14, target="sm_90")
    assert compiled.stages["tile-schedule"].count("scf.for") == 1
    assert "wgmma" in compiled.ptx
    assert [word for word in ("ld.global", "cp.async.c", "assert") if word in compiled.ptx] == []


@pytest.mark.costly
@pytest.mark.parametrize("box", [{"n": 4, "p": 4, "q": 8}, {"n": 1, "p": 16, "q": 8}], ids=str)
def test_groups_of_warps_share_a_box(backend, rng, box):
    x, weight = small_integers(rng, 5, 11, 13, 16), small_integers(rng, 16, 3, 3, 16)
    kernel = lowered(as_one_dot, backend, warp_specialize=True, warps=8, **box)
    found = backend.call(kernel, x, weight, stride=2, p=6, q=7)
    np.testing.assert_array_equal(found, convolved(x, weight, 2))


@tw.kernel("[n p] k, [n h] c -> k r c")
def correlate(y, x):
    patches = x[:, tl.index("p")[:, None] + tl.index("r")]
    _, _, r, c = patches.shape
    return tl.dot(y.reshape(-1, y.shape[2]).T, patches.reshape(-1, r * c)).reshape(-1, r, c)


@pytest.mark.costly
@pytest.mark.parametrize("config", [{"n": 2, "p": 8}, {"n": 8, "p": 2, "splits": 2}], ids=str)
def test_what_a_box_reads_past_its_window_stays_out_of_a_dot(backend, rng, config):
    y, x = small_integers(rng, 19, 6, 16), small_integers(rng, 19, 9, 16)
    x[:, 8] = np.inf  # The last tap ends just before it.
    found = backend.call(lowered(correlate, backend, **config), y, x, r=3)
    windows = np.lib.stride_tricks.sliding_window_view(x[:, :8].astype(np.float64), 3, 1)
    np.testing.assert_array_equal(found, np.einsum("npk,npcr->krc", y, windows))


def test_a_box_whose_own_edge_is_contiguous_is_no_matrix_for_tma(backend, rng):
    y, x = small_integers(rng, 4, 16, 16).swapaxes(1, 2), small_integers(rng, 4, 18, 16)
    found = backend.call(lowered(correlate, backend, n=4, p=16, k=16), y, x, r=3)
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(np.float64), 3, 1)
    np.testing.assert_array_equal(found, np.einsum("npk,npcr->krc", y, windows))


@tw.kernel("b [t] -> b p")
def moving_maximum(x, *, start, taps: tl.constexpr):
    at = tl.index("p")[:, None] + tl.arange(0, taps) + start
    return tl.max(x.to(tl.float64)[:, at], 2)


@pytest.mark.parametrize("start", [2, -3])
def test_a_negative_index_still_counts_from_the_end(backend, rng, start):
    x = rng.standard_normal((3, 20), np.float32)
    found = backend.call(lowered(moving_maximum, backend), x, start=start, taps=3, p=16)
    np.testing.assert_array_equal(found, x[:, np.arange(16)[:, None] + np.arange(3) + start].max(2))


@pytest.mark.costly
def test_a_window_that_leaves_its_array_is_refused_before_the_launch(backend):
    with pytest.raises(tw.Error, match="an index is out of range"):
        backend.call(lowered(moving_maximum, backend), np.ones((3, 20)), start=3, taps=3, p=16)


def test_a_where_that_does_more_than_pad_stays(backend, rng):
    @tw.kernel("[t] -> p")
    def late(x):
        at = tl.index("p") - 1
        return tl.where((at >= 2) & (at < tl.size("t")), x[tl.clamp(at, 0, tl.size("t") - 1)], 7)

    x = rng.standard_normal(6, np.float32)
    np.testing.assert_array_equal(backend.run(late, x, p=9), [7, 7, 7, *x[2:], 7, 7])


@pytest.mark.costly
@pytest.mark.parametrize("widths", [1, (2, 0), ((0, 3), (1, 1))], ids=str)
def test_pad_is_numpys(backend, rng, widths):
    expected = np.pad(x := rng.standard_normal((4, 5), np.float32), widths, constant_values=-2)

    @tw.kernel("[m n] -> i j")
    def pad(x):
        return tl.pad(x, widths, -2)[tl.index("i")[:, None], tl.index("j")]

    found = backend.run(pad, x, i=expected.shape[0], j=expected.shape[1])
    np.testing.assert_array_equal(found, expected)


def test_a_reshape_of_whole_axes_keeps_their_order(backend, rng):
    @tw.kernel("[a] m [b], [b] -> m [a b]")
    def running(x, scale):
        x = tl.trans(x * scale + tl.index("a")[:, None, None], 1, 0, 2)
        return tl.cumsum(x.reshape(x.shape[0], -1), 1).reshape(x.shape)

    x, scale = rng.integers(9, size=(5, 3, 7)), np.arange(7)
    terms = (x * scale + np.arange(5)[:, None, None]).swapaxes(0, 1)
    np.testing.assert_array_equal(
        backend.run(running, x, scale), terms.reshape(3, -1).cumsum(1).reshape(3, 5, 7)
    )


@pytest.mark.costly
def test_short_rows_of_a_batch_share_a_tile_of_the_tensor_cores():
    kernel = tw.kernel("b s [k], [k] n, b n -> b s n")(lambda x, w, y: x @ w + y[:, None, :])
    x, w, y = (tw.spec(shape, tw.float16) for shape in ((2048, 6, 512), (512, 512), (2048, 512)))
    assert "wgmma" in kernel.compile(x, w, y, target="sm_90").ptx
