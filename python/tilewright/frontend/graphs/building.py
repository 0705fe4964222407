"""A graph in the making. The builder makes its ops, on values that stand for whole arrays."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import tilewright.builder as build
from tilewright.builder import Value, shapes
from tilewright.builder.values import define, type_of
from tilewright.core.dtypes import DType
from tilewright.core.errors import Span
from tilewright.core.guards import Example
from tilewright.core.indexing import row_major
from tilewright.core.layouts import Layout
from tilewright.core.mlir import func, ir
from tilewright.core.symbolic import Size
from tilewright.ir import tile
from tilewright.ir.attributes import to_attribute


def _type(layout: Layout | None) -> ir.Type:
    if layout is None:
        return tile.ArgumentType.get()
    return tile.ViewType.of(layout.dtype, [layout.shape])


def _attributes(layout: Layout | None) -> dict[str, object]:
    is_plain = layout is None or layout.strides == row_major(layout.shape)
    return {} if layout is None or is_plain else {tile.STRIDES: layout.strides}


class Graph(build.Tracer):
    """Arrays in memory are `ir.Value`s. Where a layout is `None`, it is any Python object."""

    is_graph = True

    def __init__(self, name: str, locate: Callable[[], Sequence[Span]], example: Example) -> None:
        super().__init__(name, locate=locate)
        self.example = example
        self.externals: dict[str, Callable[..., Sequence[Any]]] = {}
        """The Python functions that it calls. Each gives a list of results."""
        self._in_memory: dict[tuple[ir.Value, DType], ir.Value] = {}

    def __enter__(self) -> Self:
        super().__enter__()
        self._function.attributes[tile.GRAPH] = to_attribute(None)
        self._exits.enter_context(self.example.deciding())
        return self

    def _finish(self) -> None:
        tile.set_example(self._function, self.example)
        super()._finish()

    @staticmethod
    def current() -> "Graph":
        graph = build.current()
        assert isinstance(graph, Graph)
        return graph

    def argument(self, name: str, layout: Layout | None) -> ir.Value:
        argument = self.add_argument(name, _type(layout))
        self._arguments[-1] |= _attributes(layout)
        return argument

    def buffer(self, layout: Layout) -> ir.Value:
        return self.emit(tile.BufferOp, [_type(layout)], strides=layout.strides).result

    def window(self, array: ir.Value, layout: Layout, offset: Size) -> ir.Value:
        if isinstance(outer := array.owner, tile.WindowOp):
            array, offset = outer.array, tile.strided_of(outer).offset + offset
        place: dict[str, Any] = {"shape": layout.shape, "offset": offset, "strides": layout.strides}
        return self.emit(tile.WindowOp, [_type(layout)], [array], **place).result

    def load(self, array: ir.Value) -> Value:
        dtype, shape = array.type.dtype, tile.array_shape(array.type)
        segments = ir.DenseI32ArrayAttr.get([1, 0, 0, 0])
        load = self.emit(
            "tile.load", [type_of(dtype, shape)], [array], operandSegmentSizes=segments
        )
        self._in_memory[load.result, dtype] = array
        return define(load.result, dtype, shape)

    def store(self, array: ir.Value, value: Value) -> None:
        segments = ir.DenseI32ArrayAttr.get([1, 1, 0, 0])
        self.emit("tile.store", [], [array, value.handle], operandSegmentSizes=segments)

    def write_back(self, argument: ir.Value, value: Value) -> None:
        """Replace its contents, once all else has read them."""
        self._arguments[argument.arg_number][tile.UPDATED] = None
        self.store(argument, value)

    def stored(self, value: Value, strides: Sequence[Size] | None = None) -> ir.Value:
        """A new array that holds `value`."""
        value = shapes.strong(value)
        layout = Layout.packed(value.sizes, value.dtype)
        array = self.buffer(layout if strides is None else layout._replace(strides=tuple(strides)))
        self.store(array, value)
        return array

    def in_memory(self, value: Value) -> ir.Value:
        """Some array that holds `value`, only to be read."""
        if (key := (value.handle, value.dtype)) not in self._in_memory:
            self._in_memory[key] = self.stored(value)
        return self._in_memory[key]

    def call(
        self,
        name: str,
        function: Callable[..., Sequence[Any]],
        operands: Sequence[ir.Value],
        results: Sequence[Layout | None],
        *,
        is_fresh: bool = False,
    ) -> list[ir.Value]:
        symbol, types = f"{name}.{len(self.externals)}", [*map(_type, results)]
        self.externals[symbol] = function
        with ir.InsertionPoint(self._function):
            signature = [operand.type for operand in operands], types
            declaration = func.FuncOp(symbol, signature, visibility="private")
        if is_fresh:
            declaration.attributes[tile.FRESH] = to_attribute(None)
        if any(attributes := [*map(_attributes, results)]):
            declaration.attributes["res_attrs"] = to_attribute(attributes)
        callee = ir.FlatSymbolRefAttr.get(symbol)
        return list(self.emit("func.call", types, operands, callee=callee).results)
