"""A slice of the random kernels. `support/fuzz.py` says how to run more, and shrinks failures."""

import random

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.expressions import random_view
from support.fuzz import random_case
from support.views import OUT_OF_BOUNDS, PADDING


@pytest.mark.costly
@pytest.mark.parametrize("seed", range(40))
def test_a_random_kernel(backend, seed):
    case = random_case(seed)
    print(case)
    case.check(backend)


@pytest.mark.costly
@pytest.mark.parametrize("seed", [1, 4, 6, 7, 9, 13])
def test_a_random_loop_of_dots_with_warp_specialisation(backend, seed):
    case = random_case(seed, "dots")
    print(case)
    case.check(backend)
    assert "refused" not in case.kind


@pytest.mark.costly
@pytest.mark.parametrize("seed", range(15))
def test_a_random_view_loads_what_numpy_says(backend, seed):
    choose = random.Random(seed)
    shape = tuple(choose.randint(2, 7) for _ in range(choose.randint(1, 3)))
    steps, model = random_view(choose, shape, 5)
    with tw.Builder() as b:
        x = b.array("x", [None] * len(shape), tw.int32, other=PADDING)
        out = b.array("out", [None], tw.int32).tile([24])
        with b.grid(*out.shape) as (i,):
            elements = eval(f"x{steps}", {"x": x}).flatten().tile([24])[i].load()
            out[i].store(tl.fill(elements, OUT_OF_BOUNDS))
    x = np.asfortranarray(np.arange(np.prod(shape), dtype=np.int32).reshape(shape))
    backend.run(b.kernel, x, out := np.zeros(model.elements.size, np.int32))
    np.testing.assert_array_equal(out, model.elements.reshape(-1), steps)


@pytest.mark.costly
@pytest.mark.parametrize("axis", [0, 1])
def test_a_gather_that_lengthens_an_axis_compiles(backend, rng, axis):
    """A random kernel found that Triton refuses this as it stands."""
    x = rng.integers(0, 99, (4, 4), np.int32)
    at = rng.integers(0, 4, (4, 16) if axis else (64, 4), np.int32)
    with tw.Builder() as b:
        source, indices = b.array("x", x.shape, tw.int32), b.array("at", at.shape, tw.int32)
        b.array("out", at.shape, tw.int32).store(tl.gather(source.load(), indices.load(), axis))
    backend.run(b.kernel, x, at, out := np.zeros_like(at))
    np.testing.assert_array_equal(out, np.take_along_axis(x, at, axis))
    assert b.kernel.compile(x, at, out).cubin
