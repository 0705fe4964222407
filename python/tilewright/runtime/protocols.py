"""Reading arrays through NumPy, DLPack and the CUDA array interface, and making new ones."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tilewright.backends.cuda import _launcher, driver
from tilewright.compiler.invocations import Pool
from tilewright.core.arrays import DLPACK_DTYPES, Array, MetaSpec
from tilewright.core.dtypes import BY_NAME, DType, as_dtype, uint8
from tilewright.core.errors import Error
from tilewright.core.indexing import row_major
from tilewright.core.sources import ArraySpec
from tilewright.runtime.frameworks import jax, pytorch

_HOST_MEMORY, _DEVICE_MEMORY = (1, 3), (2, 13)
"""DLPack's device types: plain and pinned memory; plain and managed memory."""

_DTYPES = {code: dtype for dtype, code in DLPACK_DTYPES.items()}
_PASS_THE_OUTPUT = "pass the output yourself"


def read_arrays(values: Sequence[Any]) -> tuple[list[Any], int]:
    """`values` with an `Array` for each array, and the stream on which to launch.

    That is PyTorch's current stream, or else the first that an array names, or else the default.
    """
    described = [_read(value) for value in values]
    named = [v for v in described if isinstance(v, Array) and v.stream is not None]
    stream = max(named, key=_claim_to_the_stream).stream or 0 if named else 0
    return [_export(v, stream) if _has(v, "__dlpack__") else v for v in described], stream


def read_array(value: object) -> Array:
    array: Array = read_arrays([value])[0][0]
    return array


def without_meta_tensors(values: Sequence[Any]) -> list[Any] | None:
    """`values` with a spec for each meta tensor, if they have both those and other arrays."""
    others = [value for value in values if not pytorch.is_meta(value)]
    if len(others) == len(values) or not any(map(_is_array, others)):
        return None
    return [
        MetaSpec.of(tuple(map(int, v.shape)), as_dtype(v.dtype)) if pytorch.is_meta(v) else v
        for v in values
    ]


def has_exchange_api(value: object) -> bool:
    """Whether the native launcher can read `value` by itself."""
    return _has(value, "__dlpack_c_exchange_api__")


def allocator(spec: ArraySpec, like: Array | None) -> Callable[[], Any]:
    """Makes arrays in the library and on the device of `like`, for the launcher to read."""
    if like is not None and pytorch.is_tensor(like.owner):
        return pytorch.allocator(spec, like.owner)
    if like is None or (like.device is None and not jax.is_array(like.owner)):
        return partial(np.empty, spec.shape, spec.dtype.numpy)
    device, (library, empty) = like.device, _empty_like(spec, like.owner)

    def allocate() -> Any:
        array = read_array(empty())
        if array.device != device:
            message = f"{library} allocates on {array.place}, and the arguments are not there"
            raise Error(message, remedy="make their device current")
        if array.dtype != spec.dtype:
            raise Error(f"{library} cannot allocate {spec.dtype}", remedy=_PASS_THE_OUTPUT)
        return array.owner if has_exchange_api(array.owner) else array.replace(read_only=False)

    return allocate


def pool(like: Array | None) -> Pool | None:
    if like is None or not pytorch.is_tensor(like.owner):
        return None
    return Pool(
        lambda size: allocator(ArraySpec((size,), uint8), like), pytorch.memory_errors()[-1]
    )


def _empty_like(spec: ArraySpec, like: Any) -> tuple[str, Callable[[], Any]]:
    """The name of an array's library, and a function that allocates with it."""
    if jax.is_array(like):
        return "jax", partial(jax.empty, spec, *like.devices())
    names = [kind.__module__.partition(".")[0] for kind in type(like).__mro__]
    for name in names:
        if hasattr(sys.modules.get(name), "empty"):
            return name, partial(sys.modules[name].empty, spec.shape, spec.dtype.numpy)
    raise Error(f"cannot allocate a result with {names[0]}", remedy=_PASS_THE_OUTPUT)


def _claim_to_the_stream(array: Array) -> tuple[bool, ...]:
    return pytorch.is_tensor(array.owner), has_exchange_api(array.owner), bool(array.stream)


def _is_array(value: object) -> bool:
    has_protocol = _has(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")
    return has_protocol or isinstance(value, Array)


def _has(value: object, protocol: str) -> bool:
    return hasattr(type(value), protocol)


def _read(value: Any) -> Any:
    """An `Array`, unless `value` is no array, or must first be told the stream of the launch."""
    if isinstance(value, Array | int | float) or jax.is_array(value):
        return value
    if isinstance(value, np.ndarray):
        _refuse_mask(getattr(value, "mask", None))
        return _from_interface(value, value.__array_interface__, as_dtype(value.dtype))
    pytorch.check_plain(value)
    if has_exchange_api(value):
        try:
            return _from_dlpack(value, value)
        except (RuntimeError, BufferError, TypeError) as error:
            raise _unreadable(value, error) from error
    try:
        interface = value.__cuda_array_interface__
    except (AttributeError, RuntimeError, TypeError) as error:
        if isinstance(error, AttributeError) or _has(value, "__dlpack__"):
            return value
        raise _unreadable(value, error) from error
    _refuse_mask(interface.get("mask"))
    if interface.get("stream") is None and _has(value, "__dlpack__"):
        return value  # Its elements may still be on their way, and DLPack waits for them.
    return _from_cuda_interface(value, interface)


def _from_cuda_interface(value: Any, interface: Any) -> Array:
    stream = _stream_of(interface)
    try:
        dtype = _dtype_of(value, interface["typestr"])
    except Error as error:
        if stream is None or not _has(value, "__dlpack__"):
            raise _unreadable(value, error.message) from error
        return _export(value, stream).replace(stream=stream)
    if _has(value, "__dlpack_device__"):
        device = value.__dlpack_device__()[1]
    else:
        device = driver.device_of(interface["data"][0])
    return _from_interface(value, interface, dtype, device, stream)


def _stream_of(interface: Any) -> int | None:
    """Before its version 3, the interface says nothing of streams."""
    if "stream" not in interface:
        return None
    return 0 if interface["stream"] in (None, driver.LEGACY_STREAM) else int(interface["stream"])


def _dtype_of(value: Any, typestr: str) -> DType:
    try:
        return as_dtype(np.dtype(typestr))
    except (TypeError, Error):  # The interface cannot spell bf16 or fp8.
        return as_dtype(getattr(value, "dtype", typestr))


def _refuse_mask(mask: object) -> None:
    if mask is not None:
        raise Error("masked arrays are not supported", remedy="pass the data and the mask apart")


def _from_interface(
    value: Any, interface: Any, dtype: DType, device: int | None = None, stream: int | None = None
) -> Array:
    (address, read_only), shape = interface["data"], tuple(interface["shape"])
    strides = row_major(shape)
    if interface.get("strides") is not None:
        strides = tuple(stride // dtype.itemsize for stride in interface["strides"])
        pairs = zip(shape, interface["strides"], strict=True)
        if any(size > 1 and stride % dtype.itemsize for size, stride in pairs):
            message = f"strides of {interface['strides']} bytes do not step by whole {dtype}s"
            raise Error(message, remedy="pass a copy")
    return Array(address or 0, shape, strides, dtype, device, bool(read_only), stream, value)


def _export(value: Any, stream: int) -> Array:
    """Ask for a DLPack capsule. Its producer makes `stream` wait for the data."""
    try:
        options = {}
        if jax.is_array(value):
            jax.wait_for(value)
        elif value.__dlpack_device__()[0] in _DEVICE_MEMORY:
            options["stream"] = stream or driver.LEGACY_STREAM
        try:
            capsule = value.__dlpack__(max_version=(1, 0), **options)
        except TypeError:  # It predates DLPack 1.0.
            capsule = value.__dlpack__(**options)
    except (RuntimeError, BufferError) as error:
        raise _unreadable(value, error) from error
    array = _from_dlpack(value, capsule)
    read_only = array.read_only or _is_immutable(value)
    # JAX cannot donate an array while a capsule of it lives, and the array holds the memory anyway.
    export = None if jax.is_array(value) else capsule
    return array.replace(stream=None, export=export, read_only=read_only)


def _is_immutable(value: Any) -> bool:
    """A capsule from before DLPack 1.0 cannot say so."""
    try:
        return jax.is_array(value) or bool(value.__cuda_array_interface__["data"][1])
    except (AttributeError, RuntimeError, TypeError):
        return False


def _from_dlpack(value: Any, exported: Any) -> Array:
    fields = _launcher.describe(exported)
    if fields is None:
        raise _unreadable(value, "its version of DLPack is unknown")
    address, device_type, device, code, read_only, stream, sizes, steps = fields
    if device_type not in _HOST_MEMORY + _DEVICE_MEMORY:
        place = getattr(value, "device", f"DLPack device type {device_type}")
        raise Error(f"an array is on {place}", remedy="move it to the CPU or a CUDA device")
    if code not in _DTYPES:
        name = getattr(value, "dtype", hex(code))
        raise Error(f"unsupported dtype {name}", remedy=f"use one of {', '.join(BY_NAME)}")
    shape = tuple(memoryview(sizes or b"").cast("q"))
    strides = tuple(memoryview(steps).cast("q")) if steps else row_major(shape)
    array = Array(address, shape, strides, _DTYPES[code], read_only=bool(read_only), owner=value)
    if array.size and not address:
        raise _unreadable(value, "it has no memory")
    return array.replace(device=device, stream=stream) if device_type in _DEVICE_MEMORY else array


def _unreadable(value: object, reason: object) -> Error:
    first_line = str(reason).partition("\n")[0]
    message = f"cannot take this {type(value).__name__}: {first_line}"
    return Error(message, remedy="pass a dense array that has memory of its own")
