"""A module, ready to run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.analysis.accesses import array_of

# Importing these registers their rules.
from tilewright.backends.interpreter import (  # noqa: F401
    accesses,
    combine,
    control,
    custom,
    folds,
    host,
    pipe,
    scratch,
)
from tilewright.backends.interpreter.checks import WriteChecker
from tilewright.backends.interpreter.machine import Decoder, Positions, every_position, new_frame
from tilewright.backends.interpreter.memory import Observer
from tilewright.backends.interpreter.parameters import ScalarParameter, parameter_of
from tilewright.compiler.launches import Allocation, Launch
from tilewright.core.errors import Error
from tilewright.core.mlir import ir
from tilewright.ir import tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.context import mlir_context
from tilewright.ir.locations import to_spans
from tilewright.ir.rewriting import walk

PRETEND_MULTIPROCESSORS = 3
"""So few that a persistent loop takes several iterations on a small array."""


class Program:
    """The kernel of a module, at any stage of the pipeline.

    Building one needs the MLIR lock. After that it holds no MLIR object, and any thread may run it.
    """

    def __init__(self, module: ir.Module) -> None:
        kernel = tile.only_kernel(module)
        decoder = Decoder(tracks_bounds=tile.MASKED not in kernel.attributes)
        with np.errstate(all="ignore"):
            self._functions = {
                get_attribute(op, "sym_name"): decoder.function(op)
                for op in module.body.operations
                if len(op.regions) and len(op.regions[0].blocks)
            }
        self._kernel = self._functions[get_attribute(kernel, "sym_name")]
        self._slots = decoder.size
        self._parameters = [parameter_of(argument) for argument in kernel.arguments]
        stores = {array_of(op): to_spans(op.location) for op in walk(kernel, tile.StoreOp)}
        self._stores = {n: spans for n, spans in stores.items() if n < len(self._parameters)}
        self._with_gaps = [a.arg_number for a in kernel.arguments if tile.Gaps.of(a)]
        self.planning_scalars = frozenset(
            argument.arg_number
            for argument, parameter in zip(kernel.arguments, self._parameters, strict=True)
            if isinstance(parameter, ScalarParameter)
            and not all(isinstance(use.owner, tile.BindOp) for use in argument.uses)
        )
        """The scalar arguments that the host computes with. The others never change a plan."""

    @staticmethod
    def parse(text: str) -> "Program":
        with mlir_context():
            return Program(ir.Module.parse(text))

    def run(
        self,
        arguments: Sequence[Any],
        observers: Sequence[Observer] = (),
        positions: Positions = every_position,
    ) -> None:
        """Run the kernel on NumPy arrays, which it writes in place, and scalars."""
        labels: dict[str, int] = {}
        checker = WriteChecker.if_wanted() if positions is every_position else None
        observers = [*observers, checker] if checker else observers
        with np.errstate(all="ignore"):
            values = [p.bind(value, labels, observers) for p, value in self._pair(arguments)]
            for index in self._with_gaps:
                arguments[index][...] = 0
            self._execute(values, multiprocessors=PRETEND_MULTIPROCESSORS, positions=positions)
        if checker:
            for index, spans in self._stores.items():
                checker.check_output(values[index].array, spans)

    def launches(self, arguments: Sequence[Any], multiprocessors: int) -> list[Allocation | Launch]:
        """Run only the host function of a lowered kernel, and give what it asks of the device.

        An array is anything with a `shape`, and `strides` in elements.
        """
        plan: list[Allocation | Launch] = []
        with np.errstate(all="ignore"):
            values = [parameter.describe(value) for parameter, value in self._pair(arguments)]
            self._execute(values, multiprocessors=multiprocessors, plan=plan)
        return plan

    def check_guards(self, arguments: Sequence[Any]) -> None:
        """Run a kernel that has grids, but none of their programs. Arrays are as for `launches`."""
        with np.errstate(all="ignore"):
            values = [parameter.describe(value) for parameter, value in self._pair(arguments)]
            self._execute(values, multiprocessors=PRETEND_MULTIPROCESSORS, positions=lambda _: ())

    def _pair(self, arguments: Sequence[Any]) -> list[tuple[Any, Any]]:
        if len(arguments) != len(self._parameters):
            raise Error(f"the kernel takes {len(self._parameters)} arguments, not {len(arguments)}")
        return list(zip(self._parameters, arguments, strict=True))

    def _execute(self, values: list[Any], **state: Any) -> None:
        self._kernel.run(new_frame(self._slots, functions=self._functions, **state), values)


def host_text(module: ir.Module) -> str:
    """All that `Program.launches` needs of a lowered module, for `Program.parse`."""
    kernel = tile.only_kernel(module)
    text: str = kernel.operation.get_asm(enable_debug_info=True, use_local_scope=True)
    return text
