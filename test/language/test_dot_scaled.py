"""`tl.dot_scaled`, against the types of ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl

TYPES = {
    "e2m1": ml_dtypes.float4_e2m1fn,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "bf16": ml_dtypes.bfloat16,
    "fp16": np.float16,
}


def operand(rng, format, rows, along):
    """Its array, as unsigned integers, its exponents, and the values that they stand for."""
    values = rng.choice([0, 0.5, 1, 1.5, 2, 3, 4, 6], (rows, 64)) * rng.choice([-1, 1], (rows, 64))
    stored, powers = values.astype(TYPES[format]), rng.integers(-2, 2, (rows, 2))
    stored = stored.view(f"u{stored.itemsize}")
    if format == "e2m1":
        stored = stored[:, ::2] | stored[:, 1::2] << 4 if along else stored[::2] | stored[1::2] << 4
    return stored, np.uint8(powers + 127), values * 2.0 ** powers.repeat(32, 1)


@pytest.mark.parametrize(
    ("left", "right", "along"),
    [
        ("e2m1", "e2m1", True),
        ("e2m1", "e4m3", False),
        ("e5m2", "e5m2", True),
        ("fp16", "e2m1", True),
    ],
)
def test_formats(backend, rng, left, right, along):
    (a, s, x), (b, t, y) = operand(rng, left, 6, along), operand(rng, right, 10, True)
    with tw.Builder("scaled") as built:
        arrays = zip("asbt", (a, s, b, t), strict=True)
        lhs, rows, rhs, columns = (built.array(n, list(v.shape), v.dtype) for n, v in arrays)
        sides = lhs, rows, left, tl.trans(rhs), columns, right
        built.array("out", [6, 10], tw.float32).store(tl.dot_scaled(*sides, 1.0, lhs_k_pack=along))
    backend.call(built.kernel, a, s, b, t, found := np.zeros((6, 10), np.float32))
    np.testing.assert_array_equal(found, x @ y.T + 1)


@pytest.mark.costly
def test_the_ends_of_the_exponents(backend):
    @tw.kernel("m [k], [h] n, n [g] -> m n")
    def product(x, w, exponents):
        return tl.dot_scaled(x, None, "bf16", w, exponents, "e2m1")

    x, sixes = np.ones((1, 2), ml_dtypes.bfloat16), np.full((1, 4), 0x07, np.uint8)
    found = backend.run(product, x, sixes, np.uint8([[0], [1], [252], [255]]))
    np.testing.assert_array_equal(
        np.float64(found[0]), 6 * 2.0 ** np.array([-127, -126, 125, np.nan])
    )


@pytest.mark.parametrize(
    ("formats", "options", "depth", "message"),
    [
        (("e4m3", "int4"), {}, 64, "rhs_format cannot be 'int4'"),
        (("bf16", "e4m3"), {}, 64, "lhs holds uint8, but the format bf16 is stored as bfloat16"),
        (("e4m3", "e2m1"), {}, 64, "must have one K"),
        (("e4m3", "e4m3"), {}, 65, "lhs_scale needs a column for each block of 32"),
        (("e4m3", "e4m3"), {"lhs_block": (2, 32)}, 64, "lhs_scale needs a row for each block of 2"),
        (("e4m3", "e4m3"), {"lhs_block": 0}, 64, "lhs_block must be a positive int or two, not 0"),
    ],
)
def test_a_mistake_is_named(formats, options, depth, message):
    @tw.kernel("m [k], m [g], [k] n -> m n")
    def product(a, s, b):
        return tl.dot_scaled(a, s, formats[0], b, None, formats[1], **options)

    with pytest.raises(tw.Error, match=message):
        product(*(np.ones(shape, np.uint8) for shape in ((4, depth), (4, 2), (depth, 3))))
