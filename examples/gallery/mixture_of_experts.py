"""The two products of a mixture of experts. Each expert has a jagged row of tokens."""

import numpy as np

import tilewright as tw
import tilewright.language as tl


@tw.kernel("e... m, [t k], e... [k] n -> e... m n")
def project(token, x, w):
    """Each expert multiplies its tokens, which it reads where they lie."""
    return tl.dot(x[token], w)


@tw.kernel("e... m, e... m, [t k], e... [k] n, [t] n ->")
def project_and_combine(token, weight, x, w, total):
    """The same, and each token adds up what its experts give."""
    tl.atomic_add(total[token], tl.dot(x[token], w) * weight[:, None])


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x, w = (rng.standard_normal(shape, np.float32) for shape in ((9, 20), (4, 20, 6)))
    gates = rng.random((4, 9), np.float32) * (rng.random((4, 9)) < 0.5)
    experts, tokens = gates.nonzero()
    token = tw.Jagged(tokens, np.searchsorted(experts, np.arange(5)))
    every = x @ w
    np.testing.assert_allclose(project(token, x, w).values, every[experts, tokens], atol=1e-5)
    total = np.zeros((9, 6), np.float32)
    project_and_combine(token, token.with_values(gates[experts, tokens]), x, w, total)
    np.testing.assert_allclose(total, np.einsum("et,etn->tn", gates, every), atol=1e-5)
    print("both products match NumPy")
