"""What a variant takes for granted, as C statements that return an error unless it is so."""

from collections.abc import Collection, Iterator
from itertools import combinations

from tilewright.backends.cuda.export.syntax import require
from tilewright.compiler.kernels import Inlined
from tilewright.compiler.signature import Signature
from tilewright.compiler.variants import Variant
from tilewright.core.limits import SMALL_INDEX
from tilewright.ir.tile import ArrayFacts


def label_values(signature: Signature) -> dict[int | str, str]:
    """An expression for each size label and each integer scalar."""
    return {label: value for label, value, _ in reversed(list(_extents(signature)))}


def conditions(
    variant: Variant, kernel: Inlined, shared: Collection[tuple[int, int]]
) -> Iterator[str]:
    """`kernel` has the arguments apart, and `shared` the pairs that `variant` takes for one."""
    signature, specialization = variant.kernel.signature, variant.specialization
    labels = label_values(signature)
    for extent, value, what in _extents(signature):
        if isinstance(extent, int):
            yield require(f"{value} == {extent}", f"{what} must have size {extent}")
        elif labels[extent] != value:
            yield require(f"{value} == {labels[extent]}", f"{what} must have size '{extent}'")
    yield from _overlap(kernel, shared)
    for index, facts in enumerate(specialization.facts):
        if facts is not None:
            yield from _facts(f"call.a{index}", facts, specialization.small_indices)


def _extents(signature: Signature) -> Iterator[tuple[int | str, str, str]]:
    for index, parameter in enumerate(signature.parameters):
        for axis, extent in enumerate(parameter.shape or ()):
            yield extent, f"call.a{index}.shape[{axis}]", f"axis {axis} of '{parameter.name}'"
    for index, parameter in enumerate(signature.parameters):
        if parameter.shape is None and parameter.dtype.is_integer:
            yield parameter.name, f"(int64_t)call.a{index}", f"'{parameter.name}'"


def _overlap(kernel: Inlined, shared: Collection[tuple[int, int]]) -> Iterator[str]:
    names = [f"'{parameter.name}'" for parameter in kernel.signature.parameters]
    homes = {second: first for first, second in shared}
    for first, second in combinations(sorted(kernel.read | kernel.written), 2):
        arrays, both = f"&call.a{first}, &call.a{second}", f"{names[first]} and {names[second]}"
        if homes.get(first, first) == homes.get(second, second):
            yield require(f"are_same({arrays})", f"{both} must be one array")
        elif {first, second} & kernel.written:
            yield require(f"are_apart({arrays})", f"{both} must not overlap")


def _facts(array: str, facts: ArrayFacts, has_small_indices: bool) -> Iterator[str]:
    if facts.alignment > 1:
        yield f"EXPECT((uintptr_t){array}.data % {facts.alignment} == 0);"
    if facts.offset_bits == 32:
        yield f"EXPECT({array}.low > INT32_MIN && {array}.high <= INT32_MAX);"
    for axis, exact in reversed(list(enumerate(facts.sizes))):
        size, stride = f"{array}.shape[{axis}]", f"{array}.strides[{axis}]"
        most = SMALL_INDEX if has_small_indices else "INT64_MAX"
        claims = [f"within({size}, 2, {most})" if exact is None else f"{size} == {exact}"]
        if facts.size_multiples[axis] > 1:
            claims.append(f"{size} % {facts.size_multiples[axis]} == 0")
        if facts.strides:
            is_last = axis + 1 == len(facts.sizes)
            packed = "1" if is_last else f"{array}.shape[{axis + 1}] * {array}.strides[{axis + 1}]"
            claimed, multiple = facts.strides[axis], facts.stride_multiples[axis]
            claimed = packed if claimed == "packed" else claimed
            if exact == 1:  # Nothing steps along this axis, so its stride can be what suits.
                suitable = f"round_up({packed}, {multiple})" if claimed is None else claimed
                yield f"{stride} = {suitable};"
            elif claimed is not None:
                claims.append(f"{stride} == {claimed}")
            if multiple > 1:
                claims.append(f"{stride} > 0 && {stride} % {multiple} == 0")
        yield from (f"EXPECT({claim});" for claim in claims)
