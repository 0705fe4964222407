"""The derived gradient of each kind of thing that a body can hold."""

import math

import pytest
import torch
from torch.nn import functional

import tilewright as tw
import tilewright.language as tl
from support.differentials import Differential
from support.gradients import arguments, compare, device_of, lowered, normal

M, N, K = 7, 37, 5
IDS = torch.tensor([3, 0, 3, 6, -1, 2, 3])


def rms_norm(x, w):
    return x * tl.rsqrt(tl.mean(x * x) + 1e-3) * w


def layer_norm(x, w, b):
    deviation = x - tl.mean(x)
    return deviation / tl.sqrt(tl.mean(deviation * deviation) + 1e-3) * w + b


def branching(x, w):
    if tl.sum(x) > 0:
        y = tl.log(tl.sum(x)) * w
    elif tl.max(x) > 2:
        y = x * x
    else:
        y = x + w
    return y


def branching_in_torch(x, w):
    rows = (
        r.sum().log() * w if r.sum() > 0 else r * r if r.max() > 2 else r + w for r in x.unbind()
    )
    return torch.stack([*rows])


def adding_up(x, w):
    total = 0.0
    for k in range(tl.size("k")):
        total += tl.sin(x[:, k])[:, None] * w[k, :]
    return total


def recurrent(x, w, h):
    for t in range(tl.size("t")):
        h = tl.tanh(tl.dot(h, w) + x[t])
    return h


def recurrent_in_torch(x, w, h):
    for step in x:
        h = torch.tanh(h @ w + step)
    return h


def two_variables(x, rate):
    a, b, count = x, x * 0, 1
    for _ in range(1, tl.size("n"), 9):
        a, b, count = b * rate + tl.cos(a), a / count, count + 1
    return a + b


def two_variables_in_torch(x, rate):
    a, b = x, x * 0
    for count in range(1, len(range(1, N, 9)) + 1):
        a, b = b * rate + a.cos(), a / count
    return a + b


def nested_loops(x):
    y = x
    for i in range(tl.size("n") // 12):
        for _ in range(i + 1):
            y = tl.sin(y) + x
    return y


def nested_loops_in_torch(x):
    y = x
    for _ in range(6):
        y = y.sin() + x
    return y


def loaded_bound(x, count):
    y = x
    for _ in range(count):
        y = y * tl.cos(x) + 1
    return y


def loaded_bound_in_torch(x, counts):
    def row(x, count):
        return x if not count else row(x, count - 1) * x.cos() + 1

    return torch.stack([row(*pair) for pair in zip(x, counts.tolist(), strict=True)])


def unrolled(x):
    y = x
    for power in tl.static_range(3):
        y = y * x + power
    return y


def compose(decay, state, later_decay, drive):
    return decay * later_decay, later_decay * state + drive


def selective_scan(x, rates, into):
    decay = tl.sigmoid(x[:, :, None] * rates)
    return tl.sum(tl.associative_scan((decay, x[:, :, None] * into[:, None, :]), 0, compose)[1], 2)


def selective_scan_in_torch(x, rates, into):
    states = [0]
    for step, weights in zip(x[:, :, None], into, strict=True):
        states.append((step * rates).sigmoid() * states[-1] + step * weights)
    return torch.stack(states[1:]).sum(2)


def better(top, paired, other_top, other):
    return tl.maximum(top, other_top), tl.where(top > other_top, paired, other)


CASES = {
    "a long selective scan": ("[t] d, d [n], [t n] -> [t] d", selective_scan,
        selective_scan_in_torch, (260, 3), (3, 2), (260, 2)),
    "a combiner": ("m [n], m [n] -> m", lambda x, y: tl.reduce((x, y * y), 1, better)[1],
        lambda x, y: (y * y).gather(1, x.argmax(1, True))[:, 0], (M, N), (M, N)),
    "sort": ("m [n] -> m [n]", lambda x: tl.sort(x * x, descending=True) * x,
        lambda x: (x * x).sort(descending=True)[0] * x, (M, K)),
    "topk": ("m [n] -> m", lambda x: tl.sum(tl.sin(tl.topk(x, 4)), 1),
        lambda x: x.topk(4)[0].sin().sum(1), (M, N)),
    "elementwise": ("..., ... -> ...", lambda x, y: x * tl.sigmoid(y) / (2 + tl.cos(x)),
        lambda x, y: x * y.sigmoid() / (2 + x.cos()), (M, N), (M, N)),
    "scalars": (", -> ", lambda x, y: tl.exp(x) * y, lambda x, y: x.exp() * y, (), ()),
    "broadcast": ("m n, n, m, -> m n", lambda x, a, b, c: tl.tanh(x * a + b[:, None]) * c,
        lambda x, a, b, c: (x * a + b[:, None]).tanh() * c, (M, N), (N,), (M,), ()),
    "bias alone": ("m [n], m -> m", lambda x, b: tl.sum(x + b[:, None], 1),
        lambda x, b: (x + b[:, None]).sum(1), (M, N), (M,)),
    "rms norm": ("b... [n], [n] -> b... [n]", rms_norm,
        lambda x, w: functional.rms_norm(x, (N,), w, 1e-3), (2, M, N), (N,)),
    "layer norm": ("b... [n], [n], [n] -> b... [n]", layer_norm,
        lambda x, w, b: functional.layer_norm(x, (N,), w, b, 1e-3), (M, N), (N,), (N,)),
    "softmax": ("a [n] b -> a [n] b", lambda x: tl.softmax(x, 1), lambda x: x.softmax(1),
        (3, N, K)),
    "over two axes": ("[m n] -> [m n]", lambda x: tl.exp(x - tl.logsumexp(x)),
        lambda x: x.flatten().softmax(0).view(x.shape), (M, N)),
    "a maximum that counts": ("m [n] -> m [n]",
        lambda x: tl.exp(x - tl.max(x, 1)[:, None]) + tl.min(x, 1)[:, None],
        lambda x: (x - x.amax(1, True)).exp() + x.amin(1, True), (M, N)),
    "maximum of a dot": ("m [k], [n k] -> m", lambda a, b: tl.max(tl.dot(a, tl.trans(b)), 1),
        lambda a, b: (a @ b.T).amax(1), (M, K), (N, K)),
    "to a scalar": ("[m n], [m n] ->", lambda x, y: tl.mean((x - y) * (x - y)),
        functional.mse_loss, (M, N), (M, N)),
    "matmul": ("m [k], [k] n -> m n", lambda a, b: tl.dot(a, b), torch.mm, (M, K), (K, N)),
    "shared weight": ("b... m [k], n [k], n -> b... m n",
        lambda x, w, b: tl.erf(tl.dot(x, tl.trans(w)) + b),
        lambda x, w, b: (x @ w.T + b).erf(), (2, 3, 20, K), (N, K), (N,)),
    "matrix and vector": ("m [k], [k] -> m", lambda a, v: tl.dot(a, v), torch.mv, (M, N), (N,)),
    "two layers": ("m [k], [k f], [f] n -> m n", lambda x, a, b: tl.dot(tl.tanh(tl.dot(x, a)), b),
        lambda x, a, b: (x @ a).tanh() @ b, (M, K), (K, N), (N, 3)),
    "cumsum": ("m [n] -> m [n]", lambda x: tl.cumsum(x * x, 1) * tl.cumsum(x, 1, reverse=True),
        lambda x: (x * x).cumsum(1) * x.flip(1).cumsum(1).flip(1), (M, N)),
    "cumprod": ("m [n] -> m [n]", lambda x: tl.cumprod(x, 1), lambda x: x.cumprod(1), (M, K)),
    "composed": ("m ([g 4]), [g] -> m [4]", lambda x, w: tl.sum(tl.sin(x) * w[:, None], 1),
        lambda x, w: (x.view(M, K, 4).sin() * w[:, None]).sum(1), (M, 4 * K), (K,)),
    "halves": ("m ([2] d) -> m d", lambda x: x[:, 0, :] * tl.sigmoid(x[:, 1, :]),
        functional.glu, (M, 2 * K)),
    "parts": ("m (a + b), a -> m (a + b)", lambda x, w: (x[0] * w, tl.sin(x[1])),
        lambda x, w: torch.cat([x[:, :K] * w, x[:, K:].sin()], 1), (M, N), (K,)),
    "joined": ("m a, m b -> m (a + b)", lambda x, y: (x * x, tl.exp(y)),
        lambda x, y: torch.cat([x * x, y.exp()], 1), (M, K), (M, N)),
    "diagonal": ("n n -> n", lambda x: x * x, lambda x: x.diagonal() ** 2, (M, M)),
    "differences": ("m [n] -> m", lambda x: tl.sum(tl.sin(x[:, 1:] - x[:, :-1]), 1),
        lambda x: x.diff().sin().sum(1), (M, N)),
    "flip": ("m [n] -> m [n]", lambda x: x * tl.exp(tl.flip(x, 1)),
        lambda x: x * x.flip(1).exp(), (M, N)),
    "embedding": ("[c] d, m -> m d", lambda table, ids: tl.sin(table[ids]),
        lambda table, ids: table[ids].sin(), (M, N), IDS),
    "picked": ("b... [n], b... -> b...", lambda x, at: tl.logsumexp(x, 0) - x[at],
        lambda x, at: x.logsumexp(1) - x[range(M), at], (M, N), IDS),
    "gathered from a tile": ("m [n], m [k] -> m [k]", lambda x, at: tl.gather(x * x, at, 1),
        lambda x, at: (x * x).gather(1, at), (M, N), IDS.abs().expand(M, M)),
    "where": ("... -> ...", lambda x: tl.where(x > 0, tl.sqrt(x), x * x),
        lambda x: torch.where(x > 0, x.abs().sqrt(), x * x), (M, N)),
    "several results": ("m [n] -> m [n], m, m", lambda x: (x * x, tl.sum(x, 1), tl.argmax(x, 1)),
        lambda x: (x * x, x.sum(1), x.argmax(1)), (M, N)),
    "stopped": ("... -> ...", lambda x: x * tl.stop_gradient(tl.sin(x)),
        lambda x: x * x.sin().detach(), (M, N)),
    "branches": ("b... [n], [n] -> b... [n]", branching, branching_in_torch, (12, N), (N,)),
    "adding up": ("m [k], [k] n -> m n", adding_up, lambda x, w: x.sin() @ w, (M, K), (K, N)),
    "recurrent": ("[t] m [16], [16 16], m [16] -> m [16]", recurrent, recurrent_in_torch,
        (K, N, 16), (16, 16), (N, 16)),
    "two variables": ("m [n], -> m [n]", two_variables, two_variables_in_torch, (M, N), ()),
    "nested loops": ("m [n] -> m [n]", nested_loops, nested_loops_in_torch, (M, N)),
    "a loaded bound": ("b... [n], b... -> b... [n]", loaded_bound, loaded_bound_in_torch,
        (M, N), IDS.abs()),
    "unrolled": ("... -> ...", unrolled, lambda x: ((x * x) * x + 1) * x + 2, (M, N)),
    "empty rows": ("m [n], [n] -> m", lambda x, w: tl.sum(x * w, 1), torch.mv, (0, N), (N,)),
    "empty sums": ("m [n], m -> m", lambda x, w: tl.sum(x, 1) + w * w,
        lambda x, w: x.sum(1) + w * w, (M, 0), (M,)),
}  # fmt: skip


@pytest.mark.costly
@pytest.mark.parametrize("name", CASES)
def test_first_and_second_gradients_are_those_of_pytorch(name):
    expression, body, reference, *shapes = CASES[name]
    compare(tw.kernel(expression)(body), reference, *arguments(shapes), order=2)


@pytest.mark.costly
@pytest.mark.parametrize("name", CASES)
def test_the_backward_survives_tiling(name, backend):
    expression, body, reference, *shapes = CASES[name]
    kernel, device = lowered(expression, body), device_of(backend)
    compare(kernel, reference, *arguments(shapes), device=device, dtype=torch.float32)


EDGES = torch.tensor(
    [[2.0, 2, -1, -1, 2], [3, 0, 2, 1, 1], [0, 0, 0, 0, 0], [-200, 200, 88, -88, 1]]
)


@pytest.mark.parametrize(
    ("body", "reference"),
    [
        (lambda x: x * tl.max(x, 1)[:, None], lambda x: x * x.amax(1, True)),
        (lambda x: tl.maximum(x, 0) + tl.abs(x), lambda x: x.maximum(x * 0) + x.abs()),
        (lambda x: tl.clamp(x, 0, 2), lambda x: x.clamp(0, 2)),
        (lambda x: tl.sigmoid(x) + tl.tanh(x), lambda x: x.sigmoid() + x.tanh()),
        (lambda x: x / (1 + tl.exp(-x)), functional.silu),
        (lambda x: tl.where(x > 20, x, tl.log(tl.exp(x) + 1)), functional.softplus),
        (
            lambda x: tl.where(x == 0, 0, x * tl.log(tl.abs(x))),
            lambda x: x * (x.abs() + (x == 0)).log(),
        ),
    ],
)
def test_ties_zeros_and_saturation(body, reference, backend):
    kernel = tw.kernel("m [n] -> m [n]")(lambda x: body(x))
    compare(kernel, reference, EDGES, device=device_of(backend), dtype=torch.float32)


def kept_by_topk(x):
    weights = tl.softmax(x, 1)
    return tl.where(weights >= tl.topk(weights, 3)[:, 2:], weights, 0)


@pytest.mark.costly
@pytest.mark.parametrize(
    ("results", "body", "reference"),
    [
        ("m [3]", lambda x: tl.topk(tl.softmax(x, 1), 3), lambda x: x.softmax(1).topk(3)[0]),
        ("m [n]", kept_by_topk, lambda x: x.softmax(1) * (x >= x.topk(3)[0][:, 2:])),
    ],
)
def test_the_greatest_are_found_again_however_they_round(results, body, reference, backend):
    kernel = lowered(f"m [n] -> {results}", body)
    compare(kernel, reference, *normal((24, N)), device=device_of(backend), dtype=torch.float32)


@pytest.mark.parametrize(
    ("body", "reference"),
    [
        (
            lambda x: tl.max(x) * tl.where(x > 1, 1.0, 0.0) - tl.max(x),
            lambda x: x.max() * (x > 1) - x.max(),
        ),
        (
            lambda x: tl.where(x == -math.inf, 0, x - tl.max(x)) + tl.max(x),
            lambda x: torch.where(x == -math.inf, x.max(), x),
        ),
    ],
)
def test_a_maximum_that_cancels_only_in_places_has_a_gradient(body, reference):
    kernel = tw.kernel("[n] -> [n]")(lambda x: body(x))
    compare(kernel, reference, torch.tensor([1, -math.inf, 2, 0.5]), dtype=torch.float32)


@pytest.mark.parametrize(
    ("body", "reference"),
    [
        (lambda x: tl.prod(x, 1)[:, None] + x, lambda x: x.prod(1, True) + x),
        (lambda x: tl.cumprod(x, 1), lambda x: x.cumprod(1)),
    ],
)
def test_second_gradients_of_products_with_zeros(body, reference):
    x = torch.tensor([[2.0, 0, 3, 5], [0, 2, 0, 3], [2, 0, 0, 0]])
    compare(tw.kernel("m [n] -> m [n]")(body), reference, x, order=2)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_running_maximum_streams_backward(reverse, backend):
    kernel = lowered("m [n] -> m [n]", lambda x: tl.cummax(x, 1, reverse=reverse))
    x, turned = normal((2, 700))[0].round(), [1] * reverse

    def reference(x):
        return x.flip(turned).cummax(1)[0].flip(turned)

    compare(kernel, reference, x, device=device_of(backend), dtype=torch.float32)


@pytest.mark.costly
@pytest.mark.parametrize("seed", range(12))
def test_a_random_kernel(seed, backend):
    case = Differential.random(seed)
    print(case)
    case.check(backend)
