"""Every op keeps its meaning on the way to Triton, and compiles."""

import itertools
import math
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.snippets import Snippet, compile_text, convert, tensor
from tilewright.backends.interpreter import Program
from tilewright.core.functions import FUNCTIONS
from tilewright.ir.context import mlir_context

BF16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
TARGETS = ("sm_80", "sm_90", "sm_100")


def binary(snippet, name, lhs, rhs, expected, **tolerance):
    snippet.expect(f"{name} {lhs}, {rhs} : {tensor(expected)}", expected, **tolerance)


def cast(snippet, name, source, array, expected):
    snippet.expect(f"arith.{name} {source} : {tensor(array)} to {tensor(expected)}", expected)


def integers(snippet, rng, dtype):
    bits, limits = np.iinfo(dtype).bits, np.iinfo(dtype)
    edges = [limits.min, -64, -7, 0, 2, 7, bits, limits.max]
    pairs = list(itertools.product(edges, [limits.min, -2, -1, 0, 2, 3, bits, limits.max]))
    a, b = (snippet.load(np.array(side, dtype)) for side in zip(*pairs, strict=True))

    def toward_zero(x, y):
        return abs(x) // abs(y) * (-1 if (x < 0) != (y < 0) else 1)

    def wrapped(function):
        return np.array([function(x, y) % 2**bits for x, y in pairs], np.uint64).astype(dtype)

    def u(x):
        return x % 2**bits

    for name, function in {
        "floordivsi": lambda x, y: y and x // y,
        "ceildivsi": lambda x, y: y and -(-x // y),
        "divsi": lambda x, y: y and toward_zero(x, y),
        "remsi": lambda x, y: y and x - y * toward_zero(x, y),
        "divui": lambda x, y: y and u(x) // u(y),
        "remui": lambda x, y: y and u(x) % u(y),
        "shli": lambda x, y: x << min(u(y), bits),
        "shrsi": lambda x, y: x >> min(u(y), bits),
        "shrui": lambda x, y: u(x) >> min(u(y), bits),
    }.items():
        binary(snippet, f"arith.{name}", a, b, wrapped(function))
    type = tensor(snippet.inputs[0])
    snippet.expect(f"math.ctpop {a} : {type}", wrapped(lambda x, _: u(x).bit_count()))
    for sign, read in (("s", int), ("u", u)):
        snippet.lines.append(f"%{sign}:2 = arith.mul{sign}i_extended {a}, {b} : {type}")
        high = wrapped(lambda x, y, read=read: read(x) * read(y) >> bits)
        binary(snippet, "arith.andi", f"%{sign}#1", f"%{sign}#1", high)


def negative_ranges(snippet, rng):
    """Triton takes the quotients of a range to be equal in runs, which below zero they are not."""
    elements = np.arange(-64, 64, dtype=np.int32)
    type = tensor(elements)
    snippet.lines += [
        f'%iota = "tile.iota"() : () -> {type}',
        f"%start = arith.constant dense<-64> : {type}",
        f"%elements = arith.addi %iota, %start : {type}",
    ]
    for divisor in (32, 3):
        snippet.lines.append(f"%by{divisor} = arith.constant dense<{divisor}> : {type}")
        binary(snippet, "arith.floordivsi", "%elements", f"%by{divisor}", elements // divisor)
        binary(snippet, "arith.remsi", "%elements", f"%by{divisor}", np.fmod(elements, divisor))


def functions(snippet, rng, dtype):
    values = [rng.uniform(0.1, 0.9, 32).astype(dtype) for _ in range(3)]
    names, type = [*map(snippet.load, values)], tensor(values[0])
    for function in FUNCTIONS.values():
        if function.name == "acosh":
            continue
        operands, types = (", ".join(x[: function.arity]) for x in (names, [type] * 3))
        op = f'"tile.libdevice"({operands}) {{function = "{function.name}"}} : ({types}) -> {type}'
        exact = function.reference(*(x.astype(np.float64) for x in values[: function.arity]))
        op = f"{function.op} {operands} : {type}" if function.op else op
        # Near its zero at 1, Python's lgamma is itself good only to an absolute error.
        slack = 8 * np.finfo(dtype).eps
        snippet.expect(
            op, exact.astype(dtype), rtol=slack, atol=slack * (function.name == "lgamma")
        )


def special_floats(snippet, rng, dtype):
    tiny = float(ml_dtypes.finfo(dtype).smallest_subnormal)
    wide = np.array([0.0, -0.0, 1.5, -tiny, tiny, math.inf, -math.inf, math.nan])
    x, y = wide.astype(dtype), np.array([1, 1, 3, 1, 1, 2, math.nan, 1]).astype(dtype)
    a, b, type = snippet.load(x), snippet.load(y), tensor(x)
    snippet.expect(f"arith.negf {a} : {type}", (-wide).astype(dtype))
    snippet.expect(f"math.floor {a} : {type}", np.floor(wide).astype(dtype))
    for name in ("isnan", "isinf", "isfinite"):
        snippet.expect(f"math.{name} {a} : {type}", getattr(np, name)(wide))
    for name, function in {"maximumf": np.maximum, "divf": np.divide, "mulf": np.multiply}.items():
        expected = function(wide, y.astype(np.float64)).astype(dtype)
        binary(snippet, f"arith.{name}", a, b, expected)


def eight_bit_floats(snippet, rng, dtype):
    codes = np.arange(256, dtype=np.uint8).view(dtype)
    source = snippet.load(codes)
    for wide in (np.float16, BF16, np.float32, np.float64):
        cast(snippet, "extf", source, codes, codes.astype(np.float32).astype(wide))
    values = np.sort(np.nan_to_num(codes.astype(np.float32), posinf=1e5, neginf=-1e5))
    ties = (values + np.roll(values, 1)) / 2
    x = np.concatenate([values, ties, np.nextafter(ties, -math.inf), np.nextafter(ties, math.inf)])
    x[:4] = math.nan, math.inf, -math.inf, -1e30
    largest = float(ml_dtypes.finfo(dtype).max)
    cast(snippet, "truncf", snippet.load(x), x, x.clip(-largest, largest).astype(dtype))
    snippet.expect(f"arith.constant dense<1.5> : {tensor(codes)}", np.full(256, 1.5, dtype))


def single_rounding(snippet, rng):
    """Each value lies just above a tie, by less than an f32 can hold."""
    for dtype in (np.float16, BF16, E4M3):
        step = float(ml_dtypes.finfo(dtype).eps)
        x = np.array([1, -1]) * (1 + step / 2 + 2.0**-40)
        cast(snippet, "truncf", snippet.load(x), x, np.array([1 + step, -1 - step]).astype(dtype))
    x = np.array([1, -1], np.int32) * (2**30 + 2**22 + 1)
    cast(snippet, "sitofp", snippet.load(x), x, (np.sign(x) * (2.0**30 + 2**23)).astype(BF16))
    flags = np.array([True, False])
    cast(snippet, "uitofp", snippet.load(flags), flags, flags.astype(np.float16))


def saturation(snippet, rng):
    for source in (np.float16, np.float64):
        x = np.array([math.nan, math.inf, -math.inf, -1.9, 127.5, 128, 300, -4e4], source)
        name = snippet.load(x)
        for dtype in (np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64):
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            whole = [0 if math.isnan(v) else int(min(max(v, low), high)) for v in x.tolist()]
            cast(snippet, "fptosi" if low else "fptoui", name, x, np.array(whole, dtype))


def dots(snippet, rng, dtype, result, shapes):
    for batch, m, k, n in shapes:
        a, b = (rng.integers(-3, 4, (*batch, *shape)) for shape in ((m, k), (k, n)))
        c = rng.integers(1, 9, (*batch, m, n))
        arrays = a.astype(np.float32).astype(dtype), b.astype(np.float32).astype(dtype)
        arrays = (*arrays, c.astype(result))
        operands, types = ", ".join(map(snippet.load, arrays)), ", ".join(map(tensor, arrays))
        op = f'"tile.dot"({operands}) : ({types}) -> {tensor(arrays[2])}'
        snippet.expect(op, (a @ b + c).astype(result), atol=1e-9)


def ieee_products(snippet, rng):
    """Triton turns a sum of broadcast products into a dot, which must not be of tf32."""
    a, b = np.full((16, 16), 1 + 2**-12, np.float32), np.eye(16, dtype=np.float32)
    square, cube = tensor(a), "tensor<16x16x16xf32>"
    lhs, rhs = snippet.load(a), snippet.load(b)
    snippet.lines += [
        f'%rows = "tile.broadcast"({lhs}) {{axes = [0, 1]}} : ({square}) -> {cube}',
        f'%columns = "tile.broadcast"({rhs}) {{axes = [1, 2]}} : ({square}) -> {cube}',
        f"%products = arith.mulf %rows, %columns : {cube}",
        f"%zero = arith.constant dense<0.0> : {square}",
    ]
    total = '"tile.reduce"(%products) {combiner = "addf", axis = 1}'
    snippet.expect(f"{total} : ({cube}) -> {square}", a)
    snippet.expect(
        f'"tile.dot"({lhs}, {rhs}, %zero) : ({square}, {square}, {square}) -> {square}', a
    )


def combiners(snippet, rng):
    for combiner, ufunc, x in (
        ("addf", np.add, rng.integers(1, 4, (4, 64)).astype(BF16)),
        ("maximumf", np.maximum, np.where(np.eye(4, 64, 62), np.nan, 1).astype(np.float16)),
        ("minui", np.minimum, rng.integers(0, 256, (4, 64), np.uint8)),
        ("xori", np.bitwise_xor, rng.random((4, 64)) < 0.5),
    ):
        name, attributes = snippet.load(x), f'combiner = "{combiner}", axis = 1'
        reduced = ufunc.reduce(x, 1).astype(x.dtype)
        op = f'"tile.reduce"({name}) {{{attributes}}} : ({tensor(x)}) -> {tensor(reduced)}'
        snippet.expect(op, reduced)
        op = f'"tile.scan"({name}) {{{attributes}, reverse = true}} : ({tensor(x)}) -> {tensor(x)}'
        snippet.expect(op, ufunc.accumulate(x[:, ::-1], 1)[:, ::-1].astype(x.dtype))


def moves(snippet, rng):
    indices = rng.integers(0, 32, (4, 8))
    at = snippet.load(indices)
    for dtype in (np.bool_, E4M3, np.float64):
        x = rng.integers(0, 3, (4, 32)).astype(np.float32).astype(dtype)
        name, picked = snippet.load(x), np.take_along_axis(x, indices, 1)
        types = f"({tensor(x)}, {tensor(indices)}) -> {tensor(picked)}"
        snippet.expect(f'"tile.gather"({name}, {at}) {{axis = 1}} : {types}', picked)
        for op, moved in (
            ('"tile.transpose"({}) {{order = [1, 0]}}', x.T.copy()),
            ('"tile.reshape"({})', x.reshape(16, 8)),
            ('"tile.reshape"({})', x[:, None]),
        ):
            snippet.expect(f"{op.format(name)} : ({tensor(x)}) -> {tensor(moved)}", moved)


def short_scans(snippet, rng):
    """Several threads hold each element of a small tile."""
    for shape, axis in (((1,), 0), ((8,), 0), ((64,), 0), ((2, 4), 1), ((16, 2), 0), ((2, 512), 1)):
        x = rng.integers(0, 100, shape, np.int32)
        op = f'"tile.scan"({snippet.load(x)}) {{combiner = "addi", axis = {axis}, reverse = true}}'
        sums = np.flip(np.flip(x, axis).cumsum(axis, np.int32), axis)
        snippet.expect(f"{op} : ({tensor(x)}) -> {tensor(x)}", sums)


SMALL = [((), 1, 1, 1), ((2,), 4, 8, 2)]
CASES = {
    "int8": partial(integers, dtype=np.int8),
    "int32": partial(integers, dtype=np.int32),
    "int64": partial(integers, dtype=np.int64),
    "functions-f32": partial(functions, dtype=np.float32),
    "functions-f64": partial(functions, dtype=np.float64),
    "special-bf16": partial(special_floats, dtype=BF16),
    "special-f32": partial(special_floats, dtype=np.float32),
    "special-f64": partial(special_floats, dtype=np.float64),
    "e4m3": partial(eight_bit_floats, dtype=E4M3),
    "e5m2": partial(eight_bit_floats, dtype=E5M2),
    **{
        f"dot-{np.dtype(dtype).name}": partial(dots, dtype=dtype, result=result, shapes=shapes)
        for dtype, result, shapes in (
            (np.float16, np.float32, [*SMALL, ((), 64, 4, 32)]),
            (BF16, np.float32, [((2,), 16, 16, 16)]),
            (E4M3, np.float32, [*SMALL, ((), 64, 16, 32)]),
            (np.int8, np.int32, [*SMALL, ((), 64, 32, 32)]),
            (np.int16, np.int32, SMALL),
            (np.int64, np.int64, SMALL),
            (np.float32, np.float32, SMALL),
            (np.float64, np.float64, [*SMALL, ((), 16, 16, 16)]),
        )
    },
    **{
        case.__name__: case
        for case in (
            short_scans,
            negative_ranges,
            single_rounding,
            saturation,
            ieee_products,
            combiners,
            moves,
        )
    },
}


def make(name):
    snippet = Snippet()
    CASES[name](snippet, np.random.default_rng(0))
    return snippet


@pytest.mark.parametrize("name", CASES)
def test_values(backend, name):
    snippet = make(name)
    arguments = snippet.arguments()
    backend.run_once(snippet.kernel(), *arguments)
    snippet.check(arguments)


@pytest.mark.costly
@pytest.mark.parametrize(
    ("name", "target"),
    [
        *zip(CASES, itertools.cycle(TARGETS[1:])),
        *((name, "sm_80") for name in ("e4m3", "e5m2", "dot-float8_e4m3fn", "special-bf16")),
        *((name, "sm_75") for name in ("dot-int8", "special-bf16")),
    ],
)
def test_conversion_keeps_values_and_compiles(name, target):
    snippet = make(name)
    text, arguments = snippet.lowered(target), snippet.arguments()
    with mlir_context():
        Program(convert(text)).run(arguments)
    snippet.check(arguments)
    binary = compile_text(text, target)
    assert f".target {target}" in binary.stages["ptx"]
    assert "tf32" not in binary.stages["ptx"]
    assert binary.cubin.startswith(b"\x7fELF")


@pytest.mark.costly
@pytest.mark.parametrize("name", ["erf", "tanh"])
@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_an_approximation_is_lost_in_the_rounding_to_16_bits(backend, dtype, name):
    """For every number of that type. A GELU adds 1, and so sees how far it is off near -1."""
    function, x = getattr(tl, name), np.arange(2**16).astype(np.uint16).view(dtype)

    @tw.kernel("n -> n, n")
    def both(x):
        y = function(x.to(tl.float32))
        return y.to(x.dtype), (y + 1).to(x.dtype)

    with np.errstate(invalid="ignore"):
        exact = (np.vectorize(math.erf) if name == "erf" else np.tanh)(np.float64(x))
        alone, shifted = (np.float64(y) for y in backend.run(both.configure(n=4096), x))
    info = ml_dtypes.finfo(dtype)
    rtol, tiny = 0.54 * float(info.eps), float(info.smallest_subnormal)
    np.testing.assert_allclose(alone, exact, rtol, tiny)
    np.testing.assert_allclose(shifted, exact + 1, rtol, 1.2e-7)
    assert np.signbit(alone[2**15])  # Of -0.


def test_a_quotient_of_equals_leaves_a_root_of_zero(backend):
    @tw.kernel("n, n -> n, n")
    def roots(x, y):
        quotients = x.to(tl.float32) / y.to(tl.float32), -y.to(tl.float32) / x.to(tl.float32)
        return tl.sqrt(1 - quotients[0]).to(x.dtype), tl.sqrt(quotients[1] + 1).to(x.dtype)

    x = np.linspace(1, 2, 129).astype(BF16)
    np.testing.assert_array_equal(np.float32(backend.run(roots, x, x.copy())), 0)


def test_a_rounding_to_bf16_and_back(backend, rng):
    ties = np.arange(0x3F80, 0x3F84, dtype=np.uint32) << 16 | 0x8000
    bits = np.concatenate([rng.integers(2**32, size=500, dtype=np.uint32), ties])
    x = np.float32([*bits.view(np.float32), np.inf, -np.inf, np.nan, -0.0, 3.4e38, 1e-40])
    kernel = tw.kernel("n -> n")(lambda x: x.to(tl.bfloat16).to(tl.float32))
    with np.errstate(over="ignore", invalid="ignore"):
        np.testing.assert_array_equal(backend.run(kernel, x), x.astype(BF16).astype(np.float32))


@pytest.mark.costly
def test_tanh_is_within_three_ulps(backend):
    sizes = np.concatenate([np.linspace(0, 10, 20_000), np.geomspace(1e-42, 1e38, 500), [np.inf]])
    x = np.float32([*sizes, *-sizes, np.nan])
    found = backend.run(tw.kernel("n -> n")(lambda x: tl.tanh(x)), x)
    expected = np.float32(np.tanh(x.astype(np.float64)))
    np.testing.assert_array_max_ulp(found[:-1], expected[:-1], 3)
    assert np.isnan(found[-1])
    np.testing.assert_array_equal(np.signbit(found[:-1]), np.signbit(x[:-1]))
