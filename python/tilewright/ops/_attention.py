"""Attention, as its formula. The compiler makes the flash loops.

In the expressions, `h...` is the heads that share one head of keys, or no axis at all.
"""

import math
from typing import Any

import tilewright as tw
import tilewright.language as tl
from tilewright.ops._common import Array, Tile, common_shape, expanded, wide
from tilewright.ops._reductions import sum

_INPUTS = "b... h... m [d], b... [n d], b... [n e], b... h... m [n]"


def _masked(scores: Tile, mask: Tile) -> Tile:
    if mask is None:
        return scores
    return tl.where(mask, scores, -math.inf) if mask.dtype == tw.bool else scores + mask


@tw.kernel(f"{_INPUTS} -> b... h... m [e], b... h... m")
def _attention(
    q: Tile, k: Tile, v: Tile, mask: Tile, *, scale: float, causal: bool
) -> tuple[Tile, Tile]:
    """Also each query's log-sum-exp, from which the backward pass gets the weights again."""
    scores = _masked(tl.dot(q, tl.trans(k)) * scale, mask)
    if causal:
        scores = tl.where(tl.index("m")[:, None] >= tl.index("n"), scores, -math.inf)
    peak = tl.max(scores, 1)
    weights = tl.exp(scores - peak[:, None])
    total = tl.sum(weights, 1)
    out, normalizer = tl.dot((weights / total[:, None]).to(v.dtype), v), peak + tl.log(total)
    if mask is not None:  # A query that may see no key gives zeros, and gets no gradient.
        out = tl.where(peak[:, None] == -math.inf, 0, out)
        normalizer = tl.where(peak == -math.inf, math.inf, normalizer)
    return out.to(q.dtype), normalizer.to(scores.dtype)


@tw.kernel(
    f"{_INPUTS}, b... h... m [e], b... h... m [e], b... h... m -> b... h... m [d], b... h... m"
)
def _query_gradient(
    q: Tile,
    k: Tile,
    v: Tile,
    mask: Tile,
    grad: Tile,
    y: Tile,
    normalizer: Tile,
    *,
    scale: float,
    causal: bool,
) -> tuple[Tile, Tile]:
    """Also each query's mean gradient of its weights."""
    mean = tl.sum(wide(grad) * y, 1)
    weights = tl.exp(_masked(tl.dot(q, tl.trans(k)) * scale, mask) - normalizer[:, None])
    pull = weights * (tl.dot(grad, tl.trans(v)) - mean[:, None])
    if causal:
        pull = tl.where(tl.index("m")[:, None] >= tl.index("n"), pull, 0)
    return (tl.dot(pull.to(k.dtype), k) * scale).to(q.dtype), mean.to(mean.dtype)


@tw.kernel(
    "b... h... [m d], b... n [d], b... n [e], b... h... [m] n, b... h... [m e], b... h... [m],"
    " b... h... [m] -> b... h... n [d], b... h... n [e]"
)
def _key_gradients(
    q: Tile,
    k: Tile,
    v: Tile,
    mask: Tile,
    grad: Tile,
    mean: Tile,
    normalizer: Tile,
    *,
    scale: float,
    causal: bool,
) -> tuple[Tile, Tile]:
    """Those of the keys and of the values, from each head of queries."""
    scores = _masked(tl.dot(k, tl.trans(q)) * scale, mask if mask is None else tl.trans(mask))
    weights = tl.exp(scores - normalizer)
    pull = weights * (tl.dot(v, tl.trans(grad)) - mean)
    if causal:
        is_seen = tl.index("m") >= tl.index("n")[:, None]
        weights, pull = tl.where(is_seen, weights, 0), tl.where(is_seen, pull, 0)
    return tl.dot(pull.to(q.dtype), q) * scale, tl.dot(weights.to(grad.dtype), grad)


@_attention.backward
def _(
    grad: Array, _: Array, q: Array, k: Array, v: Array, mask: Array, result: Any, **options: Any
) -> tuple[Array, ...]:
    out, normalizer = result
    to_q, mean = _query_gradient(q, k, v, mask, grad, out, normalizer, **options)
    if q.ndim == k.ndim:
        return to_q, *_key_gradients(
            q, k, v, mask, grad, mean, normalizer, **options, out_dtype=k.dtype
        )
    by_head = _key_gradients(q, k, v, mask, grad, mean, normalizer, **options, out_dtype=mean.dtype)
    return to_q, *(sum(each, -3, dtype=k.dtype) for each in by_head)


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
    if dropout_p:
        raise tw.Error("attention has no dropout", remedy="pass dropout_p=0")
    if min(query.ndim, key.ndim, value.ndim) < 2 + enable_gqa:
        raise tw.Error(f"query, key and value need at least {2 + enable_gqa} axes")
    scale = max(query.shape[-1], 1) ** -0.5 if scale is None else float(scale)
    if not query.shape[:-2] == key.shape[:-2] == value.shape[:-2]:
        query, key, value = _with_one_batch(query, key, value, rank=2 + enable_gqa)
    shape = query.shape[:-1]
    mask = expanded(attn_mask, (*shape, key.shape[-2]), "attn_mask")
    if shape[:-1] == key.shape[:-2]:
        return _attention(query, key, value, mask, scale=scale, causal=is_causal)[0]

    heads, key_heads = query.shape[-3], key.shape[-3]
    if not key_heads or heads % key_heads:
        raise tw.Error(f"{heads} heads of queries cannot share {key_heads} heads of keys")
    # The single queries of a group can be the rows of one tile, which reads the keys once.
    rows = () if shape[-1] == 1 and not is_causal else shape[-1:]
    groups = *shape[:-2], key_heads, heads // key_heads, *rows
    query, mask = (x if x is None else x.reshape(*groups, x.shape[-1]) for x in (query, mask))
    result = _attention(query, key, value, mask, scale=scale, causal=is_causal)[0]
    return result.reshape(*shape, value.shape[-1])


def _with_one_batch(*arrays: Array, rank: int) -> list[Array]:
    """Broadcast all but their last `rank` axes."""
    batch = common_shape(*(x.shape[:-rank] for x in arrays))
    named = zip(arrays, ("query", "key", "value"), strict=True)
    return [expanded(x, (*batch, *x.shape[-rank:]), name) for x, name in named]
