"""Integer ops that Triton lacks, or that LLVM leaves undefined for some operands.

Out-of-bounds elements may hold anything, so a division by zero gives zero, and a shift may be of
any length.
"""

from tilewright.analysis.ranges import Range
from tilewright.backends.cuda.triton.convert.lowering import Lowering, rule
from tilewright.backends.cuda.triton.convert.ops import apply, compare, resize, select, width_of
from tilewright.core.mlir import ir


@rule(*(f"arith.{name}" for name in ("divsi", "divui", "remsi", "remui")))
@rule("arith.floordivsi", "arith.ceildivsi", "arith.ceildivui")
def _divide(lowering: Lowering, op: ir.OpView, lhs: ir.Value, rhs: ir.Value) -> ir.Value:
    top, bottom = map(lowering.ranges.of, op.operands)
    kind, is_signed = op.name.removeprefix("arith.")[:-2], op.name.endswith("si")
    is_zero = compare("eq", rhs, 0) if bottom.low <= 0 <= bottom.high else None
    if is_zero is not None:
        rhs = select(is_zero, 1, rhs)
    if not is_signed or min(top.low, bottom.low) >= 0:
        result = _divide_unsigned(kind, lhs, rhs)
    elif kind == "floordiv" and bottom.low >= 0:
        result = _floor_by_positive(lhs, rhs, bottom)
    else:
        result = _divide_signed(kind, lhs, rhs)
    return result if is_zero is None else select(is_zero, 0, result)


def _divide_unsigned(kind: str, lhs: ir.Value, rhs: ir.Value) -> ir.Value:
    if kind == "rem":
        return apply("arith.remui", lhs, rhs)
    quotient = apply("arith.divui", lhs, rhs)
    if kind != "ceildiv":
        return quotient
    is_exact = compare("eq", apply("arith.muli", quotient, rhs), lhs)
    return select(is_exact, quotient, apply("arith.addi", quotient, 1))


def _floor_by_positive(lhs: ir.Value, rhs: ir.Value, divisor: Range) -> ir.Value:
    if divisor.low == divisor.high == divisor.multiple:
        return apply("arith.shrsi", lhs, divisor.low.bit_length() - 1)
    # Below zero, a // b is ~(~a // b).
    sign = apply("arith.shrsi", lhs, width_of(lhs) - 1)
    return apply("arith.xori", apply("arith.divui", apply("arith.xori", lhs, sign), rhs), sign)


def _divide_signed(kind: str, lhs: ir.Value, rhs: ir.Value) -> ir.Value:
    """Divide magnitudes. Triton's analysis of `divsi` and `remsi` is wrong below zero."""
    top, bottom = apply("math.absi", lhs), apply("math.absi", rhs)
    is_negative = compare("slt", lhs if kind == "rem" else apply("arith.xori", lhs, rhs), 0)
    positive = _divide_unsigned(kind, top, bottom)
    mirrored = {"floordiv": "ceildiv", "ceildiv": "floordiv"}.get(kind)
    magnitude = _divide_unsigned(mirrored, top, bottom) if mirrored else positive
    return select(is_negative, apply("arith.subi", 0, magnitude), positive)


@rule("arith.shli", "arith.shrsi", "arith.shrui")
def _shift(lowering: Lowering, op: ir.OpView, value: ir.Value, distance: ir.Value) -> ir.Value:
    longest = width_of(value) - 1
    if lowering.ranges.of(op.operands[1]).within(Range(0, longest)):
        return apply(op.name, value, distance)
    if op.name == "arith.shrsi":
        return apply(op.name, value, apply("arith.minui", distance, longest))
    return select(compare("ule", distance, longest), apply(op.name, value, distance), 0)


@rule("arith.mului_extended", "arith.mulsi_extended")
def _multiply(lowering: Lowering, op: ir.OpView, lhs: ir.Value, rhs: ir.Value) -> list[ir.Value]:
    bits, signed = width_of(lhs), op.name == "arith.mulsi_extended"
    if bits < 64:
        wide = [resize(value, 64 if bits == 32 else 32, signed=signed) for value in (lhs, rhs)]
        high = resize(apply("arith.shrui", apply("arith.muli", *wide), bits), bits)
    else:
        high = _high_product(lhs, rhs)
        for one, other in ((lhs, rhs), (rhs, lhs)) if signed else ():
            high = apply("arith.subi", high, select(compare("slt", one, 0), other, 0))
    return [apply("arith.muli", lhs, rhs), high]


def _high_product(lhs: ir.Value, rhs: ir.Value) -> ir.Value:
    """The upper half of an unsigned product of 64 bits by 64, in digits of 32."""

    def digits(value: ir.Value) -> tuple[ir.Value, ir.Value]:
        return apply("arith.andi", value, 2**32 - 1), apply("arith.shrui", value, 32)

    def multiply_add(a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        return apply("arith.addi", apply("arith.muli", a, b), c)

    (a0, a1), (b0, b1) = digits(lhs), digits(rhs)
    middle, carry = digits(multiply_add(a1, b0, digits(apply("arith.muli", a0, b0))[1]))
    return apply("arith.addi", multiply_add(a1, b1, carry), digits(multiply_add(a0, b1, middle))[1])


@rule("math.ctpop", "math.ctlz", "math.cttz")
def _count_bits(lowering: Lowering, op: ir.OpView, value: ir.Value) -> ir.Value:
    bits = width_of(value)
    if op.name == "math.cttz":
        value = apply("arith.andi", apply("arith.xori", value, -1), apply("arith.subi", value, 1))
    elif op.name == "math.ctlz":
        for step in range(bits.bit_length() - 1):
            value = apply("arith.ori", value, apply("arith.shrui", value, 2**step))
        value = apply("arith.xori", value, -1)
    return resize(_count_ones(resize(value, max(bits, 32), signed=False)), bits)


def _count_ones(value: ir.Value) -> ir.Value:
    """LLVM turns this idiom into one instruction."""
    bits = width_of(value)
    every_byte = (2**bits - 1) // 0xFF

    def field(value: ir.Value, shift: int, byte: int) -> ir.Value:
        return apply("arith.andi", apply("arith.shrui", value, shift), byte * every_byte)

    pairs = apply("arith.subi", value, field(value, 1, 0x55))
    nibbles = apply("arith.addi", field(pairs, 0, 0x33), field(pairs, 2, 0x33))
    sums = field(apply("arith.addi", nibbles, apply("arith.shrui", nibbles, 4)), 0, 0x0F)
    return apply("arith.shrui", apply("arith.muli", sums, every_byte), bits - 8)
