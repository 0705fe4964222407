"""What a program knows about itself, its loops, and ways to debug it."""

from typing import Any, TypeVar

import tilewright.builder as build
from tilewright.builder import Range, Value, as_value
from tilewright.builder.arranging import as_integer
from tilewright.builder.values import SizeLike, ValueLike
from tilewright.core.errors import Error
from tilewright.language._elementwise import minimum

Anything = TypeVar("Anything")


class constexpr:  # noqa: N801
    """As an annotation, marks a compile-time argument. `constexpr(x)` is just `x`."""

    def __new__(cls, value: Any) -> Any:
        return value


def _along(values: Any, axis: int, default: int) -> Value:
    rank = max(len(values), 3)
    if not 0 <= (position := as_integer(axis, "a grid's axis")) < rank:
        raise Error(f"a grid's axis must be from 0 to {rank - 1}, not {position}")
    return as_value(values[position] if position < len(values) else default)


def program_id(axis: int = 0) -> Value:
    """This program's position along an axis of its grid. Past the grid's last axis it is 0."""
    return _along(build.current().program[0], axis, 0)


def num_programs(axis: int = 0) -> Value:
    """The size of the grid along an axis. Past its last axis it is 1."""
    return _along(build.current().program[1], axis, 1)


def swizzle2d(
    i: ValueLike, j: ValueLike, size_i: ValueLike, size_j: ValueLike, size_g: ValueLike
) -> tuple[Value, Value]:
    """Where the row-major position `(i, j)` goes if bands of `size_g` rows run by columns."""
    band, place = divmod(as_value(i) * size_j + j, as_value(size_g) * size_j)
    column, row = divmod(place, minimum(size_i - band * size_g, size_g))
    return band * size_g + row, column


def _bounds(first: SizeLike, second: SizeLike | None, step: SizeLike | None) -> tuple[Any, ...]:
    return (*((0, first) if second is None else (first, second)), 1 if step is None else step)


def range(
    arg1: SizeLike, arg2: SizeLike | None = None, step: SizeLike | None = None, **hints: Any
) -> Range:
    """Python's `range`, as a run-time loop. Triton's scheduling hints are accepted and unused."""
    if unknown := hints.keys() - _LOOP_HINTS:
        raise Error(f"tl.range has no parameter '{min(unknown)}'")
    return Range(*_bounds(arg1, arg2, step))


_LOOP_HINTS = {
    "disable_licm",
    "disallow_acc_multi_buffer",
    "flatten",
    "loop_unroll_factor",
    "num_stages",
    "warp_specialize",
}


def static_range(arg1: int, arg2: int | None = None, step: int | None = None) -> Range:
    """Python's `range`, as an unrolled loop."""
    bounds = (as_integer(n, "a bound of static_range") for n in _bounds(arg1, arg2, step))
    start, stop, stride = bounds
    return Range(start, stop, stride, unrolled=True)


def multiple_of(input: Anything, values: object) -> Anything:
    """One of Triton's hints. The compiler works such facts out itself, so this gives `input`."""
    return input


max_contiguous = max_constancy = multiple_of


def assume(cond: ValueLike) -> None:
    """One of Triton's hints. Nothing relies on it, so a wrong one cannot change a result."""


def static_assert(cond: object, msg: str = "") -> None:
    """Refuse the kernel unless `cond` holds. A condition on sizes is checked before the launch."""
    message = str(msg) or "static assertion failed"
    test = build.truth(cond)
    if not isinstance(test, bool) and not build.current().hoist(test.handle):
        raise Error("static_assert needs a condition on constants or sizes", remedy="use `assert`")
    build.require(test, message, at_launch=True)


def static_print(*values: object, **options: Any) -> None:
    """Print now, while the kernel is built. A tile shows its type and shape."""
    print(*values, **options)


def device_assert(cond: ValueLike, msg: str = "", mask: ValueLike | None = None) -> None:
    """Stop the kernel unless `cond` holds in every data element that `mask` selects."""
    holds = cond if mask is None else build.where(mask, build.cast(cond, "bool"), True)
    build.require(holds, str(msg) or "assertion failed")


def device_print(prefix: str, *args: ValueLike) -> None:
    """Print `prefix` and then the values, from each program as it runs."""
    if not isinstance(prefix, str):
        raise Error(f"device_print takes a string first, not {prefix!r}")
    build.print_values(prefix, *args)
