"""The rows of indexed reads, scatters and masks from data. Our kernels are those of the gallery."""

import math
from itertools import pairwise

import torch
from rows import Row, compiled, device, gallery, random
from torch.nn import functional
from torch.nn.attention import flex_attention as flex

import tilewright as tw

BF16, F32 = torch.bfloat16, torch.float32
CAP = 30.0


def row(name, target, sizes, inputs, ours, reference, baselines, **options):
    return Row(name, target, sizes, inputs, ours, reference, baselines, precision=F32, **options)


def attend(q, k, v):
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


def routed(tokens, depth, width, experts, top):
    weights, chosen = torch.rand(tokens, experts, device=device()).topk(top)
    order, counts = chosen.flatten().argsort(), chosen.flatten().bincount(minlength=experts)
    x = random(tokens, depth, dtype=BF16)
    w = random(experts, depth, width, dtype=BF16, scale=depth**-0.5)
    offsets = functional.pad(counts.cumsum(0), (1, 0)).int()
    return x, w, (order // top).int(), offsets, weights.flatten()[order]


def project(x, w, token, offsets, _):
    return gallery("mixture_of_experts").project(tw.Jagged(token, offsets), x, w).values


def project_grouped(x, w, token, offsets, _):
    return torch._grouped_mm(x[token], w, offs=offsets[1:])


def project_by_expert(x, w, token, offsets, _):
    spans = pairwise(offsets.tolist())
    return torch.cat([x[token[a:b]] @ own for (a, b), own in zip(spans, w, strict=True)])


def combine(x, w, token, offsets, weight):
    total, tokens = x.new_zeros(len(x), w.shape[2], dtype=F32), tw.Jagged(token, offsets)
    kernel = gallery("mixture_of_experts").project_and_combine
    kernel(tokens, tokens.with_values(weight), x, w, total)
    return total


def combined(projection):
    def function(x, w, token, offsets, weight):
        total = x.new_zeros(len(x), w.shape[2], dtype=F32)
        return total.index_add_(
            0, token, projection(x, w, token, offsets, weight) * weight[:, None]
        )

    return function


def experts(name, target, ours, reference, eager):
    def operations(tokens, depth, width, _, top):
        return 2 * tokens * top * depth * width

    sizes, baselines = (4096, 2048, 1536, 64, 8), {"eager/grouped_mm": eager}
    return row(name, target, sizes, routed, ours, reference, baselines, operations=operations)


def paged(name, target, *sizes, spread=0):
    """Lengths lie around 3/4 of the longest. If they are equal, the peer has them with no pages."""

    def inputs(batch, heads, group, width, page, longest):
        shares = 0.75 + spread * torch.linspace(-1, 1, batch)[torch.randperm(batch)]
        lengths = (shares * longest).int().to(device())
        table = torch.randperm(batch * longest // page, device=device()).view(batch, -1).int()
        caches = [random(table.numel(), page, heads, width, dtype=BF16) for _ in range(2)]
        dense = (x[table].flatten(1, 2)[:, : lengths.max()].transpose(1, 2) for x in caches)
        q = random(batch, heads, group, width, dtype=BF16)
        return q, *caches, table, lengths, *(x.contiguous() for x in dense)

    def ours(q, k, v, table, lengths, *_):
        return gallery("sparse_attention").paged(q, k, v, table, lengths, scale=q.shape[-1] ** -0.5)

    def unpaged(q, *rest):
        heads = q.flatten(1, 2)[:, :, None]
        return functional.scaled_dot_product_attention(heads, *rest[-2:], enable_gqa=True).view_as(
            q
        )

    def reference(q, *rest):
        rows = zip(q, *rest[-3:], strict=True)
        return torch.stack([attend(own, k[:, :n], v[:, :n]) for own, n, k, v in rows])

    def traffic(q, k, v, table, lengths, *_):
        return 2 * int(lengths.sum()) * k[0, 0].nbytes

    baselines = {} if spread else {"eager/unpaged": unpaged}
    return row(name, target, sizes, inputs, ours, reference, baselines, traffic=traffic)


def listed_blocks(heads, length, width, size, count):
    rows = length // size
    blocks = torch.rand(heads, rows, rows, device=device()).argsort(-1).int()
    counts = torch.full((heads, rows), min(count, rows), dtype=torch.int32, device=device())
    mask = flex.BlockMask.from_kv_blocks(
        0 * counts[None], blocks[None], counts[None], blocks[None], size
    )
    return *(random(heads, length, width, dtype=BF16) for _ in range(3)), blocks, counts, mask


def block_sparse(q, k, v, blocks, counts, _):
    rows = q.unflatten(1, (counts.shape[1], -1))
    options = {"scale": q.shape[-1] ** -0.5, "size": rows.shape[2]}
    return (
        gallery("sparse_attention").block_sparse(rows, k, v, blocks, counts, **options).view_as(q)
    )


def block_sparse_by_head(q, k, v, blocks, counts, _):
    heads = zip(*(x.unflatten(1, (counts.shape[1], -1)) for x in (q, k, v)), strict=True)
    lists = blocks[..., : int(counts.max())]
    results = (
        attend(a, b[own].flatten(1, 2), c[own].flatten(1, 2))
        for (a, b, c), own in zip(heads, lists, strict=True)
    )
    return torch.stack([*results]).view_as(q)


def block_sparse_flex(q, k, v, blocks, counts, mask):
    return flex.flex_attention(q[None], k[None], v[None], block_mask=mask)[0]


def packed_documents(heads, length, width, each):
    """The peer's block mask is built beforehand, and is not timed."""
    document = (torch.arange(length, device=device()) // each).int()
    slopes = 2.0 ** -(4 + torch.arange(heads, device=device()) / 2)

    def is_seen(_, __, m, n):
        return (n <= m) & (document[m] == document[n])

    mask = flex.create_block_mask(is_seen, None, None, length, length, device=device())
    return *(random(heads, length, width, dtype=BF16) for _ in range(3)), slopes, document, mask


def documents(q, k, v, slopes, document, _):
    options = {"scale": q.shape[-1] ** -0.5, "cap": CAP}
    return gallery("sparse_attention").documents(q, k, v, slopes, document, document, **options)


def documents_by_head(q, k, v, slopes, document, _):
    n = torch.arange(len(document), device=device())
    is_hidden = (n > n[:, None]) | (document[:, None] != document)

    def head(a, b, c, slope):
        scores = CAP * torch.tanh(a @ b.T * a.shape[-1] ** -0.5 / CAP) + slope * (n - n[:, None])
        return scores.masked_fill(is_hidden, -math.inf).softmax(-1) @ c

    return torch.stack([*map(head, q, k, v, slopes)])


def documents_flex(q, k, v, slopes, _, mask):
    def biased(score, _, h, m, n):
        return CAP * torch.tanh(score / CAP) + slopes[h] * (n - m)

    return flex.flex_attention(q[None], k[None], v[None], biased, mask)[0]


def operations_in_documents(heads, length, width, each):
    return 4 * heads * width * sum(n % each + 1 for n in range(length))


def latent(name, target, *sizes):
    """MLA decoding, with lengths from half of the longest to all of it."""

    def inputs(batch, heads, width, rotary, longest):
        lengths = torch.randint(longest // 2, longest + 1, (batch,), device=device()).int()
        shapes = (batch, heads, width + rotary), (batch, longest, width + rotary)
        q, cache = (random(*shape, dtype=BF16) for shape in shapes)
        return q, cache, lengths, width

    def ours(q, cache, lengths, width):
        parts = (part for x in (q, cache) for part in (x[..., :width], x[..., width:]))
        return gallery("latent_attention").decode(*parts, lengths, scale=q.shape[-1] ** -0.5)

    def eager(q, cache, lengths, width):
        is_hidden = torch.arange(cache.shape[1], device=device()) >= lengths[:, None, None]
        scores = (q @ cache.mT * q.shape[-1] ** -0.5).masked_fill(is_hidden, -math.inf)
        return scores.softmax(-1) @ cache[..., :width]

    def traffic(q, cache, lengths, _):
        return int(lengths.sum()) * cache[0, 0].nbytes

    return row(name, target, sizes, inputs, ours, eager, {"eager": eager}, traffic=traffic)


def requests(count, tokens, width, rank, adapters):
    """Each has as many tokens, so that the peer can use batched products."""
    down = random(adapters, width, rank, dtype=BF16, scale=width**-0.5)
    up = random(adapters, rank, width, dtype=BF16, scale=rank**-0.5)
    adapter = torch.randint(adapters, (count,), device=device()).int()
    offsets = torch.arange(count + 1, device=device()).int() * tokens
    return random(count * tokens, width, dtype=BF16), down, up, adapter, offsets


def multi_lora(x, down, up, adapter, offsets):
    return gallery("serving").multi_lora(tw.Jagged(x, offsets), down, up, adapter).values


def batched_lora(x, down, up, adapter, _):
    return (x.unflatten(0, (len(adapter), -1)) @ down[adapter] @ up[adapter]).flatten(0, 1)


def lora(name, *sizes):
    return row(name, None, sizes, requests, multi_lora, batched_lora, {"eager": batched_lora})


ROWS = [
    latent("indexed/mla", 2.0, 64, 128, 512, 64, 4096),
    latent("indexed/mla-batch-4", None, 4, 128, 512, 64, 16384),
    latent("indexed/mla-16-heads", None, 64, 16, 512, 64, 4096),
    lora("indexed/multi-lora", 32, 256, 4096, 16, 8),
    lora("indexed/multi-lora-decoding", 64, 1, 4096, 16, 32),
    experts("indexed/moe-gather", 1.1, project, project_by_expert, project_grouped),
    experts(
        "indexed/moe-scatter", 2.2, combine, combined(project_by_expert), combined(project_grouped)
    ),
    paged("indexed/paged", 0.9, 64, 8, 4, 128, 16, 4096),
    paged("indexed/paged-batch-2", 0.85, 2, 8, 4, 128, 16, 32768),
    paged("indexed/paged-uneven", None, 64, 8, 4, 128, 16, 4096, spread=0.25),
    paged("indexed/paged-large-pages", None, 64, 8, 4, 128, 256, 4096),
    row(
        "indexed/block-sparse",
        1.0,
        (16, 8192, 128, 128, 16),
        listed_blocks,
        block_sparse,
        block_sparse_by_head,
        {"compile/flex": compiled(block_sparse_flex)},
        operations=lambda heads, length, width, size, count: (
            4 * heads * length * width * size * count
        ),
    ),
    row(
        "indexed/documents",
        1.0,
        (16, 8192, 128, 1500),
        packed_documents,
        documents,
        documents_by_head,
        {"compile/flex": compiled(documents_flex)},
        operations=operations_in_documents,
    ),
]
