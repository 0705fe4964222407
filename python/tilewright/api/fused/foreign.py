"""What Python, NumPy and PyTorch see of a traced value."""

import dis
import operator
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any

import tilewright.builder as build
from tilewright.builder import Value
from tilewright.core.errors import Error
from tilewright.frontend.bodies import spellings

NOT_FOR_TRACED_ARRAYS = (
    "this cannot take the traced arrays of a fused function",
    "compute with tilewright.language, tilewright.ein or tilewright.ops",
)

_UFUNCS = {"subtract": "sub", "multiply": "mul", "divide": "truediv", "floor_divide": "floordiv"}
_UFUNCS |= {"add": "add", "remainder": "mod", "power": "pow", "matmul": "matmul"}
_UFUNCS |= {"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"}
_UFUNCS |= {"left_shift": "lshift", "right_shift": "rshift", "equal": "eq", "not_equal": "ne"}
_UFUNCS |= {"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"}
"""The operator behind each of NumPy's functions."""

_METHODS = {f"{name}_": symbol for name, symbol in _UFUNCS.items()}
_METHODS |= {f"__i{symbol}__": symbol for symbol in _UFUNCS.values()}
_METHODS |= {"sub_": "sub", "mul_": "mul", "div_": "truediv", "__idiv__": "truediv", "pow_": "pow"}
"""The same for the methods that change a tensor."""


def array_ufunc(_: Value, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Value:
    """An operator with a NumPy array on its left, which is also how `+=` on that array arrives."""
    (out, *others), symbol = options.pop("out", [None]), _UFUNCS.get(ufunc.__name__)
    if symbol is None or method != "__call__" or options or others:
        message, remedy = NOT_FOR_TRACED_ARRAYS
        raise Error(message, remedy=remedy)
    lhs, rhs = inputs
    if symbol in ("eq", "ne", "lt", "le", "gt", "ge") and _is_temporary_scalar(lhs):
        lhs = lhs[()]
    return _operate(symbol, lhs, rhs, out)


def _is_temporary_scalar(operand: Any) -> bool:
    """NumPy compares a scalar as an array of rank 0."""
    return not isinstance(operand, Value) and getattr(operand, "shape", None) == ()


def torch_function(
    function: Any, _: object, args: Sequence[Any] = (), options: dict[str, Any] | None = None
) -> Any:
    """Left alone, `tensor += traced` would make a new array, and not change the tensor."""
    name = getattr(function, "__name__", "")
    if options or len(args) != 2 or not (name in _METHODS or name == "copy_"):
        return NotImplemented
    target = build.as_value(args[0])
    if name in _METHODS:
        return _operate(_METHODS[name], target, args[1], target)
    target[...] = args[1]
    return target


def _operate(symbol: str, lhs: Any, rhs: Any, out: Any) -> Value:
    function: Callable[[Value, Value], Value] = getattr(operator, f"__{symbol}__")
    result, graph = function(build.as_value(lhs), build.as_value(rhs)), build.current().arrays
    assert graph is not None
    return result if out is None else build.as_value(graph.update(build.as_value(out), result))


def outside_python(frame: FrameType) -> FrameType:
    """The frame on whose behalf the standard library runs `frame`, or else that itself."""
    while package_of(frame) in sys.stdlib_module_names and frame.f_back is not None:
        frame = frame.f_back
    return frame


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def is_users(frame: FrameType) -> bool:
    return package_of(outside_python(frame)) not in ("tilewright", "numpy", "torch")


def no_attribute(name: str) -> Error:
    message = f"a traced array has no attribute `{name}`"
    return Error(message, remedy=spellings.ATTRIBUTES.get(name))


def is_type_test(frame: FrameType) -> bool:
    """Whether the user's code reads `__class__` here, itself or by `isinstance` or `match`.

    Native code must get the truth, since PyTorch's would go on to read a tensor's memory.
    """
    if package_of(outside_python(frame)) == "tilewright":
        return False
    return package_of(frame) == "abc" or frame.f_lasti in _type_tests(frame.f_code)


@lru_cache(maxsize=1024)
def _type_tests(code: CodeType) -> set[int]:
    """The offsets of those instructions. A call starts in the source where its function does."""
    starts, offsets = set(), set[int]()
    instructions = list(dis.get_instructions(code))
    for instruction, following in pairwise(instructions):
        place = instruction.positions
        start = place and (place.lineno, place.col_offset)
        if instruction.argval == "isinstance":
            starts.add(start)
        is_call = instruction.opname in ("PRECALL", "CALL") and start in starts
        if is_call or instruction.opname == "MATCH_CLASS" or instruction.argval == "__class__":
            offsets.update(range(instruction.offset, following.offset))
    return offsets


@lru_cache(maxsize=1024)
def asks_for_exact_types(code: CodeType) -> bool:
    """Whether `code` could tell a traced float from a real one.

    It can by `hasattr(x, "shape")`, and by a `type(x)` that is used for more than its name.
    """
    members = {*dir(Value), *Value.__dataclass_fields__} - {*dir(float)}
    if {"hasattr", "getattr"} & {*code.co_names} and members.intersection(code.co_consts):
        return True
    instructions = [each for each in dis.get_instructions(code) if each.opname != "PRECALL"]
    starts = set()
    for instruction, following in pairwise(instructions):
        place = instruction.positions
        start = place and (place.lineno, place.col_offset)
        if (instruction.opname, instruction.argval) == ("LOAD_GLOBAL", "type"):
            starts.add(start)
        elif instruction.opname == "CALL" and start in starts:
            if following.opname not in ("LOAD_ATTR", "LOAD_METHOD", "FORMAT_VALUE"):
                return True
            starts.remove(start)
    return False
