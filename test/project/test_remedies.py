"""A newcomer's mistakes. Each remedy is followed as it is written, and has to give the result."""

import math

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from tilewright import ein

X = np.arange(1, 7, dtype=np.float32).reshape(2, 3)
SHARES = X / X.sum(1, keepdims=True)
EACH, ROWS, MATMUL = "m n -> m n", "m [n] -> m [n]", "m [k], [k] n -> m n"


def run(expression, body, *args, **kwargs):
    return tw.kernel(expression)(body)(*(args or [X]), **kwargs)


def shares(x):
    return x / tl.sum(x, -1, keep_dims=True)


def dot(a, b):
    return tl.dot(a, b)


def branching(x):
    return x if x > 2 else -x


def forgetful(x):
    y = x + 1


def lookup(table, ids):
    return table[ids]


kernel = tw.kernel(ROWS)(shares)

# The remedy, the mistake, the same with that remedy, and its result.
CASES = [
    ("axes of the results", lambda: run("m [n]", shares), lambda: run(ROWS, shares), SHARES),
    ("write [n]", lambda: run(EACH, shares), lambda: run(ROWS, shares), SHARES),
    (
        f'"{MATMUL}"',
        lambda: run("mk,kn->mn", dot, X, X.T),
        lambda: run(MATMUL, dot, X, X.T),
        X @ X.T,
    ),
    (f'"{MATMUL}"', lambda: ein.dot("mk,kn->mn", X, X.T), lambda: ein.dot(MATMUL, X, X.T), X @ X.T),
    ("write [k]", lambda: run("m k, k n -> m n", dot), lambda: run(MATMUL, dot, X, X.T), X @ X.T),
    (
        "`b...`",
        lambda: kernel(X[None]),
        lambda: run("b... m [n] -> b... m [n]", shares, X[None])[0],
        SHARES,
    ),
    (
        "`x[:, None]`",
        lambda: run(ROWS, lambda x: x / tl.sum(x, 1)),
        lambda: run(ROWS, lambda x: x / tl.sum(x, 1)[:, None]),
        SHARES,
    ),
    (
        "tl.trans",
        lambda: run("m n -> n m", lambda x: x),
        lambda: run("m n -> n m", lambda x: tl.trans(x)),
        X.T,
    ),
    ("return a value", lambda: run(EACH, forgetful), lambda: run(EACH, lambda x: x + 1), X + 1),
    ("NumPy array", lambda: kernel(X.tolist()), lambda: kernel(np.array(X.tolist())), SHARES),
    ("out=", lambda: kernel(X, X.copy()), lambda: kernel(X, out=X.copy()), SHARES),
    ("leave the brackets out", lambda: kernel[(2,)](X), lambda: kernel(X), SHARES),
    (
        "configure(warps=",
        lambda: kernel(X, num_warps=2),
        lambda: kernel.configure(warps=2)(X),
        SHARES,
    ),
    (
        "write stages=",
        lambda: kernel.configure(num_stages=2)(X),
        lambda: kernel.configure(stages=2)(X),
        SHARES,
    ),
    ("one of m, n", lambda: kernel.configure(BLOCK=2)(X), lambda: kernel.configure(m=2)(X), SHARES),
    (
        "tl.exp",
        lambda: run(EACH, lambda x: np.exp(x)),
        lambda: run(EACH, lambda x: tl.exp(x)),
        np.exp(X),
    ),
    (
        "tl.sqrt",
        lambda: run(EACH, lambda x: math.sqrt(x)),
        lambda: run(EACH, lambda x: tl.sqrt(x)),
        X**0.5,
    ),
    (
        "tl.where",
        lambda: run(EACH, branching),
        lambda: run(EACH, lambda x: tl.where(x > 2, x, -x)),
        np.where(X > 2, X, -X),
    ),
    (
        "`axis=`",
        lambda: run("m [n] -> m", lambda x: x.sum(dim=1)),
        lambda: run("m [n] -> m", lambda x: x.sum(axis=1)),
        X.sum(1),
    ),
    (
        "`.to(tl.float32)`",
        lambda: run(EACH, lambda x: x.float()),
        lambda: run(EACH, lambda x: x.to(tl.float32)),
        X,
    ),
    (
        "int32 operand with `.to(tl.float32)`",
        lambda: run(MATMUL, dot, X, np.int32(X.T)),
        lambda: run(MATMUL, lambda a, b: tl.dot(a, b.to(tl.float32)), X, np.int32(X.T)),
        X @ X.T,
    ),
    (
        "`.to(tl.int64)`",
        lambda: run("[v] d, m -> m d", lookup, X, X[0, :1]),
        lambda: run("[v] d, m -> m d", lambda t, i: t[i.to(tl.int64)], X, X[0, :1]),
        X[1:],
    ),
    (
        "as an argument",
        lambda: run(EACH, lambda x: x + X),
        lambda: run("m n, m n -> m n", lambda x, y: x + y, X, X),
        2 * X,
    ),
    (
        "give it axes",
        lambda: run(EACH, lambda x, *, s: x * s, X, s=X[0]),
        lambda: run("m n, n -> m n", lambda x, s: x * s, X, X[0]),
        X * X[0],
    ),
    (
        "as a=",
        lambda: ein.id("(a b) -> a b", X.ravel()),
        lambda: ein.id("(a b) -> a b", X.ravel(), a=2),
        X,
    ),
    (
        "`tl.where`",
        lambda: tw.fuse(branching)(X[0, :1]),
        lambda: tw.fuse(lambda x: tl.where(x > 2, x, -x))(X[0, :1]),
        [-1],
    ),
    (
        "tilewright.language",
        lambda: tw.fuse(lambda x: np.exp(x))(X),
        lambda: tw.fuse(lambda x: tl.exp(x))(X),
        np.exp(X),
    ),
]


@pytest.mark.parametrize(
    ("remedy", "mistake", "mended", "expected"), CASES, ids=[c[0] for c in CASES]
)
def test_the_remedy_works(remedy, mistake, mended, expected):
    with pytest.raises(tw.Error) as caught:
        mistake()
    assert remedy in caught.value.remedy
    assert caught.value.spans[0].file == __file__
    np.testing.assert_allclose(mended(), expected, rtol=1e-6)
