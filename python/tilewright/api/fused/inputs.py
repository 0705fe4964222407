"""The real arrays behind a graph's arguments, which Python may change while it is traced."""

import copy
import ctypes
import sys
from types import FrameType
from typing import Any

import numpy as np

from tilewright.api.fused.foreign import package_of
from tilewright.builder import Value
from tilewright.core.errors import Error
from tilewright.core.mlir import ir
from tilewright.runtime.frameworks import pytorch
from tilewright.runtime.libraries import is_array, layout_of


class Input:
    def __init__(self, array: Any, argument: ir.Value, *, may_change: bool) -> None:
        self.array, self.argument = array, argument
        self.is_written = False
        """Whether the graph writes it."""
        is_copied = may_change and (isinstance(array, np.ndarray) or is_unwatched(array))
        self._copy = array.copy(order="K") if is_copied else None
        self._version = _version_of(array)

    def has_changed(self) -> bool:
        if self._copy is None:
            return _version_of(self.array) != self._version
        return bool(self._copy.tobytes() != self.array.tobytes())

    def keep_old_contents(self) -> None:
        """Let the graph read what the array held when it was captured."""
        if pytorch.is_tensor(self.array) and not self.has_changed():
            self._copy = copy.deepcopy(self.array.detach())
        if self.is_written or self._copy is None or layout_of(self._copy) != layout_of(self.array):
            message = "the function changes a captured array at once, after a traced use of it"
            raise Error(message, remedy="pass that array to the function as an argument")
        self.array, self._copy = self._copy, None
        self._version = _version_of(self.array)


def is_unwatched(value: Any) -> bool:
    """Whether `value` is an array that can change, and no `Dependency` would tell. CuPy's is."""
    is_known = isinstance(value, np.ndarray) or pytorch.is_tensor(value)
    return (
        is_array(value)
        and not is_known
        and all(hasattr(value, name) for name in ("__iadd__", "copy", "tobytes"))
    )


def rebind_locals(array: object, value: Value, outermost: FrameType) -> None:
    """In the frames inside `outermost`, make each variable that holds `array` hold `value`."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not outermost:
        variables = {} if package_of(frame) == "tilewright" else frame.f_locals
        if names := [name for name, held in variables.items() if held is array]:
            variables.update(dict.fromkeys(names, value))
            if sys.version_info < (3, 13):  # Until then, `f_locals` is a copy.
                ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)
        frame = frame.f_back


def _version_of(array: Any) -> int | None:
    return int(array._version) if pytorch.is_tensor(array) and not array.is_inference() else None
