"""The cost model: which tile sizes, warps, stages and schedule suit a launch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Self

from tilewright.analysis.axes import programs_of, splittable_axis, whole_axes
from tilewright.analysis.cost.search import MAX_CONFIGS, Search, Space
from tilewright.analysis.cost.workload import Workload
from tilewright.analysis.symbols import Symbols
from tilewright.core import symbolic
from tilewright.core.errors import Error
from tilewright.core.mlir import func
from tilewright.core.symbolic import Size
from tilewright.core.targets import Target
from tilewright.ir import tile
from tilewright.ir.rewriting import walk
from tilewright.ir.tile import Config

SHARED_SIZES = 1024, 256


class Profile:
    """All that the model needs of a kernel with no helpers. It holds no MLIR object."""

    def __init__(self, space: Space) -> None:
        self._space = space
        tiled = [label for label, axis in space.axes.items() if not axis.is_fixed]
        self.tile_names = (*space.block_sizes, *tiled)

    @classmethod
    def of(cls, kernel: func.FuncOp) -> Self:
        symbols = Symbols(kernel)
        block_sizes = {op.label.value: op.choices for op in walk(kernel, tile.BlockSizeOp)}
        programs = [Workload.of(kernel, program, symbols) for program in programs_of(kernel)]
        axes = whole_axes(kernel, symbols)
        return cls(
            Space(axes, block_sizes, programs, splittable_axis(kernel, axes, will_fold=True))
        )

    def configs(
        self,
        sizes: Mapping[str, int],
        target: Target,
        pinned: Config,
        strides: Mapping[int, Sequence[int]] | None = None,
    ) -> list[Config]:
        """The configs worth trying that agree with `pinned`, best first.

        `sizes` has the arrays' sizes by label and the integer arguments by name, and `strides`
        the arrays' strides by position. Arrays that it leaves out count as row-major.
        """
        if (pinned.splits or 1) > 1 and self._space.splittable is None:
            remedy = "splits need one pass over one whole axis, before all that the kernel writes"
            raise Error("this kernel has no reduction that programs could share", remedy=remedy)
        strides = strides or {}
        search = Search(self._space, sizes, strides, target, pinned)
        configs = list(dict.fromkeys(islice(search.configs(), MAX_CONFIGS)))
        best, launch = search.cycles.min(), target.hardware.launch
        if best > 3 * launch or len(configs) == 1:
            return configs
        # Small launches share a config where that costs little, so that few variants compile.
        usual = {a: [n if n % 8 else SHARED_SIZES[0] for n in own] for a, own in strides.items()}
        for least in SHARED_SIZES:
            raised = {name: max(size, least) for name, size in sizes.items()}
            raised |= {name: sizes[name] for name in self._space.exact_sizes & sizes.keys()}
            shared = next(Search(self._space, raised, usual, target, pinned).configs())
            shared = replace(shared, even=pinned.even, realign=())
            again = Search(self._space, sizes, strides, target, shared.for_any_sizes())
            is_valid = set(shared.resident) <= set(next(again.configs()).resident)
            if is_valid and again.cycles.min() <= best + launch:
                return list(dict.fromkeys([shared, *configs]))
        return configs

    def lengths(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """Of the whole axes, given `sizes` as for `configs`. A jagged axis has its mean."""
        known: dict[str, Size] = {
            name: size for label, size in sizes.items() for name in (label, f"${label}")
        }
        axes = self._space.axes
        found = {a: symbolic.substitute(axes[a].expected_size, known) for a in axes}
        return {label: size for label, size in found.items() if isinstance(size, int)}

    def complete(self, pinned: Config, target: Target) -> Config:
        """`pinned`, with what it leaves open chosen for large sizes, which need no split."""
        pinned = replace(pinned, splits=pinned.splits or 1)
        return next(Search(self._space, {}, {}, target, pinned).configs())
