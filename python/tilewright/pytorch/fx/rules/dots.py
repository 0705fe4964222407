"""Rules for matmuls and attention."""

import math
from functools import partial
from typing import Any

import torch

import tilewright.language as tl
from tilewright.builder import Value, shapes
from tilewright.core.errors import Error
from tilewright.frontend.graphs import arrays
from tilewright.passes.fuse.groups import ONE_TILE
from tilewright.pytorch.fx.rules.table import Result, aten, rule, scaled


def dot(x: Value, y: Value) -> Value:
    # `torch.get_float32_matmul_precision` raises once this newer setting has been used.
    allows_tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
    return arrays.dot(x, y, "tf32" if allows_tf32 else None)


@rule(aten.mm.default, aten.bmm.default)
def _matmul(_: Result, x: Value, y: Value) -> Value:
    return dot(x, y)


@rule(aten.addmm.default)
def _linear(
    result: Result, bias: Value, x: Value, y: Value, *, beta: float = 1, alpha: float = 1
) -> Value:
    product = scaled(dot(x, y), alpha)
    return product if beta == 0 else product + scaled(result.term(bias), beta)


def _attention(op: Any, _: Result, *args: Any, **options: Any) -> Value:
    options |= zip((argument.name for argument in op._schema.arguments), args, strict=False)
    q, k, v = options["query"], options["key"], options["value"]
    mask, scale = options.get("attn_mask", options.get("attn_bias")), options.get("scale")
    rows, columns = q.shape[-2], k.shape[-2]
    if options.get("dropout_p"):
        raise Error("it has dropout")
    if max(q.shape[-1], v.shape[-1]) > ONE_TILE or 0 in (*q.shape, columns):
        raise Error(f"its heads are empty, or longer than {ONE_TILE}")
    if options.get("is_causal") and rows != columns:
        raise Error("it is causal, with fewer or more queries than keys")

    def for_each_head(x: Value) -> Value:
        batch, heads, *rest = x.shape
        repeated = shapes.broadcast_to(
            shapes.unsqueeze(x, 2), (batch, heads, q.shape[1] // heads, *rest)
        )
        return shapes.reshape(repeated, (batch, q.shape[1], *rest))

    scores = dot(q, for_each_head(k).mT) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = scores + mask.to(scores.dtype)
    if options.get("is_causal"):
        scores = tl.where(
            shapes.positions(scores.sizes, 2) >= shapes.iota(columns), scores, -math.inf
        )
    row_max = tl.max(scores, -1, keep_dims=True)
    weights = tl.exp(scores - row_max)
    weights = weights / tl.sum(weights, -1, keep_dims=True)
    return tl.where(row_max == -math.inf, 0, dot(weights.to(v.dtype), for_each_head(v)))


for _name in (
    "cudnn_attention",
    "efficient_attention",
    "flash_attention",
    "flash_attention_for_cpu",
):
    _op = getattr(aten, f"_scaled_dot_product_{_name}").default
    rule(_op)(partial(_attention, _op))
