"""A lowered kernel's host program as C statements, by a table from op name to expression.

The statements read the arguments from `call`, carve scratch arrays out of `scratch`, and launch
only if `go` is set.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from tilewright.backends.cuda.export import syntax
from tilewright.backends.cuda.plans import tensor_map_type
from tilewright.backends.cuda.triton import Binary, TensorMap
from tilewright.compiler.launches import reach_of
from tilewright.core import dtypes
from tilewright.core.errors import Error
from tilewright.core.mlir import func, ir
from tilewright.ir import tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.locations import error_at
from tilewright.ir.rewriting import is_used
from tilewright.ir.types import dtype_of, is_tile, shape_of

# An integer operand is `{s[i]}` as an int64_t and `{u[i]}` as a uint64_t, whose arithmetic wraps.
_EXPRESSIONS = {
    "arith.addi": "{u[0]} + {u[1]}",
    "arith.subi": "{u[0]} - {u[1]}",
    "arith.muli": "{u[0]} * {u[1]}",
    "arith.andi": "{u[0]} & {u[1]}",
    "arith.ori": "{u[0]} | {u[1]}",
    "arith.xori": "{u[0]} ^ {u[1]}",
    "arith.shli": "{u[1]} < 64 ? {u[0]} << {u[1]} : 0",
    "arith.shrui": "{u[1]} < 64 ? {u[0]} >> {u[1]} : 0",
    "arith.shrsi": "{s[0]} >> ({u[1]} < 64 ? {u[1]} : 63)",
    "arith.divsi": "quotient({s[0]}, {s[1]}, 0)",
    "arith.floordivsi": "quotient({s[0]}, {s[1]}, -1)",
    "arith.ceildivsi": "quotient({s[0]}, {s[1]}, 1)",
    "arith.remsi": "{u[0]} - (uint64_t)quotient({s[0]}, {s[1]}, 0) * {u[1]}",
    "arith.divui": "{u[1]} != 0 ? {u[0]} / {u[1]} : 0",
    "arith.ceildivui": "{u[0]} != 0 && {u[1]} != 0 ? ({u[0]} - 1) / {u[1]} + 1 : 0",
    "arith.remui": "{u[1]} != 0 ? {u[0]} % {u[1]} : {u[0]}",
    "arith.maxsi": "{s[0]} > {s[1]} ? {0} : {1}",
    "arith.minsi": "{s[0]} < {s[1]} ? {0} : {1}",
    "arith.maxui": "{u[0]} > {u[1]} ? {0} : {1}",
    "arith.minui": "{u[0]} < {u[1]} ? {0} : {1}",
    "math.absi": "{s[0]} < 0 ? -{u[0]} : {u[0]}",
    "arith.extsi": "{s[0]}",
    "arith.extui": "{u[0]}",
    "arith.trunci": "{u[0]}",
    "arith.select": "{0} ? {1} : {2}",
    "arith.addf": "{0} + {1}",
    "arith.subf": "{0} - {1}",
    "arith.mulf": "{0} * {1}",
    "arith.divf": "{0} / {1}",
    "arith.negf": "-{0}",
    "arith.maximumf": "{0} != {0} || {0} > {1} ? {0} : {1}",
    "arith.minimumf": "{0} != {0} || {0} < {1} ? {0} : {1}",
    "arith.extf": "{0}",
    "arith.truncf": "{0}",
    "arith.sitofp": "{s[0]}",
    "arith.uitofp": "{u[0]}",
    "math.absf": "fabs({0})",
    "math.powf": "pow({0}, {1})",
    "math.rsqrt": "1 / sqrt({0})",
    **{f"math.{f}": f"{f}({{0}})" for f in ("ceil", "exp", "exp2", "floor", "log", "log2", "sqrt")},
}

_ORDERS = "<", "<=", ">", ">="
_PREDICATES = {
    "arith.cmpi": [
        *(f"{{s[0]}} {operator} {{s[1]}}" for operator in ("==", "!=", *_ORDERS)),
        *(f"{{u[0]}} {operator} {{u[1]}}" for operator in _ORDERS),
    ],
    "arith.cmpf": [
        *("0", "{0} == {1}", "{0} > {1}", "{0} >= {1}", "{0} < {1}", "{0} <= {1}"),
        *("{0} < {1} || {0} > {1}", "!isunordered({0}, {1})", "!({0} < {1} || {0} > {1})"),
        *("!({0} <= {1})", "!({0} < {1})", "!({0} >= {1})", "!({0} > {1})", "{0} != {1}"),
        *("isunordered({0}, {1})", "1"),
    ],
}
"""In the order of MLIR's enums."""


class HostProgram:
    def __init__(self, binaries: Mapping[str, tuple[str, Binary]]) -> None:
        """`binaries` gives the C variable that holds each device function, and its record."""
        self._binaries = binaries
        self._names: dict[ir.Value, str] = {}

    def statements(self, kernel: func.FuncOp) -> Iterator[str]:
        for argument in kernel.arguments:
            field = f"call.a{argument.arg_number}"
            if isinstance(argument.type, tile.ViewType):
                self._names[argument] = field
            elif is_used(argument):
                yield self._define(argument, field)
        yield from self._block(kernel.entry_block)

    def _block(self, block: ir.Block) -> Iterator[str]:
        for op in block.operations:
            name = op.operation.name
            if name in self._RULES:
                yield from self._RULES[name](self, op)
            elif name in _EXPRESSIONS:
                yield self._compute(op, _EXPRESSIONS[name])
            elif name in _PREDICATES:
                yield self._compute(op, _PREDICATES[name][get_attribute(op, "predicate")])
            elif name not in ("func.return", "scf.yield"):
                raise _unsupported(op, name)

    def _declare(self, value: ir.Value) -> str:
        self._names[value] = f"v{len(self._names)}"
        return f"{syntax.c_type(dtype_of(value.type))} {self._names[value]}"

    def _define(self, value: ir.Value, expression: str) -> str:
        if dtype_of(value.type) == dtypes.bool_:
            expression = f"({expression}) & 1"
        return f"{self._declare(value)} = {expression};"

    def _compute(self, op: ir.OpView, template: str) -> str:
        for value in (*op.operands, op.result):
            if not is_tile(value.type) or shape_of(value.type) or _is_narrow_float(value):
                raise _unsupported(op, f"{op.operation.name} on {value.type}")
        names = [self._names[operand] for operand in op.operands]
        widths = [dtype_of(operand.type).bits for operand in op.operands]
        pairs = list(zip(names, widths, strict=True))
        signed = [f"{'-' if bits == 1 else ''}(int64_t){name}" for name, bits in pairs]
        unsigned = [f"(uint64_t){f'(uint{b}_t)' if 1 < b < 64 else ''}{name}" for name, b in pairs]
        return self._define(op.result, template.format(*names, s=signed, u=unsigned))

    def _constant(self, op: ir.OpView) -> Iterator[str]:
        if shape_of(op.result.type):
            raise _unsupported(op, "a tile")
        value = get_attribute(op, "value")
        if _is_narrow_float(op.result):
            value = int.from_bytes(
                np.array(value, dtype_of(op.result.type).numpy).tobytes(), "little"
            )
        yield self._define(op.result, syntax.number(value))

    def _extent(self, op: ir.OpView) -> Iterator[str]:
        field = "shape" if isinstance(op, tile.SizeOp) else "strides"
        array, axis = self._names[op.operands[0]], get_attribute(op, "axis")
        yield self._define(op.result, f"{array}.{field}[{axis}]")

    def _alloc(self, op: ir.OpView) -> Iterator[str]:
        shape = syntax.braces(self._names[size] for size in op.sizes)
        name = self._names[op.array] = f"v{len(self._names)}"
        layout = f"{len(op.operands)}, (int64_t[]){shape}, {op.array.type.dtype.itemsize}"
        most = "INT32_MAX" if tile.SMALL_INDICES in op.parent.attributes else "INT64_C(1) << 48"
        yield f"view {name};"
        yield syntax.require(f"carve(&{name}, scratch, {layout}, {most})", "a size is too large")

    def _multiprocessors(self, op: ir.OpView) -> Iterator[str]:
        yield f"{self._declare(op.result)};"
        yield f"TRY(count_multiprocessors(&{self._names[op.result]}));"

    def _assert(self, op: ir.OpView) -> Iterator[str]:
        yield syntax.require(self._names[op.operands[0]], get_attribute(op, "message"))

    def _assume(self, op: ir.OpView) -> Iterator[str]:
        name = self._names[op.result] = self._names[op.operands[0]]
        low, high = (syntax.number(get_attribute(op, bound)) for bound in ("low", "high"))
        yield syntax.require(f"within({name}, {low}, {high})", "a size is too large")

    def _at_launch(self, op: ir.OpView) -> Iterator[str]:
        yield from ()

    def _launch(self, op: ir.OpView) -> Iterator[str]:
        variable, binary = self._binaries[get_attribute(op, "kernel")]
        programs, lines, parameters = self._names[op.programs], [], []
        layouts = iter(binary.descriptors)
        for position, bound in enumerate(op.arguments):
            source = bound.owner.operands[0]
            if isinstance(source.type, tile.DescriptorType):
                lines += self._describe(source.owner, f"map{position}", next(layouts))
                parameters.append(f"&map{position}")
            elif isinstance(source.type, tile.PointerType):
                parameters.append(f"&{self._names[source.owner.operands[0]]}.data")
            else:
                parameters.append(f"&{self._names[source]}")
        lines.append(f"void *parameters[] = {syntax.braces([*parameters, '&null', '&null'])};")
        lines.append(f"TRY(launch(&{variable}, {programs}, call.stream, parameters));")
        yield syntax.require(f"{programs} <= INT32_MAX", "the grid has too many programs")
        yield syntax.block(f"if (go && {programs} > 0)", lines)

    def _describe(self, op: ir.OpView, name: str, layout: TensorMap) -> list[str]:
        array = op.operands[0]
        axes, cut = get_attribute(op, "order"), get_attribute(op, "cut")
        axes = axes if cut is None else (cut, cut, *axes)
        walk = reach_of(layout.box, get_attribute(op, "rows", ()), get_attribute(op, "steps", ()))
        by_axis = [syntax.braces(reversed(numbers)) for numbers in (axes, *walk)]
        element = tensor_map_type(array.type.dtype)
        fields = syntax.braces([*by_axis, len(axes), element, layout.swizzle])
        encode = f"TRY(describe(&{name}, &{self._names[array]}, (tma_box){fields}));"
        return [f"tensor_map {name};", encode]

    def _if(self, op: ir.OpView) -> Iterator[str]:
        yield from (f"{self._declare(result)};" for result in op.results)
        heads = f"if ({self._names[op.operands[0]]})", "else"
        for head, region in zip(heads, op.regions, strict=True):
            for block in region.blocks:
                yield syntax.block(head, self._body(block, op.results))

    def _for(self, op: ir.OpView) -> Iterator[str]:
        (block,), (low, high, step, *_) = op.regions[0].blocks, map(self._names.get, op.operands)
        counter, *carried = block.arguments
        for result, first in zip(op.results, list(op.operands)[3:], strict=True):
            yield self._define(result, self._names[first])
        start, name = self._define(counter, str(low)), self._names[counter]
        copies = [self._define(c, self._names[r]) for c, r in zip(carried, op.results, strict=True)]
        head = f"for ({start} {name} < {high}; {name} += {step})"
        yield syntax.block(head, [*copies, *self._body(block, op.results)])

    def _body(self, block: ir.Block, results: Any) -> Iterator[str]:
        yield from self._block(block)
        yielded = list(block.operations)[-1].operands
        for result, value in zip(results, yielded, strict=True):
            yield f"{self._names[result]} = {self._names[value]};"

    _RULES: ClassVar[dict[str, Callable[[Any, Any], Iterator[str]]]] = {
        "arith.constant": _constant,
        "scf.for": _for,
        "scf.if": _if,
        "tile.address": _at_launch,
        "tile.alloc": _alloc,
        "tile.assert": _assert,
        "tile.assume": _assume,
        "tile.bind": _at_launch,
        "tile.describe": _at_launch,
        "tile.launch": _launch,
        "tile.multiprocessors": _multiprocessors,
        "tile.size": _extent,
        "tile.stride": _extent,
    }


def _is_narrow_float(value: ir.Value) -> bool:
    dtype = dtype_of(value.type)
    return dtype.is_float and dtype.bits < 32


def _unsupported(op: ir.OpView, what: str) -> Error:
    return error_at(op, f"cannot export {what} outside a grid", "compute it inside the grid")
