"""Whole-axis kernels: what the body sees, and what a call gives."""

import math

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
import tilewright.language as tl


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@tw.kernel("m [k], [k] n -> m n")
def matmul(a, b):
    return tl.dot(a, b)


@tw.kernel("b... m [d], b... [n d], b... [n e] -> b... m [e]")
def attention(q, k, v, *, scale, causal=False):
    scores = tl.dot(q, tl.trans(k)) * scale
    if causal:
        scores = tl.where(tl.index("m")[:, None] >= tl.index("n"), scores, -math.inf)
    return tl.dot(tl.softmax(scores, axis=-1).to(v.dtype), v)


@tw.kernel("..., ... -> ...")
def add(x, y):
    return x + y


@tw.kernel("b... [d], [d], [d] -> b... [d], b...")
def norm(x, weight, bias=None, *, eps=1e-5):
    scale = tl.rsqrt(tl.mean(x * x) + eps)
    y = x * scale * weight
    return y if bias is None else y + bias, scale


def test_matmul(backend, rng):
    a, b = (rng.standard_normal(shape).astype(np.float16) for shape in ((70, 40), (40, 24)))
    c = backend.run(matmul.configure(m=32, k=16), a, b)
    assert c.dtype == np.float16
    assert_allclose(c, a.astype(np.float64) @ b, rtol=1e-3, atol=1e-3)


@pytest.mark.costly
@pytest.mark.parametrize(("batch", "causal"), [((), False), ((2, 3), True)])
def test_attention(backend, rng, batch, causal):
    q, k, v = (rng.standard_normal((*batch, *s), np.float32) for s in ((40, 8), (50, 8), (50, 12)))
    out = backend.run(attention.configure(m=16, n=16), q, k, v, scale=0.3, causal=causal)
    scores = q @ k.swapaxes(-1, -2) * 0.3
    scores = np.where(np.tri(40, 50), scores, -np.inf) if causal else scores
    assert_allclose(out, softmax(scores) @ v, atol=1e-5)


LAYOUTS = {
    "packed": lambda x: x,
    "transposed": lambda x: np.asfortranarray(x),
    "sliced": lambda x: np.pad(x, ((0, 0), (0, 0), (0, 3)))[..., :-3],
    "broadcast": lambda x: np.broadcast_to(x[0, 0], x.shape),
}


@pytest.mark.costly
@pytest.mark.parametrize("layout", LAYOUTS)
def test_pointwise_over_any_layout(backend, rng, layout):
    x, y = rng.standard_normal((2, 3, 5, 7), np.float32)
    y = LAYOUTS[layout](y)
    assert_array_equal(backend.run(add, x, y), x + y)


@pytest.mark.parametrize("shape", [(), (1,), (0,), (2, 0, 3), (2, 1, 2, 1, 2, 3)])
def test_an_ellipsis_stands_for_any_number_of_axes(backend, rng, shape):
    x = rng.integers(0, 9, shape)
    y = np.array(rng.integers(0, 9, shape[::-1])).T
    assert_array_equal(backend.run_once(add, np.array(x), y), x + y, strict=bool(shape))


@pytest.mark.costly
@pytest.mark.parametrize("with_bias", [False, True])
def test_two_results_and_an_optional_array(backend, rng, with_bias):
    x, (weight, bias) = rng.standard_normal((3, 5, 20)), rng.standard_normal((2, 20))
    y, scale = backend.run(norm.configure(b=4), x, weight, *[bias] * with_bias, eps=0.1)
    assert_allclose(scale, (np.mean(x * x, -1) + 0.1) ** -0.5)
    assert_allclose(y, x * scale[..., None] * weight + bias * with_bias)


def test_out_takes_an_array_or_a_tuple(backend, rng):
    x, weight = rng.standard_normal((3, 8)), np.ones(8)
    y, scale = np.zeros((3, 8), np.float32), np.zeros(3)
    backend.run(norm, x, weight, out=(y, scale), eps=0.0)
    assert_allclose(scale, np.mean(x * x, -1) ** -0.5)
    assert_allclose(y, x * scale[:, None], rtol=1e-6)
    doubled = 2 * x
    backend.run(add, x, x, out=x)
    assert_array_equal(x, doubled)


@pytest.mark.costly
@pytest.mark.parametrize("batch", [(2, 5, 3), (2, 130, 1)])
def test_hidden_axes_become_the_rows_of_a_vector_dot(backend, rng, batch):
    @tw.kernel("b... [k], [k] n, n -> b... n")
    def linear(x, weight, bias):
        return tl.maximum(x @ weight + bias, 0)

    x, weight, bias = (rng.standard_normal(s, np.float32) for s in ((*batch, 9), (9, 20), 20))
    expected = np.maximum(x @ weight + bias, 0)
    assert_allclose(backend.run(linear, x, weight, bias), expected, atol=1e-5)
    assert len(linear.compile(x, weight, bias).config["tiles"]) == 3


@pytest.mark.costly
def test_composition(backend, rng):
    @tw.kernel("b (h [d]) -> (h b)")
    def head_sums(x):
        return tl.trans(tl.sum(x, 2))

    x = rng.integers(0, 9, (5, 48))
    for sizes in ({"h": 3}, {"d": 16}):
        assert_array_equal(backend.run(head_sums, x, **sizes), x.reshape(5, 3, 16).sum(2).T.ravel())
    assert_array_equal(backend.run(head_sums, x[:, :0], h=3, d=0), np.zeros(15))


def test_an_ellipsis_in_brackets_is_one_axis(backend, rng):
    @tw.kernel("(s [r])... -> s...")
    def pool(x):
        return tl.sum(x, 0) / tl.size("r")

    x = rng.standard_normal((6, 12))
    assert_allclose(backend.run(pool, x, r=(2, 3)), x.reshape(3, 2, 4, 3).mean((1, 3)))
    assert_allclose(backend.run_once(pool, x[0], r=2), x[0].reshape(6, 2).mean(1))
    assert backend.run_once(pool, np.array(2.0), r=2) == 2


@pytest.mark.costly
def test_concatenation(backend, rng):
    @tw.kernel("... (d + d) -> ... d")
    def gated(x):
        gate, up = x
        return gate * up

    @tw.kernel("m a, m b -> m (a + b)")
    def join(x, y):
        return x, -y

    @tw.kernel("m [a], m [b] -> m [(a + b)]")
    def running_total(x, y):
        return tl.cumsum(tl.cat(x, y, dim=1), 1)

    x, y = rng.integers(0, 9, (3, 10)), rng.integers(0, 9, (3, 4))
    assert_array_equal(backend.run(gated, x), x[:, :5] * x[:, 5:])
    assert_array_equal(backend.run(join, x, y), np.hstack([x, -y]))
    assert_array_equal(backend.run(running_total, x, y), np.hstack([x, y]).cumsum(1))


def test_numerals_and_a_size_by_keyword(backend, rng):
    @tw.kernel("(m [2]) 1 -> m n 3")
    def differences(x):
        return (x[:, 1] - x[:, 0] + tl.index("n"))[..., None]

    x = rng.integers(0, 9, (10, 1))
    expected = (x[1::2] - x[::2] + np.arange(4))[..., None].repeat(3, 2)
    assert_array_equal(backend.run(differences, x, n=4), expected)


def test_a_repeated_axis_is_a_diagonal(backend, rng):
    x = rng.integers(0, 9, (2, 2, 5, 5))
    kernel = tw.kernel("b... b... n n -> b... n")(lambda x: x * 2)
    assert_array_equal(backend.run(kernel, x), 2 * np.einsum("bbnn->bn", x))


def test_indexing_an_argument_reads_memory(backend, rng):
    @tw.kernel("b... [v], b... -> b...")
    def cross_entropy(logits, target):
        return tl.logsumexp(logits) - logits[target]

    logits, target = rng.standard_normal((2, 3, 70)), rng.integers(0, 70, (2, 3))
    expected = -np.log(np.take_along_axis(softmax(logits), target[..., None], 2))[..., 0]
    assert_allclose(backend.run(cross_entropy.configure(v=16, b=4), logits, target), expected)


def test_rows_that_differ_in_a_choice_of_scalars_still_share_a_tile(backend, rng):
    @tw.kernel("b... [n], b... -> b..., b...")
    def counted(x, count):
        assert count == -1 or 0 <= count < 9
        total = tl.sum(x)
        mean = total / (count if count > 0 else 1) if count > 0 else 0.0
        return mean, count > 2 and mean > 0

    x, count = rng.standard_normal((11, 5)), rng.integers(-1, 9, 11)
    mean, flag = backend.run(counted.configure(b=4), x, count)
    assert_allclose(mean, np.where(count > 0, x.sum(1) / np.maximum(count, 1), 0))
    assert_array_equal(flag, (count > 2) & (x.sum(1) > 0))


def test_control_flow_over_hidden_axes(backend, rng):
    def halve(x):
        return x // 2

    @tw.kernel("... -> ...")
    def repeated(x, *, iterations):
        total = 0
        for iteration in range(iterations):
            total = total + halve(x) if iteration % 2 else total + 1
        return total

    @tw.kernel("... -> ...")
    def bits(x):
        count = 0
        while x > 0:
            x, count = halve(x), count + 1
        return count

    x = rng.integers(0, 99, (3, 4))
    assert_array_equal(backend.run(repeated, x, iterations=5), 3 + 2 * (x // 2))
    assert_array_equal(backend.run(bits, x), np.ceil(np.log2(x + 1)))


def test_sorting_over_hidden_axes(backend, rng):
    x = rng.standard_normal((3, 2, 11), np.float32)
    kernel = tw.kernel("... [n] -> ... [n]")(lambda x: tl.sort(x))
    assert_array_equal(backend.run(kernel, x), np.sort(x))


@pytest.mark.parametrize(
    ("body", "dtypes", "expected"),
    [
        (lambda x, y: tl.sum(x) + tl.sum(y), ("float16", "float16"), "float16"),
        (lambda x, y: tl.sum(x), ("float16", ml_dtypes.bfloat16), "float32"),
        (lambda x, y: tl.sum(x) * 2, ("float16", "int64"), "float16"),
        (lambda x, y: tl.sum(x).to(tl.float32), ("float16", "float16"), "float32"),
        (lambda x, y: tl.cast(tl.sum(x), tl.float16), ("float64", "float64"), "float16"),
        (lambda x, y: tl.sum(x.to(tl.float32)), ("float16", "float16"), "float16"),
        (lambda x, y: tl.argmax(x), ("float16", "float16"), "int64"),
        (lambda x, y: tl.sum(x), ("int8", "float16"), "int32"),
        (lambda x, y: tl.mean(x), ("int8", "int8"), "float32"),
        (lambda x, y: tl.any(x > y), ("float32", "float32"), "bool"),
    ],
)
def test_the_type_of_a_result(body, dtypes, expected):
    kernel, arrays = tw.kernel("[n], [n] ->")(body), [np.ones(3, dtype) for dtype in dtypes]
    assert kernel(*arrays).dtype == expected
    assert kernel(*arrays, out_dtype=tw.float64).dtype == np.float64


def test_keywords_specialise_unless_they_are_numbers(capsys):
    @tw.kernel("n [d] -> n")
    def scaled(x, *, factor, d: tl.constexpr, power: tl.constexpr = 1, negate=False):
        tl.static_print(d, power, negate)
        total = tl.sum(x, 1) ** power * factor
        return -total if negate else total

    x = np.ones((2, 3))
    assert_array_equal(scaled(x, factor=2.0), [6, 6])
    assert_array_equal(scaled(np.ones((5, 3)), factor=0.1), [3 * 0.1] * 5)
    assert_array_equal(scaled(x, factor=1.0, power=2, negate=True), [-9, -9])
    assert_array_equal(scaled(np.ones((2, 4)), factor=2.0), [8, 8])
    assert capsys.readouterr().out.splitlines() == ["3 1 False", "3 2 True", "4 1 False"]


def test_a_flat_axis_is_vectorised_whatever_its_last_factor(backend, rng):
    x, y = rng.standard_normal((2, 16, 5, 3)).astype(np.float16)
    assert_array_equal(backend.run(add, x, y), x + y)
    large = tw.spec((4096, 4096, 3), tw.float16)
    assert "ld.global.b16" not in add.compile(large, large).ptx


@pytest.mark.costly
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_has_wide_accesses(layout):
    x = np.empty((16, 64, 1024), np.float16)
    y = (
        np.empty((16, 64, 1032), np.float16)[..., :1024]
        if layout == "sliced"
        else LAYOUTS[layout](x)
    )
    assert "ld.global.b16" not in add.configure(warps=2).compile(x, y).ptx


def test_short_rows_share_a_program():
    compiled = norm.compile(tw.spec((64, 4096, 32), tw.float16), tw.spec(32, tw.float16))
    assert compiled.config["tiles"]["b"] >= 8


@pytest.mark.costly
@pytest.mark.parametrize("causal", [False, True])
def test_attention_is_one_loop_of_tma_loads(causal):
    q = tw.spec((4, 16, 4096, 64), tw.float16)
    compiled = attention.compile(q, q, q, scale=0.125, causal=causal)
    assert compiled.stages["tile-tiling"].count("scf.for") == 1
    assert "tile.load" not in compiled.stages["tile-schedule"].replace("bulk_load", "")
    assert len(compiled.cubins) == 1


@pytest.mark.costly
def test_sizes_do_not_specialise(capsys):
    @tw.kernel("b... (h [d]) -> b... h")
    def traced(x):
        tl.static_print("traced")
        return tl.sum(x, 1)

    for size in range(1, 40):
        assert_array_equal(traced(np.ones((size, 2, 3 * size)), h=3), np.full((size, 2, 3), size))
    assert capsys.readouterr().out.count("traced") <= 6


def test_slices_of_one_length_pair_up(backend, rng):
    kernel = tw.kernel("b... [n] -> b...")(lambda x: tl.sum(tl.abs(x[1:] - x[:-1])))
    x = rng.integers(0, 9, (3, 40))
    assert_array_equal(backend.run(kernel, x), abs(np.diff(x)).sum(1))


def test_each_value_gets_only_the_hidden_axes_that_it_needs(backend, rng):
    @tw.kernel("a... [n], b... [n] -> a... b... [n]")
    def mixed(x, y):
        carried, total = y, 0
        for _ in range(tl.size("n")):
            carried, total = carried + total, tl.max(x)
        return tl.cumsum(carried, 0)

    x, y = rng.integers(0, 9, (3, 5)), rng.integers(0, 9, (2, 5))
    expected = (y + 4 * x.max(1)[:, None, None]).cumsum(2)
    assert_array_equal(backend.run(mixed, x, y, a=(3,)), expected)
