"""An example that an op declares, as a kernel that loads its operands and stores its results."""

import re
from itertools import groupby

import numpy as np

from tilewright.analysis.axes import must_fit, whole_axes
from tilewright.analysis.symbols import Symbols
from tilewright.backends.interpreter import Program
from tilewright.core import dtypes
from tilewright.core.mlir import ir
from tilewright.ir import building, derivatives, interface, rewriting, tile
from tilewright.ir.attributes import to_attribute
from tilewright.ir.declare import MAX_TYPE_RUNS
from tilewright.ir.types import tile_type
from tilewright.passes.expand import Expand
from tilewright.passes.manager import run_passes
from tilewright.passes.masking import MaskPadding
from tilewright.passes.tiling import Tiling

SIZES = {"m": 5, "n": 7, "k": 3}
TILES = {"m": 2, "n": 4, "k": 2}
"""Each axis takes several tiles, the last of which is partly out of bounds."""
WHOLE = 8

_TILE = r"\b([fi]\d+)\[([^\]]*)\]"
_CLASSES = {op.OPERATION_NAME: op for op in interface.RULES}


def _parse(types):
    found = re.findall(r"([fi]\d+)(?:\[([^\]]*)\])?", types)
    return [(element, _shape(sizes)) for element, sizes in found]


def _shape(text):
    return tuple(int(n) if n.isdecimal() else n for n in re.findall(r"\w+", text))


def _tile(element, shape):
    return str(tile_type(shape, ir.Type.parse(element)))


def _view(element, shape):
    return str(tile.ViewType.of(dtypes.BY_SPELLING[element], [shape]))


def _runs(types):
    runs = [len(list(run)) for _, run in groupby(types)]
    return f"array<i32: {', '.join(map(str, runs + [0] * (MAX_TYPE_RUNS - len(runs))))}>"


def _with_segments(end):
    types = re.findall(r"tensor<.*?>|\w+", end[2])
    return f"{end[1]} {{operandSegmentSizes = {_runs(types)}}} : ({end[2]}) -> ()"


class Example:
    def __init__(self, name, text):
        self.name, self.text = name, text
        self.head, _, types = text.rpartition(": (")
        self.operands, self.results = map(_parse, types.split("->"))
        self._attributes = {}

    def __repr__(self):
        return f"{self.name} {self.text}"

    def draw(self, rng):
        """Operands in the op's domain. Integers can be indices, shifts and divisors."""
        operands = []
        for element, shape in self.operands:
            sizes, dtype = [SIZES.get(n, n) for n in shape], dtypes.BY_SPELLING[element].numpy
            if dtype.kind == "f":
                values = rng.uniform(0.1, 0.9, sizes) + ("acosh" in self.name)
            else:
                values = rng.integers(0, 2, sizes) if element == "i1" else rng.integers(1, 7, sizes)
            operands.append(np.asarray(values, dtype))
        if self.name == "tile.topk":  # The positions of a row are distinct.
            operands[1][:] = np.arange(SIZES["k"])
            operands[3][:] = np.arange(SIZES["n"]) + SIZES["k"]
        return operands

    def batched(self, size):
        """This example with one more axis, if the op can take it."""
        _, op = self._module([], self.results)
        attributes = interface.batched(op, 1)
        if attributes is None or "[" in self.head.rpartition("})")[0]:
            return None  # Only the front end can also give the axis to the tiles in a region.
        longer = Example(self.name, re.sub(_TILE, rf"\1[{size}, \2]", self.text))
        longer._attributes = attributes
        return longer

    def run(self, operands, *, tiled=False):
        module, op = self._module([], self.results)
        return self._finish(module, op.results, operands, self.results, tiled)

    def vjp(self, operands, seeds, *, tiled=False):
        """The cotangent of each float operand, by its position."""
        floats = {n: type for n, type in enumerate(self.operands) if type[0][0] == "f"}
        module, op = self._module(self.results, [*floats.values()])
        loads = [load.tile for load in rewriting.walk(module.operation, tile.LoadOp)]
        with rewriting.before(rewriting.next_op(op)):
            found = derivatives.vjp(op, loads[len(operands) :])
            values = [found[n] or building.filled(loads[n], 0) for n in floats]
        results = self._finish(module, values, [*operands, *seeds], floats.values(), tiled)
        return dict(zip(floats, results, strict=True))

    def _module(self, more_inputs, outputs):
        arrays = [*self.operands, *more_inputs, *outputs]
        lines, labels = [], set()
        for n, (element, shape) in enumerate(arrays):
            for axis, label in enumerate(shape):
                if isinstance(label, str) and label not in labels:
                    labels.add(label)
                    size = (
                        f'"tile.size"(%a{n}) {{axis = {axis}}} : ({_view(element, shape)}) -> i64'
                    )
                    declaration = f'"tile.axis"(%{label}) {{label = "{label}"}} : (i64) -> ()'
                    lines += [f"%{label} = {size}", declaration]
        for n, type in enumerate(arrays[: len(arrays) - len(outputs)]):
            segments = "{operandSegmentSizes = array<i32: 1, 0, 0, 0>}"
            lines.append(
                f'%x{n} = "tile.load"(%a{n}) {segments} : ({_view(*type)}) -> {_tile(*type)}'
            )
        given, made = ([_tile(*type) for type in side] for side in (self.operands, self.results))
        head = re.sub(_TILE, lambda match: _tile(match[1], _shape(match[2])), self.head).strip()
        if hasattr(_CLASSES[self.name], "inputs0"):
            segments = f"operandSegmentSizes = {_runs(given)}, resultSegmentSizes = {_runs(made)}"
            head = f"{head.removesuffix('}')}, {segments}}}"
        head = re.sub(r'("tile.yield"\(.*?\)) : \((.*)\) -> \(\)', _with_segments, head)
        names = ", ".join(f"%x{n}" for n in range(len(given)))
        signature = f"({', '.join(given)}) -> ({', '.join(made)})"
        lines.append(f'%y:{len(made)} = "{self.name}"({names}) {head} : {signature}')
        parameters = ", ".join(f"%a{n}: {_view(*type)}" for n, type in enumerate(arrays))
        text = "\n".join([f"func.func @example({parameters}) {{", *lines, "return }"])
        if self._attributes:  # Parsing verifies, so these have to be in the text.
            for name, value in self._attributes.items():
                old = rf'("{self.name}".*\b{name} = )(\[[^\]]*\]|\d+)'
                text = re.sub(old, rf"\g<1>{to_attribute(value)}", text, flags=re.DOTALL)
        module = ir.Module.parse(text)
        return module, tile.only_kernel(module).entry_block.operations[len(lines) - 1]

    def _finish(self, module, values, inputs, outputs, tiled):
        kernel, sizes = tile.only_kernel(module), dict(SIZES)
        with rewriting.before(rewriting.terminator(kernel.entry_block)):
            for array, value in zip(list(kernel.arguments)[len(inputs) :], values, strict=True):
                tile.StoreOp(array, value, [])
        for (_, shape), array in zip(self.operands, inputs, strict=False):
            sizes |= dict(zip(shape, array.shape, strict=True))
        if tiled:
            run_passes(module, [Expand()])
            run_passes(module, [_tiling(kernel), MaskPadding()])
        results = [
            np.zeros([sizes.get(n, n) for n in shape], dtypes.BY_SPELLING[element].numpy)
            for element, shape in outputs
        ]
        Program(module).run([*inputs, *results])
        return results


def _tiling(kernel):
    """Cut every axis that the ops let us cut."""
    axes = whole_axes(kernel, Symbols(kernel))
    whole = tuple(label for label in axes if must_fit(axes[label]))
    tiles = {label: WHOLE if label in whole else TILES[label] for label in axes}
    kernel.attributes["tile.config"] = tile.Config(tiles, whole, warps=4).to_attribute()
    return Tiling()
