"""A device function with `pipe` ops as TritonGPU, which Triton then takes as it is.

Its tensors have sizes that are powers of two, so only the rows, which the groups share, can be 192.
There are no clusters, since Triton 3.6 cannot multicast a TMA load.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tilewright.backends.cuda.hopper.fragments import keep_fragments
from tilewright.backends.cuda.hopper.layouts import (
    Layouts,
    barrier_type,
    held_type,
    rank_of,
    spelled_out,
)
from tilewright.core.mlir import arith, ir
from tilewright.ir import building, pipe, rewriting, tt
from tilewright.ir.attributes import get_attribute
from tilewright.ir.constants import constant, constant_value
from tilewright.ir.declare import create
from tilewright.ir.types import integer, with_shape

Version = tuple[int, int]
Values = Sequence[ir.Value]

MODULE_ATTRIBUTES = (
    '{"ttg.num-ctas" = 1 : i32, "ttg.num-warps" = 4 : i32, ttg.target = "cuda:90", '
    '"ttg.threads-per-warp" = 32 : i32}'
)

_RULES: dict[type, Callable[..., Any]] = {}


def _rule(kind: type) -> Callable[[Callable[..., Any]], None]:
    return lambda function: _RULES.update({kind: function})


def lower(function: tt.FuncOp, version: Version) -> None:
    """Rewrite it in place. Its context must allow ops of dialects that it does not know."""
    (specialize,) = rewriting.walk(function, pipe.SpecializeOp)
    lowering = _Lowering(function, version)
    keep_fragments(function)
    for op in rewriting.walk(function):
        with rewriting.before(op):
            if rule := _RULES.get(type(op)):
                rewriting.replace(op, rule(lowering, op) or ())
                op.erase()
            else:
                lowering.mend(op)
    with rewriting.before(specialize):
        _specialize(specialize, version)
    signature = ir.FunctionType.get(list(function.program.arguments.types), [])
    function.attributes["function_type"] = ir.TypeAttr.get(signature)


class _Lowering:
    def __init__(self, function: tt.FuncOp, version: Version) -> None:
        self.version, self.layouts = version, Layouts(function)
        self.before = {value: value.type for value in rewriting.values_in(function)}
        self.zeros = {value for value in self.before if rank_of(value.type) and _is_zero(value)}
        reads = rewriting.walk(function, pipe.ReadOp)
        self.held = {op.tile: op.buffer.type.tile_type.shape for op in reads}
        for value in self.before:
            value.set_type(self.layouts.type_of(value))

    def mend(self, op: ir.OpView) -> None:
        """Meet what Triton asks of the layouts around `op`."""
        if isinstance(op, arith.ConstantOp) and rank_of(op.result.type):
            element = op.attributes["value"].get_splat_value()
            op.attributes["value"] = ir.DenseElementsAttr.get_splat(op.result.type, element)
        elif isinstance(op, tt.BroadcastOp):
            self._convert_operand(op, self.layouts.matrix(op.result.type.shape[1]))
        elif isinstance(op, tt.ExpandDimsOp):
            axis, columns = get_attribute(op, "axis"), op.result.type.shape[1]
            self._convert_operand(op, self.layouts.vector(axis, columns))
        elif isinstance(op, tt.ReduceOp) and rank_of(op.operands[0].type) == 2:
            layout = self.layouts.vector(get_attribute(op, "axis"), op.operands[0].type.shape[1])
            for result in op.results:
                with ir.InsertionPoint.after(op):
                    converted = _one("ttg.convert_layout", result.type, result)
                result.replace_all_uses_except(converted, converted.owner.operation)
                result.set_type(self.layouts.laid_out(result.type, layout))

    def _convert_operand(self, op: ir.OpView, layout: str) -> None:
        if (type := self.layouts.laid_out(op.operands[0].type, layout)) != op.operands[0].type:
            op.operands[0] = _one("ttg.convert_layout", type, op.operands[0])


def _is_zero(value: ir.Value) -> bool:
    source = value.owner.operands[0] if isinstance(value.owner, tt.SplatOp) else value
    return bool(constant_value(source) == 0)


def _one(name: str, type: ir.Type, *operands: ir.Value, **attributes: object) -> ir.Value:
    return create(name, [type], operands, **attributes).result


def _barrier(barriers: ir.Value, slot: ir.Value) -> ir.Value:
    return _one("ttg.memdesc_index", barrier_type(), barriers, slot)


def _true() -> ir.Value:
    return constant(integer(1), 1)


def _segments(*sizes: int) -> dict[str, ir.Attribute]:
    return {"operandSegmentSizes": ir.DenseI32ArrayAttr.get(sizes)}


@_rule(pipe.AllocOp)
def _alloc(lowering: _Lowering, op: pipe.AllocOp) -> Values:
    return [_one("ttg.local_alloc", op.ring.type)]


@_rule(pipe.InitOp)
def _init(lowering: _Lowering, op: pipe.InitOp) -> Values:
    barriers = _one("ttg.local_alloc", op.barriers.type)
    for slot in range(lowering.before[op.barriers].slots):
        barrier = _barrier(barriers, constant(integer(32), slot))
        create("ttng.init_barrier", [], [barrier], count=tt.i32_attribute(op.count.value))
    return [barriers]


@_rule(pipe.WaitOp)
def _wait(lowering: _Lowering, op: pipe.WaitOp) -> None:
    operands = [_barrier(op.barriers, op.slot), op.parity, _true()]
    create("ttng.wait_barrier", [], operands, **_segments(1, 1, 1, 0))


@_rule(pipe.ArriveOp)
def _arrive(lowering: _Lowering, op: pipe.ArriveOp) -> None:
    operands = [_barrier(op.barriers, op.slot), op.condition]
    create("ttng.arrive_barrier", [], operands, count=tt.i32_attribute(1))


@_rule(pipe.SlotOp)
def _slot(lowering: _Lowering, op: pipe.SlotOp) -> Values:
    buffer = lowering.before[op.buffer]
    held = _one("ttg.memdesc_index", held_type(buffer), op.ring, op.slot)
    if not buffer.is_transposed:
        return [held]
    return [_one("ttg.memdesc_trans", op.buffer.type, held, order=ir.DenseI32ArrayAttr.get([1, 0]))]


@_rule(pipe.ReadOp)
def _read(lowering: _Lowering, op: pipe.ReadOp) -> Values:
    held, shape = lowering.held[op.tile], op.tile.type.shape
    if held == shape:
        return [_one("ttg.local_load", op.tile.type, op.buffer)]
    # With these layouts a thread reads only what it repeats, and nothing moves afterwards.
    axis = int(held[0] == shape[0])
    count, whole = shape[axis] // held[axis], spelled_out(shape)
    parted = spelled_out(shape, axis, count)

    def typed(sizes: list[int], layout: str) -> ir.Type:
        return lowering.layouts.laid_out(with_shape(op.tile.type, sizes), layout)

    thin, thick = ([*held[: axis + 1], n, *held[axis + 1 :]] for n in (1, count))
    sliced = f"#ttg.slice<{{dim = {axis + 1}, parent = {parted}}}>"
    value = _one("ttg.local_load", typed(held, sliced), op.buffer)
    value = _one("tt.expand_dims", typed(thin, parted), value, axis=tt.i32_attribute(axis + 1))
    value = _one(
        "tt.reshape", typed(shape, whole), _one("tt.broadcast", typed(thick, parted), value)
    )
    return [_one("ttg.convert_layout", op.tile.type, value)]


@_rule(pipe.WriteOp)
def _write(lowering: _Lowering, op: pipe.WriteOp) -> None:
    create("ttg.local_store", [], [op.tile, op.buffer])
    create("ttng.fence_async_shared", bCluster=False)


@_rule(pipe.LoadOp)
def _load(lowering: _Lowering, op: pipe.LoadOp) -> None:
    box, barrier = op.descriptor.type.tile_type, _barrier(op.barriers, op.slot)
    size = tt.i32_attribute(math.prod(box.shape) * box.element_type.width // 8)
    create("ttng.barrier_expect", [], [barrier, _true()], size=size)
    operands = [op.descriptor, *op.corner, barrier, op.buffer, _true()]
    segments = _segments(1, len(op.corner), 0, 1, 1, 1) if lowering.version >= (3, 7) else {}
    create("ttng.async_tma_copy_global_to_local", [], operands, **segments)


@_rule(pipe.StoreOp)
def _store(lowering: _Lowering, op: pipe.StoreOp) -> None:
    create("ttng.async_tma_copy_local_to_global", [], [op.descriptor, *op.corner, op.buffer])


@_rule(pipe.DrainOp)
def _drain(lowering: _Lowering, op: pipe.DrainOp) -> None:
    only_reads: dict[str, Any] = {"read_only": None} if lowering.version >= (3, 9) else {}
    create("ttng.async_tma_store_wait", pendings=tt.i32_attribute(0), **only_reads)


@_rule(pipe.PackOp)
def _pack(lowering: _Lowering, op: pipe.PackOp) -> Values:
    return [_one("ttg.convert_layout", op.fragment.type, op.tile)]


@_rule(pipe.DotOp)
def _dot(lowering: _Lowering, op: pipe.DotOp) -> Values:
    adds = constant(integer(1), op.accumulator not in lowering.zeros)
    # An fp8 dot starts from zero and is short, so it needs no partial sums of Triton's.
    options = {"isAsync": True, "maxNumImpreciseAcc": tt.i32_attribute(2**30)}
    precision = tt.i32_attribute(tt.DOT_PRECISIONS["tf32"])
    operands = [*op.operands, adds]
    return [
        _one("ttng.warp_group_dot", op.tile.type, *operands, inputPrecision=precision, **options)
    ]


@_rule(pipe.AwaitOp)
def _await(lowering: _Lowering, op: pipe.AwaitOp) -> Values:
    # Triton's wait cannot hold a fragment of 8 bits.
    held = [value for value in op.operands if value.type.element_type.width > 8]
    pendings = tt.i32_attribute(op.pending.value)
    wait = create("ttng.warp_group_dot_wait", [v.type for v in held], held, pendings=pendings)
    after = dict(zip(held, wait.results, strict=True))
    return [after.get(value, value) for value in op.operands]


def _specialize(op: pipe.SpecializeOp, version: Version) -> None:
    """The first partition runs on the launch's own warps. The others are isolated from above."""
    first, *others = op.partitions
    for partition in others:
        _repeat_outer_ops(partition)
    captures = list(dict.fromkeys(v for other in others for v in rewriting.inputs_of(other)))
    attributes = {
        name: ir.DenseI32ArrayAttr.get([get_attribute(other, field) for other in others])
        for name, field in (("partitionNumWarps", "warps"), ("requestedRegisters", "registers"))
    }
    outer, inner = ([], captures) if version >= (3, 7) else (captures, [])
    create("ttng.fence_async_shared", bCluster=False)
    whole = ir.Operation.create("ttg.warp_specialize", [], outer, attributes, regions=2)
    with ir.InsertionPoint(whole.regions[1].blocks.append()):
        rest = ir.Operation.create("ttg.warp_specialize.partitions", [], inner, regions=len(others))
    for partition, region in zip(op.partitions, [whole.regions[0], *rest.regions], strict=True):
        block = partition.body.blocks[0]
        if partition != first:
            own = {value: block.add_argument(value.type, value.location) for value in captures}
            rewriting.substitute(partition, own)
        with ir.InsertionPoint(block):
            create("ttg.warp_yield" if partition == first else "ttg.warp_return")
        block.append_to(region)
    # Or Triton would take one for scratch after its last use, while hardware still uses it.
    for alloc in [each for each in op.operation.block.operations if each.name == "ttg.local_alloc"]:
        create("ttg.local_dealloc", [], [alloc.result])
    op.erase()


def _repeat_outer_ops(partition: pipe.PartitionOp) -> None:
    """What is captured goes through shared memory, so only what cannot be made again is."""
    needed = rewriting.sources_of(rewriting.inputs_of(partition))
    copies: dict[ir.Value, ir.Value] = {}
    with ir.InsertionPoint.at_block_begin(partition.body.blocks[0]):
        for op in partition.parent.block.operations:
            if not needed.isdisjoint(op.results) and op.name != "ttg.local_alloc":
                copies.update(zip(op.results, building.clone(op, {}).results, strict=True))
    rewriting.substitute(partition, copies)
