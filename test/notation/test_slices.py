"""Slices of an axis, returned or paired as an axis of their own."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl


def latent(p, kv):
    return tl.dot(p, kv[:, :512])


@pytest.mark.costly
@pytest.mark.parametrize("width", ["576", "d"])
def test_a_slice_may_be_returned_under_its_length(backend, rng, width):
    kernel = tw.kernel(f"h [n], [n {width}] -> h [512]")(latent)
    p, kv = rng.standard_normal((3, 20), np.float32), rng.standard_normal((20, 576), np.float32)
    np.testing.assert_allclose(backend.run(kernel, p, kv), p @ kv[:, :512], atol=1e-4)


@pytest.mark.costly
@pytest.mark.parametrize(
    ("expression", "body"),
    [
        ("b... [576] -> b... [64]", lambda x: x[512:]),
        ("b... [576] -> b... [288]", lambda x: x[::2] + x[1::2]),
        ("b... [576] -> b... [100]", lambda x: x[:100] * x[-100:]),
        ("b... [d] -> b... [200]", lambda x: x[100:300]),
    ],
)
def test_other_slices(backend, rng, expression, body):
    x = rng.standard_normal((3, 576), np.float32)
    np.testing.assert_array_equal(backend.run(tw.kernel(expression)(body), x), [*map(body, x)])


def test_a_slice_that_comes_out_short_is_refused():
    kernel = tw.kernel("h [n], [n d] -> h [512]")(latent)
    with pytest.raises(tw.Error, match="512"):
        kernel(np.ones((3, 20)), np.ones((20, 500)))
