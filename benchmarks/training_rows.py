"""A forward and its derived backward, timed together. Our kernels are those of the gallery."""

import math

import torch
from rows import Row, compiled, device, gallery, random
from torch.nn import functional
from torch.nn.attention import flex_attention as flex

BF16, F32 = torch.bfloat16, torch.float32
CAP, WINDOW = 30.0, 1024


def step(function, count):
    """The gradients of its first `count` inputs. The last input is the cotangent."""

    def both_ways(*inputs):
        leaves = [x.detach().requires_grad_() for x in inputs[:count]]
        result = function(*leaves, *inputs[count:-1])
        return torch.autograd.grad(result, leaves, inputs[-1].to(result.dtype))

    return both_ways


def packed_documents(heads, length, width, each):
    """The peer's block mask is built beforehand, and is not timed."""
    document = (torch.arange(length, device=device()) // each).int()
    slopes = 2.0 ** -(4 + torch.arange(heads, device=device()) / 2)

    def is_seen(_, __, m, n):
        return (n <= m) & (m - n < WINDOW) & (document[m] == document[n])

    mask = flex.create_block_mask(is_seen, None, None, length, length, device=device())
    *arrays, cotangent = (random(heads, length, width, dtype=BF16) for _ in range(4))
    return *arrays, slopes, document, mask, cotangent


def local_attention(q, k, v, slopes, document, _):
    options = {"scale": q.shape[-1] ** -0.5, "cap": CAP, "window": WINDOW}
    return gallery("training").local_attention(q, k, v, slopes, document, document, **options)


def local_attention_by_head(*inputs):
    *arrays, document, _, cotangent = inputs
    distance = (n := torch.arange(len(document), device=device()))[:, None] - n
    is_hidden = (distance < 0) | (distance >= WINDOW) | (document[:, None] != document)

    def head(q, k, v, slope):
        scores = CAP * torch.tanh(q @ k.T * q.shape[-1] ** -0.5 / CAP) - slope * distance
        return scores.masked_fill(is_hidden, -math.inf).softmax(-1) @ v

    return tuple(map(torch.stack, zip(*map(step(head, 3), *arrays, cotangent), strict=True)))


def local_attention_flex(q, k, v, slopes, _, mask):
    def biased(score, _, h, m, n):
        return CAP * torch.tanh(score / CAP) + slopes[h] * (n - m)

    return flex.flex_attention(q[None], k[None], v[None], biased, mask)[0]


def tokens(count, width, words):
    x, w = random(count, width, dtype=BF16), random(words, width, dtype=BF16, scale=width**-0.5)
    return x, w, torch.randint(words, (count,), device=device()), torch.ones(count, device=device())


def linear_cross_entropy(x, w, label):
    return functional.cross_entropy(x @ w.T, label, reduction="none")


def loss(name, target, *sizes):
    ours = step(lambda *inputs: gallery("training").linear_cross_entropy(*inputs), 2)
    theirs, operations = step(linear_cross_entropy, 2), lambda *sizes: 6 * math.prod(sizes)
    baselines = {"eager": theirs}
    return Row(name, target, sizes, tokens, ours, theirs, baselines, operations, precision=F32)


def with_logsumexp(*sizes):
    x, w, label, cotangent = tokens(*sizes)
    return x, w, label, (x @ w.T).float().logsumexp(1), cotangent


def gradient_of_x(x, w, label, _, cotangent):
    return step(linear_cross_entropy, 1)(x, w, label, cotangent)


ROWS = [
    Row(
        "train/loss-gradient-by-hand",
        0.8,
        (2048, 2048, 32768),
        with_logsumexp,
        lambda *inputs: gallery("training").loss_gradient(*inputs),
        gradient_of_x,
        {"eager": gradient_of_x},
        lambda *sizes: 4 * math.prod(sizes),
        precision=F32,
    ),
    Row(
        "train/local-attention",
        1.1,
        (16, 8192, 128, 1500),
        packed_documents,
        step(local_attention, 3),
        local_attention_by_head,
        {"compile/flex": step(compiled(local_attention_flex), 3)},
        lambda heads, length, width, each: (
            14 * heads * width * sum(min(n % each + 1, WINDOW) for n in range(length))
        ),
        precision=F32,
    ),
    loss("train/linear-cross-entropy", 0.95, 2048, 2048, 32768),
    loss("train/linear-cross-entropy-large", None, 8192, 2048, 128256),
]
