"""What each candidate holds and moves: its registers, its shared memory and its bytes.

Each quantity is a number, or an array with an entry for each candidate.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from tilewright.analysis.cost.workload import Product, Site, Transfer, Workload
from tilewright.core.symbolic import Size
from tilewright.core.targets import GROUP_ROWS, VECTOR_BYTES, WARP_SIZE, Target
from tilewright.ir.types import Extent

Column: TypeAlias = Any

SECTOR_BYTES = 32
LINE_BYTES = 128
TAP_REGISTERS = 40
"""`ptxas` starts no more loads ahead than it has room for."""
TAPS_IN_FLIGHT = 9
TAP_ELEMENTS = 64
"""Of a thread. With more, a window's sums spill."""
LONE_TAP = 6
"""Registers for the addresses, masks and loads of an element that is not part of a vector."""
LAST_JAGGED_TILE = 0.75
"""What a row's last tile adds to its count. It is over a half, as most rows are short."""


@dataclass(frozen=True)
class Candidates:
    tiles: Mapping[str, Column]
    """For every whole axis."""
    warps: Column
    stages: Column
    persistent: Column
    repack: Column
    splits: Column
    stream_k: Column = False


@dataclass(frozen=True)
class Problem:
    """A launch, as far as it is known."""

    value: Callable[[Size], Column]
    sizes: Mapping[str, Column]
    """Of every whole axis."""
    parallel: frozenset[str]
    splittable: str | None
    strides: Mapping[int, Sequence[int]]
    target: Target
    jagged: frozenset[str] = frozenset()
    """The axes whose sizes are the mean of rows that differ."""
    nested: frozenset[str] = frozenset()
    """The axes whose loops would stand inside each other."""


def power_of_two_above(size: Column) -> Column:
    return np.left_shift(1, np.ceil(np.log2(np.maximum(size, 1))).astype(np.int64))


def needs_repack(move: Transfer, strides: Mapping[int, Sequence[int]]) -> bool:
    is_readable = move.is_box and _rows_start_on(VECTOR_BYTES, move, strides)
    return move.operand is not None and (slides(move, strides) or not is_readable)


def slides(move: Transfer, strides: Mapping[int, Sequence[int]]) -> bool:
    """Whether a window slides along its contiguous axis, where no tile then starts on 16 bytes."""
    return bool(move.sliding) and unit_axis(move, strides) % len(move.steps) in move.sliding


def unit_axis(move: Transfer, strides: Mapping[int, Sequence[int]]) -> int:
    own = strides.get(move.array, ())
    return min(reversed(range(len(own))), key=lambda a: abs(own[a]) or 2, default=-1)


def row_of_copy(move: Transfer) -> Extent:
    """The axis along which the rows of a repacked operand run."""
    plain = [walker for a, walker in enumerate(move.walkers) if walker and a not in move.sliding]
    return plain[-1] if plain and (move.sliding or None in move.walkers) else move.shape[-1]


def straddles(move: Transfer, strides: Mapping[int, Sequence[int]]) -> bool:
    return move.operand is not None and not _rows_start_on(SECTOR_BYTES, move, strides)


def _rows_start_on(boundary: int, move: Transfer, strides: Mapping[int, Sequence[int]]) -> bool:
    own = strides.get(move.array, (1,))
    return 1 in own and all(s == 1 or s * move.itemsize % boundary == 0 for s in own)


class Footprint:
    def __init__(self, work: Workload, problem: Problem, candidates: Candidates) -> None:
        if not problem.target.has_tensor_cores:
            plain = (replace(dot, on_tensor_cores=False) for dot in work.products)
            work = replace(work, products=tuple(plain))
        self.work, self.problem, self.candidates = work, problem, candidates
        self.gpu, self.threads = problem.target.hardware, 32 * candidates.warps
        self._padded = {label: power_of_two_above(candidates.tiles[label]) for label in work.labels}
        self._counts = {
            label: np.maximum(np.ceil(problem.sizes[label] / candidates.tiles[label]), 1)
            for label in work.labels
        }
        self._jagged = problem.jagged.intersection(work.labels)
        for label in self._jagged:
            self._counts[label] = problem.sizes[label] / candidates.tiles[label] + LAST_JAGGED_TILE
        if problem.splittable in self._counts:
            self._counts[problem.splittable] = np.ceil(
                self._counts[problem.splittable] / candidates.splits
            )

        self._scanned = {site.shape[axis] for site, axis in work.scans}
        self._rescans = (candidates.splits > 1) & (problem.splittable in self._scanned)
        """Whether two grids walk a shared scan."""

    @cached_property
    def _register_limit(self) -> Column:
        return np.minimum(self.gpu.registers // self.threads, self.gpu.thread_registers)

    @cached_property
    def _registers(self) -> Column:
        if not self.work.products:
            tiles = (self._elements(shape) * max(size / 4, 1) for shape, size in self.work.tiles)
            # Each streamed reduction keeps a whole tile of totals.
            totals = sum(np.minimum(self._counts[axis] - 1, 1) for axis, _ in self.work.endings)
            totals += 3 * bool(self._scanned)
            words = (1.25 + 0.75 * totals) * most(tiles)
            if self.work.selections and not self._scanned - {k for _, k in self.work.selections}:
                # Positions take no registers, but the sorting network does.
                offered = (self._elements(site.shape) for site, _ in self.work.selections)
                words = 2 * most(offered) + 40 * self.threads
            # Elementwise code starts all its loads before it waits for any.
            loads = [self._bytes(move) / 4 for move in self.work.transfers if not move.is_write]
            if len(loads) > 2 and not (self.work.reductions or self._taps):
                words = np.maximum(words, 1.25 * sum(loads))
            # A sum down the columns of a block keeps its terms until they are all there.
            blocks = (s.shape for s, a in self.work.reductions if isinstance(s.shape[a], int))
            if len(loads) > 1:
                words = np.maximum(words, 2.5 * most(map(self._elements, blocks)))
            # Of a window, a few taps at a time.
            taps = sum(self._bytes(move) / 4 for move in self._taps[1:TAPS_IN_FLIGHT])
            for move in self._taps[:1]:
                words += np.where(self._is_aligned(move), 0, LONE_TAP * self._elements(move.shape))
                sums = most(self._elements(m.shape) for m in self.work.transfers if m.is_write)
                words += np.maximum(sums - TAP_ELEMENTS * self.threads, 0)
            return 20 + words / self.threads + np.minimum(taps / self.threads, TAP_REGISTERS)
        words = sum(
            self._elements(dot.batch)
            * self._elements(dot.matrix[:2], 16)
            * max(dot.itemsize / 4, 1)
            + dot.has_partial_sums * self._elements(dot.matrix[1:2]) * 8 * self.candidates.warps
            + (0 if dot.on_tensor_cores else self._operand_bytes(dot))
            for dot in self.work.products
        )
        # A later dot may take its left operand from an earlier one, in registers.
        words += sum(self._elements(dot.matrix[::2]) // 4 for dot in self.work.products[1:])
        # Without `wgmma`, a left operand that is loaded once stays in each warp that needs it.
        for dot in (dot for dot in self.work.products[:-1] if dot.on_tensor_cores):
            rows, depth = self._elements(dot.matrix[:1], 16), self._elements(dot.matrix[2:])
            copies = np.maximum(16 * self.candidates.warps / rows, 1)
            words = words + (rows < GROUP_ROWS) * copies * rows * depth * dot.itemsize / 4
        # An operand that cannot be copied asynchronously passes through registers.
        for move in (move for move in self.work.transfers if move.feeds_dot):
            words += np.where(self._is_aligned(move), 0, 2 * self._elements(move.shape))
            words += self._is_gathered(move) * self._bytes(move) // 8
        return 40 + words / self.threads

    @cached_property
    def _shared_bytes(self) -> Column:
        staged = [move for move in self.work.transfers if move.feeds_dot]
        operands = sum(
            self._bytes(move) * np.where(self._iterations(move) > 1, self.candidates.stages, 1)
            for move in staged
        )
        written = sum(self._bytes(move) for move in self.work.transfers if move.is_write)
        results = written if staged else 0
        # A tile that the epilogue loads changes its layout through shared memory.
        late = (m for m in self.work.transfers if not (m.is_write or m.feeds_dot) and m.shape[1:])
        results += most(map(self._bytes, late)) // 2 if staged else 0
        # Without tensor cores, both operands of a dot pass through it, wherever they come from.
        plain = (dot for dot in self.work.products if not dot.on_tensor_cores)
        operands = np.maximum(operands, most(self._operand_bytes(dot, 16) for dot in plain))
        both = np.where(self.candidates.persistent, operands + results, 0)
        return 1024 + np.maximum(np.maximum(operands, results), both)

    @cached_property
    def _occupancy(self) -> Column:
        limits = (
            self.gpu.registers
            // (np.minimum(self._registers, self._register_limit) * self.threads),
            self.gpu.threads // self.threads,
            self.problem.target.shared_memory // self._shared_bytes,
        )
        return np.clip(-most(-limit for limit in limits), 1, self.gpu.programs)

    def _operand_bytes(self, dot: Product, least_depth: int = 1) -> Column:
        rows, columns, depth = (self._elements([extent]) for extent in dot.matrix)
        depth = np.maximum(depth, least_depth)
        return self._elements(dot.batch) * (rows + columns) * depth * dot.itemsize

    @cached_property
    def _traffic(self) -> Column:
        return sum(
            self._moved_bytes(move) * self._passes(move) * self._straddling(move)
            for move in self.work.transfers
        )

    def _straddling(self, move: Transfer) -> Column:
        """TMA copies a line at a time, and one that starts anywhere touches two."""
        strides = self.problem.strides
        if not move.feeds_dot or slides(move, strides) or _rows_start_on(LINE_BYTES, move, strides):
            return 1
        axis = move.steps[self._unit_axis(move)]
        is_along_depth = any(
            axis is None or move.shape[axis] == d.matrix[2] for d in self.work.products
        )
        extra = (
            0.15 if _rows_start_on(SECTOR_BYTES, move, strides) else 0.55 if is_along_depth else 1.2
        )
        extra *= np.maximum(LINE_BYTES / (self._run(move) * move.itemsize), 1)
        return np.where(self.is_repacked(move) | ~np.asarray(self._is_aligned(move)), 1, 1 + extra)

    def is_repacked(self, move: Transfer) -> Column:
        """An operand that TMA can read is copied only if no other has larger tiles."""
        if needs_repack(move, self.problem.strides):
            return self.candidates.repack
        if not straddles(move, self.problem.strides):
            return False
        largest = most(self._bytes(other) for other in self.work.transfers if other.feeds_dot)
        return self.candidates.repack & (self._bytes(move) >= largest)

    def _is_prefetched(self, move: Transfer) -> Column:
        return move.feeds_dot & self._is_aligned(move)

    def _is_gathered(self, move: Transfer) -> Column:
        """Then each thread works out addresses of its own."""
        return most(run % self.candidates.tiles[label] for label, run in move.runs) > 0

    def _passes(self, move: Transfer) -> Column:
        """A load that is streamed happens again in each pass."""
        if move.is_write:
            return 1
        streamed = [a for a in move.shape if isinstance(a, str) and a not in self.problem.parallel]
        passes = (np.where(self._counts[a] > 1, self.work.passes.get(a, 1), 1) for a in streamed)
        return most(passes).clip(1) + self._rescans

    def _moved_bytes(self, move: Transfer) -> Column:
        elements = math.prod(map(self._data_elements, move.shape))
        elements = elements * self._unshared(move) / self._copies_in(move)
        return self._iterations(move) * elements * move.itemsize * self._waste(move)

    def _unshared(self, move: Transfer) -> Column:
        """The part of a tap's tile that the other taps of its window have not left in the L1."""
        if move not in self._taps:
            return 1
        count = sum(self.problem.value(m.iterations) for m in self._taps if m.array == move.array)
        taps = np.maximum(count, 1) ** (1 / len(move.sliding))
        share: Column = 1
        for axis, walker in ((axis, move.walkers[axis] or 1) for axis in move.sliding):
            length = self.problem.sizes[walker] if isinstance(walker, str) else walker
            stride = np.clip(
                self.problem.value(move.source_shape[axis]) / np.maximum(length, 1), 1, taps
            )
            edge = self._data_elements(walker)
            share = share * (stride * (edge - 1) + taps) / (edge * taps)
        return share

    @cached_property
    def _taps(self) -> list[Transfer]:
        """The loads of a window that is read one tap at a time."""
        moves = (move for move in self.work.transfers if not (move.is_write or move.feeds_dot))
        return [move for move in moves if move.sliding]

    def _waste(self, move: Transfer) -> Column:
        """Memory moves whole sectors, and is fastest by whole lines."""
        if move.copies and not move.feeds_dot:  # The next iteration finds the rest in the cache.
            return 1
        run = self._stretch(move) * move.itemsize
        if needs_repack(move, self.problem.strides):
            row = self._data_elements(row_of_copy(move)) * move.itemsize
            run = np.where(self.candidates.repack, row, run)
        return np.maximum(SECTOR_BYTES / run, 1) * (1 + 6 / run)

    def _run(self, move: Transfer) -> Column:
        """How many elements are neighbours in memory."""
        axis = move.steps[self._unit_axis(move)] if move.steps else None
        if axis is None:
            return 1
        extent = (move.walkers and move.walkers[self._unit_axis(move)]) or move.shape[axis]
        return np.maximum(self._data_elements(extent) / self._copies_in(move, extent), 1)

    def _stretch(self, move: Transfer) -> Column:
        """As `_run`, and on into the next axes for as long as it spans all of the last."""
        stretch, strides = self._run(move), self.problem.strides.get(move.array, ())
        if len(strides) == len(move.walkers):
            outer = [axis for axis, stride in enumerate(strides) if stride > 1]
            for axis in sorted(outer, key=strides.__getitem__):
                edge = self._data_elements(move.walkers[axis] or 1)
                stretch = np.where(stretch == strides[axis], stretch * edge, stretch)
        return stretch

    def _unit_axis(self, move: Transfer) -> int:
        return unit_axis(move, self.problem.strides)

    def _is_aligned(self, move: Transfer) -> Column:
        if needs_repack(move, self.problem.strides):
            return self.candidates.repack
        strides = self.problem.strides
        return _rows_start_on(VECTOR_BYTES, move, strides) and not slides(move, strides)

    def _iterations(self, site: Site) -> Column:
        streamed = {a for a in site.shape if isinstance(a, str)} - self.problem.parallel
        counts = [self._counts[a] for a in streamed]
        for outer in {outer for _, outer in site.again} - self.problem.parallel:
            inner = most(self._counts[inner] for inner, own in site.again if own == outer)
            counts.append(np.where(inner > 1, self._counts[outer], 1))
        return math.prod(counts, start=self.problem.value(site.iterations))

    def _repeats(self, site: Site) -> Column:
        """Of a reduction or a scan. Unless a scan needs them, threads meet only after the loop."""
        is_stepwise = not self._scanned.isdisjoint(site.shape)
        return self._iterations(site) if is_stepwise else self.problem.value(site.iterations)

    def _threads_along(self, site: Site, axis: int) -> Column:
        """Triton gives threads to the last axes first."""
        left = self.threads / self._elements(site.shape[axis + 1 :])
        return np.clip(left, 1, self._elements([site.shape[axis]]))

    def _sharers(self, site: Site, axis: int) -> Column:
        """As `_threads_along`, for a tile that lies as it was loaded: a vector to each thread."""
        before = self._threads_before(site, axis)
        if before is None:
            return self._threads_along(site, axis)
        first, most_along = before
        return np.clip(self.threads / first, 1, most_along)

    def _warps_along(self, site: Site, axis: int) -> Column:
        first = (self._threads_before(site, axis) or (1,))[0]
        return np.maximum(first * self._sharers(site, axis) / np.maximum(first, WARP_SIZE), 1)

    def _threads_before(self, site: Site, axis: int) -> tuple[Column, Column] | None:
        """Those that other axes of a loaded tile take first, and the most that `axis` can take.

        Triton serves the dense axis, and then the others from the first to the last.
        """
        moves = (move for move in self.work.transfers if move.shape == site.shape and move.steps)
        move = min(moves, key=lambda move: move.itemsize, default=None)  # The longest vector wins.
        if move is None or (dense := move.steps[self._unit_axis(move)]) is None:
            return None
        width = np.where(self._is_aligned(move), VECTOR_BYTES // move.itemsize, 1)
        width = np.clip(self._elements(site.shape) / self.threads, 1, width)
        across = np.clip(self._elements([site.shape[dense]]) / width, 1, self.threads)
        if axis == dense:
            return 1, across
        outer = self._elements([n for at, n in enumerate(site.shape[:axis]) if at != dense])
        return np.minimum(across * outer, self.threads), self._elements([site.shape[axis]])

    def _bytes(self, move: Transfer) -> Column:
        return self._elements(move.shape) * move.itemsize // self._copies_in(move)

    def _copies_in(self, move: Transfer, along: Extent | None = None) -> Column:
        copies = (np.minimum(n, self._padded[a]) for a, n in move.copies if along in (None, a))
        return math.prod(copies)

    def _elements(self, shape: Sequence[Extent], at_least: int = 1) -> Column:
        sizes = (self._padded[n] if isinstance(n, str) else power_of_two_above(n) for n in shape)
        return math.prod(np.maximum(size, at_least) for size in sizes)

    def _data_elements(self, extent: Extent) -> Column:
        if isinstance(extent, int):
            return extent
        if extent in self._jagged:
            return np.maximum(self.problem.sizes[extent] / self._counts[extent], 1)
        return np.clip(self.problem.sizes[extent], 1, self.candidates.tiles[extent])


def most(columns: Any) -> Column:
    highest = None
    for column in columns:
        highest = column if highest is None else np.maximum(highest, column)
    return np.asarray(0 if highest is None else highest)
