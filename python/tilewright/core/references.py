"""The Python functions that stand in for inline assembly in the interpreter.

The IR holds only a name, so that it can be printed and parsed.
"""

from collections.abc import Callable
from typing import Any

_references: dict[str, Callable[..., Any]] = {}


def register_reference(function: Callable[..., Any]) -> str:
    """The name by which `find_reference` gives `function`, in this process."""
    stem = name = getattr(function, "__qualname__", type(function).__qualname__)
    while _references.setdefault(name, function) is not function:
        name = f"{stem}.{len(_references)}"
    return name


def find_reference(name: str) -> Callable[..., Any] | None:
    return _references.get(name)
