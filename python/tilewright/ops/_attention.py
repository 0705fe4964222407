"""Attention, as its formula. The compiler makes the flash loops.

In the expressions, `h...` is the heads that share one head of keys, or no axis at all.
"""

import math
from typing import Any, TypeAlias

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
    wants_gradient,
    wide,
)
from tilewright.ops._mistakes import explained
from tilewright.ops._reductions import sum

Chance: TypeAlias = float | None

_INPUTS = "b... h... m [d], b... [n d], b... [n e], b... h... m [n], b... h..."
_SAVED = "b... h... m [e], b... h... m [e], b... h... m"


def _masked(scores: Tile, mask: Tile) -> Tile:
    if mask is None:
        return scores
    assert not mask.dtype.is_integer, "attn_mask must hold bools or floats"
    return tl.where(mask, scores, -math.inf) if mask.dtype == tw.bool else scores + mask


def _dropped(x: Tile, seed: Tile, m: Tile, n: Tile, p: float | None) -> Tile:
    """Dropout on weights, or their gradients, at the coordinates `m` and `n` of a seed's head."""
    if p is None:
        return x
    is_kept = tl.rand(seed, m.to(tw.int64) * tl.size("n") + n) >= p
    return tl.where(is_kept, x * (1 / (1 - p)), 0)


def _forward(
    q: Tile, k: Tile, v: Tile, mask: Tile, seed: Tile, *, scale: float, causal: bool, p: Chance
) -> tuple[Tile, Tile]:
    """Also each query's log-sum-exp, from which the backward pass gets the weights again."""
    check_floats(q, "query")
    check_floats(v, "value")
    m, n = tl.index("m")[:, None], tl.index("n")
    scores = _masked(tl.dot(q, tl.trans(k)) * scale, mask)
    if causal:
        scores = tl.where(m >= n, scores, -math.inf)
    row_max = tl.max(scores, 1)
    weights = tl.exp(scores - row_max[:, None])
    total = tl.sum(weights, 1)
    out = tl.dot(_dropped(weights / total[:, None], seed, m, n, p).to(v.dtype), v)
    # A query whose every score is -inf gives zeros, and gets no gradient.
    out = tl.where(row_max[:, None] == -math.inf, 0, out)
    normalizer = tl.where(row_max == -math.inf, math.inf, row_max + tl.log(total))
    return out.to(q.dtype), normalizer.to(scores.dtype)


@tw.kernel(f"{_INPUTS} -> b... h... m [e], b... h... m")
def _attention(
    q: Tile, k: Tile, v: Tile, mask: Tile, seed: Tile, *, scale: float, causal: bool, p: Chance
) -> tuple[Tile, Tile]:
    return _forward(q, k, v, mask, seed, scale=scale, causal=causal, p=p)


@tw.kernel(f"{_INPUTS} -> b... h... m [e]")
def _inference(
    q: Tile, k: Tile, v: Tile, mask: Tile, seed: Tile, *, scale: float, causal: bool, p: Chance
) -> Tile:
    return _forward(q, k, v, mask, seed, scale=scale, causal=causal, p=p)[0]


def _pull(
    q: Tile,
    k: Tile,
    v: Tile,
    mask: Tile,
    seed: Tile,
    grad: Tile,
    y: Tile,
    normalizer: Tile,
    *,
    scale: float,
    causal: bool,
    p: Chance,
) -> tuple[Tile, Tile]:
    """The gradient of the scores, and each query's mean gradient of its weights."""
    m, n, mean = tl.index("m")[:, None], tl.index("n"), tl.sum(wide(grad) * y, 1)
    weights = tl.exp(_masked(tl.dot(q, tl.trans(k)) * scale, mask) - normalizer[:, None])
    pull = weights * (_dropped(tl.dot(grad, tl.trans(v)), seed, m, n, p) - mean[:, None])
    return tl.where(m >= n, pull, 0) if causal else pull, mean


@tw.kernel(f"{_INPUTS}, {_SAVED} -> b... h... m [d], b... h... m")
def _query_gradient(
    q: Tile, k: Tile, *rest: Tile, scale: float, causal: bool, p: Chance
) -> tuple[Tile, Tile]:
    pull, mean = _pull(q, k, *rest, scale=scale, causal=causal, p=p)
    return (tl.dot(pull.to(k.dtype), k) * scale).to(q.dtype), mean.to(mean.dtype)


@tw.kernel(f"{_INPUTS}, {_SAVED} -> b... h... m [n]")
def _mask_gradient(*arrays: Tile, scale: float, causal: bool, p: Chance) -> Tile:
    return _pull(*arrays, scale=scale, causal=causal, p=p)[0]


@tw.kernel(
    "b... h... [m d], b... n [d], b... n [e], b... h... [m] n, b... h..., b... h... [m e],"
    " b... h... [m], b... h... [m] -> b... h... n [d], b... h... n [e]"
)
def _key_gradients(
    q: Tile,
    k: Tile,
    v: Tile,
    mask: Tile,
    seed: Tile,
    grad: Tile,
    mean: Tile,
    normalizer: Tile,
    *,
    scale: float,
    causal: bool,
    p: Chance,
) -> tuple[Tile, Tile]:
    """Those of the keys and of the values, from each head of queries."""
    m, n = tl.index("m"), tl.index("n")[:, None]
    scores = _masked(tl.dot(k, tl.trans(q)) * scale, mask if mask is None else tl.trans(mask))
    weights = tl.exp(scores - normalizer)
    pull = weights * (_dropped(tl.dot(v, tl.trans(grad)), seed, m, n, p) - mean)
    weights = _dropped(weights, seed, m, n, p)
    if causal:
        weights, pull = tl.where(m >= n, weights, 0), tl.where(m >= n, pull, 0)
    return tl.dot(pull.to(q.dtype), q) * scale, tl.dot(weights.to(grad.dtype), grad)


@tw.kernel(
    "b... h... m [e], b... h... m [d], b... [n d], b... h... m [n], b... h... m -> b... h... m [e]"
)
def _renormalized(
    grad: Tile, q: Tile, k: Tile, mask: Tile, normalizer: Tile, *, scale: float, causal: bool
) -> Tile:
    """`grad` over the sum of each query's weights, as the backward pass gets them.

    That is not 1 if a mask of -1e9 covers every key, as the log-sum-exp then rounds to the maximum.
    """
    weights = tl.exp(tl.dot(q, tl.trans(k)) * scale + mask - normalizer[:, None])
    if causal:
        weights = tl.where(tl.index("m")[:, None] >= tl.index("n"), weights, 0)
    total = tl.sum(weights, 1)
    return (grad / tl.where(total == 0, 1, total)[:, None]).to(grad.dtype)


@_attention.backward
def _(grad: Array, _: Array, *inputs: Array, result: Any, p: Chance, **options: Any) -> Any:
    (q, k, _, mask, _), (out, normalizer), to_mask = inputs, result, None
    if mask is not None and mask.is_floating_point():
        grad = _renormalized(grad, q, k, mask, normalizer, **options)
    options["p"] = p
    if mask is not None and mask.requires_grad:
        to_mask = _mask_gradient(*inputs, grad, out, normalizer, **options, out_dtype=mask.dtype)
    to_q, mean = _query_gradient(*inputs, grad, out, normalizer, **options)
    is_grouped = q.ndim > k.ndim
    dtype = (mean if is_grouped else k).dtype
    by_head = _key_gradients(*inputs, grad, mean, normalizer, **options, out_dtype=dtype)
    return to_q, *(sum(x, -3, dtype=k.dtype) if is_grouped else x for x in by_head), to_mask, None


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
    options = {"scale": scale, "causal": bool(causal), "p": chance}
    if wants_gradient(q, k, v, mask):
        return _attention(q, k, v, mask, seed, **options)[0]
    return _inference(q, k, v, mask, seed, **options)


def _with_one_batch(*arrays: Array, rank: int) -> list[Array]:
    """Broadcast all but their last `rank` axes."""
    batch = common_shape(*(x.shape[:-rank] for x in arrays))
    named = zip(arrays, ("query", "key", "value"), strict=True)
    return [expanded(x, (*batch, *x.shape[-rank:]), name) for x, name in named]
