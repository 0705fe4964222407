"""`flex_attention` as a whole-axis kernel, whose body applies the user's functions to its scores.

So the compiler finds the tiles that a mask hides, and derives the backward.
"""

import logging
import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node

import tilewright as tw
import tilewright.language as tl
from tilewright.core.errors import Error
from tilewright.ops._attention import with_groups
from tilewright.pytorch.fx.attention import are_suitable, order_in_memory, precision_for
from tilewright.pytorch.fx.mods import Mod

_NO_BLOCKS = 1 << 30
"""The size of the one block that PyTorch makes if it is given no block mask."""

_log = logging.getLogger("tilewright")


class _Variant(NamedTuple):
    score_mod: Mod
    mask_mod: Mod
    ranks: tuple[tuple[int, ...], tuple[int, ...]]
    """Of what each of them captures."""
    statistics: tuple[int, ...]
    """Those that are used: 1 is the log-sum-exp, and 2 the maximum."""
    precision: str | None


def substitute_flex_attention(graph: GraphModule) -> None:
    """In Dynamo's graph. A call that our kernel cannot make stays as it is."""
    op = getattr(torch.ops.higher_order, "flex_attention", None)
    for module in (each for each in graph.modules() if isinstance(each, GraphModule)):
        for node in [node for node in module.graph.nodes if op and node.target is op]:
            try:
                _substitute(module, node)
            except Error as error:
                _log.info("flex_attention runs in PyTorch, since %s", error.message)
        module.recompile()


def _substitute(module: GraphModule, node: Any) -> None:
    def example(each: Node) -> Any:
        is_function = each.op == "get_attr" and "example_value" not in each.meta
        return getattr(module, str(each.target)) if is_function else each.meta["example_value"]

    q, k, v, score_mod, blocks, _, _, *captured = torch.fx.map_arg(node.args, example)
    if not are_suitable([q, k, v]) or any(
        user.target is not operator.getitem for user in node.users
    ):
        raise Error("its tensors are not plain, or its heads are empty or too wide")
    result, integers = node.meta["example_value"][0], [torch.int64] * 4
    wide = torch.promote_types(q.dtype, torch.float32)
    variant = _Variant(
        Mod.of(score_mod, [wide, *integers], captured[0], q.device),
        Mod.of(blocks[-1], integers, captured[1], q.device),
        (_ranks(captured[0]), _ranks(captured[1])),
        tuple(sorted({user.args[1] for user in node.users if user.users} - {0})),
        precision_for(result),
    )
    call = partial(_attend, variant, result.dtype, order_in_memory(result))
    tensors, lists, (*sizes, _) = node.args[:3], node.args[4][2:6], node.args[4][-3:]
    arguments = *tensors, lists, sizes, node.args[5], (*node.args[7], *node.args[8])
    with q.fake_mode:  # What the kernel cannot do, or cannot differentiate, shows now.
        call(*torch.fx.map_arg(arguments, example))

    def flex_attention(*args: Any) -> Any:
        return call(*args)

    node.target, node.args = flex_attention, arguments


def _ranks(captured: Sequence[Any]) -> tuple[int, ...]:
    return tuple(getattr(value, "ndim", 0) for value in captured)


def _attend(
    variant: _Variant, dtype: Any, order: list[int], q: Any, k: Any, v: Any, *rest: Any
) -> Any:
    lists, sizes, scale, captured = rest
    (batch, heads, rows, _), (_, key_heads, columns, width) = q.shape, v.shape
    groups = (heads,) if heads == key_heads else (key_heads, heads // key_heads)
    shape, order = (batch, *groups, rows), with_groups(order) if groups[1:] else order

    def grouped(x: Any) -> Any:
        return x.expand(batch, heads, *x.shape[2:]).unflatten(1, groups)

    sizes, blocks = tuple(map(int, sizes)), [None] * 3
    if min(sizes) < _NO_BLOCKS:
        lists = lists[:2] * 2 if lists[2] is None else lists
        blocks = [*map(grouped, _list_blocks(*lists, k=(columns + sizes[1] - 1) // sizes[1]))]
    batches, numbers = (torch.arange(n, device=q.device) for n in (batch, heads))
    k, v = (x.to(dtype).expand(batch, *x.shape[1:]) for x in (k, v))
    out = torch.empty_permuted((*shape, width), order, dtype=dtype, device=q.device)
    wide = torch.promote_types(dtype, torch.float32)
    outputs = out, *(q.new_empty(shape, dtype=wide) for _ in variant.statistics)
    places = grouped(batches[:, None]), grouped(numbers[None])
    options = {"scale": scale, "sizes": sizes, "out": outputs}
    _kernel(variant)(grouped(q.to(dtype)), k, v, *places, *blocks, *captured, **options)
    results = dict(zip((0, *variant.statistics), outputs, strict=True))
    return [results[n].flatten(1, len(groups)) if n in results else None for n in range(3)]


@tw.kernel("r..., r... [c], r..., r... [f] -> r... [k], r..., r...")
def _list_blocks(count: Any, partly: Any, full_count: Any, wholly: Any) -> Any:
    """For a row of blocks: whether each is in either list, the first that is, and the end."""
    k = tl.index("k")

    def is_among(blocks: Any, count: Any, axis: str) -> Any:
        return tl.any((blocks == k[:, None]) & (tl.index(axis) < count), 1)

    is_listed = is_among(partly, count, "c") | is_among(wholly, full_count, "f")
    ends = tl.min(tl.where(is_listed, k, tl.size("k"))), tl.max(tl.where(is_listed, k + 1, 0))
    return is_listed, *(end.to(tw.int32) for end in ends)


@cache
def _kernel(variant: _Variant) -> Callable[..., Any]:
    def flex_attention(
        q: Any, k: Any, v: Any, b: Any, h: Any, *rest: Any, scale: float, sizes: tuple[int, int]
    ) -> Any:
        (is_listed, first, end), captured = rest[:3], rest[3:]
        m, n = tl.index("m")[:, None].to(tw.int64), tl.index("n")[None, :].to(tw.int64)
        own, others = captured[: len(variant.ranks[0])], captured[len(variant.ranks[0]) :]
        scores = tl.dot(q, tl.trans(k), input_precision=variant.precision) * scale
        modified = tl.broadcast_to(variant.score_mod(scores, b, h, m, n, *own), scores.shape)
        is_kept = variant.mask_mod(b, h, m, n, *others)
        if is_listed is not None:
            row, size = m // sizes[0], sizes[1]
            is_kept &= (n >= first[row] * size) & (n < end[row] * size) & is_listed[row, n // size]
        scores = tl.where(is_kept, modified.to(scores.dtype), -math.inf)
        row_max = tl.max(scores, 1)
        weights = tl.exp(scores - row_max[:, None])
        total, is_empty = tl.sum(weights, 1), row_max == -math.inf
        weights = (weights / total[:, None]).to(v.dtype)
        mixed = tl.dot(weights, v, input_precision=variant.precision)
        statistics = {
            1: tl.where(is_empty, -math.inf, row_max + tl.log(total)),
            2: tl.stop_gradient(row_max),
        }
        result = tl.where(is_empty[:, None], 0, mixed).to(q.dtype)
        wanted = [statistics[number] * math.log2(math.e) for number in variant.statistics]
        return (result, *wanted) if wanted else result

    ranks, heads = [rank for own in variant.ranks for rank in own], "b... h..."
    captured = [" ".join(f"[x{n}_{axis}]" for axis in range(rank)) for n, rank in enumerate(ranks)]
    inputs = f"{heads} m [d], b... [n d], b... [n e], {heads}, {heads}"
    blocks = f"{heads} [r c], {heads} [r], {heads} [r]"
    outputs = [f"{heads} m [e]", *[f"{heads} m"] * len(variant.statistics)]
    expression = f"{', '.join([inputs, blocks, *captured])} -> {', '.join(outputs)}"
    return tw.kernel(expression)(flex_attention)
