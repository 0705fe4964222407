"""The rows of long scans, top-k and lists of arrays. Our kernels are those of the gallery."""

import torch
from rows import Row, device, gallery, in_torch, random

import tilewright as tw
import tilewright.language as tl

BF16, F32 = torch.bfloat16, torch.float32
CHUNK, TOP, NUCLEUS = 64, 50, 0.9
ADAMW = {"lr": 0.1, "beta1": 0.9, "beta2": 0.99, "eps": 1e-8}


def uniform(*shape):
    return torch.rand(shape, device=device())


@tw.kernel("b... [n] -> b... [n]")
def running_total(x):
    return tl.cumsum(x)


def cumsum(name, target, *sizes):
    def eager(x):
        return x.cumsum(-1)

    def inputs(*shape):
        return (random(*shape, dtype=F32),)

    return Row(f"cumsum/{name}", target, sizes, inputs, running_total, eager, in_torch(eager))


def scan_inputs(b, t, d, n):
    into, out_of = (random(b, t, n, dtype=BF16) for _ in range(2))
    x, step = random(b, t, d, dtype=BF16), (0.1 * uniform(b, t, d)).to(BF16)
    return x, step, -uniform(d, n), into, out_of


def scan_step_by_step(x, step, rates, into, out_of):
    state, results = 0, []
    for x_t, step_t, into_t, out_t in zip(
        *(a.unbind(1) for a in (x, step, into, out_of)), strict=True
    ):
        drive = (step_t * x_t)[..., None] * into_t[:, None]
        state = (step_t[..., None] * rates).exp() * state + drive
        results.append((state * out_t[:, None]).sum(-1))
    return torch.stack(results, 1)


def linear_attention(q, k, v):
    return gallery("linear_attention").linear_attention(q, k, v, i=min(CHUNK, q.shape[1]))


def chunked_attention(*inputs):
    q, k, v = (x.unflatten(1, (-1, min(CHUNK, x.shape[1]))) for x in inputs)
    update = k.mT @ v
    return (q @ (update.cumsum(1) - update) + (q @ k.mT).tril() @ v).flatten(1, 2)


def sample(logits, draws):
    k = min(TOP, logits.shape[1])
    return gallery("sampling").sample(logits, draws, k=k, p=NUCLEUS, out_dtype=F32)


def sample_in_torch(logits, draws):
    top, tokens = logits.topk(min(TOP, logits.shape[1]))
    weights = top.softmax(-1)
    mass = (weights * (weights.cumsum(-1) - weights < NUCLEUS)).cumsum(-1)
    return tokens.gather(1, (mass < draws[:, None] * mass[:, -1:]).sum(-1, True))[:, 0].float()


def our_adamw(p, g, m, v, steps):
    gallery("adamw").adamw(p, g, m, v, step=1, decay=0.1, **ADAMW)
    return p


def fused_adamw(p, g, m, v, steps):
    torch._fused_adamw_(
        p, g, m, v, [], steps, weight_decay=0.1, amsgrad=False, maximize=False, **ADAMW
    )
    return p


def adamw(name, shapes_of, *sizes):
    def inputs(*sizes):
        lists = [[uniform(*shape) for shape in shapes_of(*sizes)] for _ in range(4)]
        return *lists, [torch.ones((), device=device()) for _ in lists[0]]

    def traffic(p, *_):
        return 7 * sum(x.nbytes for x in p)

    baselines = {"eager/fused": fused_adamw}
    return Row(
        f"adamw/{name}",
        1.0,
        sizes,
        inputs,
        our_adamw,
        fused_adamw,
        baselines,
        traffic=traffic,
        in_place=True,
    )


def gpt_layers(layers, d):
    matrices = [(d, 3 * d), (d, d), (d, 4 * d), (4 * d, d)]
    return [*matrices, *(shape[1:] for shape in matrices)] * layers


def adapters(count, rank, d):
    return [(rank, d), (d, rank)] * count


ROWS = [
    cumsum("16777216", 0.9, 2**24),
    cumsum("64x128256", None, 64, 128256),
    Row(
        "selective_scan",
        None,
        (4, 2048, 2048, 16),
        scan_inputs,
        lambda *inputs: gallery("selective_scan").selective_scan(*inputs),
        scan_step_by_step,
    ),
    Row(
        "linear_attention",
        5.0,
        (64, 4096, 128),
        lambda *shape: tuple(random(*shape, dtype=BF16) for _ in range(3)),
        linear_attention,
        chunked_attention,
        {"eager": chunked_attention},
        precision=F32,
    ),
    Row(
        "sampling",
        2.0,
        (64, 128256),
        lambda b, v: (random(b, v, dtype=F32, scale=2), uniform(b)),
        sample,
        sample_in_torch,
        {"eager": sample_in_torch},
    ),
    adamw("96", gpt_layers, 12, 768),
    adamw("448", adapters, 224, 16, 4096),
]
