"""Writes in a fused function, through views and to several arguments, against plain NumPy."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.arrays import clone
from support.graphs import check_kernels, compile_kernels, launches, programs
from tilewright import ein


def assert_as_unfused(backend, function, *arrays):
    copies = clone(arrays)
    expected, found = function(*copies), backend.call(tw.fuse(function), *arrays)
    for pair in zip((*found, *arrays), (*expected, *copies), strict=True):
        np.testing.assert_array_equal(*pair)


def row_of_an_intermediate(x):
    y = x * 2
    row = y[0]
    row += 1
    return y, row


def write_after_a_view(x):
    row, flat, swapped, kept = x[1], x.reshape(-1), x.T, +x[1]
    x += 1
    return row * 1, flat * 1, swapped * 1, kept


def views_of_views(x):
    inner = x[1:].T[::-2, None]
    other = x[2]
    inner *= 3
    return (other + 0,)


def assignments(x):
    x[0] += x[2]
    x[:, 1] = 7
    x[1:, 2:4] = x[:-1, 3:]
    x[-1, -1] -= 2
    x[2:2] = 9
    return (x + 1,)


def reshapes_that_may_copy(x):
    by_rows, by_columns, part = x.reshape(-1), x.T.reshape(-1), x[:, :4].reshape(3, 2, 2)
    by_rows += 1
    by_columns[::2] += 10
    part[:, 1] *= 2
    return by_rows * 1, by_columns * 1


def indexing_by_an_array_copies(x):
    picked = x[np.array([2, 0])]
    picked += 1
    x *= 2
    return (picked,)


def arithmetic_copies(x):
    results = x * 1, x + 0, x - 0, x / 1, x**1, abs(x), x[0] * 1
    x += 5
    return results


@pytest.mark.costly
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    "function",
    [
        row_of_an_intermediate,
        write_after_a_view,
        views_of_views,
        assignments,
        reshapes_that_may_copy,
        indexing_by_an_array_copies,
        arithmetic_copies,
    ],
)
def test_a_view_shares_its_memory(backend, function, order):
    x = np.arange(15, dtype=np.float32).reshape(3, 5)
    assert_as_unfused(backend, function, x.copy(order))


def test_an_element_is_a_copy_in_numpy_and_a_view_in_pytorch():
    torch = pytest.importorskip("torch")

    def swap(x):
        x[0], x[1] = x[1], x[0]

    for make in (np.arange, torch.arange):
        found, expected = make(3), make(3)
        tw.fuse(swap)(found), swap(expected)
        assert found.tolist() == expected.tolist()


def test_the_languages_functions_copy_where_numpys_do():
    @tw.fuse
    def function(x):
        total = tl.sum(x)
        copies = tl.full((2,), total), tl.cat(x, x[:0]), ein.id("a -> a", x), tl.floor(x)
        copies += tl.sum(x[None], 0), tl.max(x, ()), tl.where(True, x, 0), tl.cumsum(x[None], 0)[0]
        repeated = tl.broadcast_to(x, (2, 3))
        x += 1
        total += 1
        return repeated, *copies

    repeated, full, *others = function(np.arange(3))
    assert (repeated.tolist(), full.tolist()) == ([[1, 2, 3]] * 2, [3, 3])
    assert [other.tolist() for other in others] == [[0, 1, 2]] * len(others)


@pytest.mark.costly
def test_a_kernel_writes_a_view(backend):
    @tw.fuse
    def function(x):
        ein.add("a, a", x[0], x[1], out=x[2])
        ein.sort("[a]", -x[:, 0], out=x[:, 1])

    x = np.arange(9.0).reshape(3, 3)
    backend.call(function, x)
    np.testing.assert_array_equal(x, [[0, -3, 2], [3, -3, 5], [3, 0, 7]])


@tw.kernel("..., ..., ... -> ..., ...")
def momentum_step(weight, momentum, gradient):
    momentum = 0.5 * momentum + gradient
    return weight - 0.25 * momentum, momentum


@tw.kernel("m [n], m [n] -> m [n], m [n]")
def add_and_center(x, residual):
    total = x + residual
    return total - tl.max(total, 1, keep_dims=True), total


def by_a_kernel(a, b, c):
    momentum_step(a, b, c, out=(a, b))
    return ()


def with_a_reduction(a, b, c):
    add_and_center(a, b, out=(a, b))
    return ()


def by_operators(a, b, c):
    b *= 0.5
    b += c
    a -= 0.25 * b
    return ()


def independently(a, b, c):
    a += c
    b *= c
    return (c * 2,)


def exchanging(a, b, c):
    a[...], b[...] = +b, +a
    return ()


@pytest.mark.costly
@pytest.mark.parametrize(
    "function", [by_a_kernel, with_a_reduction, by_operators, independently, exchanging]
)
def test_several_updates_take_one_launch(backend, rng, function):
    arrays = [*rng.integers(-8, 8, (3, 7, 33)).astype(np.float32)]
    fused = tw.fuse(function)
    assert len(launches(fused, *arrays)) == 1
    if not backend.is_gpu:
        check_kernels(*programs(fused), rng)
    assert_as_unfused(backend, function, *arrays)


def reversing(a, b):
    a += a[::-1] * 1
    b += a
    return ()


def transposing(a, b):
    a[...], b[...] = b.T * 2, a.T * 2
    return ()


def multiplying(a, b):
    a[...] = a @ b
    return ()


def read_later(a, b):
    old = +a
    a += 1
    return (old.reshape(-1)[1:] * 2, b @ old)


def read_by_a_launch(a, b):
    new = a + 1
    ordered = ein.sort("i [j]", a)
    a[...] = new
    return (ordered,)


def gathering(a, b):
    a += a[np.array([4, 3, 2, 1, 0])]
    return ()


@pytest.mark.parametrize(
    "function", [reversing, transposing, multiplying, read_later, read_by_a_launch, gathering]
)
def test_an_update_waits_for_what_reads_the_old_contents(backend, rng, function):
    assert_as_unfused(backend, function, *rng.integers(-8, 8, (2, 5, 5)).astype(np.float32))


@pytest.mark.costly
def test_updates_of_long_rows_compile():
    fused, array = tw.fuse(with_a_reduction), tw.spec((256, 2**20), "float32")
    assert len(launches(fused, array, array, array)) == 2
    assert all(compiled.ptx for compiled in compile_kernels(*programs(fused)))
