"""2-D convolution with a bias. Views turn it into a matrix product, so it reuses the matmul."""

import matmul
import numpy as np

import tilewright as tw
import tilewright.language as tl

STRIDE = tw.Symbol("stride", constexpr=True)
PADDING = tw.Symbol("padding", constexpr=True)


def arrangement(x, weight, bias, out):
    padded = x.pad(((0, 0), (0, 0), (PADDING, PADDING), (PADDING, PADDING)))
    windows = padded.tile((1, *weight.shape[1:]), (-1, -1, STRIDE, STRIDE), floor_mode=True)
    windows = windows.squeeze(1)
    windows.dtype = windows.dtype.squeeze(0)
    windows = windows.ravel().flatten(end_dim=3).flatten(start_dim=1)  # (N P Q, C R S)

    filters = weight.flatten(start_dim=1).permute((1, 0))  # (C R S, K)
    pixels = out.permute((0, 2, 3, 1)).flatten(end_dim=3)  # (N P Q, K)
    bias = bias[None].expand((pixels.shape[0], -1)).tile((matmul.BLOCK_M, matmul.BLOCK_N))

    windows, filters, pixels = matmul.arrangement(windows, filters, pixels)
    return windows, filters, bias, pixels


def application(x, weight, bias, out):
    product = tl.zeros(out.shape, tl.float32)
    matmul.application(x, weight, product)
    out = product + bias


# Constant sizes make the divisions that find a window's elements cheap.
CONSTANT = {"constexpr": True}
image, filters, result = (
    tw.Tensor(4, shape_options=(None, CONSTANT, CONSTANT, CONSTANT)) for _ in range(3)
)
tensors = image, filters, tw.Tensor(1), result
conv2d = tw.make(arrangement, application, tensors, kernel_name="conv2d")

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, 3, 9, 9), np.float32)
    weight, bias = rng.standard_normal((5, 3, 3, 3), np.float32), np.arange(5, dtype=np.float32)
    out = np.empty((2, 5, 7, 7), np.float32)
    conv2d(x, weight, bias, out, stride=1, padding=0)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    expected = np.einsum("ncpqrs,kcrs->nkpq", windows, weight) + bias[:, None, None]
    np.testing.assert_allclose(out, expected, atol=1e-4)
    print("conv2d matches NumPy")
