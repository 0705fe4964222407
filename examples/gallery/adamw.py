"""An AdamW step. On lists of arrays of any shapes it is one launch, in place."""

import numpy as np

import tilewright as tw
import tilewright.language as tl


@tw.kernel("n..., n..., n..., n... -> n..., n..., n...")
def update(p, g, m, v, *, lr, beta1, beta2, bias1, bias2, eps, decay):
    m, v = beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g * g
    return p * (1 - lr * decay) - lr / bias1 * m / (tl.sqrt(v / bias2) + eps), m, v


def adamw(p, g, m, v, step, lr, beta1=0.9, beta2=0.999, eps=1e-8, decay=0.01):
    biases = {"bias1": 1 - beta1**step, "bias2": 1 - beta2**step}
    update(
        p, g, m, v, lr=lr, beta1=beta1, beta2=beta2, eps=eps, decay=decay, **biases, out=(p, m, v)
    )


if __name__ == "__main__":
    rng, shapes = np.random.default_rng(0), [(3, 4), (5,), ()]
    p, g = ([rng.standard_normal(shape, np.float32) for shape in shapes] for _ in range(2))
    m, v = ([np.zeros(shape, np.float32) for shape in shapes] for _ in range(2))
    # The first step moves each weight by the learning rate, against its gradient.
    expected = [(1 - 0.1 * 0.01) * x - 0.1 * np.sign(dx) for x, dx in zip(p, g, strict=True)]
    adamw(p, g, m, v, step=1, lr=0.1)
    for found, wanted in zip(p, expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)
    print("adamw matches NumPy")
