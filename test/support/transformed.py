"""Functions in every form that a transform may meet, each beside its formula in array notation."""

from typing import Any, NamedTuple

import numpy as np

import tilewright as tw
import tilewright.language as tl
from tilewright import ein, ops


class Case(NamedTuple):
    ours: Any
    formula: Any
    """It takes the library first: `torch`, or `jax.numpy`."""
    shapes: list

    def arguments(self, rng, *batch):
        return [rng.standard_normal((*batch, *shape), np.float32) for shape in self.shapes]


@tw.kernel("b... [d], [d] -> b... [d]")
def norm(x, weight, *, eps=0.5):
    return x * tl.rsqrt(tl.mean(x * x) + eps) * weight


def norm_formula(xp, x, weight, eps=0.5):
    return x / xp.sqrt((x * x).mean(-1)[..., None] + eps) * weight


@tw.kernel("b... m [d], b... [n d], b... [n e] -> b... m [e]")
def attention(q, k, v, *, scale=0.5):
    scores = tl.dot(q, tl.trans(k)) * scale
    scores = tl.where(tl.index("m")[:, None] >= tl.index("n"), scores, -np.inf)
    return tl.dot(tl.softmax(scores, axis=-1).to(v.dtype), v)


def attention_formula(xp, q, k, v, scale=0.5):
    weights = xp.tril(xp.exp(q @ k.mT * scale))
    return weights / weights.sum(-1)[..., None] @ v


@tw.fuse
def windows(x, w):
    """Its kernels see reversed, strided and repeated views, and one has an update."""
    y = x[::-1, 1:] * w[:-1]
    y[0] = x[1, :-1] * x[0, 1:]
    return tl.exp(y.T @ x / 8)[::2] + x[[2, 0]].sum(0)


def windows_formula(xp, x, w):
    y = xp.concatenate([(x[1, :-1] * x[0, 1:])[None], xp.stack([x[1], x[0]])[:, 1:] * w[:-1]])
    return xp.exp(y.T @ x / 8)[::2] + x[2] + x[0]


BLOCK = tw.block_size()


@tw.jit
def product(
    x: tw.Tensor(1).tile((BLOCK,)), y: tw.Tensor(1).tile((BLOCK,)), out: tw.Tensor(1).tile((BLOCK,))
):
    out = x * y


@product.backward
def _(grad, x, y):
    return 3 * grad * y, grad * x  # The 3 shows that this is what runs.


@tw.fuse
def around_product(x, y):
    out = tl.zeros((4,))
    product(tl.sin(x)[::2], y[1:], out)
    return out * y[:4]


def around_product_formula(xp, x, y):
    same = x.detach() if hasattr(x, "detach") else __import__("jax").lax.stop_gradient(x)
    return (3 * xp.sin(x) - 2 * xp.sin(same))[::2] * y[1:] * y[:4]


CASES = {
    "norm": Case(norm, norm_formula, [(2, 5), (5,)]),
    "pinned": Case(norm.configure(b=2), norm_formula, [(3, 5), (5,)]),
    "attention": Case(attention, attention_formula, [(3, 2), (4, 2), (4, 3)]),
    "ein": Case(
        lambda a, b: ein.dot("[k], [k] n -> n", a, b), lambda xp, a, b: a @ b, [(3,), (3, 4)]
    ),
    "op": Case(
        lambda x, w: ops.rms_norm(x, 5, w, eps=0.5) * 2,
        lambda xp, x, w: norm_formula(xp, x, w) * 2,
        [(5,), (5,)],
    ),
    "fused": Case(windows, windows_formula, [(3, 4), (4,)]),
    "by-hand": Case(around_product, around_product_formula, [(7,), (5,)]),
}
