"""The interpreter as a back end. It runs what another back end's passes make, or less."""

from collections.abc import Sequence
from typing import Any

from tilewright.backends.interpreter.program import Program
from tilewright.compiler.backend import Backend, Code, Run
from tilewright.compiler.invocations import Invocation
from tilewright.compiler.launches import Allocation, Launch
from tilewright.core.arrays import Array
from tilewright.core.mlir import ir
from tilewright.core.targets import Target
from tilewright.ir import tile
from tilewright.ir.rewriting import walk


class Interpreted(Code):
    def __init__(self, module: ir.Module) -> None:
        self.program = Program(module)
        self._has_launches = bool(walk(module.operation, tile.LaunchOp))
        self._has_grids = bool(walk(module.operation, tile.GridOp))

    def plan(self, arguments: Sequence[Any], target: Target) -> list[Allocation | Launch]:
        if self._has_launches:
            return self.program.launches(arguments, target.multiprocessors)
        if self._has_grids:
            self.program.check_guards(arguments)
        return []


class Interpreter(Backend):
    name = "interpreter"

    def __init__(self, like: Backend) -> None:
        self.target, self.passes = like.target, like.passes

    def emit(self, module: ir.Module) -> Interpreted:
        return Interpreted(module)

    def load(self, code: Code, plan: Sequence[Allocation | Launch], call: Invocation) -> Run:
        assert isinstance(code, Interpreted)
        return lambda *arguments: code.program.run(on_host(arguments))


def on_host(arguments: Sequence[Any]) -> list[Any]:
    """With a NumPy view for each `Array`."""
    return [value.numpy() if isinstance(value, Array) else value for value in arguments]
