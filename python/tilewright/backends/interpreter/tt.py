"""The ops of Triton's dialect.

A pointer is an i64: its array's place among the kernel's arguments in the top bits, plus an offset
in elements. So every shape op moves pointers as it moves integers.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.backends.interpreter import combine, control, elementwise, shapes, tma
from tilewright.backends.interpreter.machine import Decoder, Evaluate, Frame, rule
from tilewright.backends.interpreter.memory import Access, AccessKind, Memory, atomic_function
from tilewright.core.errors import Error
from tilewright.core.mlir import ir
from tilewright.ir import tt
from tilewright.ir.attributes import get_attribute
from tilewright.ir.interface import Compute
from tilewright.ir.numerics import NumpyType, float_function, matrix_product, numpy_type, to_float
from tilewright.ir.types import element_of, shape_of

OFFSET_BITS = 52

_SHARED_RULES = {
    "tt.assert": control.assertion,
    "tt.barrier": control.barrier,
    "tt.descriptor_load": tma.bulk_load,
    "tt.descriptor_store": tma.bulk_store,
    "tt.gather": shapes.gather,
}
_SHARED_VARIADIC_RULES = {
    "tt.elementwise_inline_asm": elementwise.inline_assembly,
    "tt.reduce": combine.reduce_with,
    "tt.scan": combine.scan_with,
}
for _name, _rule in (_SHARED_RULES | _SHARED_VARIADIC_RULES).items():
    rule(_name, variadic=_name in _SHARED_VARIADIC_RULES)(_rule)


def pointer_to(frame: Frame, memory: Memory) -> Any:
    frame.arrays[memory.index] = memory
    return np.int64(memory.index << OFFSET_BITS)


def _pointee(frame: Frame, pointer: Any) -> Memory:
    memory: Memory | None = frame.arrays.get(round(int(pointer) / 2**OFFSET_BITS))
    if memory is None:
        raise Error("this address is far outside every array")
    return memory


def check_parameters(op: ir.OpView) -> Callable[[Frame, Sequence[Any]], None]:
    """A check of the `tt.divisibility` that a device function claims for its arguments."""
    types = list(op.program.arguments.types)
    claims = [
        (position, attributes["tt.divisibility"], isinstance(types[position], tt.PointerType))
        for position, attributes in enumerate(get_attribute(op, "arg_attrs", ()))
        if "tt.divisibility" in attributes
    ]

    def check(frame: Frame, arguments: Sequence[Any]) -> None:
        if len(arguments) != len(types):
            raise Error(f"the device function takes {len(types)} arguments, not {len(arguments)}")
        for position, divisor, is_pointer in claims:
            argument = arguments[position]
            number = _pointee(frame, argument).address if is_pointer else int(argument)
            if number % divisor:
                raise Error(f"argument {position} is {number}, not a multiple of {divisor}")

    return check


@rule("tt.get_program_id")
def _program_id(op: ir.OpView, decoder: Decoder) -> Evaluate:
    return lambda frame: np.int32(frame.position[0])


@rule("tt.print")
def _print(op: ir.OpView, decoder: Decoder) -> Evaluate:
    signs = enumerate(get_attribute(op, "isSigned"))
    is_integer = [isinstance(element_of(value.type), ir.IntegerType) for value in op.operands]
    as_unsigned = tuple(i for i, is_signed in signs if is_integer[i] and not is_signed)
    return control.printing(op, get_attribute(op, "prefix"), as_unsigned)


@rule("tt.make_range")
def _make_range(op: ir.OpView, decoder: Decoder) -> Evaluate:
    elements = np.arange(get_attribute(op, "start"), get_attribute(op, "end"), dtype=np.int32)
    return lambda frame: elements


@rule("tt.splat")
def _splat(op: ir.OpView, decoder: Decoder) -> Evaluate:
    index = (None,) * len(shape_of(op.result.type))
    return lambda frame, source: source[index]


@rule("tt.trans")
def _transpose(op: ir.OpView, decoder: Decoder) -> Evaluate:
    order = get_attribute(op, "order")
    return lambda frame, source: source.transpose(order)


@rule("tt.expand_dims")
def _expand_dims(op: ir.OpView, decoder: Decoder) -> Evaluate:
    index = (*[slice(None)] * get_attribute(op, "axis"), None)
    return lambda frame, source: source[index]


@rule("tt.broadcast")
def _broadcast(op: ir.OpView, decoder: Decoder) -> Evaluate:
    return lambda frame, source: source


@rule("tt.reshape", "tt.unsplat")
def _reshape(op: ir.OpView, decoder: Decoder) -> Evaluate:
    old, new = shape_of(op.source.type), shape_of(op.result.type)
    return lambda frame, source: shapes.spread(source, old).reshape(new)[()]


@rule("tt.bitcast")
def _bitcast(op: ir.OpView, decoder: Decoder) -> Evaluate:
    is_pointer = isinstance(element_of(op.result.type), tt.PointerType)
    dtype = np.int64 if is_pointer else numpy_type(op.result.type)
    return lambda frame, source: source.view(dtype)


@rule("tt.fp_to_fp")
def _convert_float(op: ir.OpView, decoder: Decoder) -> Evaluate:
    dtype = numpy_type(op.result.type)
    return lambda frame, source: to_float(source, dtype)


@rule("tt.addptr", "tt.precise_divf", "tt.precise_sqrt")
def _exact(op: ir.OpView, decoder: Decoder) -> Evaluate:
    functions: dict[str, Compute] = {
        "tt.addptr": operator.add,
        "tt.precise_divf": operator.truediv,
        "tt.precise_sqrt": np.sqrt,
    }
    return elementwise.per_element(functions[op.name], decoder)


@rule("tt.extern_elementwise")
def _libdevice(op: ir.OpView, decoder: Decoder) -> Evaluate:
    function, dtype = tt.LIBDEVICE[get_attribute(op, "symbol")]
    return elementwise.per_element(float_function(function, dtype.numpy), decoder)


@rule("tt.dot")
def _dot(op: ir.OpView, decoder: Decoder) -> Evaluate:
    precision = get_attribute(op, "inputPrecision")
    types = numpy_type(op.operands[0].type), numpy_type(op.result.type)
    return combine.dot(op, matrix_product(*types, uses_tf32=precision == tt.DOT_PRECISIONS["tf32"]))


def _accessor(op: ir.OpView, kind: AccessKind) -> Callable[[Frame, Any, Any], Access]:
    """What finds the cells behind a tile of pointers and a mask."""
    shape, itemsize = shape_of(op.pointer.type), numpy_type(op.tile.type).itemsize

    def access(frame: Frame, pointers: Any, mask: Any) -> Access:
        # A masked element may point anywhere, so the first active one says which array is meant.
        first = shapes.spread(pointers, shape).flat[shapes.spread(mask, shape).argmax()]
        memory = _pointee(frame, first) if mask.any() else next(iter(frame.arrays.values()))
        if mask.any() and memory.dtype.itemsize != itemsize:
            raise Error(f"this {kind}s {itemsize} bytes of {memory.name}, which is {memory.dtype}")
        offsets = pointers - (memory.index << OFFSET_BITS)
        return Access.of(frame, kind, memory, offsets, mask, shape)

    return access


def _junk(dtype: NumpyType) -> Any:
    """What an undefined element holds: NaN, or a large number, so that any use of it shows."""
    pattern = np.frombuffer(b"\xff" * 7 + b"\x7f", np.uint8)[-dtype.itemsize :]
    return np.True_ if dtype == np.bool_ else pattern.view(dtype)[0]


@rule("tt.load")
def _load(op: ir.OpView, decoder: Decoder) -> Evaluate:
    access, junk = _accessor(op, "read"), _junk(numpy_type(op.tile.type))

    def evaluate(frame: Frame, pointers: Any, mask: Any = np.True_, other: Any = junk) -> Any:
        return access(frame, pointers, mask).read(other)

    return evaluate


@rule("tt.store")
def _store(op: ir.OpView, decoder: Decoder) -> Evaluate:
    access = _accessor(op, "write")
    return lambda frame, pointers, elements, mask=np.True_: access(frame, pointers, mask).write(
        elements
    )


_ATOMICS = {
    "fadd": ("add", "float"),
    "umax": ("max", "uint"),
    "umin": ("min", "uint"),
    "exch": ("xchg", "int"),
}
"""Our kind and how it reads numbers, for each of Triton's that is not ours on signed integers."""


@rule("tt.atomic_rmw")
def _atomic(op: ir.OpView, decoder: Decoder) -> Evaluate:
    number, dtype = get_attribute(op, "atomic_rmw_op"), numpy_type(op.tile.type)
    kind = next(name for name, case in tt.ATOMIC_KINDS.items() if case == number)
    function = atomic_function(*_ATOMICS.get(kind, (kind, "int")), dtype)
    access, junk = _accessor(op, "update"), _junk(dtype)

    def evaluate(frame: Frame, pointers: Any, elements: Any, mask: Any = np.True_) -> Any:
        return np.where(mask, access(frame, pointers, mask).update(function, elements), junk)[()]

    return evaluate


@rule("tt.atomic_cas")
def _compare_and_swap(op: ir.OpView, decoder: Decoder) -> Evaluate:
    access, swap = _accessor(op, "update"), atomic_function("cas", "int", numpy_type(op.tile.type))

    def evaluate(frame: Frame, pointers: Any, compare: Any, elements: Any) -> Any:
        return access(frame, pointers, np.True_).update(swap, elements, compare)

    return evaluate
