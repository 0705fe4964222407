"""The ops of `arith` and `math`, and the others that treat each lane alone."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tilewright.backends.interpreter.machine import Decoder, Evaluate, Frame, rule
from tilewright.backends.interpreter.numerics import (
    NumpyType,
    numpy_type,
    scalar,
    signed,
    to_float,
    to_integer,
    unsigned,
    widen,
    wrap,
)
from tilewright.backends.interpreter.overhang import (
    Overhanging,
    conditions_of,
    lanes_of,
    with_overhang,
)
from tilewright.core.errors import Error
from tilewright.core.functions import FUNCTIONS, Function
from tilewright.core.mlir import arith, ir
from tilewright.core.references import find_reference
from tilewright.ir.attributes import get_attribute
from tilewright.ir.constants import constant_value
from tilewright.ir.types import shape_of

Compute: TypeAlias = Callable[..., Any]


def lanewise(compute: Compute, decoder: Decoder) -> Evaluate:
    """Evaluate by `compute`, which sees plain values, and unite the operands' overhang."""

    def tracking(frame: Frame, *operands: Any) -> Any:
        if Overhanging not in map(type, operands):
            return compute(*operands)
        return with_overhang(compute(*map(lanes_of, operands)), conditions_of(*operands))

    return tracking if decoder.tracks_overhang else lambda frame, *operands: compute(*operands)


def _divide_toward_zero(lhs: Any, rhs: Any) -> Any:
    return (lhs - np.fmod(lhs, rhs)) // rhs


def _divide_up(lhs: Any, rhs: Any) -> Any:
    return lhs // rhs + (lhs % rhs != 0)


def _maximum(lhs: Any, rhs: Any) -> Any:
    return np.where((lhs == rhs) & np.signbit(rhs), lhs, np.maximum(lhs, rhs))[()]


def _minimum(lhs: Any, rhs: Any) -> Any:
    return -_maximum(-lhs, -rhs)


_SIGNED: dict[str, Compute] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.divsi": _divide_toward_zero,
    "arith.floordivsi": operator.floordiv,
    "arith.ceildivsi": _divide_up,
    "arith.remsi": np.fmod,
    "arith.maxsi": np.maximum,
    "arith.minsi": np.minimum,
    "arith.shli": operator.lshift,
    "arith.shrsi": operator.rshift,
    "math.absi": np.abs,
}
_UNSIGNED: dict[str, Compute] = {
    "arith.divui": operator.floordiv,
    "arith.ceildivui": _divide_up,
    "arith.remui": operator.mod,
    "arith.maxui": np.maximum,
    "arith.minui": np.minimum,
    "arith.shrui": operator.rshift,
    "math.ctpop": np.bitwise_count,
}
_BITWISE: dict[str, Compute] = {
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
}
_FLOAT: dict[str, Compute] = {
    "arith.addf": operator.add,
    "arith.subf": operator.sub,
    "arith.mulf": operator.mul,
    "arith.divf": operator.truediv,
    "arith.negf": operator.neg,
    "arith.maximumf": _maximum,
    "arith.minimumf": _minimum,
    "arith.maxnumf": np.fmax,
    "arith.minnumf": np.fmin,
    "math.absf": np.abs,
}
_FLOAT_TESTS: dict[str, Compute] = {
    "math.isfinite": np.isfinite,
    "math.isinf": np.isinf,
    "math.isnan": np.isnan,
}
_RELATIONS: dict[str, Compute] = {
    name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}
_CASTS: dict[str, Callable[[Any, NumpyType], Any]] = {
    "arith.extsi": lambda x, dtype: signed(x).astype(dtype),
    "arith.extui": lambda x, dtype: unsigned(x).astype(dtype),
    "arith.trunci": wrap,
    "arith.extf": to_float,
    "arith.truncf": to_float,
    "arith.sitofp": lambda x, dtype: to_float(signed(x), dtype),
    "arith.uitofp": lambda x, dtype: to_float(unsigned(x), dtype),
    "arith.fptosi": lambda x, dtype: wrap(to_integer(x, np.dtype(f"i{dtype.itemsize}")), dtype),
    "arith.fptoui": lambda x, dtype: wrap(to_integer(x, np.dtype(f"u{dtype.itemsize}")), dtype),
    "arith.bitcast": lambda x, dtype: x.view(dtype),
}
_FUNCTIONS_BY_OP = {function.op: function for function in FUNCTIONS.values() if function.op}


def arithmetic(name: str, dtype: NumpyType) -> Compute:
    """The op `name`, whose operands and result all have elements of `dtype`."""
    if name in _UNSIGNED:
        return lambda *operands: wrap(_UNSIGNED[name](*map(unsigned, operands)), dtype)
    if name in _SIGNED and dtype == np.bool_:
        return lambda *operands: wrap(_SIGNED[name](*map(signed, operands)), dtype)
    if name in _FLOAT and dtype.itemsize < 4:
        return lambda *operands: _FLOAT[name](*map(widen, operands)).astype(dtype)
    return _SIGNED.get(name) or _BITWISE.get(name) or _FLOAT[name]


def float_function(function: Function, dtype: NumpyType) -> Compute:
    def compute(*operands: Any) -> Any:
        exact = function.reference(*(operand.astype(np.float64) for operand in operands))
        return to_float(np.asarray(exact)[()], dtype)

    return compute


@rule("arith.constant")
def _constant(op: ir.OpView, decoder: Decoder) -> Evaluate:
    dtype, shape = numpy_type(op.result.type), shape_of(op.result.type)
    if (number := constant_value(op.result)) is None:
        attribute = op.attributes["value"]
        value = np.array([scalar(item, dtype) for item in attribute], dtype).reshape(shape)
    else:
        value = np.reshape(scalar(number, dtype), (1,) * len(shape))[()]
    return lambda frame: value


@rule(*_SIGNED, *_UNSIGNED, *_BITWISE, *_FLOAT)
def _arithmetic(op: ir.OpView, decoder: Decoder) -> Evaluate:
    return lanewise(arithmetic(op.name, numpy_type(op.result.type)), decoder)


@rule(*_FUNCTIONS_BY_OP, "tile.libdevice")
def _function(op: ir.OpView, decoder: Decoder) -> Evaluate:
    function = _FUNCTIONS_BY_OP.get(op.name) or FUNCTIONS[get_attribute(op, "function")]
    return lanewise(float_function(function, numpy_type(op.result.type)), decoder)


@rule(*_FLOAT_TESTS)
def _float_test(op: ir.OpView, decoder: Decoder) -> Evaluate:
    test = _FLOAT_TESTS[op.name]
    return lanewise(lambda x: test(widen(x)), decoder)


@rule(*_CASTS)
def _cast(op: ir.OpView, decoder: Decoder) -> Evaluate:
    cast, dtype = _CASTS[op.name], numpy_type(op.result.type)
    return lanewise(lambda x: cast(x, dtype), decoder)


@rule("arith.cmpi")
def _compare_integers(op: ir.OpView, decoder: Decoder) -> Evaluate:
    predicate = arith.CmpIPredicate(get_attribute(op, "predicate")).name
    relation = _RELATIONS[predicate[-2:]]
    read = unsigned if predicate.startswith("u") else signed
    if read is signed and numpy_type(op.operands[0].type) != np.bool_:
        return lanewise(relation, decoder)
    return lanewise(lambda lhs, rhs: relation(read(lhs), read(rhs)), decoder)


@rule("arith.cmpf")
def _compare_floats(op: ir.OpView, decoder: Decoder) -> Evaluate:
    predicate = arith.CmpFPredicate(get_attribute(op, "predicate")).name.lower()
    if_unordered = predicate.startswith("u") or predicate == "alwaystrue"
    always = predicate in ("ord", "alwaystrue")
    relation = _RELATIONS.get(predicate[1:], lambda lhs, rhs: always)

    def compare(lhs: Any, rhs: Any) -> Any:
        lhs, rhs = widen(lhs), widen(rhs)
        holds, unordered = relation(lhs, rhs), np.isnan(lhs) | np.isnan(rhs)
        return holds | unordered if if_unordered else holds & ~unordered

    return lanewise(compare, decoder)


@rule("arith.select")
def _select(op: ir.OpView, decoder: Decoder) -> Evaluate:
    rank = len(shape_of(op.result.type))

    def select(condition: Any, if_true: Any, if_false: Any) -> Any:
        if condition.ndim == 0:
            return if_true if condition else if_false
        return np.where(condition, if_true, if_false)

    evaluate = lanewise(select, decoder)
    if len(shape_of(op.operands[0].type)) == rank:
        return evaluate

    def select_whole_tile(frame: Frame, condition: Any, *tiles: Any) -> Any:
        spread = [np.reshape(c, (1,) * rank) for c in conditions_of(condition)]
        chosen = evaluate(frame, lanes_of(condition), *tiles)
        return with_overhang(lanes_of(chosen), conditions_of(chosen) + spread)

    return select_whole_tile


@rule("arith.mului_extended", "arith.mulsi_extended", variadic=True)
def _multiply_extended(op: ir.OpView, decoder: Decoder) -> Evaluate:
    read = unsigned if op.name == "arith.mului_extended" else signed
    halves = lanewise(operator.mul, decoder), lanewise(partial(high_product, read), decoder)
    return lambda frame, lhs, rhs: [half(frame, lhs, rhs) for half in halves]


def high_product(read: Compute, lhs: Any, rhs: Any) -> Any:
    """The upper half of the product of two integers, which `read` makes signed or unsigned."""
    bits = 8 * lhs.dtype.itemsize
    wide = object if bits == 64 else np.int64
    product = np.asarray(read(lhs), wide) * np.asarray(read(rhs), wide)
    return np.asarray(product >> bits & 2**bits - 1).astype(np.uint64).astype(lhs.dtype)[()]


@rule("tile.inline_asm", variadic=True)
def inline_assembly(op: ir.OpView, decoder: Decoder) -> Evaluate:
    reference = find_reference(get_attribute(op, "reference", ""))
    dtypes = [numpy_type(result.type) for result in op.results]
    extents = shape_of(op.results[0].type)

    def evaluate(frame: Frame, *operands: Any) -> list[Any]:
        if reference is None:
            raise Error(
                "the interpreter cannot run inline assembly",
                remedy="give it a Python `reference` that computes the same, or run on a GPU",
            )
        shape = frame.shape(extents)
        # In the body of a custom combiner, scalars stand for many lanes at once.
        shape = np.broadcast_shapes(shape, *(lanes_of(value).shape for value in operands))
        arrays = [np.broadcast_to(lanes_of(value), shape).copy() for value in operands]
        try:
            results = reference(*arrays)
            results = results if isinstance(results, tuple | list) else (results,)
            if len(results) != len(dtypes):
                raise ValueError(f"it gave {len(results)} results, not {len(dtypes)}")
            results = [np.broadcast_to(result, shape) for result in results]
        except Exception as error:
            raise Error(f"the reference of this inline assembly failed: {error}") from error
        return [
            with_overhang(result.astype(dtype)[()], conditions_of(*operands))
            for result, dtype in zip(results, dtypes, strict=True)
        ]

    return evaluate
