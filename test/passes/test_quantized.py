"""Quantised operands keep TMA and the tensor cores, however they are spelled.

Every value is a small multiple of a power of two, so the results are exact.
"""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.stages import lowered

BF16, F8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
SPECIALIZED = {"warp_specialize": True, "warps": 8, "stages": 2}


def in_bytes(codes, axis=0):
    low, high = (np.take(codes, np.arange(at, codes.shape[axis], 2), axis) for at in (0, 1))
    return low | high << 4


def in_words(codes):
    return sum(np.uint32(codes[at::8]) << 4 * at for at in range(8)).view(np.int32)


def by_rows(w, k):
    return w[k // 2] >> (k % 2 * 4)[:, None].to(tl.uint8) & 15


def by_choice(w, k):
    byte = tl.trans(w[:, k >> 1])
    return tl.where(k[:, None] & 1 == 0, byte & 15, byte >> 4)


def by_words(w, k):
    return w[k // 8] >> k[:, None].to(tl.int32) % 8 * 4 & 15


def by_columns(w, _):
    return w[:, tl.index("n") // 2] >> (tl.index("n") % 2 * 4).to(tl.uint8) & 15


PACKINGS = {
    "two in a byte": ("[h] n", by_rows, in_bytes),
    "transposed": ("n [h]", by_choice, lambda codes: in_bytes(codes).T.copy()),
    "eight in a word": ("[h] n", by_words, in_words),
    "along the columns": ("[k h]", by_columns, lambda codes: in_bytes(codes, 1).copy()),
}


def int4_product(packing, group):
    axes, unpack, _ = PACKINGS[packing]

    @tw.kernel(f"m [k], {axes}, [g] n, [g] n -> m n")
    def product(x, w, scales, zeros):
        k = tl.index("k")
        codes = unpack(w, k).to(tl.float32) - (zeros[k // group] & 15)
        return x @ (codes * scales[k // group]).to(x.dtype)

    return product.configure(interpret="lowered")


def check_int4(backend, rng, packing, group, sizes, **options):
    m, k, n = sizes
    x, codes = rng.integers(-2, 3, (m, k)), rng.integers(0, 16, (k, n), np.uint8)
    scales = 2.0 ** rng.integers(-2, 2, (-(-k // group), n))
    zeros = rng.integers(0, 16, scales.shape, np.uint8)
    args = x.astype(BF16), PACKINGS[packing][2](codes), scales.astype(BF16), zeros
    kernel = int4_product(packing, group).configure(**options)
    weights = (codes - np.float32(zeros).repeat(group, 0)[:k]) * scales.repeat(group, 0)[:k]
    np.testing.assert_array_equal(backend.call(kernel, *args, out_dtype=tw.float32), x @ weights)
    return kernel, args


@pytest.mark.costly
@pytest.mark.parametrize("packing", PACKINGS)
def test_packed_weights_are_unpacked_by_the_consumers(backend, rng, packing):
    check_int4(backend, rng, packing, 32, (5, 160, 160), k=64, n=128, **SPECIALIZED)


@pytest.mark.costly
@pytest.mark.parametrize(("group", "tile"), [(24, 32), (4, 16), (64, 32)])
def test_groups_and_tiles_need_not_match(backend, rng, group, tile):
    check_int4(backend, rng, "two in a byte", group, (3, 70, 19), k=tile, warp_specialize=False)


@pytest.mark.costly
def test_programs_share_a_loop_whose_indices_are_checked(backend, rng):
    options = {"k": 32, "n": 64, "warps": 4, "stream_k": True}
    kernel, (x, w, *rest) = check_int4(backend, rng, "two in a byte", 32, (8, 768, 64), **options)
    with pytest.raises(tw.Error, match="out of range"):
        kernel(x, w[:-16], *rest)


@pytest.mark.costly
@pytest.mark.parametrize(
    ("dtype", "stored"), [(np.float16, np.int8), (BF16, np.int8), (BF16, np.uint8)]
)
def test_each_byte_becomes_its_float_without_a_conversion(backend, dtype, stored):
    kernel = tw.kernel("m [k], [k] n -> m n")(lambda x, w: x @ w.to(x.dtype))
    x, w = np.eye(16, dtype=dtype), np.arange(256).astype(stored).reshape(16, 16)
    found = backend.call(kernel.configure(interpret="lowered"), x, w)
    np.testing.assert_array_equal(np.float32(found), w)
    assert "itofp" not in lowered(kernel, x, w, until="tile-unpack")[0]


def rounded(x, scales):
    return (x * scales).to(tl.bfloat16)


SCALINGS = {
    "dot_scaled": lambda a, b, s, t, k, n: tl.dot_scaled(
        a, s, "e4m3", tl.trans(b), t, "e4m3", lhs_block=64, rhs_block=(32, 64)
    ),
    "rounded": lambda a, b, s, t, k, n: (
        rounded(a, s[:, k // 64]) @ tl.trans(rounded(b, t[n[:, None] // 32, k // 64]))
    ),
    "in f32": lambda a, b, s, t, k, n: (
        (2 * s[:, k >> 6] * a) @ (tl.trans(b) * t[n >> 5, k[:, None] >> 6] * 0.5)
    ),
}


@pytest.mark.costly
@pytest.mark.parametrize(
    ("name", "dtype", "options", "multiplied"),
    [
        ("dot_scaled", F8, {"m": 128, **SPECIALIZED}, "f8E4M3FN"),
        ("dot_scaled", F8, {"k": 128}, "bf16"),
        ("rounded", np.int8, {"k": 32, "splits": 2}, "i8"),
        ("in f32", F8, {}, "f16"),
    ],
)
def test_block_scales_leave_a_dot_of_bytes(backend, rng, name, dtype, options, multiplied):
    @tw.kernel("m [k], n [k], m [g], [p g] -> m n")
    def product(a, b, s, t):
        return SCALINGS[name](a, b, s, t, tl.index("k"), tl.index("n"))

    a, b = (rng.integers(-2, 3, (rows, 144)) for rows in (70, 40))
    s, t = (np.float32(2.0 ** rng.integers(-2, 2, (rows, 3))) for rows in (70, 2))
    args, kernel = (a.astype(dtype), b.astype(dtype), s, t), product.configure(**options)
    found = backend.call(kernel.configure(interpret="lowered"), *args, out_dtype=tw.float32)
    b = b * t.repeat(32, 0).repeat(64, 1)[:40, :144]
    np.testing.assert_array_equal(found, (a * s.repeat(64, 1)[:, :144]) @ b.T)
    text, _ = lowered(kernel, *args, until="tile-factor-scales")
    assert f"x{multiplied}>, tensor" in next(
        line for line in text.split("\n") if "tile.dot" in line
    )


@pytest.mark.costly
def test_the_usual_sizes_need_nothing_pinned():
    x, w = tw.spec((16, 8192), tw.bfloat16), tw.spec((4096, 8192), tw.uint8)
    scales, zeros = (tw.spec((64, 8192), dtype) for dtype in (tw.bfloat16, tw.uint8))
    compiled = int4_product("two in a byte", 128).compile(x, w, scales, zeros)
    assert compiled.config["warp_specialize"]
    assert "this load of 'w' uses TMA" in compiled.explain()
    assert not compiled.spills
