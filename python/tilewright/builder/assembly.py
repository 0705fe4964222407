"""Inline assembly. A mistake in its constraints would crash LLVM, so they are checked here."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from tilewright.builder.arranging import as_integer
from tilewright.builder.shapes import broadcast_sizes, broadcast_to, strong
from tilewright.builder.tracing import current
from tilewright.builder.values import Sizes, Value, as_value, define, partial_sizes_of, type_of
from tilewright.core import dtypes
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.core.references import register_reference
from tilewright.ir import tile

MAX_PACK = 64

_LETTERS = {8: "hcr", 16: "hc", 32: "rf", 64: "ld"}
"""The constraints that can hold a register of each width."""


def inline_assembly(
    assembly: str,
    constraints: str,
    operands: Sequence[object],
    results: Sequence[tuple[Sizes | None, DType]],
    pack: int,
    reference: Callable[..., Any] | None,
) -> list[Value]:
    """Each result has a dtype, and maybe a shape. All the values broadcast to one shape."""
    if not isinstance(assembly, str) or not isinstance(constraints, str):
        raise Error("the assembly and its constraints must be strings")
    if (pack := as_integer(pack, "pack")) not in (2**n for n in range(MAX_PACK.bit_length())):
        raise Error(f"pack must be a power of two up to {MAX_PACK}, not {pack}")
    if not results:
        raise Error("inline assembly needs at least one result")
    if reference is not None and not callable(reference):
        raise Error(f"the reference must be a function, not {reference!r}")
    values = [strong(as_value(operand)) for operand in operands]
    shapes = [shape for shape, _ in results if shape is not None]
    sizes = shapes[0] if shapes else broadcast_sizes(*(value.sizes for value in values))
    if any(shape != sizes for shape in shapes):
        raise Error(f"the results must have one shape, not {[list(shape) for shape in shapes]}")
    inputs, outputs = tuple(value.dtype for value in values), [dtype for _, dtype in results]
    constraints = "".join(constraints.split())
    _check(assembly, constraints, _registers(outputs, pack), _registers(inputs, pack))
    op = current().emit(
        tile.InlineAsmOp,
        [type_of(dtype, sizes) for dtype in outputs],
        [broadcast_to(value, sizes).handle for value in values],
        assembly=assembly,
        constraints=constraints,
        pack=pack,
        reference=reference and register_reference(_with_signs(reference, inputs)),
    )
    pairs = zip(op.results, outputs, strict=True)
    return [define(result, dtype, sizes, partial_sizes_of(values)) for result, dtype in pairs]


def _registers(kinds: Sequence[DType], pack: int) -> list[int]:
    """The width of each register. Narrow elements share registers of up to 32 bits."""
    if dtypes.bool_ in kinds:
        raise Error("inline assembly cannot take or give bools", remedy="cast them to tl.int32")
    widths = [max(min(dtype.bits * pack, 32), dtype.bits) for dtype in kinds]
    return [
        w for w, dtype in zip(widths, kinds, strict=True) for _ in range(dtype.bits * pack // w)
    ]


def _check(assembly: str, constraints: str, outputs: list[int], inputs: list[int]) -> None:
    entries = constraints.removesuffix(",~{memory}").split(",")
    wanted = [f"={_LETTERS[w][0]}" for w in outputs] + [_LETTERS[w][0] for w in inputs]
    remedy = f'these operands and results take, for example, "{",".join(wanted)}"'
    if len(entries) != len(wanted):
        message = (
            f"there are {len(entries)} constraints, but the results take {len(outputs)} "
            f"registers and the operands {len(inputs)}"
        )
        raise Error(message, remedy=remedy)
    for place, (entry, width) in enumerate(zip(entries, outputs + inputs, strict=True)):
        if place < len(outputs):
            pattern = f"=&?[{_LETTERS[width]}]"
        else:
            tied = (
                str(n) for n, w in enumerate(outputs) if w == width and entries.count(str(n)) < 2
            )
            pattern = "|".join((f"[{_LETTERS[width]}]", *tied))
        if not re.fullmatch(pattern, entry):
            role = "result" if place < len(outputs) else "operand"
            message = f"the constraint {entry!r} does not fit ${place}, a {width}-bit {role}"
            raise Error(message, remedy=remedy)
    for mention in re.finditer(r"\$(?:\$|\{:uid\}|(\d{1,9})|\{(\d{1,9})\}|())", assembly):
        number = mention[1] or mention[2]
        if mention[3] is not None or (number and int(number) >= len(entries)):
            message = f"the assembly uses {mention[0]}, but has only $0 to ${len(entries) - 1}"
            raise Error(message, remedy="write $$ for a plain $")
    if not assembly.isascii() or "\0" in assembly:
        raise Error("the assembly must be ASCII text")


@cache
def _with_signs(reference: Callable[..., Any], kinds: tuple[DType, ...]) -> Callable[..., Any]:
    """The IR's integers have no sign, so the interpreter passes them all as signed."""
    if all(dtype.kind != "uint" for dtype in kinds):
        return reference
    return lambda *arrays: reference(*(x.view(t.numpy) for x, t in zip(arrays, kinds, strict=True)))
