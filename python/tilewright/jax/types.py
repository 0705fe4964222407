"""JAX's types for a script's buffers.

Unless `jax_enable_x64` is set, JAX has no 64-bit types, while an index in a kernel always has one.
So such an array travels as pairs of words, along one more axis.
"""

from typing import Any

import jax
import numpy as np

from tilewright.core.errors import Error
from tilewright.core.sources import ArraySpec


def is_paired(spec: ArraySpec) -> bool:
    return spec.dtype.bits == 64 and not jax.config.jax_enable_x64


def struct_of(spec: ArraySpec) -> Any:
    if is_paired(spec):
        return jax.ShapeDtypeStruct((*spec.shape, 2), np.uint32)
    return jax.ShapeDtypeStruct(spec.shape, spec.dtype.numpy)


def viewed(array: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    """The same bytes, on the host."""
    return np.ascontiguousarray(array).reshape(-1).view(dtype).reshape(shape)


def entered(array: Any, spec: ArraySpec) -> Any:
    if not is_paired(spec):
        return array if isinstance(array, jax.Array) else jax.numpy.asarray(array)
    if isinstance(array, jax.core.Tracer):
        return jax.lax.bitcast_convert_type(array, np.uint32)
    return jax.numpy.asarray(viewed(array, (*spec.shape, 2), np.uint32))


def left(array: Any, spec: ArraySpec) -> Any:
    """As the user sees it. Like any of JAX's, an integer has then 32 bits."""
    if not is_paired(spec):
        return array
    check_can_leave(spec)
    return jax.lax.bitcast_convert_type(array[..., 0], np.dtype(f"{spec.dtype.kind}32"))


def check_can_leave(spec: ArraySpec) -> None:
    if is_paired(spec) and spec.dtype.is_float:
        remedy = "cast it to f32, or set jax.config.update('jax_enable_x64', True)"
        raise Error("this call gives or saves an array of f64, which JAX lacks", remedy=remedy)
