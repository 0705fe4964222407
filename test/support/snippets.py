"""Kernels around a few lines of IR, to test single ops on their way to the GPU."""

import math
from dataclasses import dataclass, field

import numpy as np

from tilewright.backends.cuda.triton import compile_device, device_sources
from tilewright.backends.cuda.triton.convert import ConvertToTriton
from tilewright.compiler.signature import ModuleSource
from tilewright.core.dtypes import as_dtype
from tilewright.core.mlir import ir
from tilewright.core.targets import as_target
from tilewright.ir.context import mlir_context
from tilewright.passes.manager import run_passes
from tilewright.runtime.kernel import Kernel


def tensor(array, element=None):
    """The type of a tile that holds `array`."""
    element = element or as_dtype(array.dtype).spelling.removeprefix("u")
    return f"tensor<{'x'.join(map(str, array.shape))}x{element}>"


def convert(text):
    with mlir_context():
        module = ir.Module.parse(text)
        run_passes(module, [ConvertToTriton()])
        return module


def compile_text(text, target="sm_90"):
    """The binary of a kernel with one grid that is ready for `convert-tile-to-triton`."""
    with mlir_context():
        (source,) = device_sources(convert(text))
    return compile_device(source, as_target(target))


@dataclass
class Snippet:
    """Loads its inputs, runs some lines, and stores their results."""

    inputs: list = field(default_factory=list)
    lines: list = field(default_factory=list)
    outputs: list = field(default_factory=list)

    def load(self, array):
        self.inputs.append(array)
        return f"%in{len(self.inputs) - 1}"

    def expect(self, op, array, rtol=0.0, atol=0.0):
        """Add the op `op`, whose result must be `array`."""
        self.lines.append(f"%out{len(self.outputs)} = {op}")
        self.outputs.append((op, np.asarray(array), rtol, atol))

    def arguments(self):
        results = [np.zeros(array.shape, array.dtype) for _, array, _, _ in self.outputs]
        return [np.ascontiguousarray(array).copy() for array in self.inputs] + results

    def check(self, arguments):
        results = arguments[len(self.inputs) :]
        for actual, (op, expected, rtol, atol) in zip(results, self.outputs, strict=True):
            if not as_dtype(expected.dtype).is_float:
                np.testing.assert_array_equal(actual, expected, op)
                continue
            with np.errstate(invalid="ignore"):
                actual, expected = actual.astype(np.float64), expected.astype(np.float64)
            np.testing.assert_allclose(actual, expected, rtol, atol, err_msg=op)
            if not rtol and not atol:
                zeros = expected == 0
                assert (np.signbit(actual) == np.signbit(expected))[zeros].all(), op

    def kernel(self):
        """As a front end would make it, with views."""

        def load(name, number, array):
            sizes = "operandSegmentSizes = array<i32: 1, 0, 0, 0>"
            types = f"({_view(array)}) -> {tensor(array)}"
            return f'{name} = "tile.load"(%a{number}) {{{sizes}}} : {types}'

        def store(name, number, array):
            sizes = "operandSegmentSizes = array<i32: 1, 1, 0, 0>"
            types = f"({_view(array)}, {tensor(array)}) -> ()"
            return f'"tile.store"(%a{number}, {name}) {{{sizes}}} : {types}'

        with mlir_context():
            return Kernel(ModuleSource(ir.Module.parse(self._function(self._body(load, store)))))

    def lowered(self, target="sm_90", warps=4):
        """As `convert-tile-to-triton` gets it, with a grid and pointers."""

        def load(name, number, array):
            sizes = "operandSegmentSizes = array<i32: 1, 1, 0, 0>"
            types = f"({_pointer(array)}, {tensor(array, 'i32')}) -> {tensor(array)}"
            access = f'{name} = "tile.load"(%p{number}, %at{number}) {{{sizes}}} : {types}'
            return _addresses(number, array) + access

        def store(name, number, array):
            sizes = "operandSegmentSizes = array<i32: 1, 1, 1, 0>"
            types = f"({_pointer(array)}, {tensor(array)}, {tensor(array, 'i32')}) -> ()"
            access = f'"tile.store"(%p{number}, {name}, %at{number}) {{{sizes}}} : {types}'
            return _addresses(number, array) + access

        grid = f"""
            %one = arith.constant 1 : i64
            "tile.grid"(%one) ({{
            ^bb0(%position: i64):
              {self._body(load, store)}
            }}) {{warps = {warps}, stages = 2}} : (i64) -> ()"""
        return self._function(grid, f'attributes {{tile.masked, tile.target = "{target}"}}')

    def _body(self, load, store):
        loads = [load(f"%in{n}", n, array) for n, array in enumerate(self.inputs)]
        stores = [
            store(f"%out{n}", len(self.inputs) + n, array)
            for n, (_, array, _, _) in enumerate(self.outputs)
        ]
        return "\n".join([*loads, *self.lines, *stores])

    def _function(self, body, attributes=""):
        parameters = ", ".join(
            f'%a{n}: {_view(array)} {{tile.name = "a{n}"}}'
            for n, array in enumerate(self.arguments())
        )
        return f"func.func @snippet({parameters}) {attributes} {{\n{body}\nreturn\n}}"


def _view(array):
    return f"!tile.view<{as_dtype(array.dtype).spelling}, [{list(array.shape)}]>"


def _pointer(array):
    return f"!tile.pointer<{as_dtype(array.dtype).spelling}>"


def _addresses(number, array):
    flat = f"tensor<{math.prod(array.shape)}xi32>"
    return f"""
        %p{number} = "tile.address"(%a{number}) : ({_view(array)}) -> {_pointer(array)}
        %flat{number} = "tile.iota"() : () -> {flat}
        %at{number} = "tile.reshape"(%flat{number}) : ({flat}) -> {tensor(array, "i32")}
    """
