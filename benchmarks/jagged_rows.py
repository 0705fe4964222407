"""The rows of `tilewright.jagged`, on sequences of length floor(longest * u^4) for a uniform u."""

import math

import torch
from rows import Row, device, in_torch, random
from torch.nn import functional

import tilewright as tw
import tilewright.language as tl
from tilewright import ein, jagged

SIZES = 1024, 1024, 128
"""The batch, the padded length and the width."""


def lengths_of(batch, longest, least=0):
    uniform = torch.rand(batch, generator=torch.Generator().manual_seed(0))
    return (longest * uniform**4).long().clamp(min=least)


def offsets_of(lengths):
    return functional.pad(lengths.cumsum(0), (1, 0)).to(device())


def sequences(batch, longest, width):
    offsets = offsets_of(lengths_of(batch, longest))
    return random(int(offsets[-1]), width), offsets, longest


def padded_batch(batch, longest, width):
    values, offsets, _ = sequences(batch, longest, width)
    return random(batch, longest, width), offsets, len(values)


def with_dense(batch, longest, width):
    return *sequences(batch, longest, width)[:2], random(batch, longest, width)


def one_long_row(batch, longest, width):
    lengths = torch.full((batch,), 4)
    lengths[batch // 2] = longest
    offsets = offsets_of(lengths)
    return random(int(offsets[-1]), width), offsets, longest


def pad(values, offsets, length, fill=0.0):
    return torch.ops.aten._jagged_to_padded_dense_forward(values, [offsets], [length], fill)


def unpad(dense, offsets, total):
    return torch.ops.aten._padded_dense_to_jagged_forward(dense, [offsets], total)


def padded_add(values, offsets, dense):
    return unpad(pad(values, offsets, dense.shape[1]) + dense, offsets, len(values))


def padded_softmax(values, offsets, length):
    return unpad(pad(values, offsets, length, -math.inf).softmax(1), offsets, len(values))


@tw.fuse
def fused_add(values, offsets, dense):
    padded = jagged.to_padded(tw.Jagged(values, offsets), dense.shape[1])
    return jagged.from_padded(padded + dense, offsets, values.shape[0]).values


def split(values, offsets):
    return values.split(offsets.diff().tolist())


def softmax_by_rows(values, offsets, _):
    return torch.cat([row.softmax(0) for row in split(values, offsets)])


def segment_sums(values, offsets, _):
    return torch.segment_reduce(values, "sum", offsets=offsets, unsafe=True)


def row(name, target, inputs, ours, theirs, reference=None, traffic=None):
    baselines, precision = in_torch(theirs), torch.float32
    options = {"traffic": traffic, "precision": precision}
    return Row(
        f"jagged/{name}", target, SIZES, inputs, ours, reference or theirs, baselines, **options
    )


def add(name, target, ours):
    return row(name, target, with_dense, ours, padded_add, traffic=lambda x, *_: 3 * x.nbytes)


def softmax(name, target, function):
    def ours(values, offsets, _):
        return function(tw.Jagged(values, offsets)).values

    return row(name, target, sequences, ours, padded_softmax, softmax_by_rows)


@tw.kernel("b... m [d], b... [n d], b... [n e] -> b... m [e]")
def jagged_attention(q, k, v, *, scale, causal):
    scores = tl.dot(q, tl.trans(k)) * scale
    if causal:
        scores = tl.where(tl.index("m")[:, None] >= tl.index("n"), scores, -math.inf)
    return tl.dot(tl.softmax(scores, axis=-1).to(v.dtype), v)


def attention(name, causal):
    """The values are (total, heads, width), and no sequence is empty."""

    def inputs(batch, longest, heads, width):
        offsets = offsets_of(lengths_of(batch, longest, least=1))
        return *(random(int(offsets[-1]), heads, width) for _ in range(3)), offsets, longest

    def ours(q, k, v, offsets, _):
        out = torch.empty_like(q)
        *arrays, result = (tw.Jagged(x.transpose(0, 1), offsets, dim=2) for x in (q, k, v, out))
        jagged_attention(*arrays, scale=q.shape[-1] ** -0.5, causal=causal, out=result)
        return out

    def nested(q, k, v, offsets, longest):
        lengths = {"min_seqlen": 1, "max_seqlen": longest}
        arrays = (torch.nested.nested_tensor_from_jagged(x, offsets, **lengths) for x in (q, k, v))
        heads_first = (x.transpose(1, 2) for x in arrays)
        result = functional.scaled_dot_product_attention(*heads_first, is_causal=causal)
        return result.transpose(1, 2).values()

    def reference(q, k, v, offsets, _):
        rows = zip(*(split(x, offsets) for x in (q, k, v)), strict=True)
        rows = ([x.transpose(0, 1) for x in row] for row in rows)
        results = (functional.scaled_dot_product_attention(*row, is_causal=causal) for row in rows)
        return torch.cat([*results], 1).transpose(0, 1)

    def operations(batch, longest, heads, width):
        return (
            (2 if causal else 4) * heads * width * int((lengths_of(batch, longest, 1) ** 2).sum())
        )

    sizes, baselines = (1024, 1024, 8, 64), {"eager/nested": nested}
    options = {"operations": operations, "precision": torch.float32}
    return Row(f"jagged/{name}", None, sizes, inputs, ours, reference, baselines, **options)


ROWS = [
    row(
        "to_padded",
        1.0,
        sequences,
        lambda values, offsets, length: jagged.to_padded(tw.Jagged(values, offsets), length),
        pad,
    ),
    row(
        "from_padded",
        1.0,
        padded_batch,
        lambda *inputs: jagged.from_padded(*inputs).values,
        unpad,
        traffic=lambda dense, _, total: 2 * total * dense[0, 0].nbytes,
    ),
    add("add", 1.1, lambda values, offsets, dense: (tw.Jagged(values, offsets) + dense).values),
    add("add-fused", None, fused_add),
    softmax("softmax", 3.0, jagged.softmax),
    softmax("softmax-ein", None, lambda x: ein.softmax("b [n] d", x)),
    Row(
        "jagged/sum-one-long-row",
        None,
        (4096, 200_000, 128),
        one_long_row,
        lambda values, offsets, _: jagged.sum(tw.Jagged(values, offsets)),
        segment_sums,
        {"eager": lambda values, *rest: segment_sums(values.float(), *rest).to(values.dtype)},
    ),
    attention("attention", causal=False),
    attention("attention-causal", causal=True),
]
