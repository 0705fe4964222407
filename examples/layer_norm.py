"""Layer norm over rows. Every program shares the weight and the bias, and nothing needs a mask."""

import numpy as np

import tilewright as tw
import tilewright.language as tl


def arrangement(x, weight, bias, eps, out):
    def rows(matrix):
        return matrix.tile((1, -1))

    def shared(vector):
        return rows(vector[None].expand((x.shape[0], -1)))

    return rows(x), shared(weight), shared(bias), eps, rows(out)


def application(x, weight, bias, eps, out):
    row = x.to(tl.float32)
    centred = row - tl.mean(row)
    out = centred * tl.rsqrt(tl.mean(centred * centred) + eps) * weight + bias


tensors = tw.Tensor(2), tw.Tensor(1), tw.Tensor(1), tw.Tensor(0), tw.Tensor(2)
layer_norm = tw.make(arrangement, application, tensors, kernel_name="layer_norm")

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x = rng.standard_normal((7, 781), np.float32)
    weight, bias = rng.standard_normal((2, 781), np.float32)
    out = np.empty_like(x)
    layer_norm(x, weight, bias, 1e-5, out)
    normed = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(out, normed * weight + bias, atol=1e-5)
    print("layer_norm matches NumPy")
