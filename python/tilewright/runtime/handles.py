"""Names for kernels, which can stand in a graph where an object cannot."""

import itertools
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

KERNELS: WeakValueDictionary[str, Callable[..., Any]] = WeakValueDictionary()

_numbers = itertools.count()


def register(kernel: Callable[..., Any]) -> str:
    KERNELS[handle := f"kernel {next(_numbers)}"] = kernel
    return handle
