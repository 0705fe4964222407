"""A convolution, a depthwise one and a pool, on channels-last images.

Their indices are affine in coordinates, so each reads windows of the image and gathers nothing.
"""

import math

import numpy as np

import tilewright as tw
import tilewright.language as tl


def tap(x, i, j, border, stride=1, fill=0):
    """The pixel at (i, j) of every window."""
    padded = tl.pad(x, ((0, 0), (border, border), (border, border), (0, 0)), fill)
    return padded[:, tl.index("p")[:, None] * stride + i, tl.index("q") * stride + j]


@tw.kernel("n [h w c], k [r s c] -> n p q k")
def conv2d(x, weight, *, border: tl.constexpr, stride: tl.constexpr):
    total = 0
    for i in range(tl.size("r")):
        for j in range(tl.size("s")):
            total += tl.dot(tap(x, i, j, border, stride), weight[:, i, j].T)
    return total


@tw.kernel("n [h w] c, [r s] c -> n p q c")
def depthwise(x, weight, *, border: tl.constexpr):
    total = 0.0
    for i in range(tl.size("r")):
        for j in range(tl.size("s")):
            total += tap(x, i, j, border).to(tl.float32) * weight[i, j]
    return total


@tw.kernel("n [h w] c -> n p q c")
def max_pool(x, *, window: tl.constexpr, stride: tl.constexpr):
    i, j = tl.arange(0, window)[:, None, None, None], tl.arange(0, window)[:, None, None]
    return tl.max(tap(x, i, j, window // 2, stride, -math.inf), (1, 2))


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x, weight = rng.standard_normal((2, 7, 9, 8)), rng.standard_normal((5, 3, 3, 8))

    def windows(fill):
        padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=fill)
        return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))

    expected = np.einsum("npqcrs,krsc->npqk", windows(0)[:, ::2, ::2], weight)
    np.testing.assert_allclose(conv2d(x, weight, border=1, stride=2, p=4, q=5), expected)
    expected = np.einsum("npqcrs,rsc->npqc", windows(0), weight[0])
    np.testing.assert_allclose(depthwise(x, weight[0], border=1, p=7, q=9), expected, atol=1e-5)
    expected = windows(-np.inf)[:, ::2, ::2].max((4, 5))
    np.testing.assert_array_equal(max_pool(x, window=3, stride=2, p=4, q=5), expected)
    print("conv2d, depthwise and max_pool match NumPy")
