"""The seeds of dropout, in the library of its input."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import tilewright as tw
import tilewright.language as tl
from tilewright.builder.tracing import in_graph
from tilewright.ops._common import Array, pytorch


def seeds(like: Array, shape: Sequence[int] = ()) -> Array:
    if hasattr(like, "new_empty"):  # On the device, so that a CUDA graph draws new ones each time.
        drawn = pytorch().randint(2**62, shape, device=like.device)
        return _agreed(drawn, like.device_mesh) if hasattr(like, "device_mesh") else drawn
    if isinstance(like, tl.tensor) or in_graph() or _is_traced_by_jax(like):
        message = "a traced function cannot draw a seed, since every call would get the same one"
        raise tw.Error(message, remedy="make the seed of ops.dropout an argument")
    return np.random.default_rng().integers(2**62, size=shape)


def _agreed(drawn: Array, mesh: Any) -> Array:
    """The largest that any rank has drawn, so that replicas stay equal."""
    shards = pytorch().distributed.tensor
    each = shards.DTensor.from_local(drawn, mesh, [shards.Partial("max")] * mesh.ndim)
    return each.redistribute(mesh, [shards.Replicate()] * mesh.ndim)


def _is_traced_by_jax(x: Array) -> bool:
    """Under `jit` even a new array is a tracer, while one that the function closes over is not."""
    new = getattr(x, "__array_namespace__", lambda: np)().zeros(()) + 0
    return "Tracer" in repr((type(x), type(new)))
