"""The rows of kernels from recent models. Our kernels are those of the gallery."""

import torch
from rows import Row, device, gallery, in_torch, random
from torch.nn import functional

BF16, F32 = torch.bfloat16, torch.float32
SELECTED, LAMBDA, GROUP = 2048, 0.8, 128


def widened(x):
    return x.to(torch.promote_types(x.dtype, F32))


def indexer_inputs(b, h, n, d):
    q, keys, weights = (random(*shape, dtype=BF16) for shape in ((b, h, d), (b, n, d), (b, h)))
    return q, keys, weights, torch.randint(n // 2, n + 1, (b,), device=device(), dtype=torch.int32)


def selected(keys):
    return min(SELECTED, keys.shape[1] // 2)


def our_indexer(q, keys, weights, lengths):
    kernel = gallery("lightning_indexer").lightning_indexer
    return kernel(q, keys, weights, lengths, k=selected(keys))[0]


def indexer(q, keys, weights, lengths):
    """Only the scores are compared, since rounding may swap the positions of close ones."""
    scores = ((q @ keys.mT).relu() * weights[..., None]).sum(1)
    is_past = torch.arange(keys.shape[1], device=keys.device) >= lengths[:, None]
    return scores.masked_fill(is_past, -torch.inf).topk(selected(keys)).values


def attention_inputs(h, n, d):
    return *(random(1, h, n, d, dtype=BF16) for _ in range(4)), random(1, h, n, 2 * d, dtype=BF16)


def our_attention(q1, *others):
    kernel = gallery("differential_attention").differential_attention
    return kernel(q1, *others, scale=q1.shape[-1] ** -0.5, weight=LAMBDA)


def attention(q1, k1, q2, k2, v):
    first = functional.scaled_dot_product_attention(q1, k1, v, is_causal=True)
    second = functional.scaled_dot_product_attention(q2, k2, v, is_causal=True)
    return functional.rms_norm(first - LAMBDA * second, v.shape[-1:], eps=1e-5)


def recurrence_inputs(b, t, d):
    rate = 0.001 + 0.01 * torch.rand(d, device=device())
    return *(random(b, t, d, dtype=BF16) for _ in range(3)), rate, random(b, d, dtype=F32)


def our_recurrence(*inputs):
    return gallery("gated_recurrence").rg_lru(*inputs)


def recurrence(x, recurrence_gate, input_gate, rate, initial):
    """By doubling, as PyTorch has no such scan outside its prototypes."""
    decay = (-8 * rate * widened(recurrence_gate).sigmoid()).exp()
    states = (1 - decay * decay).sqrt() * widened(input_gate).sigmoid() * x
    for level in range((x.shape[1] - 1).bit_length()):
        shift = (0, 0, 1 << level, -1 << level)
        states = states + decay * functional.pad(states, shift)
        decay = decay * functional.pad(decay, shift, value=1)
    states = states + decay * initial[:, None]
    return states.to(x.dtype), states[:, -1].clone()


def convolution_inputs(b, d, t, r):
    return random(b, d, t, dtype=BF16), random(d, r, dtype=BF16), random(d, dtype=BF16)


def our_convolution(*inputs):
    return gallery("causal_convolution").causal_conv1d(*inputs)


def convolution(x, weight, bias):
    d, r = weight.shape
    return functional.silu(
        functional.conv1d(x, weight[:, None], bias, padding=r - 1, groups=d)[..., : x.shape[2]]
    )


def group_of(x):
    return min(GROUP, x.shape[1] // 2)


def our_swiglu(x):
    return gallery("swiglu_fp8").swiglu_fp8(x, c=group_of(x))


def unrounded_swiglu(x):
    gate, up = widened(x).unflatten(1, (2, -1, group_of(x))).unbind(1)
    y = functional.silu(gate) * up
    scale = y.abs().amax(2).clamp(min=1e-10) / 448
    return (y / scale[..., None]).flatten(1), scale


def swiglu(x):
    codes, scale = unrounded_swiglu(x)
    return codes.to(torch.float8_e4m3fn), scale


def recent(name, sizes, inputs, ours, function, reference=None, **options):
    baselines = in_torch(function)
    reference = reference or function
    return Row(f"recent/{name}", None, sizes, inputs, ours, reference, baselines, **options)


ROWS = [
    recent("lightning_indexer", (16, 64, 65536, 128), indexer_inputs, our_indexer, indexer),
    recent(
        "differential_attention",
        (16, 4096, 64),
        attention_inputs,
        our_attention,
        attention,
        operations=lambda h, n, d: 6 * h * n * n * d,
        precision=F32,
    ),
    recent("rg_lru", (8, 4096, 2560), recurrence_inputs, our_recurrence, recurrence, precision=F32),
    recent("causal_conv1d", (8, 4096, 4096, 4), convolution_inputs, our_convolution, convolution),
    recent(
        "swiglu_fp8",
        (16384, 2048),
        lambda t, d: (random(t, 2 * d, dtype=BF16),),
        our_swiglu,
        swiglu,
        unrounded_swiglu,
    ),
]
