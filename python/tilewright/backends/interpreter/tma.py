"""TMA loads and stores, under the hardware's rules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.backends.interpreter.machine import Decoder, Evaluate, Frame, rule
from tilewright.backends.interpreter.memory import Access, AccessKind, Array, Memory
from tilewright.backends.interpreter.out_of_bounds import union
from tilewright.backends.interpreter.views import View
from tilewright.compiler.launches import Descriptor, reach_of
from tilewright.core.errors import Error
from tilewright.core.mlir import ir
from tilewright.core.targets import MAX_TMA_STEP
from tilewright.ir.attributes import get_attribute
from tilewright.ir.numerics import numpy_type, scalar
from tilewright.ir.types import shape_of

ALIGNMENT = 16
MAX_BOX = 256
MAX_RANK = 5
MAX_SIZE = 2**32
MAX_STRIDE_BYTES = 2**40


@dataclass(frozen=True, slots=True)
class Described:
    array: Array
    descriptor: Descriptor

    def access(self, frame: Frame, kind: AccessKind, corner: Sequence[Any]) -> Access:
        assert isinstance(self.array, Memory)
        corner, box = [int(at) for at in corner], self.descriptor.box
        if corner[-1] * (itemsize := self.array.dtype.itemsize) % ALIGNMENT:
            raise Error(
                f"a TMA load or store at {corner} does not start on a {ALIGNMENT}-byte boundary"
            )
        if kind != "read" and min(corner) < 0:
            raise Error(f"a TMA store cannot start at {corner}, before its array")
        reach, steps = reach_of(box, self.descriptor.rows, self.descriptor.steps)
        walks = zip(corner, reach, steps, strict=True)
        places = list(np.ix_(*(np.arange(at, at + far, step) for at, far, step in walks)))
        if self.descriptor.rows:
            places = [at.reshape(box) for at in np.broadcast_arrays(*places)]
        sizes, strides = self.descriptor.sizes, self.descriptor.strides
        outside = union((at < 0) | (at >= size) for at, size in zip(places, sizes, strict=True))
        offsets: Any = sum(at * stride for at, stride in zip(places, strides, strict=True))
        offsets = offsets * itemsize // itemsize  # Addresses wrap at 64 bits.
        return Access.of(frame, kind, self.array, offsets, ~outside, box)


def _broken_rules(array: Array, descriptor: Descriptor) -> Iterator[str]:
    itemsize = array.dtype.itemsize
    box, steps = reach_of(descriptor.box, descriptor.rows, descriptor.steps)
    *outer, inner = descriptor.strides
    if len(box) > MAX_RANK:
        yield f"it has more than {MAX_RANK} axes"
    if not all(0 < size <= MAX_SIZE for size in descriptor.sizes):
        yield f"its sizes, {descriptor.sizes}, are not between 1 and {MAX_SIZE}"
    if inner != 1 and descriptor.sizes[-1] > 1:
        yield f"its innermost stride is {inner}, not 1"
    for distance in (stride * itemsize for stride in outer):
        if distance % ALIGNMENT or not 0 <= distance < MAX_STRIDE_BYTES:
            yield f"a stride of {distance} bytes is not a positive multiple of {ALIGNMENT}"
    if isinstance(array, Memory) and array.address % ALIGNMENT:
        yield f"its address is not a multiple of {ALIGNMENT}"
    if max(box[:-1], default=0) > MAX_BOX:  # Rows are copied in pieces.
        yield f"the box {box} is longer than {MAX_BOX}"
    if max(steps) > MAX_TMA_STEP:
        yield f"its steps, {steps}, are longer than {MAX_TMA_STEP}"
    if box[-1] * itemsize % ALIGNMENT:
        yield f"a row of the box {box} is not a multiple of {ALIGNMENT} bytes"


@rule("tile.describe")
def _describe(op: ir.OpView, decoder: Decoder) -> Evaluate:
    order, box = get_attribute(op, "order"), shape_of(op.result.type.tile_type)
    cut, is_scratch = get_attribute(op, "cut"), not isinstance(op.array, ir.BlockArgument)
    walk = {name: get_attribute(op, name, ()) for name in ("rows", "steps")}

    def evaluate(frame: Frame, view: View) -> Described:
        array = view.array
        sizes, strides = (tuple(n[axis] for axis in order) for n in (array.shape, array.strides))
        if is_scratch:  # It has memory even if it is empty.
            sizes = tuple(max(size, 1) for size in sizes)
        descriptor = Descriptor(array.index, order, array.dtype, sizes, strides, box, **walk)
        if cut is not None:
            descriptor = descriptor.cut(order.index(cut))
        if reason := next(_broken_rules(array, descriptor), None):
            raise Error(f"{array.name} is unfit for TMA: {reason}")
        return Described(array, descriptor)

    return evaluate


@rule("tile.bulk_load")
def bulk_load(op: ir.OpView, decoder: Decoder) -> Evaluate:
    zero = scalar(0, numpy_type(op.result.type))
    return lambda frame, source, *corner: source.access(frame, "read", corner).read(zero)


@rule("tile.bulk_store")
def bulk_store(op: ir.OpView, decoder: Decoder) -> Evaluate:
    def evaluate(frame: Frame, target: Described, elements: Any, *corner: Any) -> None:
        target.access(frame, "write", corner).write(elements)

    return evaluate
