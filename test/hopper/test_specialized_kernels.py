"""Kernels with warp specialisation forced on, so that each is specialised or raises."""

import math
import re
import runpy
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support import attentions, jagged_rows
from support.stages import lowered

pytestmark = pytest.mark.costly

EXAMPLES = Path(__file__).parents[2] / "examples"
ATTENTION = "b... m [d], b... [n d], b... [n e] -> b... m [e]"

SCHEDULES = {
    "one group": {"m": 64, "warps": 4, "persistent": False},
    "alternating": {"m": 64, "warps": 4, "persistent": True},
    "two groups": {"m": 128, "warps": 8, "persistent": True},
    "three groups": {"m": 192, "warps": 12, "persistent": True},
}


@pytest.fixture(params=SCHEDULES)
def schedule(request):
    return SCHEDULES[request.param]


def specialized(kernel, **options):
    return kernel.configure(
        warp_specialize=True, interpret="lowered", **{"stages": 2, "splits": 1} | options
    )


def normal(rng, *shapes):
    return [rng.standard_normal(shape).astype(np.float16) for shape in shapes]


def small(rng, *shapes, dtype=np.float16):
    """Integers whose products every type sums exactly."""
    return [rng.integers(-2, 3, shape).astype(dtype) for shape in shapes]


def attend(q, k, v, scale, bias=0):
    scores = q.astype(float) @ k.astype(float).swapaxes(-1, -2) * scale + bias
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v.astype(float)


def future(queries, keys):
    return np.where(np.tri(queries, keys), 0, -np.inf)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=2e-3, atol=2e-3)


@tw.kernel("m [k], [k] n -> m n")
def matmul(a, b):
    return tl.dot(a, b)


attention = tw.kernel(ATTENTION)(attentions.readme)


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (131, 63), (65, 257)])
def test_attention_at_odd_lengths(backend, rng, schedule, queries, keys):
    q, k, v = normal(rng, (2, queries, 32), (2, keys, 32), (2, keys, 32))
    found = backend.run_once(specialized(attention, n=64, **schedule), q, k, v, scale=0.2)
    assert_close(found, attend(q, k, v, 0.2))


def test_causal_attention(backend, rng, schedule):
    @tw.kernel(ATTENTION)
    def causal(q, k, v):
        is_seen = tl.index("m")[:, None] >= tl.index("n")[None, :]
        scores = tl.where(is_seen, tl.dot(q, tl.trans(k)) * 0.2, -math.inf)
        return tl.dot(tl.softmax(scores, axis=-1).to(v.dtype), v)

    q, k, v = normal(rng, *[(2, 300, 32)] * 3)
    found = backend.run_once(specialized(causal, n=64, **schedule), q, k, v)
    assert_close(found, attend(q, k, v, 0.2, future(300, 300)))


@pytest.mark.parametrize("keys", [200, 201], ids=["through TMA", "through pointers"])
def test_attention_with_a_bias(backend, rng, keys):
    @tw.kernel("m [d], [n d], [n e], m [n] -> m [e]")
    def biased(q, k, v, bias):
        weights = tl.softmax(tl.dot(q, tl.trans(k)) * 0.2 + bias, axis=-1)
        return tl.dot(weights.to(v.dtype), v)

    q, k, v, bias = normal(rng, (150, 32), (keys, 32), (keys, 32), (150, keys))
    found = backend.run_once(specialized(biased, n=64, **SCHEDULES["two groups"]), q, k, v, bias)
    assert_close(found, attend(q, k, v, 0.2, bias))


@pytest.mark.parametrize(("d", "e"), [(128, 32), (24, 72)])
def test_keys_and_values_of_different_widths(backend, rng, d, e):
    q, k, v = normal(rng, (150, d), (200, d), (200, e))
    kernel = specialized(attention, n=64, **SCHEDULES["two groups"])
    assert_close(backend.run_once(kernel, q, k, v, scale=0.1), attend(q, k, v, 0.1))


def test_a_result_that_has_no_room_but_that_of_the_queries(backend, rng):
    """Three stages of keys and values take 192 KB, and the queries 32."""
    q, k, v = normal(rng, (5, 250, 128), (5, 400, 128), (5, 400, 128))
    kernel = specialized(attention, n=128, stages=3, **SCHEDULES["two groups"])
    assert_close(backend.run_once(kernel, q, k, v, scale=0.1), attend(q, k, v, 0.1))


def test_grouped_queries(backend, rng):
    """Three heads of queries share each head of keys and values."""
    grouped = tw.kernel("b... h... m [d], b... [n d], b... [n e] -> b... h... m [e]")
    kernel = specialized(grouped(attentions.readme), n=64, **SCHEDULES["alternating"])
    q, k, v = normal(rng, (2, 3, 70, 32), (2, 130, 32), (2, 130, 32))
    found = backend.run_once(kernel, q, k, v, scale=0.2)
    assert_close(found, attend(q, k[:, None], v[:, None], 0.2))


def test_two_dots_that_share_an_operand(backend, rng, schedule):
    @tw.kernel("m [k], [k] n, [k] n -> m n")
    def gated(x, gate, up):
        return tl.maximum(tl.dot(x, gate), 0) * tl.dot(x, up)

    x, gate, up = small(rng, (200, 104), (104, 72), (104, 72))
    found = backend.run_once(specialized(gated, n=64, k=32, **schedule), x, gate, up)
    np.testing.assert_array_equal(found, np.maximum(x @ gate, 0) * (x @ up))


def test_a_reduction_in_the_epilogue(backend, rng, schedule):
    @tw.kernel("m [k], [k n] -> m [n], m")
    def centred(a, b):
        product = tl.dot(a, b)
        top = tl.max(product, 1)
        return product - top[:, None], top

    a, b = small(rng, (200, 104), (104, 56))
    found, top = backend.run_once(specialized(centred, n=64, k=32, **schedule), a, b)
    np.testing.assert_array_equal(top, (a @ b).max(1))
    np.testing.assert_array_equal(found, a @ b - (a @ b).max(1, keepdims=True))


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, np.int8])
def test_factors_of_eight_bits(backend, rng, schedule, dtype):
    a, b = small(rng, (130, 336), (72, 336), dtype=dtype)
    out = np.zeros((130, 72), np.int32 if dtype is np.int8 else np.float32)
    backend.run_once(specialized(matmul, n=64, k=128, **schedule), a, b.T, out=out)
    np.testing.assert_array_equal(out, a.astype(float) @ b.astype(float).T)


@pytest.mark.parametrize("dtype", [tw.float8_e4m3fn, tw.int8])
def test_a_factor_of_eight_bits_from_registers(backend, rng, dtype):
    @tw.kernel("m [d], [n d], [n e] -> m [e]")
    def twice(q, k, v):
        return tl.dot(tl.minimum(tl.abs(tl.dot(q, tl.trans(k))), 3).to(dtype), v)

    q, k, v = small(rng, (130, 64), (208, 64), (64, 208), dtype=dtype.numpy)
    out = np.zeros((130, 64), np.float32 if dtype.is_float else np.int32)
    backend.run_once(specialized(twice, n=64, **SCHEDULES["two groups"]), q, k, v.T, out=out)
    q, k, v = (x.astype(float) for x in (q, k, v))
    np.testing.assert_array_equal(out, np.minimum(abs(q @ k.T), 3) @ v.T)


def test_an_arranged_matmul(backend, rng):
    kernel = runpy.run_path(EXAMPLES / "matmul.py")["matmul"]
    a, b, out = small(rng, (200, 104), (104, 72), (200, 72))
    tiles = {"BLOCK_M": 64, "BLOCK_N": 64, "BLOCK_K": 32}
    backend.run(specialized(kernel, **tiles, warps=4, persistent=True), a, b, out)
    np.testing.assert_array_equal(out, a @ b)


@pytest.mark.parametrize("causal", [False, True])
def test_arranged_attention(backend, rng, causal):
    kernel = runpy.run_path(EXAMPLES / "attention.py")["attention"]
    q, k, v, out = normal(rng, *[(1, 2, 200, 32)] * 4)
    kernel = specialized(kernel, BLOCK_M=128, BLOCK_N=64, warps=8)
    backend.run_once(kernel, q, k, v, 0.2, out, causal=causal)
    assert_close(out, attend(q, k, v, 0.2, future(200, 200) if causal else 0))


def test_a_built_matmul(backend, rng):
    kernel = runpy.run_path(EXAMPLES / "builder_matmul.py")["matmul"]
    a, b, out = small(rng, (200, 104), (104, 72), (200, 72))
    backend.run(specialized(kernel, n=64, k=32, **SCHEDULES["two groups"]), a, b, out)
    np.testing.assert_array_equal(out, a @ b)


@pytest.mark.parametrize("is_causal", [False, True])
def test_jagged_attention(backend, rng, schedule, is_causal):
    """TMA must stop at the end of each row, and so keep one row's NaN from the others."""

    @tw.kernel(ATTENTION)
    def jagged(q, k, v):
        scores = tl.dot(q, tl.trans(k)) * 0.2
        if is_causal:
            scores = tl.where(tl.index("m")[:, None] >= tl.index("n"), scores, -math.inf)
        return tl.dot(tl.softmax(scores, axis=-1).to(v.dtype), v)

    offsets = np.array([0, 70, 75, 75, 76, 340, 401])
    arrays = normal(rng, *[(2, 401, 32)] * 3)
    for array in arrays:
        array[:, 70:75] = np.nan
    rows = [tw.Jagged(array, offsets, dim=2) for array in arrays]
    found = jagged_rows.call(backend, specialized(jagged, n=64, **schedule), *rows).values
    for start, end in (0, 70), (75, 76), (76, 340), (340, 401):
        bias = future(end - start, end - start) if is_causal else 0
        assert_close(found[:, start:end], attend(*(x[:, start:end] for x in arrays), 0.2, bias))


def test_a_bias_that_the_heads_share(backend, rng):
    @tw.kernel("h m [d], h [n d], h [n e], h m [n] -> h m [e]")
    def biased(q, k, v, bias):
        return tl.dot(tl.softmax(tl.dot(q, tl.trans(k)) * 0.2 + bias, axis=-1).to(v.dtype), v)

    q, k, v, bias = normal(rng, (3, 150, 32), (3, 200, 32), (3, 200, 32), (150, 200))
    bias = np.broadcast_to(bias, (3, 150, 200))
    kernel = specialized(biased, n=64, **SCHEDULES["two groups"])
    assert "does not use TMA" not in kernel.compile(q, k, v, bias).explain()
    assert_close(backend.run_once(kernel, q, k, v, bias), attend(q, k, v, 0.2, bias))


@pytest.mark.parametrize("dtype", [np.float16, np.int8])
@pytest.mark.parametrize(("rows", "depth"), [(60, 2000), (700, 1200), (60, 48)])
@pytest.mark.parametrize("schedule", ["alternating", "two groups", "three groups"])
def test_stream_k(backend, rng, schedule, rows, depth, dtype):
    """The second call finds the scratch memory as the first has left it."""

    @tw.kernel("m [k], n [k], n -> m n")
    def linear(x, weight, bias):
        return tl.maximum(tl.dot(x, tl.trans(weight)) + bias, 0).to(tl.float32)

    kernel = specialized(linear, n=64, k=32, stream_k=True, **SCHEDULES[schedule])
    for _ in range(2):
        x, weight, bias = small(rng, (rows, depth), (48, depth), 48, dtype=dtype)
        expected = np.maximum(x.astype(int) @ weight.astype(int).T + bias, 0)
        np.testing.assert_array_equal(backend.run_once(kernel, x, weight, bias), expected)


def test_named_batch_axes(backend, rng, schedule):
    """Each has a tile of 1, as has the axis that `keep_dims` keeps."""

    @tw.kernel("b h m [d], b h [n d], b h [n e], h -> b h m [e], b h m")
    def heads(q, k, v, scales):
        scores = tl.dot(q, tl.trans(k)) * scales[..., None, None]
        weights = tl.exp(scores - tl.max(scores, -1, keep_dims=True))
        total = tl.sum(weights, -1, keep_dims=True)
        return tl.dot((weights / total).to(v.dtype), v), tl.max(scores, -1)

    q, k, v = normal(rng, (2, 3, 130, 32), (2, 3, 200, 32), (2, 3, 200, 32))
    scales = np.array([0.1, 0.2, -0.1], np.float32)
    found, maxima = backend.run_once(specialized(heads, n=64, **schedule), q, k, v, scales)
    assert_close(found, attend(q, k, v, scales[:, None, None]))
    scores = q.astype(float) @ k.astype(float).swapaxes(-1, -2) * scales[:, None, None]
    assert_close(maxima, scores.max(-1))


@pytest.mark.parametrize("rows", [136, 131], ids=["through TMA", "through pointers"])
def test_ops_on_a_transposed_product(backend, rng, schedule, rows):
    @tw.kernel("[k] m, [k] n, n m -> n m")
    def turned(a, b, c):
        return tl.maximum(tl.trans(tl.dot(tl.trans(a * 2), b)) + c, 0)

    a, b, c = small(rng, (104, rows), (104, 72), (72, rows))
    found = backend.run_once(specialized(turned, n=64, k=32, **schedule), a, b, c)
    np.testing.assert_array_equal(found, np.maximum(b.T @ a * 2 + c, 0))


def test_a_factor_that_is_also_stored_transposed(backend, rng):
    @tw.kernel("m [k], [k n] -> m [n], [k] m")
    def both(a, b):
        return tl.dot(a, b), tl.trans(a)

    a, b = small(rng, (136, 64), (64, 64))
    found = backend.run_once(specialized(both, **SCHEDULES["two groups"]), a, b)
    np.testing.assert_array_equal(found[0], a @ b)
    np.testing.assert_array_equal(found[1], a.T)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_attention_with_computed_keys_and_values(backend, rng, schedule, dtype):
    """In f16 the values need no cast, so the loop is rotated."""

    @tw.kernel(ATTENTION)
    def scaled(q, k, v):
        scores = tl.dot(q, tl.trans(k * 0.25).to(q.dtype))
        return tl.dot(tl.softmax(scores, axis=-1).to(q.dtype), v.to(q.dtype))

    q, k, v = normal(rng, (2, 131, 32), (2, 257, 32), (2, 257, 32))
    kernel = specialized(scaled, n=64, **schedule)
    found = backend.run_once(kernel, q, k.astype(dtype), v.astype(dtype))
    assert_close(found, attend(q, k, v, 0.25))


@pytest.mark.parametrize("dtype", [np.int8, np.float16])
def test_scaled_weights(backend, rng, schedule, dtype):
    """Packed ones enter the dot from the left, and others through a buffer of their own."""

    @tw.kernel("m [k], n [k], n -> m n")
    def linear(x, weight, scales):
        return tl.dot(x, tl.trans(weight.to(x.dtype) * scales[:, None]))

    (x, scales), (weight,) = small(rng, (200, 112), 72), small(rng, (72, 112), dtype=dtype)
    tiles = {"n": schedule["m"], "m": 32} if dtype == np.int8 else {"n": 32}
    found = backend.run_once(specialized(linear, k=32, **schedule | tiles), x, weight, scales)
    np.testing.assert_array_equal(found, x @ (weight.T * scales))


def test_adding_a_product_in_place(backend, rng, schedule):
    with tw.Builder() as builder:
        a, b, c = (builder.array(name, [*name], tw.float16) for name in ("mk", "kn", "mn"))
        c.store(c.load() + tl.dot(a.load(), b.load()))

    a, b, c = small(rng, (200, 104), (104, 72), (200, 72))
    expected = c + a @ b
    backend.run(specialized(builder.kernel, n=64, k=32, **schedule), a, b, c)
    np.testing.assert_array_equal(c, expected)


def test_a_negative_scale_negates_no_matrix(backend, rng):
    q, k, v = normal(rng, *[(2, 256, 32)] * 3)
    kernel = specialized(attention, n=64, **SCHEDULES["two groups"])
    assert_close(backend.run_once(kernel, q, k, v, scale=-0.3), attend(q, k, v, -0.3))
    text = kernel.compile(q, k, v, scale=-0.3).stages["tile-narrow-indices"]
    assert not re.search(r"arith.negf \S+ : tensor<\d+x\d+x", text)


@pytest.mark.parametrize("keys", [200, 199])
def test_the_producer_loads_all_that_dots_wait_for(backend, rng, schedule, keys):
    @tw.kernel("m [d], [n d], [n e], m [e], [n] -> m [e], m [d]")
    def two_sums(q, k, v, w, shift):
        scores = tl.dot(q, k.T) - shift + tl.sum(w, 1)[:, None]
        return tl.dot(scores.to(v.dtype), v), tl.dot(tl.abs(scores).to(k.dtype), k)

    q, k, v, w, shift = arrays = small(rng, (400, 16), (keys, 16), (keys, 32), (400, 32), keys)
    kernel, scores = specialized(two_sums, n=64, **schedule), q @ k.T - shift + w.sum(1)[:, None]
    found = backend.call(kernel, *arrays)
    np.testing.assert_array_equal(found[0], np.float16(np.float32(scores) @ v))
    np.testing.assert_array_equal(found[1], np.float16(np.float32(abs(scores)) @ k))
    _, remarks = lowered(kernel, *arrays, until="tile-lower-views")
    assert {f"this load of '{name}' uses TMA" for name in ("w", "shift")} <= set(remarks)


def test_the_left_operands_of_two_narrow_dots_stay_in_registers(backend, rng):
    @tw.kernel("m [d], m [d], [n d], [n e] -> m [e]")
    def products(a, b, k, v):
        return tl.dot((tl.dot(a, k.T) * tl.dot(b, k.T)).to(v.dtype), v).to(tl.float32)

    a, b, k, v = arrays = small(rng, (300, 16), (300, 16), (150, 16), (150, 32))
    kernel = specialized(products, n=64, **SCHEDULES["two groups"])
    expected = np.float32((a @ k.T) * (b @ k.T)) @ v
    np.testing.assert_array_equal(backend.call(kernel, *arrays, out_dtype=tw.float32), expected)
    text, _ = lowered(kernel, *arrays, until="tile-specialize-warps")
    assert text.count('"pipe.read"') == 4


@pytest.mark.parametrize("warps", [8, 16])
def test_a_computed_left_operand_outlives_the_first_iteration(backend, rng, warps):
    @tw.kernel(ATTENTION)
    def prescaled(q, k, v):
        return tl.dot(tl.softmax(tl.dot(q * 0.125, k.T), -1).to(v.dtype), v).to(q.dtype)

    arrays = normal(rng, (300, 64), (256, 64), (256, 64))
    kernel = specialized(prescaled, m=16 * warps, n=64, warps=warps)
    assert_close(backend.call(kernel, *arrays), attend(*arrays, 0.125))
    assert "%nsmid" in kernel.compile(*arrays).ptx  # The use that keeps it from `ptxas`.


@pytest.mark.costly
def test_no_barrier_shares_its_bytes_with_scratch():
    """Moving these masks between threads takes scratch, and one barrier is never waited for."""

    @tw.kernel("m [d], [n d] -> m [n]")
    def scaled(q, k):
        return tl.dot(q * 2, tl.trans(k) * 2)

    kernel = scaled.configure(m=64, n=32, d=32, warps=4, persistent=True, warp_specialize=True)
    compiled = kernel.compile(tw.spec((560, 24), tw.float16), tw.spec((24, 24), tw.float16))
    text = compiled.stages["ttgir"]
    allocated = re.findall(r"(%\w+) = ttg.local_alloc", text)
    assert re.findall(r"ttg.local_dealloc (%\w+)", text.rpartition("warp_return")[2]) == allocated
    assert allocated
