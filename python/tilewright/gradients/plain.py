"""The few plain kernels that a backward needs between its own."""

from collections.abc import Callable
from functools import cache
from typing import Any

import tilewright.language as tl
from tilewright.core.dtypes import DType
from tilewright.frontend.notation.source import NotationSource
from tilewright.frontend.notation.syntax import parse
from tilewright.runtime.kernel import Kernel


def clear(array: Any) -> Any:
    _kernel("... -> ...", _clear)(array, out=array)
    return array


def copy(source: Any, target: Any) -> Any:
    _kernel("... -> ...", _copy)(source, out=target)
    return target


def packed(array: Any, dtype: DType | None = None) -> Any:
    """A row-major copy."""
    return _kernel("... -> ...", _copy)(array, out_dtype=dtype)


def add(source: Any, total: Any) -> None:
    _kernel("..., ... -> ...", _accumulate)(total, source, out=total)


def scatter(
    source: Any, totals: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int
) -> None:
    """Add to a window on a vector, in which several elements may have one place."""
    _kernel("[n...], [t] ->", _scatter_add)(source, totals, window=(shape, strides, offset))


@cache
def _kernel(expression: str, body: Callable[..., Any]) -> Kernel:
    return Kernel(NotationSource(parse(expression), body))


def _clear(x: Any) -> Any:
    return tl.zeros((), x.dtype)


def _copy(x: Any) -> Any:
    return x


def _accumulate(x: Any, y: Any) -> Any:
    return x + y


def _scatter_add(x: Any, totals: Any, *, window: tuple[Any, ...]) -> None:
    (shape, strides, place), rest = window, tl.index("n")
    for size, stride in zip(shape[::-1], strides[::-1], strict=True):
        place, rest = place + rest % size * stride, rest // size
    tl.atomic_add(totals[place], x.to(totals.dtype))
