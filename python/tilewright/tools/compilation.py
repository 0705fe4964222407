"""From one piece of input to its output: the passes, then maybe Triton's back end."""

import argparse
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from tilewright.backends.cuda.backend import Cuda
from tilewright.backends.cuda.triton import compile_device, device_sources
from tilewright.compiler.compiler import Compiler
from tilewright.compiler.pipeline import SOURCE, stage_of
from tilewright.core.errors import Error
from tilewright.core.mlir import func, ir
from tilewright.core.targets import DEFAULT_TARGET, as_target
from tilewright.core.timings import Stage, Stopwatch, Timings, record_pass_timings
from tilewright.ir import tile, tt
from tilewright.ir.attributes import to_attribute
from tilewright.ir.locations import error_at
from tilewright.ir.parsing import Source
from tilewright.passes.base import Pass
from tilewright.passes.manager import run_passes, step_name
from tilewright.tools.pipelines import DEFAULT_PIPELINE

_PASSES_IN_TIMINGS = 15


class Compilation:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self._compiler = options, Compiler(Cuda())
        self._stages: list[Stage] = []

    def run(self, source: Source, steps: Sequence[Pass | str]) -> str:
        options, watch = self._options, Stopwatch()
        module = source.parse()
        self._stages.append(watch.stage("parser"))
        if options.target:
            for kernel in tile.kernels(module.operation):
                _refuse_other_target(module, kernel, options.target)
                kernel.attributes["tile.target"] = to_attribute(options.target)

        watch = Stopwatch()
        self._run_passes(module, steps, watch)
        if options.emit != "mlir" and not _has_device_functions(module):
            _refuse_partly_lowered(module)
            self._run_passes(module, [DEFAULT_PIPELINE], watch)
        self._stages.append(watch.stage("passes"))

        output = self._print(module) if options.emit == "mlir" else "\n".join(self._emit(module))
        if options.mlir_timing:
            print(Timings(self._stages).summary(_PASSES_IN_TIMINGS), file=sys.stderr)
        return output

    def _run_passes(self, module: ir.Module, steps: Sequence[Pass | str], watch: Stopwatch) -> None:
        compiler = self._compiler
        for step in steps:
            if step == DEFAULT_PIPELINE:
                for stage in compiler.pipeline.remaining(module):
                    with self._watching(module, step_name(stage.step), watch):
                        compiler.run(module, stage)
            else:
                with self._watching(module, step_name(step), watch):
                    run_passes(module, [step])
                    compiler.pipeline.note(module, step)

    @contextmanager
    def _watching(self, module: ir.Module, name: str, watch: Stopwatch) -> Iterator[None]:
        options = self._options
        # An upstream step may be a pipeline, as in `func.func(canonicalize,cse)`.
        words = set(re.findall(r"[\w.-]+", name))
        if options.mlir_print_ir_before_all or words & {*options.mlir_print_ir_before}:
            self._dump(f"Before {name}", module)
        yield
        watch.lap(name)
        if options.mlir_print_ir_after_all or words & {*options.mlir_print_ir_after}:
            self._dump(f"After {name}", module)

    def _emit(self, module: ir.Module) -> Iterator[str]:
        """The chosen stage of each device function."""
        options = self._options
        if not _has_device_functions(module):
            raise Error(
                f"there is no device code to emit as {options.emit}",
                remedy="a kernel is a public func.func that writes to an array",
            )
        targets = {
            launch.kernel.value: tile.target_of(kernel)
            for kernel in tile.kernels(module.operation)
            for launch in ir.get_ops_of_type(kernel, tile.LaunchOp)
        }
        for source in device_sources(module):
            target = targets.get(source.name, as_target(options.target or DEFAULT_TARGET))
            with record_pass_timings() if options.mlir_timing else nullcontext():
                binary = compile_device(source, target)
            self._stages += binary.timings
            yield binary.stages[options.emit].rstrip("\n") + "\n"

    def _print(self, module: ir.Module) -> str:
        text: str = module.operation.get_asm(
            enable_debug_info=self._options.mlir_print_debuginfo,
            print_generic_op_form=self._options.mlir_print_op_generic,
            use_local_scope=self._options.mlir_print_local_scope,
            assume_verified=True,
        )
        return text.rstrip("\n") + "\n"

    def _dump(self, title: str, module: ir.Module) -> None:
        print(f"// -----// IR Dump {title} //----- //\n{self._print(module)}", file=sys.stderr)


def _refuse_other_target(module: ir.Module, kernel: func.FuncOp, target: str) -> None:
    if stage_of(module) not in (None, SOURCE) and (own := tile.target_of(kernel).name) != target:
        remedy = "start from the stage 'source'"
        raise error_at(kernel, f"this IR is for {own}, not {target}", remedy)


def _refuse_partly_lowered(module: ir.Module) -> None:
    """The pipeline can go on from its middle only if the IR says where that is."""
    for kernel in tile.kernels(module.operation):
        if tile.MASKED in kernel.attributes and not stage_of(module):
            remedy = "name the passes that remain, up to --convert-tile-to-triton"
            raise error_at(kernel, "cannot emit a kernel that is only partly lowered", remedy)


def _has_device_functions(module: ir.Module) -> bool:
    return any(isinstance(op, tt.FuncOp) for op in module.body.operations)
