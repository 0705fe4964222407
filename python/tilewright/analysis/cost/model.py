"""How many cycles a launch takes, for a whole table of candidates at once.

Its constants, and those of `Hardware`, are fitted to an H100. They only have to rank, since the
tuner times the best few.
"""

import math
from functools import cached_property
from itertools import starmap

import numpy as np

from tilewright.analysis.axes import JOINED_ELEMENTS
from tilewright.analysis.cost.footprint import LINE_BYTES, Column, Footprint, most
from tilewright.analysis.cost.workload import Product, Site, Transfer
from tilewright.core.targets import VECTOR_BYTES
from tilewright.ir.types import Extent

LONGEST_ROW = 4
"""Over the mean."""
JOINING = 40
"""Instructions for each partial result that a later pass of a shared axis joins."""
LATE_LOAD = 16
"""Cycles for each load of a thread in an epilogue."""
CACHED_INSTRUCTIONS = 2048
PART, FEW_PARTS = 1.3, 64
"""Cycles for each partial result that a warp hands on, and how many of them barriers hide."""
WEIGHTS, SHARING = 30, 90
"""Instructions' worth of a thread's weights for a tap, and the same through shared memory."""
ROW_SEARCH = 150
"""Instructions with which a program finds its row."""
WINDOW_START = 250
"""Those with which it finds its place in a batch of images, and the masks of a window's taps."""


def slowest(*cycles: Column) -> Column:
    """The time of work that overlaps, but never perfectly."""
    return sum(np.asarray(part, float) ** 8 for part in cycles) ** (1 / 8)


class Estimate(Footprint):
    @cached_property
    def cycles(self) -> Column:
        """Infinite for a candidate that is sure not to fit."""
        target, persistent = self.problem.target, self.candidates.persistent
        programs = self._programs
        in_turn = np.ceil(programs / target.multiprocessors)
        together = np.where(persistent, 1, np.minimum(self._occupancy, in_turn))
        waves = np.ceil(in_turn / together)
        lines = sum(map(self._lines_read, self._taps))
        busy = slowest(
            self._tensor_cycles + self._instruction_cycles / 2 + self._storing_cycles / 2,
            self._traffic / self.gpu.lone_l2_bytes,
            self._instruction_cycles + lines / 2,
            lines,
            self.gpu.program_start,
        )
        # Other programs hide a part of an epilogue, unless its code is too long for their cache.
        is_long = self._epilogue_cycles * self.gpu.alus / self.threads > CACHED_INSTRUCTIONS
        busy = busy + self._epilogue_cycles * (0.5 + 0.4 * is_long + 1 / together)
        # A persistent program loads its next tile while it finishes the last.
        starts = self.gpu.load_latency * np.where(persistent, 1, 3 * waves - 2)
        spilling = np.maximum(self._registers / self._register_limit, 1) ** 6
        # If all spill, more warps have shorter code, which is all that may compile in time.
        spilling = spilling * np.maximum(self._registers / (2 * self.gpu.thread_registers), 1) ** 3
        total = self.gpu.launch + slowest(
            spilling * in_turn * busy,
            spilling * (waves * self._lone_cycles + starts),
            programs * self._traffic / (self.gpu.l2_bytes * target.multiprocessors),
            self._dram_cycles(programs, together * target.multiprocessors),
        )
        # The GPU fills and drains more evenly with short programs, which also compile sooner.
        total += np.minimum(self._lone_cycles, 4 * self.gpu.load_latency) / 4 + 4 * self._registers
        # The longest row may be among the last to start.
        total += LONGEST_ROW / 2 * self._lone_cycles * bool(self._jagged - self.problem.parallel)
        # The long programs of a shared scan leave the memory idle in a last, partial wave.
        total += self._rescans * total * (waves * together / in_turn - 1) / 2
        total += self._repacking_cycles + in_turn * self._meeting_cycles
        total += np.where(self.candidates.splits > 1, self._joining_cycles(programs), 0)
        repacks_nothing = self.candidates.repack & (self._repacking_cycles == 0)
        total += np.where(repacks_nothing | persistent & (in_turn == 1), total, 0)
        return np.where(self._shared_bytes > target.shared_memory, np.inf, total)

    @cached_property
    def stages(self) -> Column:
        return self.candidates.stages

    @cached_property
    def _programs(self) -> Column:
        return math.prod(
            [
                *(np.maximum(self.problem.value(count), 1.0) for count in self.work.counts),
                *(self._counts[a] for a in self.work.labels if a in self.problem.parallel),
                self.candidates.splits,
            ]
        )

    @cached_property
    def _repacking_cycles(self) -> Column:
        rate = self.gpu.dram_bytes * self.problem.target.multiprocessors

        def copying(move: Transfer) -> Column:
            elements = math.prod(1.0 * self.problem.value(size) for size in move.operand or ())
            return 2.2 * elements * move.itemsize / rate

        copies = sum(self.is_repacked(move) * copying(move) for move in self.work.transfers)
        return copies + self.gpu.next_launch * most(map(self.is_repacked, self.work.transfers))

    def _lines_read(self, move: Transfer) -> Column:
        """The L1 cache serves one line, or a part of it, in each cycle."""
        served = np.minimum(self._run(move) * move.itemsize, LINE_BYTES)
        return self._iterations(move) * self._bytes(move) / served

    def _joining_cycles(self, programs: Column) -> Column:
        shapes = [shape for axis, shape in self.work.endings if axis == self.problem.splittable]
        moved = programs * sum(8 * self._elements(shape) for shape in shapes)
        states = (
            self._elements(s.shape) / self._elements(s.shape[a : a + 1]) for s, a in self.work.scans
        )
        moved = moved + self._rescans * programs * self.candidates.splits * sum(states) / 2
        # One program takes the top of all the parts of a row.
        offered = sum(self.candidates.splits * self._elements([k]) for _, k in self.work.selections)
        selecting = offered * np.maximum(offered / 2048, 1) / 2
        rate = self.gpu.dram_bytes * self.problem.target.multiprocessors
        # A grid follows each pass that has partial results, and one more joins wide ones.
        ends = any(
            m.is_write and self.problem.splittable not in m.shape for m in self.work.transfers
        )
        grids = np.maximum(self._rereads * (1 + (self._parts > JOINED_ELEMENTS)) + ends, 1)
        return self.gpu.next_launch * grids + moved / rate + selecting

    @cached_property
    def _rereads(self) -> Column:
        """How many grids walk a shared axis after the first."""
        passes = self.work.passes.get(self.problem.splittable or "", 1)
        return (passes - 1) * (self.candidates.splits > 1) + self._rescans

    @cached_property
    def _parts(self) -> Column:
        """The partial results of a shared reduction, for one tile of the other axes."""
        shapes = (shape for axis, shape in self.work.endings if axis == self.problem.splittable)
        return self.candidates.splits * most(map(self._elements, shapes))

    def _exchanges(self, site: Site, k: Extent) -> tuple[Column, Column]:
        """How many steps the sorting networks of a top-k take in all, and on how many elements."""
        length = self._elements(site.shape[-1:])
        columns = np.minimum(np.maximum(4 * self._elements([k]), 32), length)
        steps = np.log2(columns) * (np.log2(columns) + 1) / 2 + np.log2(self._elements([k]))
        rounds = np.where(
            columns < length, 1 + 1.5 * self._iterations(site), self._iterations(site)
        )
        return rounds * steps, self._elements(site.shape[:-1]) * columns

    @cached_property
    def _tensor_cycles(self) -> Column:
        return sum(self._iterations(dot) * self._dot_cycles(dot) for dot in self.work.products)

    def _dot_cycles(self, dot: Product) -> Column:
        batch = self._elements(dot.batch)
        rows, columns, depth = (self._elements([extent], 16) for extent in dot.matrix)
        flops, warps = 2.0 * batch * rows * columns * depth, self.candidates.warps
        if not dot.on_tensor_cores:
            shared = 4 * np.sqrt(self.threads) * self._operand_bytes(dot) / 32
            return slowest(flops / (2 * self.gpu.alus), shared / self.gpu.shared_bytes)
        has_groups = self.problem.target.has_group_dots
        by_groups = has_groups & (rows >= 64) & (warps >= 4) & (batch == 1)
        rate = self.gpu.tensor_flops * 2 / dot.itemsize * np.where(by_groups, 1, 1 - has_groups / 2)
        # Each group of four warps reads the right operand again for each 64 rows.
        across = np.maximum(warps * 16 / rows, 1)
        shared = (rows * across + columns * np.maximum(rows / 64, 1)) * depth * dot.itemsize
        shared = shared + 0.75 * self._operand_bytes(dot) / batch
        idle = np.maximum(warps * 16 * 16 / (rows * columns), 1) * np.maximum(4 / warps, 1)
        if len(self.work.products) > 1:
            # Triton keeps the rows of chained dots in their warps, so spare warps repeat work.
            idle = idle * np.where(by_groups if has_groups else rows >= columns, across, 1)
        return (
            slowest(flops / rate * idle, batch * shared / self.gpu.shared_bytes)
            + self.gpu.iteration
        )

    def _dram_cycles(self, programs: Column, at_once: Column) -> Column:
        total: Column = 0
        at_once = np.where(self.candidates.splits > 1, programs, at_once)  # A pass is a grid.
        for move in self.work.transfers:
            elements = math.prod(1.0 * self.problem.value(size) for size in move.source_shape)
            distinct = elements * move.itemsize * self._waste(move)
            distinct /= max(sum(tap.array == move.array for tap in self._taps), 1)
            # A later pass finds its data in the cache, unless too much came in between.
            evicted = np.minimum(
                np.minimum(programs, at_once) * self._moved_bytes(move) / self.gpu.cache, 1
            )
            again = 1 + (self._passes(move) - 1) * evicted
            total += np.minimum(programs * self._moved_bytes(move), distinct) * again
        return total / (self.gpu.dram_bytes * self.problem.target.multiprocessors)

    @cached_property
    def _instruction_cycles(self) -> Column:
        def each_thread(site: Site) -> Column:
            return np.maximum(self._elements(site.shape) / self.threads, 1)

        instructions: Column = (
            40
            + ROW_SEARCH * bool(self._jagged)
            + WINDOW_START * bool(self._taps)
            + sum(
                cost * self._iterations(site) * each_thread(site)
                for site, cost in self.work.arithmetic
            )
        )
        for site, axis in self.work.reductions:
            results = each_thread(site) / np.maximum(self._elements([site.shape[axis]]) / 32, 1)
            if not self._scanned.isdisjoint(site.shape):
                # A scan shuffles for each vector of a thread, and a reduction for each result.
                threads = self._threads_along(site, axis)
                own = (
                    4
                    if (site, axis) in self.work.scans
                    else self._elements([site.shape[axis]]) / threads
                )
                results = 2.5 * np.log2(threads) * each_thread(site) / own
            elif site.shape[axis] in self.work.folded and not self.work.products:
                threads = self._sharers(site, axis)
                rows = each_thread(site) * threads / self._elements([site.shape[axis]])
                instructions += (self._iterations(site) - 1) * rows * (4 + 4 * np.log2(threads))
            instructions += self._repeats(site) * (20 + 2 * results)
        instructions += (
            JOINING * self._rereads * np.minimum(self._parts, JOINED_ELEMENTS) / self.threads
        )
        for steps, elements in starmap(self._exchanges, self.work.selections):
            instructions += steps * (20 + 20 * np.maximum(elements / self.threads, 1))
        for move in self.work.transfers:
            widest = np.where(self._is_aligned(move), VECTOR_BYTES // move.itemsize, 1)
            width = np.minimum(np.minimum(each_thread(move), self._run(move)), widest)
            cost = 12 * self._iterations(move) * each_thread(move) / width / self._copies_in(move)
            instructions += np.where(self._is_prefetched(move) & ~self._is_gathered(move), 0, cost)
        for move in self.work.transfers if self._taps else ():
            # Each thread loads its own copy only of weights that are fewer than the threads.
            if not (move.is_write or move.sliding):
                is_shared = self._elements(move.shape) >= self.threads
                instructions += self._iterations(move) * np.where(is_shared, SHARING, WEIGHTS)
        return instructions * (1 + self._rescans / 2) * self.threads / self.gpu.alus

    @cached_property
    def _epilogue_cycles(self) -> Column:
        """To issue what follows a lone dot, beyond a bias and a cast."""
        if len(self.work.products) != 1:
            return 0
        depth = self.work.products[0].matrix[2]
        late = ((site, cost) for site, cost in self.work.arithmetic if depth not in site.shape)
        work = sum(max(cost - 3, 0) * self._elements(site.shape) for site, cost in late)
        loads = (m for m in self.work.transfers if not (m.is_write or depth in m.shape))
        # A thread loads a quarter of a row, in pairs.
        pairs = sum(self._elements(move.shape[-1:]) / 8 for move in loads)
        return work / self.gpu.alus + LATE_LOAD * pairs

    @cached_property
    def _meeting_cycles(self) -> Column:
        """Warps that share a reduction hand each other their partial results in shared memory."""
        cycles: Column = 0
        for site, axis in self.work.reductions:
            if self._scanned.isdisjoint(site.shape) and not self.work.products:
                is_folded = site.shape[axis] in self.work.folded
                times = self._iterations(site) if is_folded else self._repeats(site)
                results = self._elements(site.shape) / self._elements([site.shape[axis]])
                warps = self._warps_along(site, axis)
                parts = np.maximum(results * warps - FEW_PARTS, 0) * (warps > 1)
                cycles = cycles + times * parts * PART
        return cycles

    @cached_property
    def _lone_cycles(self) -> Column:
        """How long a program takes with a multiprocessor to itself."""
        loads = [move for move in self.work.transfers if not move.is_write]
        meetings = sum(
            self._iterations(site) if self.work.products else self._repeats(site)
            for site, _ in self.work.reductions
        )
        meetings = meetings * (1 if self.work.products else 1 + self.candidates.warps / 2)
        meetings = meetings + sum(self._exchanges(*topk)[0] for topk in self.work.selections) / 2
        # Few warps cannot hide the latency of their own instructions.
        issuing = self._instruction_cycles * (1 + 4 / self.candidates.warps)
        # Tensor cores idle while a partial sum is added, unless another program has work for them.
        issuing += sum(
            self._iterations(d) * self.gpu.load_latency / 3
            for d in self.work.products
            if d.has_partial_sums
        )
        working = self._tensor_cycles + issuing + self.gpu.reduction_latency * meetings
        loading = {m: self._moved_bytes(m) * self._passes(m) * self._straddling(m) for m in loads}
        waiting = {m: self.gpu.load_latency * self._iterations(m) * self._passes(m) for m in loads}

        def of(amounts: dict[Transfer, Column], prefetched: bool) -> list[Column]:
            return [np.where(self._is_prefetched(m) == prefetched, amounts[m], 0) for m in loads]

        flowing = slowest(working, sum(of(loading, True)) / self.gpu.lone_l2_bytes)
        # A buffer is filled, and then read, before it can be filled again.
        ahead = self.candidates.stages - (1 if len(self.work.products) < 2 else 0.5)
        refilling = (most(of(waiting, True)) + flowing) / np.maximum(ahead, 1)
        stalled = most(of(waiting, False)) + sum(of(loading, False)) / self.gpu.lone_l2_bytes
        stalled += (
            self.gpu.load_latency
            * bool(self._jagged)
            * (1 + bool(self._jagged & self.problem.parallel))
        )
        return np.maximum(flowing, refilling) + stalled + self._storing_cycles

    @cached_property
    def _storing_cycles(self) -> Column:
        return (
            sum(self._moved_bytes(m) for m in self.work.transfers if m.is_write)
            / self.gpu.store_bytes
        )
