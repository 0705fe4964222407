"""Products of quantised matrices: int4 weights, fp8 with block scales, and MXFP4."""

import ml_dtypes
import numpy as np

import tilewright as tw
import tilewright.language as tl


@tw.kernel("m [k], [h] n, [g] n -> m n")
def int4_weights(x, packed, scales, *, group: tl.constexpr = 128):
    """A byte holds two rows of weights, and each `group` of rows has a scale for each column."""
    k = tl.index("k")
    codes = packed[k // 2] >> (k % 2 * 4)[:, None].to(tl.uint8) & 15
    return x @ ((codes.to(tl.float32) - 8) * scales[k // group]).to(x.dtype)


@tw.kernel("m [k], n [k], m [g], [p g] -> m n")
def fp8_blocks(x, w, x_scales, w_scales):
    """As in DeepSeek-V3: a scale for 128 activations of a token, and for 128 by 128 weights."""
    blocks = {"lhs_block": 128, "rhs_block": (128, 128)}
    product = tl.dot_scaled(x, x_scales, "e4m3", tl.trans(w), w_scales, "e4m3", **blocks)
    return product.to(tl.bfloat16)


@tw.kernel("m [k], n [h], n [g] -> m n")
def mxfp4_weights(x, packed, exponents):
    """A byte holds two floats of 4 bits, and each 32 of them share a power of two."""
    return tl.dot_scaled(x, None, "bf16", tl.trans(packed), exponents, "e2m1")


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x, codes = np.float32(rng.integers(-2, 3, (3, 256))), rng.integers(0, 16, (256, 8), np.uint8)
    packed, powers = codes[::2] | codes[1::2] << 4, rng.integers(-2, 2, (8, 8))
    scales = np.float32(2.0**powers)

    expected = x @ ((codes - 8.0) * scales[:2].repeat(128, 0))
    np.testing.assert_array_equal(int4_weights(x, packed, scales[:2]), expected)

    x8, w8 = (a.astype(ml_dtypes.float8_e4m3fn) for a in (x, codes.T))
    found = fp8_blocks(x8, w8, scales[:3, :2], scales[3:4, :2], out_dtype=tw.float32)
    expected = (x * (scales[:3, :2] * scales[3, :2]).repeat(128, 1)) @ codes
    np.testing.assert_allclose(found, expected, rtol=2**-8)

    values = np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).ravel()[codes]
    arrays = x.astype(ml_dtypes.bfloat16), packed.T, np.uint8(powers.T + 127)
    found = mxfp4_weights(*arrays, out_dtype=tw.float32)
    np.testing.assert_array_equal(found, x @ (values * scales.repeat(32, 0)))
    print("all three match NumPy")
