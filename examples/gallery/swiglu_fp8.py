"""SwiGLU, quantised to fp8 with a scale for each group of channels, as DeepSeek-V3's experts do."""

import numpy as np

import tilewright as tw
import tilewright.language as tl

LARGEST = 448


@tw.kernel("t... ([2] g [c]) -> t... (g [c]), t... g")
def swiglu_fp8(x):
    gate, up = x[0].to(tl.float32), x[1]
    y = gate * tl.sigmoid(gate) * up
    scale = tl.maximum(tl.max(tl.abs(y), 1), 1e-10) / LARGEST
    return (y / scale[:, None]).to(tl.float8e4nv), scale.to(tl.float32)


if __name__ == "__main__":
    x = np.random.default_rng(0).standard_normal((3, 2 * 5 * 8), np.float32)
    gate, up = x.reshape(3, 2, 5, 8).swapaxes(0, 1)
    y = gate / (1 + np.exp(-gate)) * up
    expected = np.abs(y).max(2) / LARGEST
    for kernel in (swiglu_fp8, swiglu_fp8.configure(interpret="lowered", g=2)):
        codes, scales = kernel(x, c=8)
        np.testing.assert_allclose(scales, expected, rtol=1e-5)
        found = codes.astype(np.float32).reshape(y.shape) * scales[..., None]
        np.testing.assert_allclose(found, y, rtol=1 / 16, atol=1e-4)
    print("swiglu_fp8 matches NumPy")
