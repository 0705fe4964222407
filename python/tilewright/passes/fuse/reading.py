"""The ops of a graph that compute, and where its arrays lie."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import TypeAlias

from tilewright.core import guards, symbolic
from tilewright.core.geometry import Shape
from tilewright.core.indexing import Strided, row_major
from tilewright.core.mlir import func, ir
from tilewright.core.symbolic import Size
from tilewright.ir import rewriting, tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.constants import constant
from tilewright.ir.declare import create
from tilewright.ir.locations import error_at
from tilewright.ir.types import integer, shape_of
from tilewright.passes.fuse.groups import Memory, Place
from tilewright.passes.fuse.updates import is_updated

Functions: TypeAlias = Mapping[str, ir.OpView]

BORROWED = "tile.borrowed"
"""Marks an argument that is written and then loaded, as a buffer is."""
ON_HOST = (tile.BufferOp, func.CallOp, func.ReturnOp)


def array_ops(ops: Sequence[ir.OpView], places: Mapping[ir.Value, Place]) -> dict[int, ir.OpView]:
    """Those that go into kernels, by their positions."""
    found = {n: op for n, op in enumerate(ops) if not isinstance(op, (*ON_HOST, tile.WindowOp))}
    loaded: set[Memory] = set()
    for op in found.values():
        if isinstance(op, tile.StoreOp) and len(op.operands) == 2:
            memory = places[op.array].memory
            if not ((_is_own(memory.array) and memory not in loaded) or is_updated(op.array)):
                raise error_at(op, "a graph stores only to its own buffers, before it loads them")
        elif isinstance(op, tile.LoadOp):
            loaded.add(places[op.array].memory)
        elif not tile.is_fusible(op):
            raise error_at(op, f"this needs {op.name}, which cannot be fused", "do it in a kernel")
    return found


def _is_own(array: ir.Value) -> bool:
    if isinstance(array.owner, ir.Block):
        return BORROWED in tile.argument_attributes(ir.BlockArgument(array))
    return isinstance(array.owner, tile.BufferOp)


def find_places(graph: func.FuncOp, functions: Functions) -> dict[ir.Value, Place]:
    """Where each view of a graph lies."""
    places = {}
    for array, strides in declared_strides(graph, functions):
        if shape_of(array.type):
            raise error_at(graph, "a graph takes arrays and scalars, not tiles")
        if isinstance(array.type, tile.ViewType):
            shape = tile.array_shape(array.type)
            names = set().union(*map(symbolic.variables, (*shape, *strides)))
            if unknown := sorted(names - guards.current().values.keys()):
                raise error_at(graph, f"tile.sizes needs an example value for '{unknown[0]}'")
            if len(strides) not in (0, len(shape)):
                raise error_at(graph, "an array of a graph needs one stride per axis")
            places[array] = Place(Memory(array.type, array), Strided(strides or row_major(shape)))
    for op in rewriting.walk(graph, tile.WindowOp):
        places[op.view] = Place(places[op.array].memory, tile.strided_of(op))
    return places


def declared_strides(graph: func.FuncOp, functions: Functions) -> Iterator[tuple[ir.Value, Shape]]:
    """A graph's arguments, buffers and results of calls. Row-major ones may have no strides."""
    yield from _with_strides(graph.arguments, graph, "arg_attrs")
    for op in graph.entry_block.operations:
        if isinstance(op, tile.BufferOp):
            yield op.array, tile.strided_of(op).strides
        elif isinstance(op, func.CallOp):
            yield from _with_strides(op.results, functions[op.callee.value], "res_attrs")


def size_value(size: Size) -> ir.Value:
    if isinstance(size, int):
        return constant(integer(64), size)
    return create(tile.ExtentOp, [integer(64)], size=size).result


def _with_strides(
    values: Sequence[ir.Value], function: ir.OpView, name: str
) -> Iterator[tuple[ir.Value, Shape]]:
    for value, attributes in zip_longest(values, get_attribute(function, name, ())):
        yield value, tile.as_sizes((attributes or {}).get(tile.STRIDES, ()))
