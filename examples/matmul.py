"""Matrix product. A program gets a tile of `out`, a row of tiles of `a` and a column of `b`."""

import numpy as np

import tilewright as tw
import tilewright.language as tl

BLOCK_M = tw.Symbol("BLOCK_M", meta=True)
BLOCK_N = tw.Symbol("BLOCK_N", meta=True)
BLOCK_K = tw.Symbol("BLOCK_K", meta=True)


def arrangement(a, b, out):
    out = out.tile((BLOCK_M, BLOCK_N))

    a = a.tile((BLOCK_M, BLOCK_K)).tile((1, -1)).expand((-1, out.shape[1]))
    a.dtype = a.dtype.squeeze(0)

    b = b.tile((BLOCK_K, BLOCK_N)).tile((-1, 1)).expand((out.shape[0], -1))
    b.dtype = b.dtype.squeeze(1)

    return a, b, out


def application(a, b, out):
    acc = tl.zeros(out.shape, tl.float32)
    for k in range(a.shape[0]):
        acc += tl.dot(a[k], b[k])
    out = acc


tensors = tw.Tensor(2), tw.Tensor(2), tw.Tensor(2)
matmul = tw.make(arrangement, application, tensors, kernel_name="matmul")

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((100, 70), np.float32), rng.standard_normal((70, 90), np.float32)
    out = np.empty((100, 90), np.float32)
    matmul(a, b, out)
    np.testing.assert_allclose(out, a @ b, atol=1e-4)
    print("matmul matches NumPy")
