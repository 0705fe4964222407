"""What the runtime owes to JAX's arrays. This module never imports JAX, and only finds it."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tilewright.core.arrays import Array
from tilewright.core.errors import Error
from tilewright.core.sources import ArraySpec
from tilewright.runtime import protocols
from tilewright.runtime.frameworks.base import Framework
from tilewright.runtime.passed import Passed

OLDEST = 0, 10
"""For traced arrays."""


class Jax(Framework):
    """Its arrays name no stream, so the host waits for them. They never change."""

    for_read_only = "take the result as a new array, or pass a kernel jax.new_ref(array)"

    def owns(self, value: object) -> bool:
        jax = sys.modules.get("jax")
        return isinstance(value, (getattr(jax, "Array", ()), getattr(jax, "Ref", ())))

    def intercept(self, kernel: Any, passed: Passed) -> Any:
        if not any(self.owns(value) and self.is_abstract(value) for value in passed.values):
            return NotImplemented
        return _glue().call_kernel(kernel, passed)

    def is_abstract(self, value: Any) -> bool:
        jax = sys.modules["jax"]
        if isinstance(value, jax.core.Tracer) or not isinstance(value, jax.Array):
            return True
        return len(value.sharding.device_set) > 1

    def run_program(self, program: Any, inputs: Sequence[Any], refusal: Error | None) -> Any:
        return _glue().call_program(program, inputs, refusal)

    def read(self, value: Any) -> Any:
        return value

    def export(self, value: Any, stream: int) -> Array:
        if self.is_abstract(value):
            remedy = "pass tw.spec(x.shape, x.dtype) in its place"
            raise Error("this cannot take a traced or a sharded JAX array", remedy=remedy)
        try:
            value.block_until_ready()
        except RuntimeError as error:
            raise protocols.unreadable(value, error) from error
        # JAX cannot donate an array while a capsule of it lives. The array holds the memory anyway.
        return protocols.export(value, None).replace(read_only=True, export=None)

    def allocator(self, spec: ArraySpec, like: Array) -> Callable[[], Any]:
        empty = partial(_empty, spec, *like.owner.devices())
        return partial(self._allocate, "jax", empty, spec, like.device)


def _glue() -> Any:
    if (jax := sys.modules["jax"]).__version_info__ < OLDEST:
        remedy = "use {}.{} or later".format(*OLDEST)
        raise Error(f"JAX {jax.__version__} is too old to trace a kernel", remedy=remedy)
    from tilewright.jax import calls

    return calls


def _empty(spec: ArraySpec, device: Any) -> Any:
    """A new array, which a kernel may fill while nothing else has seen it."""
    jax = sys.modules["jax"]
    # By default JAX would give 32 bits for 64, and a tracer under `jax.jit`.
    enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64
    committed = None if device == jax.devices()[0] else device
    with enable_x64(True), jax.ensure_compile_time_eval(), jax.default_device(device):
        return jax.numpy.empty(spec.shape, spec.dtype.numpy, device=committed)
