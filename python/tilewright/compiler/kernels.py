"""A kernel's IR, inlined and analysed once for all its variants."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Any, Self

from tilewright.analysis import accesses, aliasing
from tilewright.analysis.cost import Profile
from tilewright.cache.store import digest
from tilewright.compiler import stages
from tilewright.compiler.signature import Signature
from tilewright.compiler.specialization import Specialization
from tilewright.core.mlir import func, ir
from tilewright.core.timings import Stopwatch
from tilewright.ir import tile
from tilewright.ir.attributes import to_attribute
from tilewright.ir.context import mlir_context
from tilewright.ir.derivatives import CLAMPS
from tilewright.ir.printing import print_ir
from tilewright.ir.rewriting import remove_dead_code, walk
from tilewright.passes.canonicalize import Canonicalize
from tilewright.passes.differentiate.derivation import differentiate
from tilewright.passes.differentiate.plans import Derivative, Options
from tilewright.passes.expand import Expand
from tilewright.passes.inline import Inline
from tilewright.passes.manager import run_passes
from tilewright.passes.merging import MergeAxes
from tilewright.passes.phases import finish_writes_first
from tilewright.passes.staging import stage_products
from tilewright.passes.windows import FormWindows


class Inlined:
    """A kernel with no helpers, as text, and what the runtime needs to know about it.

    Making one needs the MLIR lock, and leaves the module as it is.
    """

    def __init__(self, module: ir.Module, front_end: Stopwatch) -> None:
        self.source = self.text = print_ir(module)
        if len(module.body.operations) > 1:  # It has helpers.
            run_passes(module := ir.Module.parse(self.source), [Inline()])
            self.text = print_ir(module)
        self.front_end = front_end.stage("front end")
        kernel = tile.only_kernel(module)
        self.signature = Signature.of(module)
        self.fixed = stages.fixed_specialization(module)
        """The only variant, if passes may have relied on it already."""
        self.read, self.written = stages.accessed_arguments(module)
        self.has_block_sizes = any(walk(kernel, tile.BlockSizeOp))
        self.extent_scalars = _extent_scalars(kernel)
        """The integer arguments that decide the size of a whole axis or of a grid."""
        self.prints = '"tile.print"' in self.text
        self.identity = digest(print_ir(module, locations=False).replace(f" {{{CLAMPS}}}", ""))
        """The same wherever the source lives. Tuning files hold it, so no pass comes before it."""
        self.variants: dict[tuple[Hashable, Specialization], Any] = {}
        """By the compiler's key too."""
        self.started: dict[tuple[Hashable, Specialization], Callable[[], Any]] = {}
        """Ways to wait for those that workers are lowering."""
        self.picks: dict[str, tile.Config] = {}
        self.derived_kernels: dict[Hashable, Any] = {}
        self._derivatives = defaultdict[Hashable, list[Derivative]](list)
        self._derived: dict[Hashable, Self | None] = {}

    @cached_property
    def digest(self) -> str:
        return digest(self.text)

    @cached_property
    def profile(self) -> Profile:
        with mlir_context():
            run_passes(module := ir.Module.parse(self.text), [Expand(), Canonicalize()])
            # Most launches have small sizes, and pass the guards that those allow.
            (kernel := tile.only_kernel(module)).attributes[tile.SMALL_INDICES] = to_attribute(None)
            run_passes(module, [FormWindows(), MergeAxes()])
            del kernel.attributes[tile.SMALL_INDICES]
            profile = Profile.of(kernel)
            if profile.has_dots and stage_products(kernel):
                profile.add_staged(kernel)
            return profile

    @cached_property
    def needed(self) -> frozenset[int]:
        """Those of `read` whose elements something depends on."""
        if self.fixed:
            return self.read
        with mlir_context():
            module = ir.Module.parse(self.text)
            remove_dead_code(kernel := tile.only_kernel(module))
            return self.read & accesses.read_arguments(kernel)

    def derivative(
        self, wanted: tuple[int, ...], sizes: Mapping[str, int], options: Options
    ) -> Derivative:
        """See `differentiate`. One serves all sizes for which it would decide the same."""
        with mlir_context():
            known = self._derivatives[wanted, options]
            if not (found := next((own for own in known if own.suits(sizes)), None)):
                kernel = tile.only_kernel(module := ir.Module.parse(self.text))
                with kernel.location:
                    found = differentiate(kernel, wanted, sizes, options)
                known.append(found)
                del module
            return found

    def sharing(self, first: int, second: int) -> Self | None:
        """This kernel for when two arguments are the very same array, unless that needs a copy."""
        return self._derive(_share_memory, first, second)

    def ordering(self, output: int, source: int) -> Self | None:
        """This kernel for when it writes `output` and only then reads `source`, which overlaps."""
        return self._derive(finish_writes_first, output, source)

    def _derive(self, rewrite: Callable[[func.FuncOp, int, int], bool], *pair: int) -> Self | None:
        if (rewrite, pair) not in self._derived:
            with mlir_context():
                module, derived = ir.Module.parse(self.text), None
                if not self.fixed and rewrite(tile.only_kernel(module), *pair):
                    derived = type(self)(module, Stopwatch())
                    derived.front_end = self.front_end
            self._derived[rewrite, pair] = derived
        return self._derived[rewrite, pair]


def _share_memory(kernel: func.FuncOp, first: int, second: int) -> bool:
    if can_share := aliasing.can_share_memory(kernel, first, second):
        aliasing.share_memory(kernel, first, second)
    return can_share


def _extent_scalars(kernel: func.FuncOp) -> frozenset[int]:
    def decides_an_extent(argument: ir.BlockArgument) -> bool:
        pending, seen = [argument], set()
        while pending:
            for use in pending.pop().uses:
                if isinstance(user := use.owner.opview, tile.AxisOp | tile.GridOp):
                    return True
                if user not in seen:
                    seen.add(user)
                    pending.extend(user.results)
        return False

    scalars = [a for a in kernel.arguments if isinstance(a.type, ir.IntegerType)]
    return frozenset(scalar.arg_number for scalar in scalars if decides_an_extent(scalar))
