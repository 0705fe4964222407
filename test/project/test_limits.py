"""Input at a limit works, and input past it is refused. Far past it, only a hang would show."""

import re
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from tilewright import ein
from tilewright.core import limits


def run(body):
    tw.kernel("[n] -> [n]")(body)(np.ones(2))


def rank_of_an_array(rank):
    x = np.ones((1,) * rank)
    assert ein.add("..., ... -> ...", x, x).item() == 2


def rank_of_a_tile(rank):
    run(lambda x: x + tl.sum(tl.zeros((1,) * rank, tl.float32)))


def rank_in_the_builder(rank):
    with tw.Builder() as b:
        b.array("x", [None] * rank, tw.int8).store(1)


def elements_of_a_tile(elements):
    run(lambda x: x + tl.sum(tl.arange(0, elements)))


def elements_of_a_view(elements):
    def application(x):
        x += 1

    tw.make(lambda x: x.tile((elements,)), application, [tw.Tensor(1)])(np.ones(2))


def elements_of_a_sort(elements):
    tw.kernel("[n] -> [n]")(lambda x: tl.sort(x))._specialize(np.ones(elements, np.int8))


def bytes_of_a_sort(size):
    tw.kernel("[n] -> [n]")(lambda x: tl.sort(x)).compile(tw.spec(size // 4, tw.float32))


def nested_helpers(depth):
    def nested(x, depth):
        return x if depth == 1 else nested(x + 1, depth - 1)

    run(lambda x: nested(x, depth))


def branching_recursion(depth):
    def both(x, depth):
        return both(x, depth - 1) + both(x, depth - 1) if depth else x

    run(lambda x: both(x, depth))


def nested_in_the_builder(depth):
    @tw.Builder.helper
    def nested(x, depth):
        return x if depth == 1 else nested(x + 1, depth - 1)

    with tw.Builder() as b:
        nested(b.scalar("x", float), depth)


def unrolled_iterations(iterations):
    def body(x):
        for i in range(iterations):
            x += (1, 2)[i % 2]
        return x

    run(body)


def unrolled_statements(count):
    def body(x):
        for _ in tl.static_range(count):
            pass
        return x

    run(body)


def unrolled_ops(count):
    with tw.Builder() as b:
        b.loop(0, count, lambda _, x: x * x, b.scalar("x", float), unroll=True)


def long_expression(length):
    ein.sum("[a]".ljust(length), np.ones(2))


def deep_expression(depth):
    ein.id(f"{'(' * depth}a{')' * depth} -> a", np.ones(2))


CASES = [
    (rank_of_an_array, 16, [17, 64], "16"),
    (rank_of_a_tile, 16, [17, 10**4], "16 axes"),
    (rank_in_the_builder, 16, [17, 10**6], "16 axes"),
    (elements_of_a_tile, 2**18, [2**18 + 1, 2**40], "262,144 elements"),
    (elements_of_a_view, 2**18, [2**18 + 1, 2**40], "262,144 elements"),
    (elements_of_a_sort, 2**18, [2**18 + 1], "limit is 262144"),
    (bytes_of_a_sort, 2**15, [2**18], "bytes of shared memory"),
    (nested_helpers, 64, [65, 10**6], "within 64 calls"),
    (branching_recursion, 10, [11, 60], "2,048 calls"),
    (nested_in_the_builder, 64, [65, 10**6], "64 deep"),
    (unrolled_iterations, 1024, [1025, 10**12], "compile.time"),
    (unrolled_statements, 9000, [20_001, 10**12], "20,000 statements"),
    (unrolled_ops, 100, [50_001, 10**12], "50,000 ops"),
    (long_expression, 1000, [1001, 10**7], "1000 characters"),
    (deep_expression, 16, [17, 400], "16 deep"),
]


@pytest.mark.costly
@pytest.mark.parametrize(("make", "allowed", "too_large", "message"), CASES)
def test_a_limit(make, allowed, too_large, message):
    make(allowed)
    for size in too_large:
        with pytest.raises(tw.Error, match=message):
            make(size)


def test_the_manual_states_each_limit():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    stated = {int(n.replace(",", "")) for n in re.findall(r"(?m)^\|[^|]*\| ([\d,]+) \|", page)}
    assert {value for name, value in vars(limits).items() if name.startswith("MAX_")} <= stated


@pytest.mark.costly
@pytest.mark.parametrize("rank", [7, 16])
def test_small_arrays_of_many_axes_compile(backend, rank):
    x = np.arange(6.0).reshape(2, *[1] * (rank - 2), 3)
    add = tw.kernel("..., ... -> ...")(lambda a, b: a + b)
    np.testing.assert_array_equal(backend.run(add, x, x), 2 * x)
