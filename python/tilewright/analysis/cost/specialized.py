"""The model and the search for the warp-specialised schedule, which has one program to a processor.

Its constants are fitted to an H200.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property, reduce
from operator import and_

import numpy as np

from tilewright.analysis.cost.footprint import (
    LINE_BYTES,
    SECTOR_BYTES,
    Candidates,
    Column,
    Problem,
    most,
    power_of_two_above,
)
from tilewright.analysis.cost.model import Estimate, slowest
from tilewright.analysis.cost.search import Search
from tilewright.analysis.cost.workload import Product, Transfer, Workload
from tilewright.core.targets import (
    BASE_REGISTERS,
    CONSUMER_WARPS,
    GROUP_COLUMNS,
    GROUP_ROWS,
    GROUP_WARPS,
    MAX_STAGED_ROW,
    MIN_BUFFER_BYTES,
    PARTITION_REGISTERS,
)

ITERATIONS_IN_A_PART, MAX_PARTS = 12, 8
"""Stream-K cuts a loop no finer than this, since adding up a part costs a few iterations."""

MAX_STAGES = 8
RESERVED_BYTES = 1024
"""Of shared memory, for the barriers and for what Triton passes to the partitions."""

# In cycles.
_START, _COLD_CODE = 6300, 4200
"""Until the first dot, and for each group to fetch its own copy of a long program."""
_NEXT_PROGRAM, _NEXT_TILE = 4400, 300
_REFILL = 1800
"""From the release of a slot until it is full again."""
_EXCHANGE = 3600
_ITERATION, _AWAIT = 30, 170
_SHORTEST_WGMMA, _SHARED_OPERAND = 35, 14.5

# As shares.
_POWER_GAIN = 0.4
"""Of the idle part of the last wave. Under its power limit, the rest of a GPU then runs faster."""
_EXPOSED_EPILOGUE = 0.45
"""What the other consumer's dots do not hide."""
_IN_ORDER = 1.08
"""The time of a loop whose last dots cannot run during the next iteration."""
_ISSUE_BESIDE_DOTS, _ISSUE_ALONE = 0.64, 1.66
"""The cost of an instruction while the tensor cores are busy, and with one warp to a scheduler."""
_ISSUE_EXPOSED = 1.3
"""What an instruction of an epilogue adds to the first of those, if no dot runs beside it."""

# In bytes for each cycle. TMA's rate is over that of L2, since neighbours share their loads.
_LOAD_RATE, _STORE_RATE, _SCATTER_RATE, _EXCHANGE_RATE = 85, 50, 3, 37


class SpecializedEstimate(Estimate):
    def __init__(self, work: Workload, problem: Problem, candidates: Candidates) -> None:
        super().__init__(work, problem, candidates)
        self._groups = np.clip(candidates.warps // GROUP_WARPS, 1, max(PARTITION_REGISTERS))
        self._is_nested = any(self._streams(shape) for _, shape in work.endings)
        for label in work.labels:
            tile = candidates.tiles[label]
            self._padded[label] = np.where(tile == 3 * GROUP_ROWS, tile, self._padded[label])
        has_one_loop = (self._loop > 1) & (not self._is_nested)
        self._alternates = (self._groups == 1) & candidates.persistent & has_one_loop
        self._consumers = self._groups + self._alternates

    @cached_property
    def cycles(self) -> Column:
        processors, persistent = self.problem.target.multiprocessors, self.candidates.persistent
        waves, rest = np.divmod(self._programs, processors)
        parts = np.minimum(processors // np.maximum(rest, 1), self._loop // ITERATIONS_IN_A_PART)
        parts = np.where(self.candidates.stream_k, np.clip(parts, 1, MAX_PARTS), 1)
        rounds = waves + (rest > 0) / parts
        rounds -= _POWER_GAIN * (rounds - self._programs / processors)
        epilogue = _NEXT_TILE + self._storing_cycles
        between = np.where(self._alternates, _EXPOSED_EPILOGUE * epilogue, epilogue)
        between += self._finishing_cycles
        between += np.where(persistent, 0, _NEXT_PROGRAM)
        sums = sum(4 * self._elements(dot.matrix[:2]) for dot in self.work.products)
        total = slowest(
            rounds * self._loop_cycles + np.maximum(np.ceil(rounds) - 1, 0) * between,
            0.9 * self._dram_cycles(self._programs, processors),
        )
        total += np.where(parts > 1, _EXCHANGE + parts * sums / _EXCHANGE_RATE, 0)
        total += (
            self.gpu.launch + _START + epilogue + self._finishing_cycles + self._repacking_cycles
        )
        total += np.where(self.candidates.splits > 1, self._joining_cycles(self._programs), 0)
        total += _COLD_CODE * self._groups * self._is_nested
        spared = self._spared_in_order * self._is_in_order
        total *= np.where(self._is_in_order, _IN_ORDER, 1)
        total *= np.maximum((self._registers - spared) / self._register_limit, 1) ** 6
        # These rows only repeat others, or are sure to lose to them.
        is_idle = self.candidates.repack & (self._repacking_cycles == 0)
        is_idle |= np.where(self.candidates.stream_k, parts == 1, persistent & (rounds <= 1))
        is_idle |= ~persistent & (rounds > 1) & (not self._is_nested)
        return np.where(self._is_possible, total * (1 + is_idle), np.inf)

    @cached_property
    def stages(self) -> Column:
        """As many as fit, unless they are pinned. Nested dots gain nothing from more than four."""
        if np.all(self.candidates.stages):
            return self.candidates.stages
        room = self.problem.target.shared_memory - self._fixed_bytes
        room -= self.candidates.persistent * self._kept_bytes  # For the next tile's.
        limit: Column = MAX_STAGES // 2 if self._is_nested else MAX_STAGES
        limit = np.where(self._is_in_order, 2, limit)  # A third slot's arithmetic would spill.
        return np.clip(room // np.maximum(self._stage_bytes, 1), 2, limit).astype(np.int64)

    @cached_property
    def _is_possible(self) -> Column:
        def suits(dot: Product) -> Column:
            share = self._elements(dot.matrix[:1]) / np.where(self._shares_columns, 1, self._groups)
            is_shared = (share >= GROUP_ROWS) & (share == power_of_two_above(share))
            is_narrow = self._elements(dot.matrix[2:]) <= 128 if dot.has_partial_sums else True
            return is_shared & is_narrow & (self._elements(dot.batch) == 1)

        # A result may be staged in the buffer of a tile of its size that is loaded once.
        kept = (np.where(self._has_ring(m), 0, self._bytes(m)) for m in self._loaded)
        borrowed = most(size * (size == self._staged_bytes) for size in kept) * self._is_nested
        needed = self._fixed_bytes - borrowed + self.stages * self._stage_bytes
        conditions = [
            *map(suits, self.work.products),
            *(self._is_aligned(move) for move in self.work.transfers if move.feeds_dot),
            *(
                self._run(m) * m.itemsize >= SECTOR_BYTES
                for m in self._loaded
                if m.feeds_dot and m.copies
            ),
            *(~self._is_gathered(move) for move in self.work.transfers if move.feeds_dot),
            needed <= self.problem.target.shared_memory,
            self.candidates.persistent | ~self.candidates.stream_k,
        ]
        return reduce(and_, conditions)

    @cached_property
    def _shares_columns(self) -> Column:
        """Whether two groups share the columns of a wide dot, and each does all of the others."""
        rows = most(self._elements(dot.matrix[:1]) for dot in self.work.products)
        has_wide = most(map(self._is_wide, self.work.products)) > 0
        return (self._groups == 2) & (rows == GROUP_ROWS) & has_wide

    def _is_wide(self, dot: Product) -> Column:
        return self._elements(dot.matrix[1:2]) == 2 * GROUP_COLUMNS

    def _copies(self, dot: Product) -> Column:
        return np.where(self._is_wide(dot), 1, 1 + self._shares_columns)

    @cached_property
    def _loop_cycles(self) -> Column:
        """Of one tile."""
        tensor, issuing = self._tensor_cycles, self._instruction_cycles
        # Each group reads, computes and writes such an operand, and has no dot in flight meanwhile.
        for dot, size in zip(self.work.products, self._computed_bytes, strict=True):
            each = 2 * size / self.gpu.shared_bytes + _AWAIT * dot.computes_right
            tensor = tensor + self._iterations(dot) * self._groups * each
        moving = self._traffic / _LOAD_RATE
        refilling = (_REFILL * self._loop + tensor) / np.maximum(self.stages - 0.5, 1)
        awaited = [dot for dot in self.work.products if self._is_nested or dot.has_partial_sums]
        # A consumer's dots then take turns with its other work.
        unpacks = any(dot.unpacks_left for dot in self.work.products)
        alone = (tensor + _ISSUE_ALONE * issuing) / self._groups * bool(awaited or unpacks)
        alone += _AWAIT * sum(map(self._iterations, awaited))
        return slowest(tensor + _ISSUE_BESIDE_DOTS * issuing, alone, moving, refilling)

    @cached_property
    def _storing_cycles(self) -> Column:
        """Without TMA, each thread stores the scattered elements that it holds."""
        return sum(
            self._moved_bytes(move) / np.where(self._is_aligned(move), _STORE_RATE, _SCATTER_RATE)
            for move in self.work.transfers
            if move.is_write
        )

    @cached_property
    def _finishing_cycles(self) -> Column:
        """What an epilogue's own work adds to a tile. The other consumer's dots hide some of it."""
        hidden = np.maximum(_ISSUE_ALONE * self._epilogue_cycles - self._tensor_cycles / 2, 0)
        return np.where(self._alternates, hidden, _ISSUE_EXPOSED * self._epilogue_cycles)

    def _dot_cycles(self, dot: Product) -> Column:
        rows, columns, depth = (self._elements([extent], 16) for extent in dot.matrix)
        instructions = self._copies(dot) * rows / GROUP_ROWS * depth * dot.itemsize / 32
        each = columns * 2 * GROUP_ROWS * 16 / self.gpu.tensor_flops
        is_from_registers = self._is_nested and not self._streams(dot.matrix[:2])
        is_from_registers |= dot.unpacks_left
        each = each if is_from_registers else np.maximum(each, _SHORTEST_WGMMA) + _SHARED_OPERAND
        is_short = (depth * dot.itemsize < LINE_BYTES) & self._is_loaded(dot)  # Of a full swizzle.
        return instructions * each * (1 + 0.12 * is_short) + _ITERATION

    @cached_property
    def _register_limit(self) -> Column:
        limits = np.array([0, *(consumer for consumer, _ in PARTITION_REGISTERS.values())])
        return limits[self._consumers]

    @cached_property
    def _registers(self) -> Column:
        words = sum(
            self._elements(dot.matrix[:2], 16) * (1 + dot.has_partial_sums) * self._copies(dot)
            + self._elements(dot.matrix[::2]) // 2 * (not self._is_loaded(dot))
            # The next such operand is unpacked while the last is in flight.
            + self._elements(dot.matrix[::2]) // 2 * dot.unpacks_left
            for dot in self.work.products
        )
        beside = sum(self._elements(shape) * each for shape, each in self.work.pressure.items())
        computed = self._groups * most(self._computed_bytes) / 4
        registers = BASE_REGISTERS + (words + beside + computed) / self.threads
        # `ptxas` holds each instruction to the registers that a thread has at launch.
        widest = most(self._elements(dot.matrix[1:2]) for dot in self.work.products)
        widest = widest // (1 + self._shares_columns)
        at_launch = self.gpu.registers // (self._consumers + 1) // (32 * GROUP_WARPS)
        return np.where(widest // 2 + 26 > at_launch, np.inf, registers)

    @cached_property
    def _is_in_order(self) -> Column:
        return (self._spared_in_order > 0) & (self._registers > self._register_limit)

    @cached_property
    def _spared_in_order(self) -> Column:
        """Unless they wait for the next iteration, left operands take their sources' registers."""
        dots = [dot for dot in self.work.products if not self._is_loaded(dot)]
        words = sum(self._elements(dot.matrix[::2]) // 2 for dot in dots)
        return words * (len(dots) > 1) / self.threads

    def _is_loaded(self, dot: Product) -> bool:
        """Whether its left operand comes from memory."""
        left = set(dot.matrix[::2])
        moves = () if dot.unpacks_left else self.work.transfers
        return any(move.feeds_dot and left <= set(move.shape) for move in moves)

    @cached_property
    def _loop(self) -> Column:
        return most(map(self._iterations, self.work.products))

    @cached_property
    def _loaded(self) -> list[Transfer]:
        """What the producer loads."""
        moves = (move for move in self.work.transfers if not move.is_write)
        looped = self.problem.nested or {dot.matrix[2] for dot in self.work.products}
        suited = (m for m in moves if m.shape[1:] or GROUP_ROWS * m.itemsize >= MIN_BUFFER_BYTES)
        return [m for m in suited if m.feeds_dot or looped & set(m.shape)]

    @cached_property
    def _computed_bytes(self) -> list[Column]:
        """Of each dot's right operand, if every consumer computes it into a buffer of its own."""
        dots = self.work.products
        return [self._elements(d.matrix[1:]) * d.itemsize * d.computes_right for d in dots]

    def _is_prefetched(self, move: Transfer) -> Column:
        return (move in self._loaded) & self._is_aligned(move)

    def _has_ring(self, move: Transfer) -> Column:
        """What the innermost loop loads has one. That may be a program's loop over its tiles."""
        return (self._iterations(move) > 1) | (self.candidates.persistent & (self._loop <= 1))

    @cached_property
    def _stage_bytes(self) -> Column:
        return sum(np.where(self._has_ring(m), self._bytes(m), 0) for m in self._loaded)

    @cached_property
    def _staged_bytes(self) -> Column:
        stores = (move for move in self.work.transfers if move.is_write and move.shape[1:])
        staged: Column = 0
        for move in stores:
            itemsize = np.where(self.candidates.splits > 1, 4, move.itemsize)  # Of partial sums.
            size = self._elements(move.shape) * itemsize
            fits = self._elements(move.shape[-1:]) * itemsize <= MAX_STAGED_ROW
            staged = staged + size * (fits & (self._run(move) < self._elements(move.shape)))
        return staged

    @cached_property
    def _kept_bytes(self) -> Column:
        return sum(np.where(self._has_ring(m), 0, self._bytes(m)) for m in self._loaded)

    @cached_property
    def _fixed_bytes(self) -> Column:
        buffers = self._staged_bytes * (1 + self._alternates)
        buffers += self._consumers * sum(self._computed_bytes)
        return RESERVED_BYTES + self._kept_bytes + buffers

    def _streams(self, shape: Sequence[str | int]) -> bool:
        return not self.problem.nested.isdisjoint(shape)


class SpecializedSearch(Search):
    ESTIMATE = SpecializedEstimate

    def _sizes_of(self, label: str, powers: Sequence[int]) -> Sequence[int]:
        dots = [dot for work in self.space.programs for dot in work.products]
        if any(label in dot.batch for dot in dots):
            return [1]
        if all(label == dot.matrix[0] for dot in dots):
            tall = [GROUP_ROWS * warps // GROUP_WARPS for warps in CONSUMER_WARPS]
            return [size for size in tall if size <= max(*powers, GROUP_ROWS)]
        return powers

    def _choose_schedules(self, strides: Mapping[int, Sequence[int]]) -> None:
        can_stream = not self.space.nested_axes and (self.pinned.splits or 1) == 1
        self._cross_open(
            warps=CONSUMER_WARPS,
            stages=(0,),
            persistent=(False, True),
            repack=(False, True) if self._can_repack(strides) else (False,),
            splits=(1,),
            stream_k=(False, True) if can_stream else (False,),
        )
        if self.space.splittable and self.space.nested_axes and self.pinned.splits is None:
            self._add_splits(self.space.splittable)
