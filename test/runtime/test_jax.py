"""JAX's arrays, on its default device: the GPU if it has one."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from tilewright import ein


@pytest.fixture
def twice():
    return tw.kernel("... -> ...")(lambda x: x + x)


@pytest.mark.costly
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "float8_e4m3fn"])
def test_results_are_new_jax_arrays(jax, twice, dtype):
    for shape in [(), (0,), (3, 5)]:
        results = [twice(jax.numpy.asarray(np.full(shape, n, dtype))) for n in (1, 2, 3)]
        for result, expected in zip(results, (2, 4, 6), strict=True):
            assert isinstance(result, jax.Array)
            assert (result.shape, result.dtype) == (shape, dtype)
            assert (np.asarray(result).astype(float) == expected).all()


def test_a_result_of_64_bits_keeps_them(jax):
    shifted = tw.kernel("n -> n")(lambda x: x.to(tl.int64) << 40)
    assert np.asarray(shifted(jax.numpy.arange(5))).tolist() == [n << 40 for n in range(5)]


def test_ein_and_fused_functions_give_jax_arrays(jax):
    x = np.arange(15, dtype=np.float32).reshape(3, 5)
    centred = tw.fuse(lambda x: x - x.max(0) - x.sum())
    for _ in range(2):
        results = ein.sum("a [b]", jax.numpy.asarray(x)), centred(jax.numpy.asarray(x))
        assert all(isinstance(result, jax.Array) for result in results)
        np.testing.assert_array_equal(results[0], x.sum(1))
        np.testing.assert_array_equal(results[1], x - x.max(0) - x.sum())


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_array_is_never_overwritten(jax, twice, dtype):
    @tw.fuse
    def increment(x):
        x += 1

    x = jax.numpy.ones(8, dtype)
    result = twice(x)
    for write in (lambda: twice(x, out=x), lambda: twice(x, out=result), lambda: increment(x)):
        with pytest.raises(tw.Error, match="read-only"):
            write()
    assert (x.tolist(), result.tolist()) == ([1] * 8, [2] * 8)


def test_a_concrete_array_is_taken_under_jit(jax, twice):
    x = jax.numpy.ones(8)
    assert jax.jit(lambda y: y + twice(x))(x).tolist() == [3] * 8


def test_a_deleted_array_is_refused(jax, twice):
    (x := jax.numpy.ones(8)).delete()
    with pytest.raises(tw.Error, match="deleted"):
        twice(x)


@pytest.mark.parametrize("is_fused", [False, True])
def test_arguments_and_results_can_be_donated(jax, twice, is_fused):
    function = tw.fuse(lambda x: x + x) if is_fused else twice
    step, x = jax.jit(lambda x: x + 1, donate_argnums=0), jax.numpy.ones(64)
    for expected in (3, 7, 15):
        result = function(x)
        addresses = [array.unsafe_buffer_pointer() for array in (x, result)]
        stepped = step(x), step(result)
        assert [array.unsafe_buffer_pointer() for array in stepped] == addresses
        x = stepped[1]
        assert (x == expected).all()  # A view from the host would keep it from being donated.
