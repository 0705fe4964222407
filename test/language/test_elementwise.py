"""Creation and elementwise functions."""

import math

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.tiles import check
from tilewright.core.functions import FUNCTIONS
from tilewright.language import libdevice

INF, NAN = np.inf, np.nan

KNOWN_VALUES = {
    "acos": ((0.5,), math.pi / 3),
    "acosh": ((1.25,), math.log(2)),
    "asin": ((0.5,), math.pi / 6),
    "asinh": ((0.75,), math.log(2)),
    "atan": ((1,), math.pi / 4),
    "atan2": ((1, -1), 3 * math.pi / 4),
    "atanh": ((0.6,), math.log(2)),
    "cbrt": ((-27,), -3),
    "ceil": ((-1.5,), -1),
    "copysign": ((3, -0.0), -3),
    "cos": ((math.pi / 3,), 0.5),
    "cosh": ((math.log(2),), 1.25),
    "erf": ((1,), 0.8427007929497149),
    "erfc": ((1,), 0.15729920705028513),
    "erfinv": ((math.erf(-0.25),), -0.25),
    "exp": ((1,), math.e),
    "exp10": ((-2,), 0.01),
    "exp2": ((0.5,), math.sqrt(2)),
    "expm1": ((1e-20,), 1e-20),
    "fdim": ((5, 1.5), 3.5),
    "floor": ((-1.5,), -2),
    "fma": ((2, 3, 4), 10),
    "fmod": ((-7, 2), -1),
    "hypot": ((3, 4), 5),
    "lgamma": ((5,), math.log(24)),
    "log": ((math.e,), 1),
    "log10": ((1000,), 3),
    "log1p": ((1e-20,), 1e-20),
    "log2": ((8,), 3),
    "normcdf": ((1,), 0.8413447460685429),
    "pow": ((-2, 5), -32),
    "rcbrt": ((8,), 0.5),
    "remainder": ((7, 4), -1),
    "rint": ((2.5,), 2),
    "round": ((2.5,), 3),
    "rsqrt": ((0.25,), 2),
    "sin": ((math.pi / 6,), 0.5),
    "sinh": ((math.log(2),), 0.75),
    "sqrt": ((6.25,), 2.5),
    "tan": ((math.pi / 4,), 1),
    "tanh": ((math.log(2),), 0.6),
    "tgamma": ((0.5,), math.sqrt(math.pi)),
    "trunc": ((-1.5,), -1),
}
"""A new row of `FUNCTIONS` needs a line here."""


@pytest.mark.costly
@pytest.mark.parametrize(
    ("dtype", "rtol"), [(np.float16, 2e-3), (np.float32, 2e-6), (np.float64, 1e-14)]
)
def test_every_function(backend, dtype, rtol):
    def case(name):
        operands, result = KNOWN_VALUES[name]
        function = getattr(libdevice, name)
        return lambda one: function(*(one * x for x in operands)), np.full(2, result, dtype)

    cases = [*map(case, FUNCTIONS)]
    check(backend, cases, np.ones(2, dtype), rtol=rtol, once=dtype != np.float32)


def test_functions_of_constants_are_folded_exactly():
    for name, (operands, result) in KNOWN_VALUES.items():
        assert float(getattr(tl, name)(*operands)) == pytest.approx(result, rel=1e-14), name


def test_functions_never_raise_at_their_poles(backend):
    x = np.array([-1, 0, 1, 200, INF, NAN], np.float32)
    cases = [
        (lambda a: tl.tgamma(a), [NAN, INF, 1, INF, INF, NAN]),
        (lambda a: tl.lgamma(a), [INF, INF, 0, math.lgamma(200), INF, NAN]),
        (lambda a: tl.erfinv(a), [-INF, 0, INF, NAN, NAN, NAN]),
        (lambda a: tl.remainder(a, a), [0, NAN, 0, 0, NAN, NAN]),
        (lambda a: tl.sigmoid(-a), [1 / (1 + 1 / math.e), 0.5, 1 / (1 + math.e), 0, 0, NAN]),
        (lambda a: tl.sqrt(tl.arange(6)), np.sqrt(np.arange(6, dtype=np.float32))),
    ]
    check(backend, cases, x, rtol=2e-6, once=True)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_nan_and_signs(backend, dtype):
    x, y = np.array([[-2, -0.0, 3, INF, NAN], [NAN, 1, 1, -INF, 5]], dtype)
    with np.errstate(invalid="ignore"):
        cases = [
            (lambda a, b: tl.maximum(a, b), np.maximum(x, y)),
            (lambda a, b: tl.minimum(a, b), np.minimum(x, y)),
            (lambda a, b: tl.maximum(a, b, tl.PropagateNan.NONE), np.fmax(x, y)),
            (lambda a, b: libdevice.fmin(a, b), np.fmin(x, y)),
            (lambda a, b: tl.clamp(a, -1, 2), [-1, 0, 2, 2, NAN]),
            (lambda a, b: libdevice.saturatef(a), [0, 0, 1, 1, 0]),
            (lambda a, b: tl.isnan(a), np.isnan(x)),
            (lambda a, b: tl.isinf(b), np.isinf(y)),
            (lambda a, b: tl.isfinite(a), np.isfinite(x)),
            (lambda a, b: tl.signbit(a), np.signbit(x)),
            (lambda a, b: tl.sign(a), np.sign(x)),
            (lambda a, b: a.abs(), np.abs(x)),
            (lambda a, b: tl.nextafter(a, b), np.nextafter(x, y)),
        ]
    check(backend, cases, x, y, once=dtype != np.float32)


@pytest.mark.parametrize("dtype", [np.int32, np.uint64])
def test_bits(backend, rng, dtype):
    width = np.iinfo(dtype).bits
    x, y = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (2, 12), dtype)
    x[:4] = 0, 1, 96, ~dtype(0)
    left, right = ([int(n) % 2**width for n in elements] for elements in (x, y))
    highs = np.array([a * b >> width for a, b in zip(left, right, strict=True)], np.uint64)
    cases = [
        (lambda a, b: libdevice.popc(a), [n.bit_count() for n in left]),
        (lambda a, b: libdevice.clz(a), [width - n.bit_length() for n in left]),
        (lambda a, b: libdevice.ffs(a), [(n & -n).bit_length() for n in left]),
        (lambda a, b: tl.umulhi(a, b), highs.astype(dtype)),
        (lambda a, b: tl.cdiv(a, 7), [-(-int(n) // 7) for n in x]),
    ]
    check(backend, cases, x, y, once=True)


def test_libdevice_conversions(backend):
    x = np.array([2.5, -3.5, 1e-40, 3e38], np.float32)
    exponents = np.array([3, -2, 200, -300], np.int32)
    cases = [
        (lambda a, e: libdevice.ldexp(a, e), np.ldexp(x, exponents)),
        (lambda a, e: libdevice.llrint(a), [2, -4, 0, 2**63 - 1]),
        (lambda a, e: libdevice.llround(a), [3, -4, 0, 2**63 - 1]),
        (lambda a, e: libdevice.div_rn(a, e), x / exponents.astype(np.float32)),
    ]
    check(backend, cases, x, exponents, once=True)


def test_creation(backend):
    x = np.ones((2, 3), np.int8)
    cases = [
        (lambda a: tl.zeros(a.shape, tl.float16), np.zeros((2, 3), np.float16)),
        (lambda a: tl.ones([5]), np.ones(5, np.float32)),
        (lambda a: tl.full((2,), 0.1, tl.float64), np.full(2, 0.1)),
        (lambda a: tl.full([], 2**63, tl.uint64), np.uint64(2**63)),
        (lambda a: tl.full_like(a, -7), np.full_like(x, -7)),
        (lambda a: tl.zeros_like(a, tl.int1), np.zeros((2, 3), bool)),
        (lambda a: tl.arange(-2, 5), np.arange(-2, 5)),
        (lambda a: tl.arange(a.shape[1], dtype=tl.int32), np.arange(3, dtype=np.int32)),
        (
            lambda a: tl.index("n2")[:, None] * tl.size("n3") + tl.index("n3"),
            [[0, 1, 2], [3, 4, 5]],
        ),
        (lambda a: tl.where(a > 0, 0.5, 2), np.full((2, 3), 0.5, np.float32)),
    ]
    check(backend, cases, x, whole=True)


def test_swizzle(backend):
    with tw.Builder() as b:
        out = b.array("out", [3, 3], tw.int32)
        with b.grid(3, 3) as (i, j):
            out[tl.swizzle2d(i, j, 3, 3, 2)] = i * 3 + j
    out = np.zeros((3, 3), np.int32)
    backend.run(b.kernel, out)
    assert out.tolist() == [[0, 2, 4], [1, 3, 5], [6, 7, 8]]


def test_printing(capsys):
    with tw.Builder() as b:
        x = b.array("x", [3], tw.uint8).load()
        tl.static_print("built with", x)
        tl.device_print("x is", x)
    assert capsys.readouterr().out == "built with uint8[3]\n"
    b.kernel(np.array([1, 2, 255], np.uint8))
    assert capsys.readouterr().out == "x is [  1   2 255]\n"
