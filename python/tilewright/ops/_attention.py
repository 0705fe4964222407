"""Attention, as its formula. The compiler makes the flash loops, and their backward.

In the expression, `h...` is the heads that share one head of keys, or no axis at all.
"""

import math
from typing import Any

import tilewright as tw
import tilewright.language as tl
from tilewright.ops._autocast import narrowed
from tilewright.ops._common import (
    Array,
    Tile,
    check_floats,
    check_fraction,
    common_shape,
    expanded,
    seeds,
)
from tilewright.ops._mistakes import explained


@tw.kernel("b... h... m [d], b... [n d], b... [n e], b... h... m [n], b... h... -> b... h... m [e]")
def _attention(
    q: Tile,
    k: Tile,
    v: Tile,
    mask: Tile,
    seed: Tile,
    *,
    scale: float,
    causal: bool,
    p: float | None,
) -> Tile:
    check_floats(q, "query")
    check_floats(v, "value")
    m, n = tl.index("m")[:, None], tl.index("n")
    scores = tl.dot(q, tl.trans(k)) * scale
    if mask is not None:
        assert not mask.dtype.is_integer, "attn_mask must hold bools or floats"
        scores = tl.where(mask, scores, -math.inf) if mask.dtype == tw.bool else scores + mask
    if causal:
        scores = tl.where(m >= n, scores, -math.inf)
    row_max = tl.max(scores, 1)[:, None]
    weights = tl.exp(scores - row_max)
    weights /= tl.sum(weights, 1)[:, None]
    if p is not None:
        is_kept = tl.rand(seed, m.to(tw.int64) * tl.size("n") + n) >= p
        weights = tl.where(is_kept, weights * (1 / (1 - p)), 0)
    # A query whose every score is -inf gives zeros, and gets no gradient.
    return tl.where(row_max == -math.inf, 0, tl.dot(weights.to(v.dtype), v)).to(q.dtype)


@explained
def scaled_dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Array:
    """`softmax(query @ key.mT * scale + attn_mask) @ value`, in memory linear in the lengths.

    A mask of bools keeps the keys where it is true. With `is_causal`, query i sees keys 0 to i.
    """
    check_fraction(dropout_p, "dropout_p")
    if min(query.ndim, key.ndim, value.ndim) < 2 + enable_gqa:
        raise tw.Error(f"query, key and value need at least {2 + enable_gqa} axes")
    query, key, value = narrowed(query, key, value)
    scale = max(query.shape[-1], 1) ** -0.5 if scale is None else float(scale)
    if not query.shape[:-2] == key.shape[:-2] == value.shape[:-2]:
        query, key, value = _with_one_batch(query, key, value, rank=2 + enable_gqa)
    shape = query.shape[:-1]
    mask = attn_mask
    if mask is not None:
        mask = expanded(mask, (*shape, key.shape[-2]), "attn_mask")
    if shape[:-1] == key.shape[:-2]:
        return _attend(query, key, value, mask, scale, is_causal, dropout_p)

    heads, key_heads = query.shape[-3], key.shape[-3]
    if not key_heads or heads % key_heads:
        raise tw.Error(f"{heads} heads of queries cannot share {key_heads} heads of keys")
    # The single queries of a group can be the rows of one tile, which reads the keys once.
    rows = () if shape[-1] == 1 and not is_causal else shape[-1:]
    groups = *shape[:-2], key_heads, heads // key_heads, *rows
    query, mask = (x if x is None else x.reshape(*groups, x.shape[-1]) for x in (query, mask))
    result = _attend(query, key, value, mask, scale, is_causal, dropout_p)
    return result.reshape(*shape, value.shape[-1])


def _attend(q: Array, k: Array, v: Array, mask: Array, scale: float, causal: bool, p: float) -> Any:
    seed, chance = (seeds(q, q.shape[:-2]), float(p)) if p else (None, None)
    return _attention(q, k, v, mask, seed, scale=scale, causal=bool(causal), p=chance)


def _with_one_batch(*arrays: Array, rank: int) -> list[Array]:
    """Broadcast all but their last `rank` axes."""
    batch = common_shape(*(x.shape[:-rank] for x in arrays))
    named = zip(arrays, ("query", "key", "value"), strict=True)
    return [expanded(x, (*batch, *x.shape[-rank:]), name) for x, name in named]
