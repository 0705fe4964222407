"""TritonGPU's layouts for the tiles of a consumer, and for shared memory.

Every matrix is laid out as a `wgmma` of its width would give it, and every vector as a row or a
column of such a matrix. Two of these layouts that differ only in width hold the same elements in
the same threads, so converting between them costs nothing.
"""

import math

from tilewright.core.mlir import ir, scf
from tilewright.ir import pipe, rewriting, tt
from tilewright.ir.attributes import get_attribute

_NARROWEST, _WIDEST = 8, 256
_SWIZZLE_BYTES = 128
_ONE_WARP = (
    "#ttg.blocked<{sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [1], order = [0]}>"
)
_BARRIER = "#ttg.swizzled_shared<{vec = 1, perPhase = 1, maxPhase = 1, order = [0]}>"


def rank_of(type: ir.Type) -> int:
    return int(type.rank) if isinstance(type, ir.RankedTensorType) else 0


class Layouts:
    def __init__(self, function: tt.FuncOp) -> None:
        dot, *_ = rewriting.walk(function, pipe.DotOp)
        self._bits = dot.rhs.type.tile_type.element_type.width
        self._dropped = _dropped_axes(function)
        alone = (op for op in rewriting.walk(function, pipe.PartitionOp) if op.warps.value == 1)
        self._in_one_warp = {value for op in alone for value in rewriting.values_in(op)}

    def type_of(self, value: ir.Value) -> ir.Type:
        match type := value.type:
            case ir.RankedTensorType() if value in self._in_one_warp:
                return self.laid_out(type, _ONE_WARP)
            case ir.RankedTensorType() if type.rank == 2:
                return self.laid_out(type, self.matrix(type.shape[1]))
            case ir.RankedTensorType():
                axis = self._dropped.get(value, 1)
                return self.laid_out(type, self.vector(axis, 1 if axis else type.shape[0]))
            case pipe.FragmentType():
                fields = (
                    f"opIdx = 0, parent = {self.matrix(type.columns)}, kWidth = {32 // self._bits}"
                )
                return self.laid_out(type.tile_type, f"#ttg.dot_op<{{{fields}}}>")
            case pipe.RingType():
                return _memory([type.slots], type.tile_type, _shared(type.tile_type))
            case pipe.BufferType():
                return _memory([], type.tile_type, _shared(type.tile_type, type.is_transposed))
            case pipe.BarriersType():
                return barrier_type(type.slots)
            case tt.DescriptorType():
                return tt.DescriptorType.get(self.laid_out(type.tile_type, _shared(type.tile_type)))
        return type

    def matrix(self, columns: int) -> str:
        instruction = [16, min(max(columns, _NARROWEST), _WIDEST), 256 // self._bits]
        fields = (
            f"versionMajor = 3, versionMinor = 0, warpsPerCTA = [4, 1], instrShape = {instruction}"
        )
        return f"#ttg.nvidia_mma<{{{fields}}}>"

    def vector(self, axis: int, columns: int) -> str:
        """What is left of a matrix without `axis`."""
        return f"#ttg.slice<{{dim = {axis}, parent = {self.matrix(columns)}}}>"

    def laid_out(self, type: ir.Type, layout: str) -> ir.Type:
        return ir.RankedTensorType.get(type.shape, type.element_type, ir.Attribute.parse(layout))


def spelled_out(shape: list[int], axis: int | None = None, count: int = 1) -> str:
    """A matrix's layout, as the step that each bit of a register, lane or warp number makes.

    `axis` is split in two, the second of size `count`.
    """

    def steps(along: int, start: int) -> list[list[int]]:
        sizes = (1 << n for n in range(shape[along].bit_length() - 1))
        return [[0, size] if along else [size, 0] for size in sizes if size >= start]

    bits = {
        "register": [[0, 1], [8, 0], *steps(1, 8), *steps(0, 64)],
        "lane": [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]],
        "warp": [[16, 0], [32, 0]],
        "block": [],
    }
    for step in (step for own in bits.values() for step in own):
        step[:] = [size % n for size, n in zip(step, shape, strict=True)]
        if axis is not None:
            step[axis : axis + 1] = divmod(step[axis], count)
    return f"#ttg.linear<{{{', '.join(f'{name} = {own}' for name, own in bits.items())}}}>"


def barrier_type(*slots: int) -> ir.Type:
    return _memory(list(slots), ir.Type.parse("tensor<1xi64>"), _BARRIER)


def held_type(buffer: pipe.BufferType) -> ir.Type:
    """Of a slot, before it is transposed."""
    seen = buffer.tile_type
    held = ir.RankedTensorType.get(
        seen.shape[:: -1 if buffer.is_transposed else 1], seen.element_type
    )
    return _memory([], held, _shared(held))


def _memory(slots: list[int], tile: ir.Type, layout: str) -> ir.Type:
    shape = "x".join(map(str, [*slots, *tile.shape, tile.element_type]))
    return ir.Type.parse(f"!ttg.memdesc<{shape}, {layout}, #ttg.shared_memory, mutable>")


def _shared(tile: ir.Type, is_transposed: bool = False) -> str:
    bits = tile.element_type.width
    swizzle = min(tile.shape[0 if is_transposed else -1] * bits // 8, _SWIZZLE_BYTES)
    swizzle *= math.prod(tile.shape[:-1]) > 1  # A vector has no rows to spread over the banks.
    fields = f"swizzlingByteWidth = {swizzle}, transposed = {str(is_transposed).lower()}"
    rank = f", rank = {tile.rank}" * (tile.rank != 2)
    return f"#ttg.nvmma_shared<{{{fields}, elementBitWidth = {bits}{rank}}}>"


def _dropped_axes(function: tt.FuncOp) -> dict[ir.Value, int]:
    """For each vector, the axis of a matrix that it lacks. Those that meet in an op agree."""
    classes: dict[ir.Value, list[ir.Value]] = {}
    seeds = []
    for op in rewriting.walk(function):
        values = [*op.operands, *op.results]
        if isinstance(op, tt.ReduceOp | tt.ExpandDimsOp):
            seeds += [(v, get_attribute(op, "axis")) for v in values if rank_of(v.type) == 1]
        if isinstance(op, scf.ForOp | scf.IfOp):
            meetings = [rewriting.ties(result) for result in op.results]
        else:
            meetings = [] if isinstance(op, scf.YieldOp) else [values]
        for meeting in meetings:
            parts = {
                id(c := classes.setdefault(v, [v])): c for v in meeting if rank_of(v.type) == 1
            }
            largest = max(parts.values(), key=len, default=[])
            for part in (part for part in parts.values() if part is not largest):
                largest += part
                classes.update(dict.fromkeys(part, largest))
    dropped: dict[ir.Value, int] = {}
    for seed, axis in seeds:
        if seed not in dropped:
            dropped.update(dict.fromkeys(classes[seed], axis))
    return dropped
