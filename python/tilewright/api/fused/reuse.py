"""Programs that several traces share, so that tracing again compiles nothing."""

from dataclasses import dataclass, field
from typing import Any

from tilewright.core import dtypes
from tilewright.core.mlir import arith, ir
from tilewright.core.tables import insert
from tilewright.frontend.graphs.building import Graph
from tilewright.ir import rewriting
from tilewright.ir.attributes import to_attribute
from tilewright.ir.constants import constant_value
from tilewright.ir.context import mlir_context
from tilewright.ir.types import dtype_of, scalar_type, shape_of
from tilewright.passes.fuse import Fuse
from tilewright.runtime.libraries import Library
from tilewright.runtime.programs import Program


@dataclass
class _Family:
    """Graphs that differ only in their numbers."""

    numbers: list[str]
    varying: list[int] = field(default_factory=list)
    """The positions of those that `program` takes at run time."""
    program: Program | None = None


class Programs:
    def __init__(self, *, merge: bool) -> None:
        self._merge = merge
        self._families: dict[tuple[object, ...], _Family] = {}

    def of(self, graph: Graph, library: Library, *, is_again: bool) -> tuple[Program, list[Any]]:
        """A program for `graph`, and the numbers that it takes after the graph's own arguments.

        If the function `is_again` traced for the same call, as when it counts its steps, a number
        that differs from last time becomes a run-time value.
        """
        with mlir_context(graph.module):
            function = graph.module.body.operations[len(graph.externals)]
            constants = [op for op in rewriting.walk(function, arith.ConstantOp) if _is_number(op)]
            values = [constant_value(op.result) for op in constants]
            owner = type(library.like and library.like.owner)
            text = _text_without(constants, graph.module)
            key = text, owner, library.device, *graph.externals.values()
            numbers, family = [*map(repr, values)], self._families.get(key)
            if family is None or not (is_again or family.numbers == numbers):
                family = insert(self._families, key, _Family(numbers))
            changed = {n for n, number in enumerate(numbers) if number != family.numbers[n]}
            if family.program is None or not changed.issubset(family.varying):
                varying = sorted(changed.union(family.varying))
                _make_arguments(function, [constants[n] for n in varying])
                program = Program(graph.module, graph.externals, library, Fuse(merge=self._merge))
                family = insert(self._families, key, _Family(numbers, varying, program))
        assert family.program is not None
        return family.program, [values[n] for n in family.varying]


def _is_number(op: arith.ConstantOp) -> bool:
    return not shape_of(op.result.type) and dtype_of(op.result.type) != dtypes.bool_


def _text_without(constants: list[arith.ConstantOp], module: ir.Module) -> str:
    """Of `module`, with the numbers of these left out."""
    numbers = [op.attributes["value"] for op in constants]
    for op in constants:
        del op.attributes["value"]
    text = module.operation.get_asm(print_generic_op_form=True, assume_verified=True)
    for op, number in zip(constants, numbers, strict=True):
        op.attributes["value"] = number
    return str(text)


def _make_arguments(function: ir.OpView, constants: list[arith.ConstantOp]) -> None:
    """Each arrives in 64 bits, which hold it exactly."""
    block, attributes = function.entry_block, list(function.attributes["arg_attrs"])
    for number, op in enumerate(constants):
        is_float = dtype_of(op.result.type).is_float
        wide = scalar_type(dtypes.float64 if is_float else dtypes.int64)
        value = block.add_argument(wide, op.location)
        attributes.append(to_attribute({"tile.name": f"number {number}"}))
        if wide != op.result.type:
            with rewriting.before(op):
                name = "arith.truncf" if is_float else "arith.trunci"
                if is_float and dtype_of(op.result.type).bits == 8:
                    value = rewriting.emit(name, scalar_type(dtypes.float32), value)
                value = rewriting.emit(name, op.result.type, value)
        rewriting.replace(op, [value])
    type = ir.FunctionType.get(list(block.arguments.types), function.type.results)
    function.attributes["function_type"] = ir.TypeAttr.get(type)
    function.attributes["arg_attrs"] = ir.ArrayAttr.get(attributes)
