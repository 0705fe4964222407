"""The short convolution before Mamba's scan: causal, depthwise, with a bias and SiLU."""

import numpy as np

import tilewright as tw
import tilewright.language as tl


@tw.kernel("b... d [t], d [r], d -> b... d [t]")
def causal_conv1d(x, weight, bias, *, r: tl.constexpr):
    x, total = tl.pad(x.to(tl.float32), ((0, 0), (r - 1, 0))), bias[:, None]
    for tap in tl.static_range(r):
        total += x[:, tl.index("t") + tap] * weight[:, tap][:, None]
    return total * tl.sigmoid(total)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x, weight, bias = (rng.standard_normal(s, np.float32) for s in ((2, 5, 19), (5, 4), 5))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, ((0, 0), (0, 0), (3, 0))), 4, 2)
    total = np.einsum("bdtr,dr->bdt", windows, weight) + bias[:, None]
    for kernel in (causal_conv1d, causal_conv1d.configure(interpret="lowered", t=8)):
        np.testing.assert_allclose(kernel(x, weight, bias), total / (1 + np.exp(-total)), atol=1e-5)
    print("causal_conv1d matches NumPy")
