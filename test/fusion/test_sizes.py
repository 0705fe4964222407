"""Graphs with named sizes: they are fused once, and are right wherever their guards hold."""

import copy
import logging
import math

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.graphs import RandomFamily, compile_kernels, launches, programs
from tilewright import ein, ops

LENGTHS = (6, 10, 14, 22, 2, 1, 0)


def fusions(function):
    return len({program.text for program in programs(function)})


@pytest.fixture(autouse=True)
def _names_are_never_given_up(caplog):
    with caplog.at_level(logging.INFO, "tilewright"):
        yield
    assert not [r for r in caplog.get_records("call") if "these sizes alone" in r.getMessage()]


@pytest.mark.costly
@pytest.mark.parametrize("seed", [0, 1, 5, 6, 7, 8, 9, 10, 12, 13, 14, 15])
def test_a_random_graph_at_several_lengths(backend, seed):
    if backend.is_gpu and seed > 5:
        pytest.skip("each takes several compiles")
    graph = RandomFamily(seed)
    fused = tw.fuse(graph)
    for at, length in enumerate(graph.LENGTHS):
        if at not in graph.refused:
            results = backend.call(fused, *(arrays[at] for arrays in graph.inputs))
            for result, expected in zip(results, graph.expected, strict=True):
                assert result.shape == expected[at].shape
                np.testing.assert_allclose(result, expected[at], rtol=1e-3, atol=1e-4)
        assert length < 2 or fusions(fused) == min(at + 1, 2)


def written(x):
    y = x * 2
    y[1:, ::2] = x[:-1, ::2]
    y.T[0] += 1
    return y


@tw.kernel("m [n] -> m [n]")
def in_order(x):
    return tl.sort(x)


def windows(x, size):
    return np.lib.stride_tricks.sliding_window_view(x, size, axis=0)


CASES = {
    "a mean": (lambda x: tl.mean(x, 0), lambda x: x.sum(0) / len(x)),
    "its length as a number": (lambda x: x * x.shape[0] + x.shape[0] // 2, None),
    "its length as a result": (lambda x: x.shape[0] * 3 + 1, None),
    "halves": (lambda x: x[: x.shape[0] // 2] - x[(x.shape[0] + 1) // 2 :], None),
    "an argmax": (lambda x: tl.argmax(x, 0), lambda x: x.argmax(0)),
    "differences": (lambda x: x[1:] - x[:-1], None),
    "a flipped square": (
        lambda x: (x @ x.T)[::-1, 1:].T.reshape(math.prod(x[1:].shape) // 4 * x.shape[0]),
        None,
    ),
    "a mask": (
        lambda x: tl.where(tl.arange(x.shape[0])[::-1, None] > 2, x, 0),
        lambda x: np.where(np.arange(len(x))[::-1, None] > 2, x, 0),
    ),
    "a write": (written, None),
    "a rearrangement": (
        lambda x: ein.rearrange("(a b) c -> (b c) a", x, b=2) + 1,
        lambda x: x.reshape(len(x) // 2, 8).T + 1,
    ),
    "a concatenation": (
        lambda x: ein.rearrange("a c, b c -> (a + b) c", x, x[:1]) * 2,
        lambda x: np.concatenate([x, x[:1]]) * 2,
    ),
    "a launch of its own": (lambda x: in_order(x.T * 2) + 1, lambda x: np.sort(x.T * 2) + 1),
    "an op": (
        lambda x: ops.softmax(x * 2, 0) + 1,
        lambda x: np.exp(x * 2) / np.exp(x * 2).sum(0) + 1,
    ),
}


@pytest.mark.costly
@pytest.mark.parametrize("name", CASES)
def test_a_second_length_is_the_last_to_be_fused(backend, rng, name):
    function, reference = CASES[name]
    fused = tw.fuse(function)
    for length in LENGTHS:
        if (name, length) in (("a rearrangement", 1), ("an argmax", 0)):  # NumPy refuses these.
            continue
        x = rng.random((length, 4), np.float32)
        with np.errstate(invalid="ignore"):
            expected = (reference or function)(x)
        np.testing.assert_allclose(backend.call(fused, x), expected, rtol=1e-5, atol=1e-6)
        if length == 22:
            assert fusions(fused) == 2
            assert len(launches(fused, x)) == len(launches(tw.fuse(function), x))


def test_sizes_that_must_agree_get_one_name(backend, rng):
    def step(cache, new, weights):
        return tl.cat(cache, new, dim=0) * weights

    fused = tw.fuse(step)
    for n in (3, 5, 6, 40):
        cache, new, weights = rng.random((50, 4))[:n], rng.random((1, 4)), rng.random((n + 1, 1))
        expected = np.concatenate([cache, new]) * weights
        np.testing.assert_allclose(backend.call(fused, cache, new, weights), expected)
    assert fusions(fused) == 2
    with pytest.raises(tw.Error, match=r"\[41, 4\] and \[43, 1\]"):
        fused.unfused(cache, new, rng.random((43, 1)))


USES = {
    "a comparison": lambda n: 3 if n > 9 else 4,
    "an equality": lambda n: 3 if n == 12 else 4,
    "a remainder": lambda n: 3 if n % 3 else 4,
    "a key": lambda n: {8: 1, 12: 2}.get(n, 3),
    "a text": lambda n: len(f"{n}") + len(str(n)),
    "a loop": lambda n: sum(range(n)),
    "a root": lambda n: math.sqrt(n) + n**-0.5 + 1 / n,
    "NumPy": lambda n: float(np.arange(n).sum() + np.log(n)),
    "a copy": lambda n: copy.deepcopy(n) + copy.copy(n),
    "a type test": lambda n: 3 if isinstance(n, int) else 4,
    "an exact type": lambda n: 3 if type(n) is int else 4,
    "bits": lambda n: (n & 6) + (n >> 1) + (1 << n) + n.bit_length() + ~n,
    "a minimum": lambda n: min(n, 10) * max(2 * n, 17) - abs(9 - n) + divmod(50, n)[1],
}


@pytest.mark.costly
@pytest.mark.parametrize("name", USES)
def test_python_sees_a_length_as_an_integer(name):
    use = USES[name]
    fused = tw.fuse(lambda x: x + use(x.shape[0]))
    for n in (6, 7, 8, 12, 13, 9):
        np.testing.assert_allclose(fused(np.zeros(n)), np.full(n, use(n)))


def test_a_length_that_is_kept_is_that_of_its_call():
    fused = tw.fuse(lambda x: (x + 1, slice(x.shape[0]), {"shape": x.shape}))
    for n in (3, 4, 5):
        assert fused(np.zeros(n))[1:] == (slice(n), {"shape": (n,)})


def test_a_size_of_another_class_fuses_again():
    @tw.fuse
    def normalize(x):
        return x / tl.sum(x, 1, keep_dims=True)

    def count(n):
        return len(launches(normalize, tw.spec((8, n), tw.float32)))

    assert [*map(count, (100, 200, 300, 9000))] == [1] * 4
    assert fusions(normalize) == 2
    assert [*map(count, (10**5, 10**6, 400))] == [2, 2, 1]
    assert fusions(normalize) == 3


def test_a_kernel_that_takes_a_size_as_a_number_compiles():
    fused = tw.fuse(lambda x: tl.sum(x[::-1] * tl.arange(x.shape[0])[::-1, None], 1) / x.numel)
    for n in (5, 7):
        text = fused(tw.spec((n, 4), tw.float32), graph=True)
    assert '"tile.extent"() {size = "4*s0"}' in text
    (kernel,) = compile_kernels(programs(fused)[1])
    assert "div.full.f32" in kernel.stages["ptx"] or "div.rn.f32" in kernel.stages["ptx"]
