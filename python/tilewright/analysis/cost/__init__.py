"""The cost model: which tile sizes, warps, stages and schedule suit a launch."""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from operator import itemgetter
from typing import Self

from tilewright.analysis.axes import (
    Axis,
    programs_of,
    splittable_axis,
    ways_to_scan,
    whole_axes,
    without_recomputing,
)
from tilewright.analysis.cost.search import MAX_CONFIGS, MULTIPLIED_TILES, Search, Space
from tilewright.analysis.cost.specialized import SpecializedSearch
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
STAGED_SCHEDULES = 8
MOST_STAGED_BYTES = 2**30
"""Of scratch that is taken unasked."""
STAGING_GAIN = 1.5
"""How much faster scratch must seem. It takes memory, and hides the masks that skip tiles."""


class Profile:
    """All that the model needs of a kernel with no helpers. It holds no MLIR object."""

    def __init__(self, space: Space, looped: dict[str, Axis]) -> None:
        self._space = space
        self._spaces = [replace(space, axes=axes) for axes in ways_to_scan(space.axes)]
        self._looped = Space(ways_to_scan(looped)[0], space.block_sizes, space.programs, None)
        """With `recompute=False`."""
        if looped == space.axes:
            self._looped = self._spaces[0]
        tiled = [label for label, axis in space.axes.items() if not axis.is_fixed]
        self.has_dots = any(work.products for work in space.programs)
        self.tile_names = (*space.block_sizes, *tiled)
        self._staged: list[Profile] = []
        """With `scratch=True`, one for each grid."""

    @classmethod
    def of(cls, kernel: func.FuncOp) -> Self:
        symbols = Symbols(kernel)
        block_sizes = {op.label.value: op.choices for op in walk(kernel, tile.BlockSizeOp)}
        programs = [Workload.of(kernel, program, symbols) for program in programs_of(kernel)]
        axes = whole_axes(kernel, symbols)
        space = Space(axes, block_sizes, programs, splittable_axis(kernel, axes, will_fold=True))
        if not space.splittable and space.nested_axes and programs[0].products:
            held = space.nested_axes.intersection(programs[0].products[-1].matrix[:2])
            label = splittable_axis(kernel, axes, held, will_fold=True)
            space = replace(space, splittable=label, whole_if_split=frozenset(held))
        return cls(space, without_recomputing(kernel, axes))

    def add_staged(self, kernel: func.FuncOp) -> None:
        """Take in the same kernel after `tile-stage-products`."""
        axes = whole_axes(kernel, symbols := Symbols(kernel))
        first, second = (Workload.of(kernel, grid, symbols) for grid in programs_of(kernel))
        for work in first, second:
            own = {a: axes[a] for a in axes if (a in first.labels) == (work is first)}
            self._staged.append(Profile(Space(own, {}, [work], None), own))
        self.tile_names += first.labels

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
            remedy = (
                "splits need reductions or scans of an axis that need not fit one tile, "
                "before all that is written"
            )
            raise Error("this kernel has no reduction that programs could share", remedy=remedy)
        strides = strides or {}
        configs, best = self._ranking(sizes, strides, target, pinned, MAX_CONFIGS)
        launch = target.hardware.launch
        if best > 3 * launch or len(configs) == 1:
            return configs
        # Small launches share a config where that costs little, so that few variants compile.
        usual = {a: [n if n % 8 else SHARED_SIZES[0] for n in own] for a, own in strides.items()}
        plain = replace(pinned, warp_specialize=pinned.warp_specialize or False)
        for least in SHARED_SIZES:
            raised = {name: max(size, least) for name, size in sizes.items()}
            exact = {name for space in self._spaces for name in space.exact_sizes}
            raised |= {name: sizes[name] for name in exact & sizes.keys()}
            (shared,), _ = self._ranking(raised, usual, target, plain)
            shared = replace(shared, even=pinned.even, realign=())
            (again,), cycles = self._ranking(sizes, strides, target, shared.for_any_sizes())
            if set(shared.resident) <= set(again.resident) and cycles <= best + launch:
                return list(dict.fromkeys([shared, *configs]))
        return configs

    def cycles(
        self,
        sizes: Mapping[str, int],
        target: Target,
        config: Config,
        strides: Mapping[int, Sequence[int]],
    ) -> float:
        """The estimate for the best config that agrees with `config`."""
        return self._ranking(sizes, strides, target, config)[1]

    def estimate(
        self,
        sizes: Mapping[str, int],
        target: Target,
        config: Config,
        strides: Mapping[int, Sequence[int]],
    ) -> tuple[Config, float]:
        """That config too."""
        (found,), cycles = self._ranking(sizes, strides, target, config)
        return found, cycles

    def _ranking(
        self,
        sizes: Mapping[str, int],
        strides: Mapping[int, Sequence[int]],
        target: Target,
        pinned: Config,
        count: int = 1,
    ) -> tuple[list[Config], float]:
        """The best configs, and the cycles of the first."""
        rankings: list[Iterator[tuple[float, Config]]] = []
        errors = []
        if self._staged and pinned.scratch:
            return _best(self._staged_scored(sizes, strides, target, pinned, count), count)
        if self._may_stage(sizes, pinned):
            with suppress(Error):
                staged = self._staged_scored(sizes, strides, target, pinned, count)
                rankings.append((STAGING_GAIN * score, config) for score, config in staged)
        ways = [(space, pinned) for space in self._spaces if pinned.recompute is not False]
        if not ways or (pinned.recompute is None and self._may_loop(sizes, pinned)):
            ways.append((self._looped, replace(pinned, recompute=False)))
        for space, config in ways:
            try:
                rankings.append(self._scored(space, sizes, strides, target, config, count))
            except Error as error:
                errors.append(error)
        if not rankings:
            raise errors[0]
        return _best(heapq.merge(*rankings, key=itemgetter(0)), count)

    def _may_stage(self, sizes: Mapping[str, int], pinned: Config) -> bool:
        """Whether no tile could hold what is repeated, and the scratch would be modest."""
        is_open = not pinned.tiles and pinned.scratch is pinned.recompute is None
        if not (self._staged and sizes and is_open and (pinned.splits or 1) == 1):
            return False
        lengths, (work,) = self.lengths(sizes), self._staged[0]._space.programs
        dots = (dot for w in self._space.programs for dot in w.products)
        widest = max((lengths.get(outer, 0) for dot in dots for _, outer in dot.again), default=0)
        writes = (move for move in work.transfers if move.is_write)
        scratch = sum(symbolic.product(move.source_shape) * move.itemsize for move in writes)
        scratch = symbolic.substitute(scratch, _by_both_names(sizes))
        return widest > MULTIPLIED_TILES[1] and symbolic.is_at_most(scratch, MOST_STAGED_BYTES)

    def _staged_scored(
        self,
        sizes: Mapping[str, int],
        strides: Mapping[int, Sequence[int]],
        target: Target,
        pinned: Config,
        count: int,
    ) -> Iterator[tuple[float, Config]]:
        """The grids share a schedule. For each of the second's, the first gets its best tiles."""
        first, second = self._staged
        pinned, found = replace(pinned, scratch=True, splits=1), []
        scored = second._scored(second._spaces[0], sizes, strides, target, pinned, count)
        for score, config in islice(scored, STAGED_SCHEDULES):
            schedule = replace(config.for_any_sizes(), tiles=pinned.tiles)
            (other,), cycles = first._ranking(sizes, strides, target, schedule)
            joined = replace(
                config,
                tiles={**other.tiles, **config.tiles},
                resident=other.resident + config.resident,
                even=other.even + config.even,
                realign=other.realign + config.realign,
            )
            found.append((score + cycles, joined))
        return iter(sorted(found, key=itemgetter(0)))

    def _scored(
        self,
        space: Space,
        sizes: Mapping[str, int],
        strides: Mapping[int, Sequence[int]],
        target: Target,
        pinned: Config,
        count: int,
    ) -> Iterator[tuple[float, Config]]:
        """The configs of both schedules, best first."""
        specialized = replace(pinned, warp_specialize=True)
        if pinned.needs_specialization:
            if pinned.warp_specialize is False:
                raise Error("stream-K and 12 warps need warp specialisation")
            found = SpecializedSearch(space, sizes, strides, target, specialized).configs()
        else:
            plain = replace(pinned, warp_specialize=None)
            found = Search(space, sizes, strides, target, plain).configs()
            if pinned.allows_specialization and self._may_specialize(target):
                others = SpecializedSearch(space, sizes, strides, target, specialized)
                possible = (entry for entry in others.configs() if math.isfinite(entry[0]))
                ours, best = list(islice(possible, count // 2)), next(found)
                # The model knows nothing of masks, so Triton's best is always among the first few.
                best = min(score for score, _ in [best, *ours[3:4]]), best[1]
                found = heapq.merge([best], found, ours, key=itemgetter(0))
        return found

    def _may_loop(self, sizes: Mapping[str, int], pinned: Config) -> bool:
        """Whether a tile can hold what several tiles of a parallel axis would compute again."""
        axes, looped, largest = self._space.axes, self._looped.axes, MULTIPLIED_TILES[1]
        freed = {a for a in axes if axes[a].is_parallel and not looped[a].is_parallel}
        if not freed or (pinned.splits or 1) > 1:
            return False
        lengths = self.lengths(sizes)
        pairs = (pair for w in self._space.programs for dot in w.products for pair in dot.again)
        return any(
            outer in freed and lengths.get(inner, math.inf) <= largest < lengths.get(outer, 0)
            for inner, outer in pairs
        )

    def _may_specialize(self, target: Target) -> bool:
        """Only `tile-specialize-warps` can tell for sure."""
        if not (
            self.has_dots and target.has_warp_specialization and len(self._space.programs) == 1
        ):
            return False
        (work,) = self._space.programs
        return all(dot.on_tensor_cores and dot.itemsize <= 2 for dot in work.products)

    def lengths(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """Of the whole axes, given `sizes` as for `configs`. A jagged axis has its mean."""
        axes, known = self._space.axes, _by_both_names(sizes)
        found = {a: symbolic.substitute(axes[a].expected_size, known) for a in axes}
        return {label: size for label, size in found.items() if isinstance(size, int)}

    def complete(self, pinned: Config, target: Target) -> Config:
        """`pinned`, with what it leaves open chosen for large sizes, which need no split."""
        is_asked_for = pinned.needs_specialization
        pinned = replace(pinned, splits=pinned.splits or 1, warp_specialize=is_asked_for)
        return self._ranking({}, {}, target, pinned)[0][0]


def _best(scored: Iterator[tuple[float, Config]], count: int) -> tuple[list[Config], float]:
    scores, configs = zip(*islice(scored, count), strict=True)
    return list(dict.fromkeys(configs)), scores[0]


def _by_both_names(sizes: Mapping[str, int]) -> dict[str, Size]:
    return {name: size for label, size in sizes.items() for name in (label, f"${label}")}
