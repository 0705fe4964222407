"""Single ops against Python's own integers and fractions."""

import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest

from tilewright.backends.interpreter import Program
from tilewright.core.dtypes import BY_SPELLING


def apply(op, result, *arrays):
    """Run `op`, in which `%0`, `%1` ... are the arrays as tiles. `T0`, `T1` and `R` are types."""
    out = np.zeros(len(arrays[0]), BY_SPELLING[result].numpy)
    spellings = {dtype.numpy: spelling for spelling, dtype in BY_SPELLING.items()}
    views = [f"!tile.view<{spellings[x.dtype]}, [[{len(x)}]]>" for x in (*arrays, out)]
    tiles = [f"tensor<{len(x)}x{spellings[x.dtype]}>" for x in (*arrays, out)]
    sizes = "{operandSegmentSizes = array<i32: 1, %d, 0, 0>}"
    loads = [
        f'%{i} = "tile.load"(%x{i}) {sizes % 0} : ({views[i]}) -> {tiles[i]}'
        for i in range(len(arrays))
    ]
    op = op.replace("T0", tiles[0]).replace("R", tiles[-1])
    Program.parse(f"""
        func.func @kernel({", ".join(f"%x{i}: {view}" for i, view in enumerate(views))}) {{
          {" ".join(loads)}
          %r = {op}
          "tile.store"(%x{len(arrays)}, %r) {sizes % 1} : ({views[-1]}, {tiles[-1]}) -> ()
          return
        }}""").run([*arrays, out])
    return out


def integer_pairs(bits):
    half = 2 ** (bits - 1)
    values = [-half, -half + 1, -7, -2, -1, 0, 1, 2, 7, half - 1]
    return list(itertools.product(values, values))


def columns(pairs, dtype):
    return [np.array(column, dtype) for column in zip(*pairs, strict=True)]


def truncated(a, b):
    return math.trunc(Fraction(a, b))


SIGNED = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "divsi": truncated,
    "floordivsi": operator.floordiv,
    "ceildivsi": lambda a, b: math.ceil(Fraction(a, b)),
    "remsi": lambda a, b: a - truncated(a, b) * b,
    "maxsi": max,
    "minsi": min,
    "shli": operator.lshift,
    "shrsi": operator.rshift,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
}
UNSIGNED = {
    "divui": operator.floordiv,
    "ceildivui": SIGNED["ceildivsi"],
    "remui": operator.mod,
    "maxui": max,
    "minui": min,
    "shrui": operator.rshift,
}


@pytest.mark.parametrize("bits", [8, 64])
@pytest.mark.parametrize("name", [*SIGNED, *UNSIGNED])
def test_integer_ops(name, bits):
    pairs = [(a, b) for a, b in integer_pairs(bits) if b > 0 or (b and not name.startswith("sh"))]
    pairs = [(a, b) for a, b in pairs if b < bits or not name.startswith("sh")]
    found = apply(f"arith.{name} %0, %1 : R", f"i{bits}", *columns(pairs, f"int{bits}"))
    if name in UNSIGNED:
        pairs = [(a % 2**bits, b % 2**bits) for a, b in pairs]
    expected = [(SIGNED | UNSIGNED)[name](a, b) % 2**bits for a, b in pairs]
    assert found.view(f"uint{bits}").tolist() == expected


@pytest.mark.parametrize("predicate", ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "uge"])
def test_integer_comparisons(predicate):
    pairs = integer_pairs(32)
    found = apply(f"arith.cmpi {predicate}, %0, %1 : T0", "i1", *columns(pairs, np.int32))
    if predicate.startswith("u"):
        pairs = [(a % 2**32, b % 2**32) for a, b in pairs]
    assert found.tolist() == list(itertools.starmap(getattr(operator, predicate[-2:]), pairs))


@pytest.mark.parametrize("predicate", ["oeq", "one", "olt", "oge", "ueq", "une", "ult", "uge"])
def test_float_comparisons(predicate):
    pairs = list(itertools.product([-math.inf, -0.0, 0.0, 1.5, math.nan], repeat=2))
    found = apply(f"arith.cmpf {predicate}, %0, %1 : T0", "i1", *columns(pairs, np.float16))
    relation, if_nan = getattr(operator, predicate[1:]), predicate.startswith("u")
    expected = [if_nan if math.isnan(a) or math.isnan(b) else relation(a, b) for a, b in pairs]
    assert found.tolist() == expected


def test_maximum_keeps_nan_and_prefers_positive_zero():
    a, b = columns([(np.nan, 1), (1, np.nan), (0.0, -0.0), (-0.0, 0.0), (2, 3)], np.float32)
    assert str(apply("arith.maximumf %0, %1 : R", "f32", a, b).tolist()) == str(
        [math.nan, math.nan, 0.0, 0.0, 3.0]
    )
    assert str(apply("arith.minimumf %0, %1 : R", "f32", a, b).tolist()) == str(
        [math.nan, math.nan, -0.0, -0.0, 2.0]
    )


def test_bf16_rounds_after_each_op():
    a, b = columns([(2.5, 2), (256, 1), (258, 1)], BY_SPELLING["bf16"].numpy)
    assert apply("arith.addf %0, %1 : R", "bf16", a, b).tolist() == [4.5, 256, 260]


@pytest.mark.parametrize("source", [np.float32, np.float64])
@pytest.mark.parametrize("narrow", ["f16", "bf16", "f8E4M3FN", "f8E5M2"])
def test_narrowing_rounds_once_to_nearest_even(narrow, source):
    dtype = BY_SPELLING[narrow]
    patterns = np.arange(2 ** (dtype.bits - 1), dtype=f"uint{dtype.bits}")
    with np.errstate(invalid="ignore"):
        exact = patterns.view(dtype.numpy).astype(np.float64)
    exact = exact[np.isfinite(exact)]
    ties = ((exact[:-1] + exact[1:]) / 2).astype(source)
    even = np.where(np.arange(len(ties)) % 2, exact[1:], exact[:-1])
    cases = [(np.nextafter(ties, 0), exact[:-1]), (ties, even)]
    for values, expected in [*cases, (np.nextafter(ties, np.inf), exact[1:]), (-ties, -even)]:
        found = apply("arith.truncf %0 : T0 to R", narrow, values)
        np.testing.assert_array_equal(found.astype(np.float64), expected)


@pytest.mark.parametrize(
    ("narrow", "largest"), [("f8E4M3FN", 448), ("f8E5M2", 57344), ("f16", np.inf)]
)
def test_only_fp8_saturates(narrow, largest):
    found = apply("arith.truncf %0 : T0 to R", narrow, np.float32([1e9, -np.inf, np.nan]))
    np.testing.assert_array_equal(found.astype(np.float64), [largest, -largest, np.nan])


@pytest.mark.parametrize("bits", [8, 32, 64])
def test_a_cast_to_an_integer_truncates_and_saturates(bits):
    x = np.float32([2.9, -2.9, 1e30, -np.inf, np.nan])
    signed = apply("arith.fptosi %0 : T0 to R", f"i{bits}", x)
    unsigned = apply("arith.fptoui %0 : T0 to R", f"i{bits}", x).view(f"uint{bits}")
    assert signed.tolist() == [2, -2, 2 ** (bits - 1) - 1, -(2 ** (bits - 1)), 0]
    assert unsigned.tolist() == [2, 0, 2**bits - 1, 0, 0]


@pytest.mark.parametrize(
    ("op", "result", "expected"),
    [("extsi", "i32", -1), ("extui", "i32", 1), ("sitofp", "f32", -1), ("uitofp", "bf16", 1)],
)
def test_true_is_one_or_minus_one(op, result, expected):
    found = apply(f"arith.{op} %0 : T0 to R", result, np.array([False, True]))
    assert found.tolist() == [0, expected]
