"""What the runtime owes to JAX's arrays. This module never imports JAX, and only finds it."""

import sys
from typing import Any

from tilewright.core.errors import Error
from tilewright.core.sources import ArraySpec


def is_array(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("jax"), "Array", ()))


def wait_for(array: Any) -> None:
    """Return once its memory holds its elements."""
    if isinstance(array, sys.modules["jax"].core.Tracer):
        remedy = "call it outside jax.jit, jax.grad and jax.vmap"
        raise Error("a kernel cannot take a traced JAX array", remedy=remedy)
    array.block_until_ready()


def empty(spec: ArraySpec, device: Any) -> Any:
    """A new array, which a kernel may fill while nothing else has seen it."""
    jax = sys.modules["jax"]
    # By default JAX would give 32 bits for 64, and a tracer under `jax.jit`.
    enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64
    committed = None if device == jax.devices()[0] else device
    with enable_x64(True), jax.ensure_compile_time_eval(), jax.default_device(device):
        return jax.numpy.empty(spec.shape, spec.dtype.numpy, device=committed)
