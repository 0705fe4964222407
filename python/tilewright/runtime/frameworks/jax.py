"""What the runtime owes to JAX's arrays. This module never imports JAX, and only finds it."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from tilewright.core.arrays import Array
from tilewright.core.errors import Error
from tilewright.core.sources import ArraySpec
from tilewright.runtime import protocols
from tilewright.runtime.frameworks.base import Framework


class Jax(Framework):
    """Its arrays name no stream, so the host waits for them. They never change."""

    def owns(self, value: object) -> bool:
        return isinstance(value, getattr(sys.modules.get("jax"), "Array", ()))

    def read(self, value: Any) -> Any:
        return value

    def export(self, value: Any, stream: int) -> Array:
        if isinstance(value, sys.modules["jax"].core.Tracer):
            remedy = "call it outside jax.jit, jax.grad and jax.vmap"
            raise Error("a kernel cannot take a traced JAX array", remedy=remedy)
        try:
            value.block_until_ready()
        except RuntimeError as error:
            raise protocols.unreadable(value, error) from error
        # JAX cannot donate an array while a capsule of it lives. The array holds the memory anyway.
        return protocols.export(value, None).replace(read_only=True, export=None)

    def allocator(self, spec: ArraySpec, like: Array) -> Callable[[], Any]:
        empty = partial(_empty, spec, *like.owner.devices())
        return partial(self._allocate, "jax", empty, spec, like.device)


def _empty(spec: ArraySpec, device: Any) -> Any:
    """A new array, which a kernel may fill while nothing else has seen it."""
    jax = sys.modules["jax"]
    # By default JAX would give 32 bits for 64, and a tracer under `jax.jit`.
    enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64
    committed = None if device == jax.devices()[0] else device
    with enable_x64(True), jax.ensure_compile_time_eval(), jax.default_device(device):
        return jax.numpy.empty(spec.shape, spec.dtype.numpy, device=committed)
