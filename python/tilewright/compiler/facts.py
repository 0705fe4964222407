"""What a variant is specialised on. The facts are coarse, so that variants are few."""

from collections import defaultdict
from collections.abc import Sequence

from tilewright.compiler.signature import Parameter
from tilewright.core.arrays import Array
from tilewright.core.targets import VECTOR_BYTES
from tilewright.ir.tile import ArrayFacts, row_major
from tilewright.ir.types import Extent


def normalize(array: Array) -> Array:
    """The same elements, with the most useful value for each stride that is never stepped along."""
    if not array.size:
        return array.replace(strides=row_major(array.shape))
    if 1 not in array.shape:
        return array
    lanes, strides = _lanes(array), list(array.strides)
    used = [stride for size, stride in zip(array.shape, strides, strict=True) if size > 1]
    is_aligned = all(stride == 1 or stride % lanes == 0 for stride in used)
    has_unit_stride, packed = 1 in used, 1
    for axis, size in reversed(list(enumerate(array.shape))):
        if size == 1 and not has_unit_stride:
            strides[axis], has_unit_stride = 1, True
        elif size == 1:
            strides[axis] = -(-max(packed, 1) // lanes) * lanes if is_aligned else packed
        packed = size * strides[axis]
    return array.replace(strides=tuple(strides))


def gather_facts(
    parameters: Sequence[Parameter], arguments: Sequence[object]
) -> tuple[ArrayFacts | None, ...]:
    """The facts of each argument that is an array. Arrays are normalised already."""
    arrays = {
        index: (argument, parameter.shape or ())
        for index, (parameter, argument) in enumerate(zip(parameters, arguments, strict=True))
        if isinstance(argument, Array)
    }
    # Only along a unit stride does a size decide whether accesses can be wide.
    multiples: dict[Extent, int] = defaultdict(lambda: 1)
    for array, labels in arrays.values():
        for label, size, stride in zip(labels, array.shape, array.strides, strict=True):
            if stride == 1 and size > 1 and size % _lanes(array) == 0:
                multiples[label] = max(multiples[label], _lanes(array))
    facts = {
        index: _facts(array, tuple(multiples[label] for label in labels))
        for index, (array, labels) in arrays.items()
    }
    return tuple(map(facts.get, range(len(arguments))))


def _facts(array: Array, size_multiples: tuple[int, ...]) -> ArrayFacts:
    sizes = tuple(size if size < 2 else None for size in array.shape)
    if not array.size:
        # With no alignment there is no descriptor, which an empty array cannot have.
        return ArrayFacts(offset_bits=32, sizes=sizes, size_multiples=size_multiples)
    lanes, offsets = _lanes(array), array.offsets
    alignments = VECTOR_BYTES, array.dtype.itemsize, 1
    return ArrayFacts(
        alignment=next(bytes for bytes in alignments if array.address % bytes == 0),
        offset_bits=32 if max(-offsets.start, offsets.stop - 1) < 2**31 else 64,
        sizes=sizes,
        size_multiples=size_multiples,
        strides=tuple(_stride_fact(array, axis) for axis in range(len(sizes))),
        stride_multiples=tuple(lanes if s > 0 and s % lanes == 0 else 1 for s in array.strides),
    )


def _stride_fact(array: Array, axis: int) -> int | str | None:
    stride, inner = array.strides[axis], axis + 1
    if stride in (0, 1):
        return stride
    is_packed = inner < len(array.shape) and stride == array.shape[inner] * array.strides[inner]
    return "packed" if is_packed else None


def _lanes(array: Array) -> int:
    return VECTOR_BYTES // array.dtype.itemsize
