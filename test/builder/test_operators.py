"""Python's operators on tiles: their types and their values."""

import operator

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.tiles import check, compute

INF, NAN = np.inf, np.nan


def dtype_of(function, *operands):
    """The type of a result. A dtype stands for a tile, and a Python type for a scalar argument."""
    with tw.Builder() as b:
        values = [
            b.scalar(f"x{n}", x) if isinstance(x, type) else b.array(f"x{n}", [4], x).load()
            for n, x in enumerate(operands)
        ]
        return function(*values).dtype


@pytest.mark.parametrize(
    ("lhs", "rhs", "expected"),
    [
        (tw.float16, tw.float32, tw.float32),
        (tw.float16, tw.bfloat16, tw.float32),
        (tw.float8_e5m2, tw.float8_e5m2, tw.float32),
        (tw.float8_e4m3fn, tw.bfloat16, tw.bfloat16),
        (tw.int64, tw.float16, tw.float16),
        (tw.int8, tw.uint8, tw.int16),
        (tw.int32, tw.uint32, tw.int64),
        (tw.int8, tw.uint16, tw.int32),
        (tw.uint8, tw.int16, tw.int16),
        (tw.bool, tw.uint8, tw.uint8),
        (tw.bool, tw.bool, tw.int32),
        (tw.float16, float, tw.float16),
        (tw.int8, int, tw.int8),
        (tw.bfloat16, int, tw.bfloat16),
        (tw.int8, float, tw.float32),
        (tw.bool, int, tw.int64),
        (int, float, tw.float64),
    ],
)
def test_promotion(lhs, rhs, expected):
    assert dtype_of(operator.add, lhs, rhs) == expected
    assert dtype_of(operator.add, rhs, lhs) == expected


def test_a_reduced_scalar_is_not_weak():
    assert dtype_of(lambda x: x - tl.sum(x), tw.float16) == tw.float32
    assert dtype_of(lambda x: x / x.shape[0] * np.float64(2), tw.float16) == tw.float16


@pytest.mark.costly
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64])
def test_integer_operators_match_numpy(backend, rng, dtype):
    info = np.iinfo(dtype)
    x, y = rng.integers(info.min, info.max, (2, 37), dtype, endpoint=True)
    y[y == 0] = 3
    y[:9] = rng.integers(1, 9, 9)
    names = ("add", "sub", "mul", "floordiv", "mod", "and_", "or_", "xor", "lt", "ge", "eq", "ne")
    functions = [getattr(operator, name) for name in names]
    cases = [(lambda a, b, f=f: f(a, b), f(x, y)) for f in functions]
    cases += [
        (lambda a, b: -a, -x),
        (lambda a, b: ~a, ~x),
        (lambda a, b: abs(a), abs(x)),
        (lambda a, b: 5 - a, 5 - x),
        (lambda a, b: a**3, x**3),
        (lambda a, b: a ** (b & 7), x ** (y & 7)),
        (lambda a, b: a << 3, x << 3),
        (lambda a, b: a >> (b & 127), x >> (y & 127)),
        (lambda a, b: a << (b & 127), x << (y & 127)),
        (lambda a, b: tl.maximum(a, b), np.maximum(x, y)),
        (lambda a, b: tl.minimum(a, 9), np.minimum(x, 9)),
    ]
    check(backend, cases, x, y, once=dtype not in (np.int8, np.uint64))


def test_division_floors(backend):
    x, y = np.array([-7, 7, -7, 6], np.int32), np.array([2, -2, -2, -3], np.int32)
    cases = [(lambda a, b: a // b, [-4, -4, 3, -2]), (lambda a, b: a % b, [1, -1, -1, 0])]
    check(backend, cases, x, y)


def test_a_floored_quotient_indexes(backend):
    with tw.Builder() as b:
        table, out = b.array("table", [4], tw.int32), b.array("out", [2, 8], tw.int32)
        quotients = tl.arange(-64, -56) // 32
        out[0], out[1] = quotients, table[quotients + 3]
    out = np.zeros((2, 8), np.int32)
    backend.run(b.kernel, np.array([10, 11, 12, 13], np.int32), out)
    assert out.tolist() == [[-2] * 8, [11] * 8]


def test_float_division_floors_as_python_does(backend):
    x = np.array([-7.5, 7.5, 1.0, -1.0, 0.0, 6.0, 1e9, 5.0, NAN], np.float32)
    y = np.array([2.0, -2.0, 0.1, INF, -3.0, -3.0, 1024.0, 0.0, 1.0], np.float32)
    with np.errstate(all="ignore"):
        check(backend, [(lambda a, b: a // b, x // y), (lambda a, b: a % b, x % y)], x, y)


def test_true_division_and_bools(backend):
    x, flags = np.array([1, -3, 0, 4], np.int32), np.array([True, True, False, False])
    cases = [
        (lambda a, f: a / 4, (x / 4).astype(np.float32)),
        (lambda a, f: f + f, [2, 2, 0, 0]),
        (lambda a, f: -f, [-1, -1, 0, 0]),
        (lambda a, f: ~f, ~flags),
        (lambda a, f: f ^ (a > 0), flags ^ (x > 0)),
        (lambda a, f: f > (a > 0), flags > (x > 0)),
        (lambda a, f: tl.maximum(f, a > 0), flags | (x > 0)),
        (lambda a, f: tl.where(a, f, True), [True, True, True, False]),
        (lambda a, f: f * 2.5, np.float32([2.5, 2.5, 0, 0])),
    ]
    check(backend, cases, x, flags)


def test_only_inequality_holds_for_nan(backend):
    x = np.array([NAN, 1, 2], np.float16)
    relations = [getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")]
    check(backend, [(lambda a, f=f: f(a, 1), f(x, 1)) for f in relations], x)


def test_scalars_are_exact_until_used(backend):
    ones, small = np.ones(3), np.array([2.0**-10, 3.0, -0.5], np.float16)
    cases = [
        (lambda a, h, s: a * 0.1, ones * 0.1),
        (lambda a, h, s: a * s, ones * 1e5),
        (lambda a, h, s: a * (1 / s) * tl.sqrt(2), ones * 1e-5 * 2**0.5),
        (lambda a, h, s: h * s, np.float16([1e5 * 2**-10, INF, -5e4])),
        (lambda a, h, s: h / 1e5, (small.astype(np.float32) / np.float32(1e5)).astype(np.float16)),
    ]
    check(backend, cases, ones, small, 1e5)


@pytest.mark.parametrize("number", [0, 1, 2**31, 2**40, -(2**63)])
def test_integer_arguments_are_exact(backend, number):
    x = np.array([0, 1, 100], np.int8)
    cases = [
        (lambda a, n: a.to(tl.int64) + n, x.astype(np.int64) + number),
        (lambda a, n: a < n, [int(element) < number for element in x]),
        (lambda a, n: a == n, [int(element) == number for element in x]),
        (lambda a, n: a // (n | 1), [int(element) // (number | 1) for element in x]),
        (lambda a, n: a < 1000, [True] * 3),
    ]
    check(backend, cases, x, number)


def test_narrow_floats_round_at_each_step(backend):
    x, y = np.array([[2.5, 256], [2, 1]], ml_dtypes.bfloat16)
    check(backend, [(lambda a, b: (a + b).to(tl.float32), [4.5, 256])], x, y)


def test_casts(backend):
    x = np.array([-300.7, -1.5, 0.0, 2.5, 256.0, 1e10, NAN], np.float32)
    whole = np.array([-129, -1, 0, 3, 256, 2**20, 77], np.int32)
    fp8 = ml_dtypes.float8_e4m3fn
    cases = [
        (lambda a, i: a.to(tl.int8), np.int8([-128, -1, 0, 2, 127, 127, 0])),
        (lambda a, i: a.to(tl.uint32), np.uint32([0, 0, 0, 2, 256, 2**32 - 1, 0])),
        (lambda a, i: a.to(tl.int1), x != 0),
        (lambda a, i: a.to(tl.float8e4nv), np.clip(x, -448, 448).astype(fp8)),
        (lambda a, i: a.to(tl.float8e4nv).to(tl.int32), [-288, -1, 0, 2, 256, 448, 0]),
        (lambda a, i: a.to(tl.bfloat16).to(tl.float16), [-300, -1.5, 0, 2.5, 256, INF, NAN]),
        (lambda a, i: a.to(tl.uint32, bitcast=True), x.view(np.uint32)),
        (lambda a, i: i.to(tl.int8), whole.astype(np.int8)),
        (lambda a, i: i.to(tl.uint32).to(tl.float64), whole.astype(np.uint32).astype(np.float64)),
        (lambda a, i: i.to(tl.uint8).to(tl.int64), whole.astype(np.uint8).astype(np.int64)),
        (lambda a, i: i.to(tl.int1), whole != 0),
    ]
    check(backend, cases, x, whole)


@pytest.mark.costly
def test_constants_convert_as_tiles_do(backend):
    numbers = [-300.7, 0.1, 65519.9, 65520.0, 1e-7, 1 + 2**-11, 1e39, -INF, NAN]
    targets = [tl.int8, tl.uint16, tl.int1, tl.float16, tl.bfloat16, tl.float32, tl.float8e5]

    def both(x):
        folded = [
            sum(
                tl.where(tl.arange(9) == n, tl.cast(v, t).to(tl.float64), 0)
                for n, v in enumerate(numbers)
            )
            for t in targets
        ]
        return [*folded, *(x.to(t).to(tl.float64) for t in targets)]

    results = compute(backend, both, np.array(numbers))
    np.testing.assert_array_equal(results[: len(targets)], results[len(targets) :])


def test_rounding_toward_zero(backend):
    x = np.array([1 + 1.9 * 2**-10, -1 - 1.9 * 2**-10, 1e6, 3.0, INF], np.float32)
    expected = np.float16([1 + 2**-10, -1 - 2**-10, 65504, 3, INF])
    check(backend, [(lambda a: tl.cast(a, tl.float16, "rtz"), expected)], x)


def test_a_store_casts(backend):
    with tw.Builder() as b:
        b.array("out", [3], tw.bool).store(b.array("x", [3], tw.int32))
    out = np.zeros(3, bool)
    backend.run(b.kernel, out, np.array([256, 0, -1], np.int32))
    assert out.tolist() == [True, False, True]


def test_broadcasting(backend, rng):
    x, row, column = (rng.integers(-9, 9, shape, np.int32) for shape in ((2, 3, 5), (5,), (3, 1)))
    cases = [(lambda a, r, c: a * r + c, x * row + column), (lambda a, r, c: c - r, column - row)]
    check(backend, cases, x, row, column)


def test_integers_are_compared_with_the_exact_python_float(backend):
    x = np.array([1, 2**24, 2**24 + 1, 2**30], np.int32)
    cases = [
        (lambda a, _: a == 2.0**24 + 1, [False, False, True, False]),
        (lambda a, _: a > 1 - 1e-12, [True] * 4),
        (lambda a, _: a > 1.5, [False, True, True, True]),
        (lambda a, limit: a < limit, [True] * 4),
    ]
    check(backend, cases, x, 2**30 + 0.5)


@pytest.mark.costly
@pytest.mark.parametrize(
    ("dtype", "scalar"), [(np.uint64, -1), (np.uint64, 5), (np.int64, 2**63), (np.uint8, 2**64 - 1)]
)
def test_a_uint64_is_compared_exactly(backend, dtype, scalar):
    @tw.kernel("n -> n, n, n, n")
    def relations(x, *, s, constant: tl.constexpr):
        return x < s, s < x, x == s, x >= constant

    x = np.array([0, 5, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    results = backend.run(relations, x, s=scalar, constant=scalar)
    expected = [(n < scalar, scalar < n, n == scalar, n >= scalar) for n in x.tolist()]
    assert [*zip(*results, strict=True)] == expected
