"""Running our passes and upstream's on MLIR's pass manager."""

from collections.abc import Sequence
from typing import Any

from tilewright.core.errors import Error
from tilewright.core.mlir import PassManager, interruptible, ir
from tilewright.ir.locations import to_spans
from tilewright.passes.base import Pass


def run_passes(module: ir.Module, steps: Sequence[Pass | str]) -> None:
    """Run `steps` in order, and verify `module` after each. A string is an upstream pipeline.

    The caller holds the MLIR lock.
    """
    for step in steps:
        name = step_name(step)
        try:
            if isinstance(step, str):
                upstream_manager(step).run(module.operation)
            elif step._has_work(module.operation):
                _run_python_pass(step, module)
        except ir.MLIRError as error:
            raise _located(error, name) from error
        except Exception as error:
            if not isinstance(error, Error):
                error.add_note(f"This happened in the pass {name}.")
            raise


def step_name(step: Pass | str) -> str:
    return step if isinstance(step, str) else step.name


def upstream_manager(pipeline: str) -> PassManager:
    """A manager that runs a textual pipeline of upstream's passes on a module."""
    manager = PassManager("builtin.module")
    try:
        manager.add(pipeline.encode(errors="replace").decode())  # A command line holds any bytes.
    except ValueError as error:
        reason = str(error).partition("\n")[0].rpartition("error: ")[2]
        raise Error(f"cannot run '{pipeline}': {reason}") from None
    return manager


def _run_python_pass(step: Pass, module: ir.Module) -> None:
    raised: list[BaseException] = []

    def run(op: ir.Operation, handle: Any) -> None:
        # MLIR is built without exceptions: one that unwound through it would skip its clean-up.
        try:
            with interruptible():
                step.run(op)
        except BaseException as error:
            raised.append(error)
            handle.signal_pass_failure()

    manager = PassManager("builtin.module")
    manager.add(run, step.name, step.name)
    try:
        manager.run(module.operation)
    except ir.MLIRError:
        if not raised:
            raise
    if raised:
        raise raised.pop()


def _located(error: ir.MLIRError, name: str) -> Error:
    if not error.error_diagnostics:
        return Error(f"{name} failed")
    first = error.error_diagnostics[0]
    return Error(f"{first.message} (in {name})", spans=to_spans(first.location))
