"""Any attention gets flash attention's backward."""

import math
import re

import pytest
import torch

import tilewright as tw
import tilewright.language as tl
from support import attentions
from support.gradients import (
    backward_kernels,
    compare,
    device_of,
    gradients,
    lowered,
    normal,
    saved_by,
)

PLAIN = "b... m [d], b... [n d], b... [n e] -> b... m [e]"


def attend(scores, v):
    return scores.softmax(-1).nan_to_num(0) @ v


@pytest.mark.costly
@pytest.mark.parametrize(
    "body", attentions.PLAIN + attentions.WITH_A_SINK, ids=lambda f: f.__name__
)
def test_every_spelling_has_the_same_backward(body):
    def theirs(q, k, v):
        scores, sinks = q @ k.mT / 4, int(body in attentions.WITH_A_SINK)
        return attend(
            *(torch.nn.functional.pad(*x) for x in ((scores, (0, sinks)), (v, (0, 0, 0, sinks))))
        )

    kernel, arrays = tw.kernel(PLAIN)(body), normal((2, 9, 16), (2, 11, 16), (2, 11, 8))
    compare(lambda *x: kernel(*x, scale=0.25), theirs, *arrays, dtype=torch.float16)
    on_scores = r'(?:mulf|divf|addf|subf|select|math\.).*\["[mn]", "[mn]"\]'
    counts = [
        (text.count("tile.dot"), text.count("tile.reduce"), len(re.findall(on_scores, text)))
        for text in backward_kernels(kernel)
    ]
    assert counts == [(3, 1, 5), (4, 0, 5)]


def windowed(q, k, v, table, sink):
    distance = tl.index("m")[:, None] - tl.index("n") - 3
    scores = 5 * tl.tanh(tl.dot(q, tl.trans(k)) / 20) + table[tl.minimum(tl.abs(distance), 7)]
    scores = tl.where((distance >= 0) & (distance < 70), scores, -math.inf)
    top = tl.maximum(tl.max(scores, 1), sink)[:, None]
    weights = tl.exp(scores - top)
    return tl.dot((weights / (tl.sum(weights, 1)[:, None] + tl.exp(sink - top))).to(v.dtype), v)


def windowed_in_torch(q, k, v, table, sink):
    distance = torch.arange(q.shape[-2])[:, None] - torch.arange(k.shape[-2]) - 3
    scores = 5 * (q @ k[:, None].mT / 20).tanh() + table[:, distance.abs().clamp(max=7)]
    scores = scores.masked_fill((distance < 0) | (distance >= 70), -math.inf)
    scores = torch.cat([scores, sink[:, None, None].expand(*scores.shape[:-1], 1)], -1)
    return scores.softmax(-1)[..., :-1] @ v[:, None]


WINDOWED = "b... h... m [d], b... [n d], b... [n e], h... [t], h... -> b... h... m [e]"


@pytest.mark.costly
def test_grouped_queries_with_a_window_a_table_and_a_sink(backend):
    arrays = normal((1, 2, 150, 16), (1, 140, 16), (1, 140, 24), (2, 8), (2,))
    kernel = lowered(WINDOWED, windowed)
    compare(kernel, windowed_in_torch, *arrays, device=device_of(backend), dtype=torch.float16)
    saved = saved_by(kernel.configure(interpret="source"), *(x.requires_grad_() for x in arrays))
    assert max(x.numel() for x in saved) == 2 * 150 * 24


@pytest.mark.costly
def test_the_backward_skips_masked_tiles_and_is_warp_specialised():
    @tw.kernel(PLAIN)
    def causal(q, k, v):
        is_seen = tl.index("m")[:, None] >= tl.index("n")
        scores = tl.where(is_seen, tl.dot(q, tl.trans(k)), -math.inf)
        return tl.dot(tl.softmax(scores, axis=-1).to(v.dtype), v)

    x = torch.zeros(2, 2, 8, 128, dtype=torch.float16, requires_grad=True)
    causal(x, x, x)
    heads, rows = tw.spec((4, 32, 4096, 128), tw.float16), tw.spec((4, 32, 4096), tw.float32)
    for text in backward_kernels(causal):
        ranks = re.findall(r"%arg\d+: !tile.view<(f\d+)", text)
        kernel = tw.from_ir(text).configure(warp_specialize=True)
        report = kernel.compile(*({"f16": heads, "f32": rows}[t] for t in ranks)).explain()
        assert "leaves out the tiles" in report
        assert "a producer warp" in report


@pytest.mark.costly
@pytest.mark.parametrize("body", ["unguarded", "guarded inside", "guarded after"])
def test_a_row_that_is_all_masked_gives_zeros(body, backend):
    @tw.kernel("b... m [d], b... [n d], b... [n e], b... m [n] -> b... m [e]")
    def masked(q, k, v, keep):
        scores = tl.where(keep, tl.dot(q, tl.trans(k)), -math.inf)
        top = tl.max(scores, 1)[:, None]
        is_empty = top == -math.inf
        weights = tl.exp(scores - (tl.where(is_empty, 0, top) if body == "guarded inside" else top))
        weights = weights / tl.sum(weights, 1)[:, None]
        weights = tl.where(is_empty, 0, weights) if body == "guarded inside" else weights
        out = tl.dot(weights.to(v.dtype), v)
        return tl.where(is_empty, 0, out) if body == "guarded after" else out

    def theirs(q, k, v, keep):
        scores = (q @ k.mT).masked_fill(~keep, -1e30)
        return scores.softmax(-1) * keep @ v

    *arrays, noise = normal((2, 20, 16), (2, 30, 16), (2, 30, 16), (2, 20, 30))
    keep = (noise > 0) & (torch.arange(20) % 3 != 1)[:, None]
    for dtype in (torch.float16, torch.float32):
        ours = lambda *x: masked(*x).nan_to_num(0)  # noqa: E731
        compare(ours, theirs, *arrays, keep, device=device_of(backend), dtype=dtype)


@pytest.mark.costly
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_the_error_is_within_twice_that_of_pytorchs_kernel(dtype, backend):
    kernel, device = tw.kernel(PLAIN)(attentions.readme), device_of(backend)
    *arrays, seed = (x.to(dtype).to(device) for x in normal(*[(1, 2, 200, 64)] * 4))

    def gradients(function, dtype):
        leaves = [x.to(dtype).detach().requires_grad_() for x in arrays]
        return torch.stack(
            torch.autograd.grad(function(*leaves, scale=0.3), leaves, seed.to(dtype))
        )

    exact = gradients(theirs := torch.nn.functional.scaled_dot_product_attention, torch.float64)
    ours, theirs = ((gradients(f, dtype) - exact).flatten(1).norm(dim=1) for f in (kernel, theirs))
    assert (ours <= 2 * theirs).all()


@pytest.mark.costly
def test_a_steep_bias_costs_no_more_accuracy_than_in_pytorchs_kernel():
    def alibi(q, k, v):
        scores = tl.dot(q, k.T) * 0.3 + 2.5 * tl.abs(tl.index("m")[:, None] - tl.index("n"))
        return tl.dot(tl.softmax(scores, -1).to(v.dtype), v)

    def theirs(q, k, v):
        bias = 2.5 * (torch.arange(7)[:, None] - torch.arange(19)).abs().to(q.dtype)
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, bias, scale=0.3)

    def to_queries(function, dtype):
        arrays = normal((1, 2, 7, 8), (1, 2, 19, 8), (1, 2, 19, 8))
        return gradients(function, arrays, "cpu", torch.float16, dtype, 1)[1]

    exact = to_queries(theirs, torch.float64)
    ours, fused = (to_queries(f, torch.float16) - exact for f in (lowered(PLAIN, alibi), theirs))
    assert ours.abs().max() <= 2 * fused.abs().max()
