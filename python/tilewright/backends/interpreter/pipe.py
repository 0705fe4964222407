"""The ops of the `pipe` dialect. A dot's result in flight is its `Work`, and not an array."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.backends.interpreter.machine import Decoder, Evaluate, Frame, rule
from tilewright.backends.interpreter.ordering import Barrier, Slot
from tilewright.backends.interpreter.out_of_bounds import elements_of
from tilewright.backends.interpreter.partitions import Partition, Work, run_partitions
from tilewright.backends.interpreter.shapes import spread
from tilewright.backends.interpreter.tma import Described
from tilewright.core.errors import Error
from tilewright.core.mlir import ir, scf
from tilewright.ir import pipe
from tilewright.ir.attributes import get_attribute
from tilewright.ir.locations import error_at, to_spans
from tilewright.ir.numerics import matrix_product, numpy_type, scalar
from tilewright.ir.types import shape_of


class Buffer(NamedTuple):
    slot: Slot
    is_transposed: bool

    def get(self) -> Any:
        return self.slot.data.T if self.is_transposed else self.slot.data

    def put(self, matrix: Any) -> None:
        self.slot.data = matrix.T if self.is_transposed else matrix


class Slots(NamedTuple):
    """A ring, or a set of barriers."""

    name: str
    members: Sequence[Any]

    def at(self, index: Any, frame: Frame) -> Any:
        if not 0 <= index < len(self.members):
            who = frame.partition.name if frame.partition else "the program"
            raise Error(
                f"{who} asks for slot {index} of {self.name}, which has {len(self.members)}"
            )
        return self.members[index]


def _allocator(op: ir.OpView, kind: str, member: Callable[[str], Any]) -> Evaluate:
    """Messages number the rings of a block from 0, and likewise its sets of barriers."""
    siblings = [other for other in op.operation.block.operations if other.name == op.name]
    name, slots = f"{kind} {siblings.index(op)}", range(op.result.type.slots)
    return lambda frame: Slots(name, [member(f"slot {slot} of {name}") for slot in slots])


@rule("pipe.alloc")
def _alloc(op: ir.OpView, decoder: Decoder) -> Evaluate:
    return _allocator(op, "ring", Slot)


@rule("pipe.init")
def _init(op: ir.OpView, decoder: Decoder) -> Evaluate:
    count = get_attribute(op, "count")
    return _allocator(op, "barriers", lambda name: Barrier(name, count))


@rule("pipe.specialize")
def _specialize(op: pipe.SpecializeOp, decoder: Decoder) -> Evaluate:
    if decoder.guard:
        raise error_at(op, "a partition cannot have partitions of its own")
    decoder.guard = _refusing_flights
    bodies = [decoder.region(partition.body) for partition in op.partitions]
    decoder.guard = None
    return lambda frame: run_partitions(frame, bodies)


def _refusing_flights(op: ir.OpView, evaluate: Evaluate) -> Evaluate:
    """`evaluate`, with a check that it gets no result in flight that it cannot take."""
    name, is_branch = op.name, isinstance(op, scf.IfOp)
    if isinstance(op, pipe.DotOp | pipe.AwaitOp | scf.ForOp | scf.WhileOp):
        return evaluate

    def check(values: Sequence[Any]) -> None:
        for value in values:
            if type(value) is Work:
                message = f"this {name} uses the result of {value.event}, which is in flight"
                raise Error(message, remedy="use what a pipe.await gives once the dot has finished")

    def checked(*operands: Any) -> Any:
        check(operands)
        results = evaluate(*operands)
        check(results if is_branch else ())
        return results

    return checked


def _spans_in_partition(op: ir.OpView, decoder: Decoder) -> Any:
    if not decoder.guard:
        raise error_at(op, f"{op.name} must stand in a pipe.partition")
    return to_spans(op.location)


@rule("pipe.wait")
def _wait(op: ir.OpView, decoder: Decoder) -> Evaluate:
    spans = _spans_in_partition(op, decoder)

    def evaluate(frame: Frame, barriers: Slots, slot: Any, parity: Any) -> None:
        partition: Partition = frame.partition
        if parity not in (0, 1):
            raise Error(f"{partition.name} waits for parity {parity}, which is neither 0 nor 1")
        partition.wait(barriers.at(slot, frame), int(parity), partition.event("a wait", spans))

    return evaluate


@rule("pipe.arrive")
def _arrive(op: ir.OpView, decoder: Decoder) -> Evaluate:
    spans = _spans_in_partition(op, decoder)

    def evaluate(frame: Frame, barriers: Slots, slot: Any, condition: Any) -> None:
        partition: Partition = frame.partition
        if condition:
            partition.arrive(barriers.at(slot, frame), partition.event("an arrival", spans))

    return evaluate


@rule("pipe.slot")
def _slot(op: ir.OpView, decoder: Decoder) -> Evaluate:
    is_transposed = op.result.type.is_transposed
    return lambda frame, ring, slot: Buffer(ring.at(slot, frame), is_transposed)


@rule("pipe.read")
def _read(op: ir.OpView, decoder: Decoder) -> Evaluate:
    spans, shape = _spans_in_partition(op, decoder), shape_of(op.result.type)

    def evaluate(frame: Frame, buffer: Buffer) -> Any:
        buffer.slot.read(frame.partition.event("a read", spans), frame.partition.clock)
        held = buffer.get()
        for axis, size in enumerate(shape):
            held = np.repeat(held, size // held.shape[axis], axis)
        return held

    return evaluate


@rule("pipe.write")
def _write(op: ir.OpView, decoder: Decoder) -> Evaluate:
    spans, shape = _spans_in_partition(op, decoder), shape_of(op.tile.type)

    def evaluate(frame: Frame, buffer: Buffer, tile: Any) -> None:
        buffer.slot.fill(frame.partition.event("a write", spans), frame.partition.clock)
        buffer.put(spread(elements_of(tile), frame.shape(shape)))

    return evaluate


@rule("pipe.load")
def _load(op: ir.OpView, decoder: Decoder) -> Evaluate:
    spans, matrix = _spans_in_partition(op, decoder), op.buffer.type.tile_type
    shape, zero = shape_of(matrix), scalar(0, numpy_type(matrix))

    def evaluate(
        frame: Frame, source: Described, buffer: Buffer, barriers: Slots, slot: Any, *corner: Any
    ) -> None:
        partition: Partition = frame.partition
        access, barrier = source.access(frame, "read", corner), barriers.at(slot, frame)
        # Only the end of its phase tells anyone, even this partition, that it has landed.
        load = partition.event("a load", spans, is_done=False)
        load.agent, load.time = barrier, barrier.phase + 1
        buffer.slot.fill(load, partition.clock)
        partition.loads.append(Work(load, lambda: buffer.put(access.read(zero).reshape(shape))))
        partition.arrive(barrier, load)

    return evaluate


@rule("pipe.store")
def _store(op: ir.OpView, decoder: Decoder) -> Evaluate:
    spans = _spans_in_partition(op, decoder)

    def evaluate(frame: Frame, target: Described, buffer: Buffer, *corner: Any) -> None:
        partition: Partition = frame.partition
        access = target.access(frame, "write", corner)
        store = partition.event("a store", spans, is_done=False)
        buffer.slot.read(store, partition.clock)
        write = lambda: access.write(buffer.get().reshape(access.shape))  # noqa: E731
        partition.stores.append(Work(store, write))

    return evaluate


@rule("pipe.drain")
def _drain(op: ir.OpView, decoder: Decoder) -> Evaluate:
    _spans_in_partition(op, decoder)
    return lambda frame: frame.partition.finish(frame.partition.stores)


@rule("pipe.pack")
def _pack(op: ir.OpView, decoder: Decoder) -> Evaluate:
    shape = shape_of(op.tile.type)
    return lambda frame, tile: spread(elements_of(tile), frame.shape(shape))


@rule("pipe.dot")
def _dot(op: ir.OpView, decoder: Decoder) -> Evaluate:
    spans = _spans_in_partition(op, decoder)
    types = numpy_type(op.rhs.type.tile_type), numpy_type(op.tile.type)
    product = matrix_product(*types, uses_tf32=types[0] == np.float32)

    def evaluate(frame: Frame, lhs: Any, rhs: Buffer, accumulator: Any) -> Work:
        partition: Partition = frame.partition
        dot = partition.event("a dot", spans, is_done=False)
        for factor in lhs, rhs:
            if type(factor) is Buffer:
                factor.slot.read(dot, partition.clock)

        def multiply() -> Any:
            left = lhs.get() if type(lhs) is Buffer else lhs
            return product(left, rhs.get(), elements_of(_landed(accumulator)))

        partition.dots.append(work := Work(dot, multiply))
        return work

    return evaluate


@rule("pipe.await", variadic=True)
def _await(op: ir.OpView, decoder: Decoder) -> Evaluate:
    _spans_in_partition(op, decoder)
    pending = get_attribute(op, "pending")

    def evaluate(frame: Frame, *values: Any) -> list[Any]:
        frame.partition.finish(frame.partition.dots, pending)
        return [*map(_landed, values)]

    return evaluate


def _landed(value: Any) -> Any:
    return value.result if type(value) is Work and value.event.is_done else value
