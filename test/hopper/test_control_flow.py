"""Loops and branches written by hand, whose rings must stay in step whatever path is taken."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl

TILES, STEPS, WIDTH = 7, 4, 32


class Product:
    """A kernel in the making, on `TILES` by `STEPS` tiles of `a` and `STEPS` tiles of `b`."""

    def __init__(self, warps, persistent):
        self.rows, self.builder = 16 * warps, tw.Builder()
        self._options = {"warps": warps, "stages": 2, "persistent": persistent}

    def arrays(self):
        a = self.builder.array("a", [TILES * self.rows, STEPS * WIDTH], tw.float16)
        b = self.builder.array("b", [STEPS * WIDTH, WIDTH], tw.float16)
        out = self.builder.array("out", [TILES * self.rows, WIDTH], tw.float16)
        self.count = self.builder.array("count", [1], tw.int32)
        return a.tile((self.rows, WIDTH)), b.tile((WIDTH, WIDTH)), out.tile((self.rows, WIDTH))

    def run(self, backend, rng):
        """The tiles of `out`, the count, and NumPy's product of each pair of tiles."""
        a = rng.integers(-1, 2, (TILES, self.rows, STEPS, WIDTH)).astype(np.float16)
        b = rng.integers(-1, 2, (STEPS, WIDTH, WIDTH)).astype(np.float16)
        out, count = np.zeros((TILES, self.rows, WIDTH), np.float16), np.zeros(1, np.int32)
        kernel = self.builder.kernel.configure(warp_specialize=True, interpret="lowered")
        matrices = a.reshape(-1, STEPS * WIDTH), b.reshape(-1, WIDTH), out.reshape(-1, WIDTH)
        backend.run_once(kernel.configure(**self._options), *matrices, count)
        return out, count[0], np.einsum("imkj,kjn->ikmn", a.astype(int), b.astype(int))


@pytest.fixture(params=[(4, False), (4, True), (8, True)], ids=["one", "alternating", "two"])
def product(request):
    return Product(*request.param)


@pytest.mark.costly
def test_a_loop_over_tiles_keeps_its_order_and_what_stands_before_it(backend, rng, product):
    with product.builder as builder:
        a, b, out = product.arrays()

        def overwrite(i):
            out[program, 0] = builder.loop(0, STEPS, lambda k, t: t + a[i, k] @ b[k, 0], 0.0)

        with builder.grid(2) as (program,):
            tl.atomic_add(product.count[0], 1)
            builder.loop(program, TILES, overwrite, step=2)
    found, count, terms = product.run(backend, rng)
    assert count == 2
    np.testing.assert_array_equal(found[:2], terms.sum(1)[[6, 5]])


def test_a_branch_that_skips_loads(backend, rng, product):
    with product.builder as builder:
        a, b, out = product.arrays()

        def step(k, total):
            return builder.branch((i + k) % 3, lambda: total + a[i, k] @ b[k, 0], lambda: total)

        with builder.grid(TILES) as (i,):
            out[i, 0] = builder.loop(0, STEPS, step, 0.0)
    found, _, terms = product.run(backend, rng)
    is_taken = np.indices((TILES, STEPS, 1, 1)).sum(0) % 3 != 0
    np.testing.assert_array_equal(found, (terms * is_taken).sum(1))


@pytest.mark.costly
def test_an_operand_that_stays_through_an_inner_loop_of_any_length(backend, rng, product):
    with product.builder as builder:
        a, b, out = product.arrays()

        def repeat(k, total):
            held = a[i, k].load()
            return builder.loop(0, (i + k) % 3, lambda _, t: t + held @ b[k, 0], total)

        with builder.grid(TILES) as (i,):
            out[i, 0] = builder.loop(0, STEPS, repeat, 0.0)
    found, _, terms = product.run(backend, rng)
    times = np.indices((TILES, STEPS, 1, 1)).sum(0) % 3
    np.testing.assert_array_equal(found, (terms * times).sum(1))


def test_a_total_that_is_also_needed_as_it_was(backend, rng, product):
    with product.builder as builder:
        a, b, out = product.arrays()
        with builder.grid(TILES) as (i,):
            total, before = builder.loop(
                0, STEPS, lambda k, t: (t[0] + a[i, k] @ b[k, 0], t[0]), (0.0, 0.0)
            )
            out[i, 0] = total - before
    found, _, terms = product.run(backend, rng)
    np.testing.assert_array_equal(found, terms[:, -1])
