"""`Compiler`: the one way from a module to a back end's code."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property

from tilewright.compiler.backend import Backend, Code
from tilewright.compiler.pipeline import Pipeline, Stage, set_stage, stage_of
from tilewright.compiler.user_passes import UserPasses, run_user_pass
from tilewright.core.mlir import ir
from tilewright.core.timings import Stopwatch, Timings
from tilewright.passes.manager import run_passes, step_name
from tilewright.passes.remarks import Remark, collecting


@dataclass(frozen=True)
class Options:
    """What shapes a compilation, apart from the back end and from what the module itself says."""

    passes: UserPasses = field(default_factory=UserPasses)
    until: str | None = None
    """The stage or the point at which to stop. Only the interpreter can take what that leaves."""


@dataclass(frozen=True)
class Compilation:
    code: Code
    remarks: tuple[Remark, ...]
    timings: Timings


class Compiler:
    """Its methods change a module in place, and their caller holds the MLIR lock."""

    def __init__(self, backend: Backend, options: Options | None = None) -> None:
        self.backend, self.options = backend, options or Options()

    @property
    def key(self) -> Hashable:
        """Compilers with equal keys make the same code of a module, in this process."""
        return self.backend.name, self.options.passes.key, self.options.until

    @cached_property
    def pipeline(self) -> Pipeline:
        return Pipeline(self.backend.passes, self.options.passes.steps)

    def compile(self, module: ir.Module) -> Compilation:
        watch = Stopwatch()
        remarks = self.lower(module, lambda stage: watch.lap(step_name(stage.step)))
        code = self.backend.emit(module)
        return Compilation(code, tuple(remarks), Timings([watch.stage("Tilewright passes")]))

    def lower(
        self, module: ir.Module, after: Callable[[Stage], object] = lambda stage: None
    ) -> list[Remark]:
        """Run the stages that `module` has yet to go through."""
        remarks = []
        for stage in self.pipeline.remaining(module, self.options.until):
            remarks += self.run(module, stage)
            after(stage)
        return remarks

    def run(self, module: ir.Module, stage: Stage) -> list[Remark]:
        with collecting(step_name(stage.step), remarks := list[Remark]()):
            if stage.point:
                run_user_pass(module, stage.step, stage.point)
            else:
                run_passes(module, [stage.step])
        if stage_of(module) and not stage.point:
            set_stage(module, stage.name)
        return remarks
