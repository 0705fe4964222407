"""What a decorator makes of a function keeps the function's name, and is pickled by it."""

import sys
from functools import reduce
from typing import TypeVar

from tilewright.core.errors import Error
from tilewright.core.reporting import for_the_user

_Made = TypeVar("_Made")


def named_after(made: _Made, function: object) -> _Made:
    """Unlike `functools.wraps`, this claims no signature: a kernel's is not that of its body."""
    for name in ("__name__", "__qualname__", "__module__", "__doc__"):
        if hasattr(function, name):
            setattr(made, name, getattr(function, name))
    return made


def pickled_name(made: object) -> str:
    """The result of `__reduce__`: the name under which the module of `made` has it."""
    name: str = getattr(made, "__qualname__", "")
    module: object = sys.modules.get(made.__module__)
    if reduce(lambda holder, part: getattr(holder, part, None), name.split("."), module) is made:
        return name
    reason = f"it is not what `{made.__module__}.{name}` names" if name else "it has no name"
    with for_the_user():
        raise Error(
            f"cannot pickle {made!r}: {reason}",
            remedy="define it with a decorator at the top of a module, or make it after loading",
        )
