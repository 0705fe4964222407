"""What the runtime asks of an array library."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tilewright.compiler.invocations import Pool
from tilewright.core.arrays import Array
from tilewright.core.errors import Error
from tilewright.core.sources import ArraySpec
from tilewright.runtime import protocols
from tilewright.runtime.passed import Passed

_PASS_THE_OUTPUT = "pass the output yourself"


class Framework:
    """As it is, it serves NumPy and any library that has DLPack or the CUDA array interface.

    A subclass finds its library if the user has imported it, and never imports it.
    """

    leads_the_stream = False
    """Whether a launch goes on the stream of its arrays, whatever the others are on."""

    for_read_only = "pass a writable array, or use a kernel that returns a new one"
    """The remedy where a kernel writes one of its arrays that cannot change."""

    def owns(self, value: object) -> bool:
        return True

    def intercept(self, kernel: Any, passed: Passed) -> Any:
        """Make a call that cannot simply be launched, as in a trace. Or give `NotImplemented`."""
        return NotImplemented

    def is_abstract(self, value: Any) -> bool:
        """Whether one of its arrays has no memory to launch on, as under a transform."""
        return False

    def run_program(self, program: Any, inputs: Sequence[Any], refusal: Error | None) -> list[Any]:
        """Run a fused program, some of whose inputs are abstract. `refusal` is of its gradient."""
        raise NotImplementedError

    def read(self, value: Any) -> Any:
        """An `Array`, or else `value`: it is no array, or it is for `export`."""
        return protocols.read(value)

    def export(self, value: Any, stream: int) -> Array:
        """An array that is read only once the stream of the launch is known."""
        return protocols.export(value, stream)

    def allocator(self, spec: ArraySpec, like: Array) -> Callable[[], Any]:
        """Makes arrays on the device of `like`, for the launcher to read."""
        if like.device is None:
            return partial(np.empty, spec.shape, spec.dtype.numpy)
        names = [kind.__module__.partition(".")[0] for kind in type(like.owner).__mro__]
        for name in names:
            if hasattr(sys.modules.get(name), "empty"):
                empty = partial(sys.modules[name].empty, spec.shape, spec.dtype.numpy)
                return partial(self._allocate, name, empty, spec, like.device)
        raise Error(f"cannot allocate a result with {names[0]}", remedy=_PASS_THE_OUTPUT)

    def pool(self, like: Array) -> Pool | None:
        """For scratch memory on the device of `like`. With none, it comes from the driver."""
        return None

    def mark_written(self, values: Sequence[Any]) -> None:
        """Note that a kernel has written these, or those of them that are this library's."""

    def _allocate(
        self, library: str, empty: Callable[[], Any], spec: ArraySpec, device: int | None
    ) -> Any:
        if not isinstance(array := self.read(empty()), Array):
            array = self.export(array, 0)
        if array.device != device:
            message = f"{library} allocates on {array.place}, and the arguments are not there"
            raise Error(message, remedy="make their device current")
        if array.dtype != spec.dtype:
            raise Error(f"{library} cannot allocate {spec.dtype}", remedy=_PASS_THE_OUTPUT)
        is_readable = protocols.has_exchange_api(array.owner)
        return array.owner if is_readable else array.replace(read_only=False)
