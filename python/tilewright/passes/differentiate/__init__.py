"""`tile-differentiate`: reverse-mode derivatives of whole-axis kernels.

| step | module |
| --- | --- |
| find what a gradient flows through | `activity`, `shifts`, `branches` |
| go back through the ops, in the kernel's own grid | `reverse`, `loops`, `gradients` |
| keep each cotangent as a product, and simplify it | `products`, `factoring`, `weights`, `sums` |
| cut the result into kernels | `saving`, `scheduling`, `staging`, `slicing` |

These rules on products make a derived backward as cheap as one that is written by hand:

- A value that shifts every exponent alike changes nothing, so a softmax's maximum has no gradient.
- A factor that is constant along an axis leaves a sum or a dot over it.
- For `y = p @ v`, the row sums of `dp * p` are those of `dy * y`.
- A divisor of whole rows joins an exponent that is a dot of 16-bit factors, so such attention saves
  only the log-sum-exp. Any other softmax saves its maximum and its sum `l`, or powers of `1 / l`.
"""

from tilewright.analysis.accesses import read_arguments
from tilewright.core.errors import Error
from tilewright.core.mlir import func, ir
from tilewright.ir import rewriting, tile
from tilewright.ir.locations import error_at
from tilewright.passes.base import Pass
from tilewright.passes.differentiate.derivation import differentiate
from tilewright.passes.differentiate.joint import name_of
from tilewright.passes.differentiate.plans import Chunks, Launch, Options


class Differentiate(Pass, name="tile-differentiate"):
    """Replace a kernel with its forward and the kernels of its backward, in the order of launch.

    Arguments of one name are one array. The host clears those that kernels add to, and repeats the
    kernels that take `start` for each chunk of an axis.
    """

    wanted: tuple[str, ...] = ()
    """The arrays whose gradients are needed. By default, all floats that are read."""
    sizes: tuple[str, ...] = ()
    """The sizes to plan for, as in d:2048."""
    deterministic: bool = False
    """Round what is added atomically so that the sums are exact, in any order."""

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        for call in rewriting.walk(kernel, func.CallOp):
            raise error_at(call, f"{self.name} cannot see through a call", "run tile-inline first")
        arrays = [x for x in kernel.arguments if isinstance(x.type, tile.ViewType)]
        floats = {name_of(x): x.arg_number for x in arrays if x.type.dtype.is_float}
        for name in (name for name in self.wanted if name not in floats):
            raise error_at(
                kernel, f"no array of floats is named {name!r}", f"use {', '.join(floats)}"
            )
        wanted = [floats[name] for name in self.wanted]
        wanted = wanted or sorted(read_arguments(kernel).intersection(floats.values()))
        copy = kernel.operation.clone(ir.InsertionPoint(kernel)).opview
        found = differentiate(
            copy, wanted, self._example(), Options(is_repeatable=self.deterministic)
        )
        copy.erase()
        steps = [
            s
            for own in found.backward
            for s in (own.launches if isinstance(own, Chunks) else [own])
        ]
        end = ir.InsertionPoint.after(kernel)
        for launch in (step for step in (found.forward, *steps) if isinstance(step, Launch)):
            tile.only_kernel(module := ir.Module.parse(launch.text)).operation.clone(end)
            del module
        if found.forward:
            kernel.erase()

    def _example(self) -> dict[str, int]:
        pairs = [option.rpartition(":")[::2] for option in self.sizes]
        if not all(label and size.isdecimal() for label, size in pairs):
            raise Error(f"expected sizes such as d:2048, not {','.join(self.sizes)!r}")
        return {label: int(size) for label, size in pairs}
