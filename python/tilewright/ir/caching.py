"""Caches with types and attributes as keys. An entry keeps its context alive, so all are listed."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, TypeVar

from tilewright.core.mlir import ir

MAX_ENTRIES = 4096

_Answer = TypeVar("_Answer")

_clearers: list[Callable[[], None]] = []


def by_type(function: Callable[[Any], _Answer]) -> Callable[[Any], _Answer]:
    """For a question about a type, whose answer holds no MLIR object."""
    cached = lru_cache(MAX_ENTRIES)(function)
    _clearers.append(cached.cache_clear)
    return cached


def remembered(check: Callable[[Any], None]) -> Callable[[Any], None]:
    """For a slow verifier that sees only types and attributes. MLIR runs it after every pass."""
    passed: set[tuple[object, ...]] = set()
    _clearers.append(passed.clear)

    @wraps(check)
    def check_once(op: ir.OpView) -> None:
        operands = tuple(operand.type for operand in op.operands)
        key = type(op), operands, tuple(op.results.types), *op.attributes.items()
        if key not in passed:
            check(op)
            if len(passed) >= MAX_ENTRIES:
                passed.clear()
            passed.add(key)

    return check_once


def forget() -> None:
    for clear in _clearers:
        clear()
