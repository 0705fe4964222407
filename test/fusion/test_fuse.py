"""What `tw.fuse` merges, and that merging changes no result."""

import math
import sys

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.graphs import RandomGraph, check_kernels, compile_kernels, launches, programs
from tilewright import ein

erf = np.vectorize(math.erf)


def halves(rng, *shapes):
    return [rng.standard_normal(shape).astype(np.float16) for shape in shapes]


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def gelu(x):
    return 0.5 * x * (1 + tl.erf(x * 0.5**0.5))


def dense(a, b, bias):
    return gelu(a @ b + bias)


def add_and_normalize(x, residual, weight, eps):
    total = x + residual
    wide = total.to(tl.float32)
    scale = tl.rsqrt(tl.mean(wide * wide, -1, keep_dims=True) + eps)
    return (wide * scale).to(x.dtype) * weight, total


def attention(q, k, v, causal=False):
    scores = tl.dot(q, k.mT) * q.shape[-1] ** -0.5
    if causal:
        rows, columns = map(tl.arange, scores.shape[-2:])
        scores = tl.where(rows[:, None] >= columns, scores, -math.inf)
    return tl.softmax(scores, axis=-1).to(v.dtype) @ v


def attention_in_notation(q, k, v):
    weights = ein.softmax("b h m [n]", ein.dot("b m h [d], b n h [d] -> b h m n", q, k) * 0.25)
    return ein.dot("b h m [n], b [n] h e -> b m (h e)", weights, v)


def run_as_one_kernel(backend, rng, function, *args, **kwargs):
    fused = tw.fuse(function)
    assert len(launches(fused, *args, **kwargs)) == 1
    if not backend.is_gpu:
        check_kernels(*programs(fused), rng)
    return backend.call(fused, *args, **kwargs)


@pytest.mark.costly
def test_a_dense_layer_is_one_kernel(backend, rng):
    a, b, bias = halves(rng, (3, 50, 72), (72, 40), 40)
    result = run_as_one_kernel(backend, rng, dense, a, b, bias)
    y = a.astype(np.float64) @ b + bias
    assert result.dtype == np.float16
    np.testing.assert_allclose(result, 0.5 * y * (1 + erf(y * 0.5**0.5)), rtol=3e-3, atol=3e-3)


def test_a_residual_add_and_its_norm_are_one_kernel(backend, rng):
    x, residual, weight = halves(rng, (2, 5, 300), (2, 5, 300), 300)
    normed, total = run_as_one_kernel(backend, rng, add_and_normalize, x, residual, weight, 1e-5)
    np.testing.assert_array_equal(total, x + residual)
    wide = total.astype(np.float64)
    expected = wide / np.sqrt((wide**2).mean(-1, keepdims=True) + 1e-5) * weight
    np.testing.assert_allclose(normed, expected, rtol=2e-3, atol=1e-4)


@pytest.mark.costly
@pytest.mark.parametrize("causal", [False, True])
def test_attention_is_one_kernel(backend, rng, causal):
    q, k, v = halves(rng, *[(2, 3, 70, 16)] * 3)
    result = run_as_one_kernel(backend, rng, attention, q, k, v, causal=causal)
    scores = q.astype(np.float64) @ k.swapaxes(-1, -2) / 4
    scores = np.where(np.tri(70, dtype=bool) | (not causal), scores, -np.inf)
    np.testing.assert_allclose(result, softmax(scores) @ v, atol=3e-3)


@pytest.mark.costly
def test_attention_in_notation_is_one_kernel(backend, rng):
    q, k, v = rng.standard_normal((3, 2, 40, 3, 16), np.float32)
    result = run_as_one_kernel(backend, rng, attention_in_notation, q, k, v)
    weights = softmax(np.einsum("bmhd,bnhd->bhmn", q, k) / 4)
    expected = np.einsum("bhmn,bnhe->bmhe", weights, v).reshape(2, 40, 48)
    np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.costly
def test_long_causal_attention_is_one_loop_of_tma_loads():
    fused, array = tw.fuse(attention), tw.spec((4, 8, 4096, 64), "float16")
    fused(array, array, array, causal=True, graph=True)
    (compiled,) = compile_kernels(*programs(fused))
    assert compiled.stages["tile-tiling"].count("scf.for") == 1
    assert "cp.async.bulk.tensor" in compiled.ptx


def matrices(*shapes):
    return [tw.spec(shape, "float16") for shape in shapes]


SQUARE, NARROW = (4096, 4096), (4096, 64)
CUTS = {
    "a chain": (lambda x: tl.exp(x.T[::2] * 2).reshape(-1) + 1, [SQUARE], ["exp"]),
    "two reductions": (
        lambda x: (x - tl.mean(x, 1, True)) / tl.std(x, 1, True),
        [SQUARE],
        ["sum_sqrt"],
    ),
    "a cheap prologue": (lambda x, w: (x * 2) @ w, [SQUARE, NARROW], ["dot"]),
    "a costly prologue": (lambda x, w: tl.exp(x) @ w, [SQUARE, SQUARE], ["exp", "dot"]),
    "a sum of a dot": (lambda x, w: tl.sum(x @ w, 1), [SQUARE, SQUARE], ["dot", "sum"]),
    "a sum with one result": (lambda x: x / tl.sum(x), [SQUARE], ["sum", ""]),
    "rows and columns": (lambda x: tl.sum(x, 0) + tl.max(x, 1), [SQUARE], ["sum_max"]),
    "a gate": (lambda x, w: tl.exp(x @ w) * (x @ w.T), [SQUARE, SQUARE], ["dot", "exp_dot"]),
    "wide values": (
        lambda x, v: tl.softmax(x, axis=1).to(x.dtype) @ v,
        [SQUARE, SQUARE],
        ["max_exp_sum", "dot"],
    ),
    "a turn by halves": (lambda x: x + tl.cat(-x[:, 32:], x[:, :32], dim=1), [NARROW], [""]),
}


@pytest.mark.parametrize("case", CUTS)
def test_kernels_end_where_work_would_be_repeated(case):
    function, shapes, expected = CUTS[case]
    names = launches(tw.fuse(function), *matrices(*shapes))
    assert [name.removeprefix("fused").strip("_1") for name in names] == expected


def test_a_value_with_several_users_is_computed_once():
    @tw.fuse
    def shared(x, w):
        y = tl.exp(x)
        return y @ w, tl.sum(y, 0), y.T + y

    assert shared(*matrices(SQUARE, SQUARE), graph=True).count("math.exp") == 1


def test_equal_layers_share_a_kernel_and_free_their_inputs():
    @tw.fuse
    def layers(x, weights):
        for weight in weights:
            x = tl.tanh(x @ weight)
        return x

    text = layers(*matrices((8, 512)), matrices(*[(512, 512)] * 6), graph=True)
    assert text.count('"tile.dot"') == 1
    held = most = 0
    for line in text.splitlines():
        held += ('"tile.buffer"' in line) - ('"tile.free"(%' in line and "%arg" not in line)
        most = max(most, held)
    assert (text.count('"tile.buffer"'), most) == (6, 2)


def test_fused_and_unfused_round_alike(backend, rng):
    @tw.fuse
    def narrow(x, y):
        return ((x / y + 0.1).T / 3).to(tl.bfloat16).to(tl.float32) - 1

    x, y = halves(rng, (9, 33), 33)
    assert len(launches(narrow.unfused, x, y)) > 5 * len(launches(narrow, x, y))
    np.testing.assert_array_equal(backend.call(narrow, x, y), backend.call(narrow.unfused, x, y))


@pytest.mark.costly
@pytest.mark.parametrize("seed", range(40))
def test_a_random_graph(backend, seed):
    if backend.is_gpu and seed >= 6:
        pytest.skip("each takes several compiles")
    graph = RandomGraph(seed)
    results = backend.call(tw.fuse(graph), *graph.inputs)
    for result, expected in zip(results, graph.expected, strict=True):
        assert result.shape == expected.shape
        np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.costly
def test_ten_thousand_nodes_need_no_recursion():
    @tw.fuse
    def long(x):
        for _ in range(2500):
            x = (x * 3 + 1).T & 0xFFFF
        return x

    x = expected = np.arange(4, dtype=np.int32).reshape(2, 2)
    for _ in range(2500):
        expected = (expected * 3 + 1).T & 0xFFFF
    assert sys.getrecursionlimit() < 2500
    np.testing.assert_array_equal(long(x), expected)


def test_a_native_function_is_refused():
    with pytest.raises(tw.Error, match="cannot trace max, a native function"):
        tw.fuse(max)(np.ones(3))
