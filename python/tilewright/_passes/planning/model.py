"""How many cycles a launch takes, for a whole table of candidates at once.

Each quantity is a number, or an array with an entry for each candidate. The constants describe an
H100. They only have to rank candidates, since the tuner times the best few.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from tilewright._core.symbolic import Size
from tilewright._core.targets import Target
from tilewright._dialects.types import Extent
from tilewright._passes.planning.workload import Product, Site, Transfer, Workload

Column: TypeAlias = Any

LAUNCH = 5000
NEXT_LAUNCH = 4000
LATENCY = 1050
"""Of a load, under load."""
REDUCTION_LATENCY = 150
PROGRAM_START = 130
TURN = 80
DRAM_BYTES = 12.5
"""For each cycle and multiprocessor, as are the rates that follow."""
L2_BYTES = 52
LONE_L2_BYTES = 76
"""While other multiprocessors are idle."""
STORE_BYTES = 24
SHARED_BYTES = 128
LANES = 128
TENSOR_FLOPS = 4096

LAST_RAGGED_TILE = 0.75
"""What a row's last tile adds to its count. It is over a half, as most rows are short."""
LONGEST_ROW = 4
"""Over the mean."""
ROW_SEARCH = 150
"""Instructions with which a program finds its row."""

CACHE = 24 * 2**20
REGISTERS = 2**16
MAX_THREAD_REGISTERS = 255
MAX_THREADS = 2048
MAX_PROGRAMS = 32
VECTOR_BYTES = 16
SECTOR_BYTES = 32
LINE_BYTES = 128


@dataclass(frozen=True)
class Candidates:
    tiles: Mapping[str, Column]
    """For every whole axis."""
    warps: Column
    stages: Column
    persistent: Column
    repack: Column
    splits: Column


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
    ragged: frozenset[str] = frozenset()
    """The axes whose sizes are the mean of rows that differ."""


def power_of_two_above(size: Column) -> Column:
    return np.left_shift(1, np.ceil(np.log2(np.maximum(size, 1))).astype(np.int64))


def can_repack(move: Transfer, strides: Mapping[int, Sequence[int]]) -> bool:
    return move.operand is not None and not (move.is_box and _has_aligned_rows(move, strides))


def _has_aligned_rows(move: Transfer, strides: Mapping[int, Sequence[int]]) -> bool:
    own = strides.get(move.array, (1,))
    return 1 in own and all(s == 1 or s * move.itemsize % VECTOR_BYTES == 0 for s in own)


def _slowest(*cycles: Column) -> Column:
    """The time of work that overlaps, but never perfectly."""
    return sum(np.asarray(part, float) ** 8 for part in cycles) ** (1 / 8)


class Estimate:
    def __init__(self, work: Workload, problem: Problem, candidates: Candidates) -> None:
        self.work, self.problem, self.candidates = work, problem, candidates
        self.threads = 32 * candidates.warps
        self._padded = {label: power_of_two_above(candidates.tiles[label]) for label in work.labels}
        self._counts = {
            label: np.maximum(np.ceil(problem.sizes[label] / candidates.tiles[label]), 1)
            for label in work.labels
        }
        self._ragged = problem.ragged.intersection(work.labels)
        for label in self._ragged:
            self._counts[label] = problem.sizes[label] / candidates.tiles[label] + LAST_RAGGED_TILE
        if problem.splittable in self._counts:
            self._counts[problem.splittable] = np.ceil(
                self._counts[problem.splittable] / candidates.splits
            )

    @cached_property
    def cycles(self) -> Column:
        """Infinite for a candidate that is sure not to fit."""
        target, persistent = self.problem.target, self.candidates.persistent
        programs = math.prod(
            [
                *(np.maximum(self.problem.value(count), 1.0) for count in self.work.counts),
                *(self._counts[a] for a in self.work.labels if a in self.problem.parallel),
                self.candidates.splits,
            ]
        )
        in_turn = np.ceil(programs / target.multiprocessors)
        together = np.where(persistent, 1, np.minimum(self._occupancy, in_turn))
        waves = np.ceil(in_turn / together)
        busy = _slowest(
            self._tensor_cycles + self._instruction_cycles / 2 + self._storing_cycles / 2,
            self._traffic / LONE_L2_BYTES,
            self._instruction_cycles,
            PROGRAM_START,
        )
        # A persistent program loads its next tile while it finishes the last.
        starts = LATENCY * np.where(persistent, 1, 3 * waves - 2)
        spilling = np.maximum(self._registers / self._register_limit, 1) ** 6
        total = LAUNCH + _slowest(
            spilling * in_turn * busy,
            spilling * (waves * self._lone_cycles + starts),
            programs * self._traffic / (L2_BYTES * target.multiprocessors),
            self._dram_cycles(programs, together * target.multiprocessors),
        )
        # The card fills and drains more evenly with short programs, which also compile sooner.
        total += np.minimum(self._lone_cycles, 4 * LATENCY) / 4 + 4 * self._registers
        # The longest row may be among the last to start.
        total += LONGEST_ROW / 2 * self._lone_cycles * bool(self._ragged - self.problem.parallel)
        total += np.where(self.candidates.repack, self._repacking_cycles, 0)
        total += np.where(self.candidates.splits > 1, self._joining_cycles(programs), 0)
        total += np.where(persistent & (in_turn == 1), LAUNCH, 0)
        return np.where(self._shared_bytes > target.shared_memory, np.inf, total)

    @cached_property
    def _repacking_cycles(self) -> Column:
        moves = [move for move in self.work.transfers if can_repack(move, self.problem.strides)]
        sizes = (math.prod(1.0 * self.problem.value(n) for n in m.operand or ()) for m in moves)
        moved = sum(3 * size * move.itemsize for size, move in zip(sizes, moves, strict=True))
        return len(moves) * NEXT_LAUNCH + moved / (DRAM_BYTES * self.problem.target.multiprocessors)

    def _joining_cycles(self, programs: Column) -> Column:
        shapes = [shape for axis, shape in self.work.endings if axis == self.problem.splittable]
        moved = programs * sum(8 * self._lanes(shape) for shape in shapes)
        return NEXT_LAUNCH + moved / (DRAM_BYTES * self.problem.target.multiprocessors)

    @cached_property
    def _register_limit(self) -> Column:
        return np.minimum(REGISTERS // self.threads, MAX_THREAD_REGISTERS)

    @cached_property
    def _registers(self) -> Column:
        if not self.work.products:
            tiles = (self._lanes(shape) * max(size / 4, 1) for shape, size in self.work.tiles)
            # Each streamed reduction keeps a whole tile of totals.
            totals = sum(np.minimum(self._counts[axis] - 1, 1) for axis, _ in self.work.endings)
            return 20 + (1.25 + 0.75 * totals) * _most(tiles) / self.threads
        words = sum(
            self._lanes(dot.shape[:1]) * self._lanes(dot.shape[1:3], 16) * dot.registers
            + (0 if dot.on_tensor_cores else self._operand_bytes(dot))
            for dot in self.work.products
        )
        # An operand that cannot be copied asynchronously passes through registers.
        for move in (move for move in self.work.transfers if move.feeds_dot):
            words += np.where(self._is_aligned(move), 0, 2 * self._lanes(move.shape))
        return 40 + words / self.threads

    @cached_property
    def _shared_bytes(self) -> Column:
        staged = [move for move in self.work.transfers if move.feeds_dot]
        operands = sum(
            self._bytes(move) * np.where(self._turns(move) > 1, self.candidates.stages, 1)
            for move in staged
        )
        written = sum(self._bytes(move) for move in self.work.transfers if move.is_write)
        results = written if staged else 0
        both = np.where(self.candidates.persistent, operands + results, 0)
        return 1024 + np.maximum(np.maximum(operands, results), both)

    @cached_property
    def _occupancy(self) -> Column:
        limits = (
            REGISTERS // (np.minimum(self._registers, self._register_limit) * self.threads),
            MAX_THREADS // self.threads,
            self.problem.target.shared_memory // self._shared_bytes,
        )
        return np.clip(-_most(-limit for limit in limits), 1, MAX_PROGRAMS)

    @cached_property
    def _tensor_cycles(self) -> Column:
        return sum(self._turns(dot) * self._dot_cycles(dot) for dot in self.work.products)

    def _dot_cycles(self, dot: Product) -> Column:
        batch = self._lanes(dot.shape[:1])
        rows, columns, depth = (self._lanes([extent], 16) for extent in dot.shape[1:])
        flops, warps = 2.0 * batch * rows * columns * depth, self.candidates.warps
        if not dot.on_tensor_cores:
            shared = 4 * np.sqrt(self.threads) * self._operand_bytes(dot) / 32
            return _slowest(flops / (2 * LANES), shared / SHARED_BYTES)
        has_groups = self.problem.target.capability >= 90
        by_groups = has_groups & (rows >= 64) & (warps >= 4) & (batch == 1)
        rate = TENSOR_FLOPS * 2 / dot.itemsize * np.where(by_groups, 1, 0.5)
        # Each group of four warps reads the right operand again for each 64 rows.
        across = np.maximum(warps * 16 / rows, 1)
        shared = (rows * across + columns * np.maximum(rows / 64, 1)) * depth * dot.itemsize
        shared = shared + self._operand_bytes(dot) / batch / 2
        idle = np.maximum(warps * 16 * 16 / (rows * columns), 1) * np.maximum(4 / warps, 1)
        if len(self.work.products) > 1:
            # Triton keeps the rows of chained dots in their warps, so spare warps repeat work.
            idle = idle * np.where(by_groups, across, 1)
        return _slowest(flops / rate * idle, batch * shared / SHARED_BYTES) + TURN

    def _operand_bytes(self, dot: Product) -> Column:
        batch, rows, columns, depth = (self._lanes([extent]) for extent in dot.shape)
        return batch * (rows + columns) * depth * dot.itemsize

    @cached_property
    def _traffic(self) -> Column:
        return sum(
            self._moved_bytes(move) * self._passes(move) * self._straddling(move)
            for move in self.work.transfers
        )

    def _straddling(self, move: Transfer) -> Column:
        """TMA copies a line at a time, and one that starts anywhere touches two."""
        strides = self.problem.strides.get(move.array, ())
        is_even = all(s == 1 or s * move.itemsize % LINE_BYTES == 0 for s in strides)
        return 1 if is_even or not move.feeds_dot or can_repack(move, self.problem.strides) else 1.4

    def _dram_cycles(self, programs: Column, at_once: Column) -> Column:
        total = 0
        for move in self.work.transfers:
            elements = math.prod(1.0 * self.problem.value(size) for size in move.source_shape)
            distinct = elements * move.itemsize * self._waste(move)
            # A later pass finds its data in the cache, unless too much came in between.
            evicted = np.minimum(np.minimum(programs, at_once) * self._moved_bytes(move) / CACHE, 1)
            again = 1 + (self._passes(move) - 1) * evicted
            total += np.minimum(programs * self._moved_bytes(move), distinct) * again
        return total / (DRAM_BYTES * self.problem.target.multiprocessors)

    @cached_property
    def _instruction_cycles(self) -> Column:
        def each_thread(site: Site) -> Column:
            return np.maximum(self._lanes(site.shape) / self.threads, 1)

        instructions = (
            40
            + ROW_SEARCH * bool(self._ragged)
            + sum(
                cost * self._turns(site) * each_thread(site) for site, cost in self.work.arithmetic
            )
        )
        for site, axis in self.work.reductions:
            results = each_thread(site) / np.maximum(self._lanes([site.shape[axis]]) / 32, 1)
            instructions += self.problem.value(site.turns) * (20 + 2 * results)
        for move in self.work.transfers:
            widest = np.where(self._is_aligned(move), VECTOR_BYTES // move.itemsize, 1)
            width = np.minimum(np.minimum(each_thread(move), self._run(move)), widest)
            cost = 12 * self._turns(move) * each_thread(move) / width
            instructions += np.where(self._is_prefetched(move), 0, cost)
        return instructions * self.threads / LANES

    @cached_property
    def _lone_cycles(self) -> Column:
        """How long a program takes with a multiprocessor to itself."""
        loads = [move for move in self.work.transfers if not move.is_write]
        meetings = sum(
            self._turns(site) if self.work.products else self.problem.value(site.turns)
            for site, _ in self.work.reductions
        )
        meetings = meetings * (1 if self.work.products else 1 + self.candidates.warps / 2)
        # Few warps cannot hide the latency of their own instructions.
        issuing = self._instruction_cycles * (1 + 4 / self.candidates.warps)
        working = self._tensor_cycles + issuing + REDUCTION_LATENCY * meetings
        loading = {m: self._moved_bytes(m) * self._passes(m) * self._straddling(m) for m in loads}
        waiting = {m: LATENCY * self._turns(m) * self._passes(m) for m in loads}

        def of(amounts: dict[Transfer, Column], prefetched: bool) -> list[Column]:
            return [np.where(self._is_prefetched(m) == prefetched, amounts[m], 0) for m in loads]

        flowing = _slowest(working, sum(of(loading, True)) / LONE_L2_BYTES)
        # A buffer is filled, and then read, before it can be filled again.
        ahead = self.candidates.stages - (1 if len(self.work.products) < 2 else 0.5)
        refilling = (_most(of(waiting, True)) + flowing) / np.maximum(ahead, 1)
        stalled = _most(of(waiting, False)) + sum(of(loading, False)) / LONE_L2_BYTES
        stalled += LATENCY * bool(self._ragged) * (1 + bool(self._ragged & self.problem.parallel))
        return np.maximum(flowing, refilling) + stalled + self._storing_cycles

    @cached_property
    def _storing_cycles(self) -> Column:
        return sum(self._moved_bytes(m) for m in self.work.transfers if m.is_write) / STORE_BYTES

    def _is_prefetched(self, move: Transfer) -> Column:
        return move.feeds_dot & self._is_aligned(move)

    def _passes(self, move: Transfer) -> Column:
        """A load that is streamed happens again in each pass."""
        if move.is_write:
            return 1
        streamed = [a for a in move.shape if isinstance(a, str) and a not in self.problem.parallel]
        passes = (np.where(self._counts[a] > 1, self.work.passes.get(a, 1), 1) for a in streamed)
        return _most(passes).clip(1)

    def _moved_bytes(self, move: Transfer) -> Column:
        lanes = math.prod(map(self._data_lanes, move.shape))
        return self._turns(move) * lanes * move.itemsize * self._waste(move)

    def _waste(self, move: Transfer) -> Column:
        """Memory moves whole sectors, and is fastest by whole lines."""
        run = self._run(move) * move.itemsize
        if move.source_shape:
            row = self.problem.value(move.source_shape[self._unit_axis(move)]) * move.itemsize
            run = np.where(run >= row, self._bytes(move), run)
        if can_repack(move, self.problem.strides):
            run = np.where(
                self.candidates.repack, self._lanes(move.shape[-1:]) * move.itemsize, run
            )
        return np.maximum(SECTOR_BYTES / run, 1) * (1 + 6 / run)

    def _run(self, move: Transfer) -> Column:
        """How many lanes are neighbours in memory."""
        axis = move.steps[self._unit_axis(move)] if move.steps else None
        return 1 if axis is None else self._data_lanes(move.shape[axis])

    def _unit_axis(self, move: Transfer) -> int:
        strides = self.problem.strides.get(move.array, ())
        return min(reversed(range(len(strides))), key=lambda a: abs(strides[a]) or 2, default=-1)

    def _is_aligned(self, move: Transfer) -> Column:
        if can_repack(move, self.problem.strides):
            return self.candidates.repack
        return _has_aligned_rows(move, self.problem.strides)

    def _turns(self, site: Site) -> Column:
        streamed = {a for a in site.shape if isinstance(a, str)} - self.problem.parallel
        return math.prod((self._counts[a] for a in streamed), start=self.problem.value(site.turns))

    def _bytes(self, move: Transfer) -> Column:
        return self._lanes(move.shape) * move.itemsize

    def _lanes(self, shape: Sequence[Extent], at_least: int = 1) -> Column:
        sizes = (self._padded[n] if isinstance(n, str) else power_of_two_above(n) for n in shape)
        return math.prod(np.maximum(size, at_least) for size in sizes)

    def _data_lanes(self, extent: Extent) -> Column:
        if isinstance(extent, int):
            return extent
        if extent in self._ragged:
            return np.maximum(self.problem.sizes[extent] / self._counts[extent], 1)
        return np.clip(self.problem.sizes[extent], 1, self.candidates.tiles[extent])


def _most(columns: Any) -> Column:
    highest = None
    for column in columns:
        highest = column if highest is None else np.maximum(highest, column)
    return np.asarray(0 if highest is None else highest)
