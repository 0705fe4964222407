"""Top-k and top-p sampling. With few rows, several programs share each row of logits."""

import numpy as np

import tilewright as tw
import tilewright.language as tl


@tw.kernel("b... [v], b... -> b...")
def sample(logits, uniform, *, k, p):
    top, tokens = tl.topk(logits, k, return_indices=True)
    weights = tl.softmax(top)
    mass = tl.cumsum(tl.where(tl.cumsum(weights) - weights < p, weights, 0))
    return tokens[tl.sum(mass < uniform * tl.max(mass))]


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    logits, uniform = rng.standard_normal((3, 3000), np.float32), rng.random(3, np.float32)
    expected = []
    for row, draw in zip(logits, uniform, strict=True):
        tokens = np.argsort(-row)[:20]
        mass = np.cumsum(np.exp(row[tokens])) / np.exp(row[tokens]).sum()
        nucleus = mass[: np.searchsorted(mass, 0.9) + 1]
        expected.append(tokens[np.searchsorted(nucleus, draw * nucleus[-1])])
    for kernel in (sample, sample.configure(interpret="lowered", v=512, splits=2)):
        assert kernel(logits, uniform, k=20, p=0.9).tolist() == expected
    print("sample matches NumPy")
