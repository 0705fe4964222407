"""Max pooling. A view lays each window out as a row, and a program reduces a block of rows."""

import numpy as np

import tilewright as tw
import tilewright.language as tl

BLOCK = tw.Symbol("BLOCK", meta=True)
WINDOW = tw.Symbol("window", constexpr=True)
STRIDE = tw.Symbol("stride", constexpr=True)


def arrangement(x, out):
    windows = x.tile((1, 1, WINDOW, WINDOW), strides=(1, 1, STRIDE, STRIDE), floor_mode=True)
    rows = windows.ravel().flatten(end_dim=4).flatten(start_dim=1)
    return rows.tile((BLOCK, -1)).squeeze(1), out.flatten().tile((BLOCK,))


def application(x, out):
    out = tl.max(x, axis=1)


tensors = tw.Tensor(4), tw.Tensor(4)
max_pool2d = tw.make(arrangement, application, tensors, kernel_name="max_pool2d")

if __name__ == "__main__":
    x = np.random.default_rng(0).standard_normal((2, 3, 9, 11), np.float32)
    out = np.empty((2, 3, 4, 5), np.float32)
    max_pool2d(x, out, window=3, stride=2)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))[:, :, ::2, ::2]
    np.testing.assert_array_equal(out, windows.max((4, 5)))
    print("max_pool2d matches NumPy")
