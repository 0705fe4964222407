"""Reading arrays through NumPy, DLPack and the CUDA array interface, and making new ones."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tilewright._core.dtypes import BY_NAME, DType, as_dtype
from tilewright._core.errors import Error
from tilewright._core.sources import ArraySpec
from tilewright._dialects.tile import row_major
from tilewright._runtime import _launcher, driver, pytorch
from tilewright._runtime.arrays import DLPACK_DTYPES, Array

_HOST_MEMORY, _DEVICE_MEMORY = (1, 3), (2, 13)
"""DLPack's device types: plain and pinned memory; plain and managed memory."""

_DTYPES = {code: dtype for dtype, code in DLPACK_DTYPES.items()}


def read_arrays(values: Sequence[Any]) -> tuple[list[Any], int]:
    """`values` with an `Array` for each array, and the stream on which to launch.

    That is PyTorch's current stream, or else the first that an array names, or else the default.
    """
    described = [_read(value) for value in values]
    arrays = [value for value in described if isinstance(value, Array)]
    arrays.sort(key=lambda array: not has_exchange_api(array.owner))
    stream = next((array.stream for array in arrays if array.stream is not None), 0)
    return [_export(v, stream) if _has(v, "__dlpack__") else v for v in described], stream


def read_array(value: object) -> Array:
    array: Array = read_arrays([value])[0][0]
    return array


def has_exchange_api(value: object) -> bool:
    """Whether the native launcher can read `value` by itself."""
    return _has(value, "__dlpack_c_exchange_api__")


def allocator(spec: ArraySpec, like: Array | None) -> Callable[[], Any]:
    """Makes arrays in the library and on the device of `like`, for the launcher to read."""
    if like is not None and pytorch.is_tensor(like.owner):
        return pytorch.allocator(spec, like.owner)
    if like is None or like.device is None:
        return partial(np.empty, spec.shape, spec.dtype.numpy)
    device, name = like.device, type(like.owner).__module__.partition(".")[0]
    if not hasattr(sys.modules.get(name), "empty"):
        raise Error(f"cannot allocate a result with {name}", remedy="pass the output yourself")

    def allocate() -> Any:
        array = read_array(sys.modules[name].empty(spec.shape, spec.dtype.numpy))
        if array.device != device:
            message = f"{name} allocates on {array.place}, but the arguments are on cuda:{device}"
            raise Error(message, remedy=f"make device {device} current")
        return array.owner if has_exchange_api(array.owner) else array

    return allocate


def _has(value: object, protocol: str) -> bool:
    return hasattr(type(value), protocol)


def _read(value: Any) -> Any:
    if isinstance(value, Array | int | float):
        return value
    if isinstance(value, np.ndarray):
        _refuse_mask(getattr(value, "mask", None))
        return _from_interface(value, value.__array_interface__, as_dtype(value.dtype), None)
    pytorch.check_plain(value)
    if has_exchange_api(value):
        try:
            return _from_dlpack(value, value)
        except (RuntimeError, BufferError, TypeError) as error:
            raise _unreadable(value, error) from error
    try:
        interface = value.__cuda_array_interface__
        dtype = as_dtype(np.dtype(interface["typestr"]))
    except (AttributeError, RuntimeError, TypeError, Error) as error:
        # The interface cannot spell bf16 or fp8, which DLPack can.
        if isinstance(error, AttributeError) or _has(value, "__dlpack__"):
            return value
        raise _unreadable(value, error) from error
    _refuse_mask(interface.get("mask"))
    if _has(value, "__dlpack_device__"):
        return _from_interface(value, interface, dtype, value.__dlpack_device__()[1])
    return _from_interface(value, interface, dtype, driver.device_of(interface["data"][0]))


def _refuse_mask(mask: object) -> None:
    if mask is not None:
        raise Error("masked arrays are not supported", remedy="pass the data and the mask apart")


def _from_interface(value: Any, interface: Any, dtype: DType, device: int | None) -> Array:
    (address, read_only), shape = interface["data"], tuple(interface["shape"])
    strides = row_major(shape)
    if interface.get("strides") is not None:
        strides = tuple(stride // dtype.itemsize for stride in interface["strides"])
        pairs = zip(shape, interface["strides"], strict=True)
        if any(size > 1 and stride % dtype.itemsize for size, stride in pairs):
            message = f"strides of {interface['strides']} bytes do not step by whole {dtype}s"
            raise Error(message, remedy="pass a copy")
    stream = interface.get("stream")
    stream = 0 if stream == driver.LEGACY_STREAM else stream
    return Array(address or 0, shape, strides, dtype, device, bool(read_only), stream, value)


def _export(value: Any, stream: int) -> Array:
    """Ask for a DLPack capsule. Its producer makes `stream` wait for the data."""
    try:
        on_device = value.__dlpack_device__()[0] in _DEVICE_MEMORY
        options = {"stream": stream or driver.LEGACY_STREAM} if on_device else {}
        try:
            capsule = value.__dlpack__(max_version=(1, 0), **options)
        except TypeError:  # It predates DLPack 1.0.
            capsule = value.__dlpack__(**options)
    except (RuntimeError, BufferError) as error:
        raise _unreadable(value, error) from error
    return _from_dlpack(value, capsule).replace(stream=None, export=capsule)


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
