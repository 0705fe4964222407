"""The steps of a small vision transformer, each one kernel in einx notation."""

import numpy as np

from tilewright import ein

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    images = rng.standard_normal((2, 8, 8, 3), np.float32)
    weight = rng.standard_normal((4, 4, 3, 12), np.float32) / 7

    tokens = ein.dot("b (y [p]) (x [q]) [c], [p q c] d -> b (y x) d", images, weight)
    scores = ein.dot("b i (h [d]), b j (h [d]) -> b h i j", tokens, tokens, h=3)
    weights = ein.softmax("b h i [j]", scores)
    mixed = ein.dot("b h i [j], b [j] (h d) -> b i (h d)", weights, tokens)
    pooled = ein.mean("b [i] d", mixed)

    patches = np.einsum("bypxqc,pqcd->byxd", images.reshape(2, 2, 4, 2, 4, 3), weight)
    heads = patches.reshape(2, 4, 3, 4).swapaxes(1, 2)
    powers = np.exp(heads @ heads.swapaxes(2, 3))
    expected = (powers / powers.sum(-1, keepdims=True) @ heads).mean(2).reshape(2, 12)
    np.testing.assert_allclose(pooled, expected, atol=1e-4)
    print(ein.mean("b [i] d", mixed, graph=True))
