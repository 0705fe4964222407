"""Reading arrays through NumPy, DLPack and the CUDA array interface."""

from typing import Any

import numpy as np

from tilewright.backends.cuda import _launcher, driver
from tilewright.core.arrays import DLPACK_DTYPES, Array
from tilewright.core.dtypes import BY_NAME, DType, as_dtype
from tilewright.core.errors import Error
from tilewright.core.indexing import row_major

_HOST_MEMORY, _DEVICE_MEMORY = (1, 3), (2, 13)
"""DLPack's device types: plain and pinned memory; plain and managed memory."""

_DTYPES = {code: dtype for dtype, code in DLPACK_DTYPES.items()}


def has_exchange_api(value: object) -> bool:
    """Whether the native launcher can read `value` by itself."""
    return _has(value, "__dlpack_c_exchange_api__")


def has_dlpack(value: object) -> bool:
    return _has(value, "__dlpack__")


def is_array(value: object) -> bool:
    has_protocol = _has(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")
    return has_protocol or isinstance(value, Array)


def _has(value: object, protocol: str) -> bool:
    return hasattr(type(value), protocol)


def read(value: Any) -> Any:
    """An `Array`, unless `value` is no array, or must first be told the stream of the launch."""
    if isinstance(value, np.ndarray):
        _refuse_mask(getattr(value, "mask", None))
        return _from_interface(value, value.__array_interface__, as_dtype(value.dtype))
    if has_exchange_api(value):
        try:
            return _from_dlpack(value, value)
        except (RuntimeError, BufferError, TypeError) as error:
            raise unreadable(value, error) from error
    try:
        interface = value.__cuda_array_interface__
    except (AttributeError, RuntimeError, TypeError) as error:
        if isinstance(error, AttributeError) or _has(value, "__dlpack__"):
            return value
        raise unreadable(value, error) from error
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
            raise unreadable(value, error.message) from error
        return export(value, stream).replace(stream=stream)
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


def export(value: Any, stream: int | None) -> Array:
    """Ask for a DLPack capsule. Its producer makes `stream`, if there is one, wait for the data."""
    try:
        options = {}
        if stream is not None and value.__dlpack_device__()[0] in _DEVICE_MEMORY:
            options["stream"] = stream or driver.LEGACY_STREAM
        try:
            capsule = value.__dlpack__(max_version=(1, 0), **options)
        except TypeError:  # It predates DLPack 1.0.
            capsule = value.__dlpack__(**options)
    except (RuntimeError, BufferError) as error:
        raise unreadable(value, error) from error
    array = _from_dlpack(value, capsule)
    read_only = array.read_only or _is_immutable(value)
    return array.replace(stream=None, export=capsule, read_only=read_only)


def _is_immutable(value: Any) -> bool:
    """A capsule from before DLPack 1.0 cannot say so."""
    try:
        return bool(value.__cuda_array_interface__["data"][1])
    except (AttributeError, RuntimeError, TypeError):
        return False


def _from_dlpack(value: Any, exported: Any) -> Array:
    fields = _launcher.describe(exported)
    if fields is None:
        raise unreadable(value, "its version of DLPack is unknown")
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
        raise unreadable(value, "it has no memory")
    return array.replace(device=device, stream=stream) if device_type in _DEVICE_MEMORY else array


def unreadable(value: object, reason: object) -> Error:
    first_line = str(reason).partition("\n")[0]
    message = f"cannot take this {type(value).__name__}: {first_line}"
    return Error(message, remedy="pass a dense array that has memory of its own")
