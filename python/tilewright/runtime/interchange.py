"""Reading the arrays of any library, and making new ones."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tilewright.core.arrays import Array
from tilewright.core.sources import ArraySpec
from tilewright.runtime import protocols
from tilewright.runtime.frameworks import pytorch
from tilewright.runtime.frameworks.base import Framework
from tilewright.runtime.frameworks.jax import Jax
from tilewright.runtime.frameworks.pytorch import PyTorch
from tilewright.runtime.frameworks.stand_ins import StandIns

FRAMEWORKS = StandIns(), PyTorch(), Jax(), Framework()
"""The last takes whatever the others do not."""


def framework_of(value: object) -> Framework:
    return next(framework for framework in FRAMEWORKS if framework.owns(value))


def is_abstract(value: object) -> bool:
    return framework_of(value).is_abstract(value)


def may_want_gradient(value: object) -> bool:
    """A transform that is further out may want one, and nothing tells."""
    return pytorch.wants_gradient(value) or is_abstract(value)


def read_arrays(values: Sequence[Any]) -> tuple[list[Any], int]:
    """`values` with an `Array` for each array, and the stream on which to launch.

    That is PyTorch's current stream, or else the first that an array names, or else the default.
    """
    read = [v if isinstance(v, Array | int | float) else framework_of(v).read(v) for v in values]
    named = [v for v in read if isinstance(v, Array) and v.stream is not None]
    stream = max(named, key=_claim_to_the_stream).stream or 0 if named else 0
    return [
        framework_of(v).export(v, stream) if protocols.has_dlpack(v) else v for v in read
    ], stream


def read_array(value: object) -> Array:
    array: Array = read_arrays([value])[0][0]
    return array


def allocator(spec: ArraySpec, like: Array | None) -> Callable[[], Any]:
    """Makes arrays in the library and on the device of `like`, for the launcher to read."""
    if like is None:
        return partial(np.empty, spec.shape, spec.dtype.numpy)
    return framework_of(like.owner).allocator(spec, like)


def mark_written(values: Sequence[Any]) -> None:
    for framework in FRAMEWORKS:
        framework.mark_written(values)


def _claim_to_the_stream(array: Array) -> tuple[bool, ...]:
    leads = framework_of(array.owner).leads_the_stream
    return leads, protocols.has_exchange_api(array.owner), bool(array.stream)
