"""What a variant is specialised on. The facts are coarse, so that variants are few."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from tilewright.compiler.signature import Parameter
from tilewright.core.arrays import Array, offsets_of
from tilewright.core.indexing import row_major
from tilewright.core.limits import SMALL_INDEX
from tilewright.core.targets import VECTOR_BYTES
from tilewright.ir.tile import ArrayFacts
from tilewright.ir.types import Extent


def normalize(array: Array) -> Array:
    """The same elements, with the most useful value for each stride that is never stepped along."""
    if not array.size:
        return array.replace(strides=row_major(array.shape))
    if 1 not in array.shape:
        return array
    elements, strides = _elements(array), list(array.strides)
    used = [stride for size, stride in zip(array.shape, strides, strict=True) if size > 1]
    is_aligned = all(stride == 1 or stride % elements == 0 for stride in used)
    has_unit_stride, packed = 1 in used, 1
    for axis, size in reversed(list(enumerate(array.shape))):
        if size == 1 and not has_unit_stride:
            strides[axis], has_unit_stride = 1, True
        elif size == 1:
            strides[axis] = -(-max(packed, 1) // elements) * elements if is_aligned else packed
        packed = size * strides[axis]
    return array.replace(strides=tuple(strides))


def gather_facts(
    parameters: Sequence[Parameter], arguments: Sequence[object], wanted: Mapping[str, int] = {}
) -> tuple[ArrayFacts | None, ...]:
    """The facts of each argument that is an array. Arrays are normalised already.

    A size is a fact if it is 0, 1 or the one that is `wanted` for its label.
    """
    arrays = {
        index: (argument, parameter.shape or ())
        for index, (parameter, argument) in enumerate(zip(parameters, arguments, strict=True))
        if isinstance(argument, Array)
    }
    # Only along a unit stride does a size decide whether accesses can be wide.
    multiples: dict[Extent, int] = defaultdict(lambda: 1)
    for array, labels in arrays.values():
        for label, size, stride in zip(labels, array.shape, array.strides, strict=True):
            if stride == 1 and size > 1 and size % _elements(array) == 0:
                multiples[label] = max(multiples[label], _elements(array))
    facts = {
        index: _facts(
            array, tuple(multiples[label] for label in labels), map(wanted.get, map(str, labels))
        )
        for index, (array, labels) in arrays.items()
    }
    return tuple(map(facts.get, range(len(arguments))))


def common_facts(
    first: Sequence[ArrayFacts | None], second: Sequence[ArrayFacts | None]
) -> tuple[ArrayFacts | None, ...]:
    """What holds for the arguments of both of two calls."""

    def common(a: ArrayFacts, b: ArrayFacts) -> ArrayFacts:
        return ArrayFacts(
            alignment=min(a.alignment, b.alignment),
            offset_bits=max(a.offset_bits, b.offset_bits),
            sizes=a.sizes if a.sizes == b.sizes else (),
            size_multiples=tuple(map(min, a.size_multiples, b.size_multiples)),
            strides=tuple(map(lambda x, y: x if x == y else None, a.strides, b.strides)),
            stride_multiples=tuple(map(min, a.stride_multiples, b.stride_multiples)),
        )

    return tuple(a and b and common(a, b) for a, b in zip(first, second, strict=True))


def _facts(
    array: Array, size_multiples: tuple[int, ...], wanted: Iterable[int | None]
) -> ArrayFacts:
    pairs = zip(array.shape, wanted, strict=True)
    sizes = tuple(size if size < 2 or size == exact else None for size, exact in pairs)
    if not array.size:
        # With no alignment there is no descriptor, which an empty array cannot have.
        return ArrayFacts(offset_bits=32, sizes=sizes, size_multiples=size_multiples)
    elements, offsets = _elements(array), array.offsets
    alignments = VECTOR_BYTES, array.dtype.itemsize, 1
    return ArrayFacts(
        alignment=next(bytes for bytes in alignments if array.address % bytes == 0),
        offset_bits=32 if max(-offsets.start, offsets.stop - 1) < 2**31 else 64,
        sizes=sizes,
        size_multiples=size_multiples,
        strides=tuple(_stride_fact(array, axis) for axis in range(len(sizes))),
        stride_multiples=tuple(
            elements if s > 0 and s % elements == 0 else 1 for s in array.strides
        ),
    )


def _stride_fact(array: Array, axis: int) -> int | str | None:
    stride, inner = array.strides[axis], axis + 1
    if stride in (0, 1):
        return stride
    is_packed = inner < len(array.shape) and stride == array.shape[inner] * array.strides[inner]
    return "packed" if is_packed else None


def _elements(array: Array) -> int:
    return VECTOR_BYTES // array.dtype.itemsize


class Strided(Protocol):
    @property
    def address(self) -> int: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...


def false_claim(facts: ArrayFacts, has_small_indices: bool, array: Strided) -> str | None:
    """The first of `facts`, with each tuple filled in but `sizes`, that `array` does not meet."""
    return next(_false_claims(facts, has_small_indices, array), None)


def _false_claims(facts: ArrayFacts, has_small_indices: bool, array: Strided) -> Iterator[str]:
    shape, strides = array.shape, array.strides
    if has_small_indices and max(shape, default=0) > SMALL_INDEX:
        yield f"sizes of at most {SMALL_INDEX}"
    for axis, size in enumerate(shape):
        if facts.sizes and (size < 2 if facts.sizes[axis] is None else size != facts.sizes[axis]):
            exact = "of at least 2" if facts.sizes[axis] is None else facts.sizes[axis]
            yield f"size {exact} along axis {axis}"
        if size % facts.size_multiples[axis]:
            yield f"a multiple of {facts.size_multiples[axis]} elements along axis {axis}"
    if 0 in shape:
        return
    if array.address % facts.alignment:
        yield f"an alignment of {facts.alignment} bytes"
    offsets = offsets_of(shape, strides)
    if max(-offsets.start, offsets.stop) > 2 ** (facts.offset_bits - 1):
        yield f"offsets of {facts.offset_bits} bits"

    def assumed(axis: int) -> int:
        if (claimed := facts.strides[axis]) == "packed":
            return shape[axis + 1] * assumed(axis + 1)
        return claimed if isinstance(claimed, int) else strides[axis]

    # Nothing is ever multiplied by the stride of an axis of size 1, so any claim will do.
    for axis in (axis for axis, size in enumerate(shape) if size > 1):
        if strides[axis] != assumed(axis):
            yield f"stride {facts.strides[axis]} along axis {axis}"
        multiple = facts.stride_multiples[axis]
        if multiple > 1 and (strides[axis] <= 0 or strides[axis] % multiple):
            yield f"a stride that is a positive multiple of {multiple} along axis {axis}"
