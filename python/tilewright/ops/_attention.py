"""Attention, as its formula. The compiler makes the flash loops, and their backward.

In the expression, `h...` is the heads that share one head of keys, or no axis at all.
"""

import math
from collections.abc import Sequence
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
    pytorch,
)
from tilewright.ops._mistakes import explained
from tilewright.ops._seeds import seeds


def _scrambled(bits: Tile) -> Tile:
    """Each bit changes each of the high ones, half of the time. The numbers are MurmurHash3's."""
    bits = (bits ^ bits >> 16) * 0x85EBCA6B
    return (bits ^ bits >> 13) * 0xC2B2AE35


def _draws(seed: Tile, m: Tile, n: Tile) -> Tile:
    """31 random bits for each weight. Philox would take longer than all the rest of the loop."""
    low, high = seed.to(tw.uint32), (seed >> 32).to(tw.uint32)
    return _scrambled(_scrambled(m.to(tw.uint32) + low) ^ _scrambled(n.to(tw.uint32) + high)) >> 1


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
    precision: str | None = None,
) -> Tile:
    check_floats(q, "query")
    check_floats(v, "value")
    m, n = tl.index("m")[:, None], tl.index("n")
    scores = tl.dot(q, tl.trans(k), input_precision=precision) * scale
    if mask is not None:
        assert not mask.dtype.is_integer, "attn_mask must hold bools or floats"
        scores = tl.where(mask, scores, -math.inf) if mask.dtype == tw.bool else scores + mask
    if causal:
        scores = tl.where(m >= n, scores, -math.inf)
    row_max = tl.max(scores, 1)[:, None]
    weights = tl.exp(scores - row_max)
    weights /= tl.sum(weights, 1)[:, None]
    if p is not None:
        is_kept = _draws(seed, m, n) >= tl.cast(p * 2**31, tw.uint32)
        weights = tl.where(is_kept, weights * (1 / (1 - p)), 0)
    total = tl.dot(weights.to(v.dtype), v, input_precision=precision)
    # A query whose every score is -inf gives zeros, and gets no gradient.
    return tl.where(row_max == -math.inf, 0, total).to(q.dtype)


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
    return attend(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)


def attend(
    query: Array,
    key: Array,
    value: Array,
    mask: Array,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
    *,
    order: Sequence[int] | None = None,
    precision: str | None = None,
) -> Array:
    """The axes of a tensor that it gives lie in memory in `order`."""
    check_fraction(dropout_p, "dropout_p")
    if min(query.ndim, key.ndim, value.ndim) < 2 + enable_gqa:
        raise tw.Error(f"query, key and value need at least {2 + enable_gqa} axes")
    query, key, value = narrowed(query, key, value)
    scale = max(query.shape[-1], 1) ** -0.5 if scale is None else float(scale)
    if not query.shape[:-2] == key.shape[:-2] == value.shape[:-2]:
        query, key, value = _with_one_batch(query, key, value, rank=2 + enable_gqa)
    shape = query.shape[:-1]
    if mask is not None:
        mask = expanded(mask, (*shape, key.shape[-2]), "attn_mask")
    options = {"scale": scale, "causal": bool(is_causal), "precision": precision}
    if shape[:-1] == key.shape[:-2]:
        return _attend(query, key, value, mask, dropout_p, order, options)

    heads, key_heads = query.shape[-3], key.shape[-3]
    if not key_heads or heads % key_heads:
        raise tw.Error(f"{heads} heads of queries cannot share {key_heads} heads of keys")
    # The single queries of a group can be the rows of one tile, which reads the keys once.
    rows = () if shape[-1] == 1 and not is_causal else shape[-1:]
    groups = *shape[:-2], key_heads, heads // key_heads, *rows
    query, mask = (x if x is None else x.reshape(*groups, x.shape[-1]) for x in (query, mask))
    order = with_groups(order) if order and rows else None
    result = _attend(query, key, value, mask, dropout_p, order, options)
    return result.reshape(*shape, value.shape[-1])


def with_groups(order: Sequence[int]) -> list[int]:
    """An order of the axes of a result, once its heads are split in two."""
    at = len(order) - 3
    return [new for old in order for new in ([at, at + 1] if old == at else [old + (old > at)])]


def _attend(
    q: Array, k: Array, v: Array, mask: Array, p: float, order: Any, options: dict[str, Any]
) -> Any:
    seed, chance = (seeds(q, q.shape[:-2]), float(p)) if p else (None, None)
    if order is None or order == sorted(order):
        return _attention(q, k, v, mask, seed, p=chance, **options)
    shape = *q.shape[:-1], v.shape[-1]
    out = pytorch().empty_permuted(shape, order, dtype=q.dtype, device=q.device)
    return _attention(q, k, v, mask, seed, p=chance, out=out, **options)


def _with_one_batch(*arrays: Array, rank: int) -> list[Array]:
    """Broadcast all but their last `rank` axes."""
    batch = common_shape(*(x.shape[:-rank] for x in arrays))
    named = zip(arrays, ("query", "key", "value"), strict=True)
    return [expanded(x, (*batch, *x.shape[-rank:]), name) for x, name in named]
