"""A result of 512 columns, which is computed once, by two groups that share them."""

import math

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.stages import lowered

WIDE = {"c": 512, "h": 64, "warps": 8, "warp_specialize": True, "interpret": "lowered"}


@tw.kernel("b... h [c], b... [n c], b... -> b... h [c], b... h")
def latent(q, cache, length):
    scores = tl.where(tl.index("n") < length, q @ tl.trans(cache) / 16, -math.inf)
    return tl.softmax(scores, axis=1).to(cache.dtype) @ cache, tl.logsumexp(scores, 1)


@pytest.mark.costly
@pytest.mark.parametrize(
    "options",
    [{"n": 64, "splits": 1}, {"n": 32, "stages": 3, "persistent": True}, {"n": 32, "splits": 2}],
)
def test_a_tile_serves_as_keys_and_as_values(backend, rng, options):
    q, cache = (np.float16(rng.standard_normal((2, rows, 504))) for rows in (70, 140))
    lengths = np.int32([140, 37])
    found, sums = backend.call(latent.configure(**WIDE, **options), q, cache, lengths)
    weights = np.exp(np.float32(q) @ cache.swapaxes(1, 2) / 16)
    weights *= np.arange(140) < lengths[:, None, None]
    np.testing.assert_allclose(found, weights / weights.sum(2, keepdims=True) @ cache, atol=5e-3)
    np.testing.assert_allclose(sums, np.log(weights.sum(2)), atol=5e-3)


@pytest.mark.costly
@pytest.mark.parametrize(("batch", "is_split"), [(64, False), (2, True)])
def test_the_model_counts_what_a_narrower_tile_would_compute_again(batch, is_split):
    q, cache = (tw.spec((batch, rows, 512), tw.float16) for rows in (128, 4096))
    _, remarks = lowered(latent, q, cache, tw.spec((batch,), tw.int32), until="tile-tiling")
    assert not any("this dot is computed" in remark for remark in remarks)
    assert any("split among" in remark for remark in remarks) == is_split


def test_an_axis_with_a_loop_of_its_own_rules_out_splits():
    q = np.zeros((1, 64, 512), np.float16)
    with pytest.raises(tw.Error, match="only if c fits one tile"):
        latent.configure(c=128, splits=2, interpret="lowered")(q, q, np.int32([9]))
