"""Every config that a launch could use, ranked by the model."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter

import numpy as np

from tilewright.analysis.axes import Axis, must_fit
from tilewright.analysis.cost.boxes import BoxChooser
from tilewright.analysis.cost.footprint import (
    Candidates,
    Column,
    Problem,
    most,
    needs_repack,
    power_of_two_above,
    slides,
    straddles,
)
from tilewright.analysis.cost.model import Estimate
from tilewright.analysis.cost.workload import Transfer, Workload
from tilewright.analysis.scales import MIN_BLOCK
from tilewright.core import symbolic
from tilewright.core.errors import Error
from tilewright.core.limits import MAX_TILE_ELEMENTS
from tilewright.core.symbolic import Size, Variable
from tilewright.core.targets import VECTOR_BYTES, Target
from tilewright.ir.tile import Config

TYPICAL_SIZE = 4096
"""Stands for a size that is not known."""
LARGEST_SIZE = 2**48
"""A product of many typical sizes would overflow NumPy's integers."""
LARGEST_TILE = 2**16
"""Of those that are tried where there is a choice."""
MAX_ROWS = 2048
"""Once there are this many combinations of tiles, further tiles stay as small as they can be."""
MULTIPLIED_TILES = 16, 256
"""The least that tensor cores take, and the most that TMA copies."""
WIDEST_TILE = 1024
"""Of an axis whose loop would repeat the work of another."""
MAX_SPLITS = 512
MAX_CONFIGS = 32
REPEAT_PENALTY = 0.03
LIGHT_LOOP = 3
"""Instructions for each element."""


@dataclass(frozen=True)
class Space:
    """The choices that a kernel leaves open."""

    axes: Mapping[str, Axis]
    block_sizes: Mapping[str, Sequence[int]]
    programs: Sequence[Workload]
    splittable: str | None
    whole_if_split: frozenset[str] = frozenset()
    """Axes of what the parts hand on. With a loop of their own, they would take another pass."""

    @cached_property
    def nested_axes(self) -> set[str]:
        """The axes whose loops would stand inside each other, as attention's would."""
        looped = {label for label, a in self.axes.items() if not (a.is_parallel or a.is_fixed)}
        endings = [ending for work in self.programs for ending in work.endings]
        nested = [(label, shape) for label, shape in endings if not looped.isdisjoint(shape)]
        return {extent for label, shape in nested for extent in (label, *shape) if extent in looped}

    @cached_property
    def even_parts(self) -> list[str]:
        """The parts of a dot's depth along which a window slides. TMA needs even boxes there."""
        moves = (move for work in self.programs for move in work.transfers)
        sliding = {move.walkers[axis] for move in moves for axis in move.sliding}
        parts = (part for a in self.axes.values() if not a.is_parallel for part in a.parts)
        return [part for part in parts if part in sliding]

    @cached_property
    def carried_axes(self) -> set[str]:
        """The axes that a recurrence holds whole. A mask for one would cost in every step."""
        sites = (site for work in self.programs for site, _ in work.arithmetic)
        looped = {extent for site in sites if site.iterations != 1 for extent in site.shape}
        looped.update(*(axis.state for axis in self.axes.values()))
        return {label for label, axis in self.axes.items() if label in looped and must_fit(axis)}

    @cached_property
    def only_sums(self) -> bool:
        """Whether its loops do next to nothing. `ptxas` may then wait for each load in turn."""
        reduced = {label for work in self.programs for label, _ in work.endings}
        sites = (pair for work in self.programs for pair in work.arithmetic)
        costs = [cost for site, cost in sites if not reduced.isdisjoint(site.shape)]
        return bool(costs) and sum(costs) <= LIGHT_LOOP

    @property
    def exact_sizes(self) -> set[str]:
        """The sizes that decide a box, or the tile of an axis which no loop can or should walk."""
        exact = self.nested_axes.union(*(axis.parts for axis in self.axes.values()))
        sizes = (a.size for a in self.axes.values() if must_fit(a) or a.label in exact)
        return {name.removeprefix("$") for size in sizes for name in symbolic.variables(size)}


class Search:
    """A table with a column for each choice. `cycles` has the estimate for each row."""

    ESTIMATE = Estimate

    def __init__(
        self,
        space: Space,
        sizes: Mapping[str, int],
        strides: Mapping[int, Sequence[int]],
        target: Target,
        pinned: Config,
    ) -> None:
        self.space, self.sizes, self.target, self.pinned = space, sizes, target, pinned
        self.table: dict[tuple[str, str], Column] = {}
        self._strides = strides
        self._moves = [move for work in space.programs for move in work.transfers]
        self._choose_tiles()
        self._choose_schedules(strides)
        self._check_splits()
        tiles = self._tiles()
        lengths = {label: self._length(axis) for label, axis in space.axes.items()}
        parallel = frozenset(label for label, axis in space.axes.items() if axis.is_parallel)
        jagged = frozenset(label for label, axis in space.axes.items() if axis.jagged)
        known = space.splittable, strides, target, jagged, frozenset(space.nested_axes)
        problem = Problem(self._value, lengths, parallel, *known)
        candidates = Candidates(tiles, **self._columns("schedule"))
        estimates = [self.ESTIMATE(work, problem, candidates) for work in space.programs]
        self.cycles = sum((estimate.cycles for estimate in estimates), np.zeros(self._rows))
        stages = -most(-estimate.stages for estimate in estimates) if estimates else None
        if stages is not None:
            self.table["schedule", "stages"] = np.broadcast_to(stages, self._rows)
        self._realigned = {
            move.array: np.broadcast_to(estimate.is_repacked(move), self._rows)
            for estimate in estimates
            for move in estimate.work.transfers
            if slides(move, strides)
            or (straddles(move, strides) and not needs_repack(move, strides))
        }

    def configs(self) -> Iterator[tuple[float, Config]]:
        """The best first, each with its score.

        Those that cut up the output as a better one does come a little later.
        """
        tiles = self._columns("block") | self._columns("axis") | self._whole_tiles()
        tiles = {name: np.broadcast_to(column, self._rows) for name, column in tiles.items()}
        fits = {
            label: np.broadcast_to(
                (self._length(axis) if axis.parts else self._bound(axis.size)) <= tiles[label],
                self._rows,
            )
            for label, axis in self.space.axes.items()
            if not (axis.is_parallel or axis.is_fixed)
        }
        # Where dots are nested, the code for a last, partial iteration costs all of them registers.
        # Where an operand is unpacked, that code is a second loop, which rules out stream-K.
        dots = (dot for work in self.space.programs for dot in work.products if dot.unpacks_left)
        masked = self.space.nested_axes | {dot.matrix[2] for dot in dots}
        nested = {a: self.space.axes[a].size for a in fits if a in masked}
        lengths = {
            label: np.broadcast_to(self._value(size), self._rows)
            for label, size in nested.items()
            if self._is_known(size)
        }
        even_parts = {a: self._value(self.space.axes[a].size) for a in self.space.even_parts}
        carried = {a: self.space.axes[a].size for a in sorted(self.space.carried_axes)}
        filled = {
            label: np.broadcast_to(self._value(size) == tiles[label], self._rows)
            for label, size in carried.items()
            if self._is_known(size)
        }
        for score, row in self._varied_order():
            resident = tuple(
                label
                for label, axis in self.space.axes.items()
                if label in self.pinned.resident
                or (label in fits and (fits[label][row] or axis.why_whole))
            )
            chosen = {name: int(column[row]) for name, column in tiles.items()}
            even = tuple(
                label
                for label, length in lengths.items()
                # A tile of one element may still be widened by `tile-tiling`.
                if label not in resident and length[row] % chosen[label] == 0 and chosen[label] > 1
            )
            schedule = {name: c[row].item() for name, c in self._columns("schedule").items()}
            schedule["realign"] = tuple(a for a, rows in self._realigned.items() if rows[row])
            even += tuple(a for a, size in even_parts.items() if chosen[a] > 1 > size % chosen[a])
            even += tuple(a for a, rows in filled.items() if rows[row] and chosen[a] > 1)
            even = even or self.pinned.even
            yield (
                score,
                replace(self.pinned, tiles=chosen, resident=resident, even=even, **schedule),
            )

    def _varied_order(self) -> list[tuple[float, int]]:
        order = np.argsort(self.cycles, kind="stable")[: 8 * MAX_CONFIGS]
        order = order[: max(np.isfinite(self.cycles[order]).sum(), 1)]
        moves = (move for work in self.space.programs for move in work.transfers if move.is_write)
        written, tiles = {extent for move in moves for extent in move.shape}, self._tiles()
        columns = [np.broadcast_to(tiles[a], self._rows)[order] for a in tiles if a in written]
        seen: Counter[tuple[int, ...]] = Counter()
        scores, has_dots = [], any(work.products for work in self.space.programs)
        for row, *sizes in zip(order.tolist(), *(c.tolist() for c in columns), strict=True):
            if len(sizes) > 2 and not has_dots:  # Most such tiles differ only in name.
                sizes = [math.prod(sizes), max(sizes)]
            scores.append((self.cycles[row] * (1 + REPEAT_PENALTY * seen[*sizes]), row))
            seen[*sizes] += 1
        return sorted(scores, key=itemgetter(0))

    def _choose_tiles(self) -> None:
        for name, choices in self.space.block_sizes.items():
            if (size := self.pinned.tiles.get(name)) is not None and size not in choices:
                kind = "an integer" if isinstance(choices, range) else "a power of two"
                remedy = f"it is declared as {kind} from {choices[0]} to {choices[-1]}"
                raise Error(f"the block size {name} cannot be {size}", remedy=remedy)
            powers = [2**bit for bit in range(32) if 2**bit in choices]
            self._extend(("block", name), [size] if size else powers or [choices[0], choices[-1]])
        nested = [self.space.axes[label] for label in self.space.nested_axes]
        lengths = {a.label: np.inf if a.jagged else np.max(self._value(a.size)) for a in nested}
        # Of nested axes, all but the longest get one tile if they can.
        inner = sorted(lengths, key=lambda label: (lengths[label], label))[:-1]
        inner = [label for label in inner if not self.space.axes[label].state]
        # The last axes are the likeliest to be contiguous, so they get their choice first.
        used = {label for work in self.space.programs for label in work.labels}
        parts = {part for axis in self.space.axes.values() for part in axis.parts}
        for label, axis in reversed(list(self.space.axes.items())):
            if not (axis.is_fixed or must_fit(axis) or label in parts):
                longest = np.max(self._length(axis)) if label in used else 1
                largest = min(int(power_of_two_above(longest)), LARGEST_TILE)
                least = 1
                if self._is_multiplied(label):
                    least, largest = MULTIPLIED_TILES[0], min(largest, MULTIPLIED_TILES[1])
                    least = 2 if self._has_whole_batch else least  # Nothing else can shrink it.
                    if block := self._block_along(label):
                        least, largest = MIN_BLOCK, min(largest, block & -block)
                elif axis.is_reversed is not None and self._is_batch(label):
                    largest = 1  # The fastest dots take one matrix.
                elif not any(label in work.labels for work in self.space.programs):
                    largest = 1  # It is only indexed, so no tile spans it.
                powers = [2**bit for bit in range(32) if least <= 2**bit <= max(largest, least)]
                if label in inner and lengths[label] <= MULTIPLIED_TILES[1]:
                    powers = powers[-1:]
                elif label in inner and lengths[label] <= WIDEST_TILE:
                    powers.append(int(power_of_two_above(lengths[label])))
                size = self.pinned.tiles.get(label)
                choices = [size] if size else self._sizes_of(label, powers)
                if axis.parts:
                    self._choose_boxes(axis, choices)
                else:
                    self._extend(("axis", label), choices)
        self._check_whole_axes()

    def _choose_boxes(self, axis: Axis, choices: Sequence[int]) -> None:
        sizes = {part: int(self._length(self.space.axes[part])) for part in axis.parts}
        even, pinned = sizes.keys() & self.space.even_parts, self.pinned.tiles
        chooser = BoxChooser(sizes, pinned, self._moves, self._strides, even)
        least = tuple(pinned.get(part, 1) for part in axis.parts)
        boxes = {size: box for size in choices if (box := chooser.best(size))}
        boxes = boxes or {pinned.get(axis.label) or math.prod(least): least}
        self._extend(("axis", axis.label), [*boxes])
        edges = np.array([boxes[size] for size in self.table["axis", axis.label].tolist()])
        self.table |= {("axis", part): edges[:, at] for at, part in enumerate(axis.parts)}

    def _length(self, axis: Axis) -> Column:
        """With what its boxes add, once they are chosen."""
        length = 1 if axis.parts else self._value(axis.expected_size)
        for part in axis.parts:
            edge = self.table.get(("axis", part), 1)
            length = length * -(-self._length(self.space.axes[part]) // edge) * edge
        return length

    def _sizes_of(self, label: str, powers: Sequence[int]) -> Sequence[int]:
        return powers

    def _choose_schedules(self, strides: Mapping[int, Sequence[int]]) -> None:
        dots = max(len(work.products) for work in self.space.programs)
        has_partial_sums = any(d.has_partial_sums for w in self.space.programs for d in w.products)
        gathers = any(m.runs and m.feeds_dot for w in self.space.programs for m in w.transfers)
        # A recurrence waits for each load, unless that runs ahead. The model cannot say if it pays.
        scans = (scan for work in self.space.programs for scan in work.scans)
        is_recurrent = any(site.shape[axis + 1 :] for site, axis in scans)
        without_dots = (2, 1) if is_recurrent else (2,) if self.space.only_sums else (1,)
        self._cross_open(
            warps=(4, 8, 2) if dots else (4, 8, 2, 16, 1, 32),
            stages=((3, 4, 5, 6, 8) if dots == 1 else (2, 3)) if dots else without_dots,
            persistent=(False, True)
            if dots == 1 and not (has_partial_sums or gathers)
            else (False,),
            repack=(False, True) if self._can_repack(strides) else (False,),
            splits=(1,),
        )
        if self.space.splittable and self.pinned.splits is None:
            self._add_splits(self.space.splittable)

    def _can_repack(self, strides: Mapping[int, Sequence[int]]) -> bool:
        moves = [m for m in self._moves if needs_repack(m, strides) or straddles(m, strides)]
        return bool(moves) and not any(map(self._has_short_rows, moves))

    def _has_short_rows(self, move: Transfer) -> bool:
        """Whether a copy of what a window slides over would be mostly padding."""
        across = [n for axis, n in enumerate(move.source_shape) if axis not in move.sliding]
        row = np.max(self._value(across[-1])) * move.itemsize if across else 0
        return bool(move.sliding) and bool(row < VECTOR_BYTES)

    def _cross_open(self, **choices: Sequence[int]) -> None:
        for name, values in choices.items():
            pinned = getattr(self.pinned, name)
            self._cross(("schedule", name), values if pinned is None else [pinned])

    def _add_splits(self, label: str) -> None:
        """Where there are too few programs, add rows that share the reduction among more."""
        (work,), tiles = self.space.programs, self._tiles()
        counts = {a: np.ceil(self._length(self.space.axes[a]) / tiles[a]) for a in work.labels}
        parallel = [counts[a] for a in work.labels if self.space.axes[a].is_parallel]
        programs = np.maximum(math.prod([*parallel, *map(self._value, work.counts)]), 1)
        tables = [self.table]
        for per_multiprocessor in (1, 2, 4) if work.products or work.selections else (4, 8, 16):
            wanted = per_multiprocessor * self.target.multiprocessors // programs
            splits = np.broadcast_to(np.minimum(wanted, counts[label] // 2), self._rows)
            splits = np.minimum(splits, MAX_SPLITS).astype(np.int64)
            rows = (splits > 1) & ~self.table["schedule", "persistent"]
            table = self.table | {("schedule", "splits"): splits}
            tables.append({key: column[rows] for key, column in table.items()})
        self.table = {key: np.concatenate([table[key] for table in tables]) for key in self.table}

    def _check_splits(self) -> None:
        for label in self.space.whole_if_split:
            fits = self._bound(self.space.axes[label].size) <= self._tiles()[label]
            fits |= label in self.pinned.resident
            self._keep(fits | (self.table["schedule", "splits"] == 1))
            if not self._rows:
                raise Error(f"programs can share this reduction only if {label} fits one tile")

    def _extend(self, key: tuple[str, str], choices: Sequence[int]) -> None:
        self._cross(key, choices if self._rows <= MAX_ROWS else choices[:1])
        if key[0] == "axis" or len(self.table) == len(self.space.block_sizes):
            elements = self._largest_tile()
            self._keep(elements <= max(LARGEST_TILE, elements.min()))

    def _check_whole_axes(self) -> None:
        for label, tile in self._whole_tiles().items():
            axis = self.space.axes[label]
            if self._is_known(axis.size):
                size = self._value(axis.size)
                if np.all(size > tile):
                    raise axis.too_long(f"its size is {np.min(size)} and its tile {np.max(tile)}")
                self._keep(np.broadcast_to(size <= tile, self._rows))
        elements = int(self._largest_tile().min())
        if elements > MAX_TILE_ELEMENTS and (whole := self._whole_tiles()):
            axis = self.space.axes[max(whole, key=lambda label: np.min(whole[label]))]
            raise axis.too_long(
                f"that takes {elements} elements, and the limit is {MAX_TILE_ELEMENTS}"
            )

    def _whole_tiles(self) -> dict[str, Column]:
        """The tiles of the axes that no loop can walk."""
        tiles = {}
        for label, axis in self.space.axes.items():
            if must_fit(axis):
                bound = self._bound(axis.size)
                size = np.where(bound > MAX_TILE_ELEMENTS, self._value(axis.expected_size), bound)
                tiles[label] = self.pinned.tiles.get(label) or power_of_two_above(size)
        return tiles

    def _tiles(self) -> dict[str, Column]:
        """The tile size of every whole axis. One that is still to be chosen counts as 1."""
        axes = self.space.axes
        fixed = {a: np.maximum(self._value(axes[a].size), 1) for a in axes if axes[a].is_fixed}
        return dict.fromkeys(axes, 1) | fixed | self._whole_tiles() | self._columns("axis")

    def _largest_tile(self) -> Column:
        padded = {label: 1.0 * power_of_two_above(tile) for label, tile in self._tiles().items()}
        shapes = {shape for work in self.space.programs for shape, _ in work.tiles}
        elements = np.ones(self._rows)
        for shape in shapes:
            sizes = (padded[n] if isinstance(n, str) else power_of_two_above(n) for n in shape)
            elements = np.maximum(elements, math.prod(sizes))
        return elements

    def _is_multiplied(self, label: str) -> bool:
        return any(label in dot.matrix for work in self.space.programs for dot in work.products)

    @cached_property
    def _has_whole_batch(self) -> bool:
        return any(must_fit(a) and self._is_batch(label) for label, a in self.space.axes.items())

    def _block_along(self, label: str) -> int:
        dots = (dot for work in self.space.programs for dot in work.products)
        return math.gcd(*(dot.block for dot in dots if dot.matrix[2] == label))

    def _is_batch(self, label: str) -> bool:
        return any(label in dot.batch for work in self.space.programs for dot in work.products)

    def _value(self, size: Size) -> Column:
        value = symbolic.evaluate(size, self._variable)
        return np.maximum(min(value, LARGEST_SIZE) if isinstance(value, int) else value, 0)

    def _bound(self, size: Size) -> Column:
        """The most that `size` can be."""
        return self._value(size) if self._is_known(size) else symbolic.interval(size)[1]

    def _is_known(self, size: Size) -> bool:
        names = (name.removeprefix("$") for name in symbolic.variables(size))
        return all(name in self.sizes or ("block", name) in self.table for name in names)

    def _variable(self, unknown: Variable) -> Column:
        if ("block", unknown.name) in self.table:
            return self.table["block", unknown.name]
        typical = min(max(TYPICAL_SIZE, unknown.low), unknown.high)
        return self.sizes.get(unknown.name.removeprefix("$"), typical)

    def _columns(self, kind: str) -> dict[str, Column]:
        return {name: column for (own, name), column in self.table.items() if own == kind}

    @property
    def _rows(self) -> int:
        return len(next(iter(self.table.values()), [None]))

    def _cross(self, key: tuple[str, str], choices: Sequence[int]) -> None:
        added = np.tile(choices, self._rows)
        self.table = {own: np.repeat(column, len(choices)) for own, column in self.table.items()}
        self.table[key] = added

    def _keep(self, rows: Column) -> None:
        self.table = {key: column[rows] for key, column in self.table.items()}
