"""What a pass is."""

from dataclasses import dataclass
from typing import Any, ClassVar, dataclass_transform

from tilewright.core.errors import Error
from tilewright.core.mlir import func, ir
from tilewright.ir import tile
from tilewright.ir.locations import error_at

REGISTRY: dict[str, type["Pass"]] = {}
"""Every pass that has been defined, by name."""


@dataclass_transform(kw_only_default=True)
class Pass:
    """A transformation of a module. Defining a subclass with a `name` registers it.

    Its docstring is its help, and its annotated fields are its options. It overrides `run`, or
    `run_on_kernel`, and reports a fault in its input by raising `Error`.
    """

    name: ClassVar[str]

    def __init_subclass__(cls, name: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        dataclass(kw_only=True)(cls)
        if name is not None:
            cls.name = name
            REGISTRY[name] = cls
        elif not hasattr(cls, "name"):
            cls.name = cls.__name__

    def _has_work(self, module: ir.Operation) -> bool:
        """If not, the pass is skipped, which saves verifying the module again."""
        return True

    def run(self, module: ir.Operation) -> None:
        for kernel in tile.kernels(module):
            with kernel.location:
                self.run_on_kernel(kernel)

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        raise NotImplementedError


def expect_complete(kind: type[Pass], origin: str = "") -> None:
    if kind.run is Pass.run and kind.run_on_kernel is Pass.run_on_kernel:
        raise Error(f"the pass '{kind.name}'{origin} needs a `run` or a `run_on_kernel` method")


def expect_masked(kernel: func.FuncOp, otherwise: str) -> None:
    """Refuse a kernel that is not masked yet. `otherwise` says what the pass would do to it."""
    if tile.MASKED not in kernel.attributes:
        raise error_at(kernel, otherwise, "run tile-mask-padding first")
