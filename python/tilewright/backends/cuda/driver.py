"""The CUDA driver, through ctypes. It is loaded when a GPU is first needed."""

import ctypes
import dataclasses
import struct
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_ubyte, c_uint, c_void_p
from functools import cache, cached_property
from typing import Any

from tilewright.backends.cuda.triton import NEWER_PTXAS, Binary, can_assemble, older_ptxas_remedy
from tilewright.core import locks
from tilewright.core.errors import Error
from tilewright.core.reporting import warn
from tilewright.core.targets import TARGETS, Target, nearest_target

LIBRARY = "libcuda.so.1"
LEGACY_STREAM = 1
"""How array protocols spell the default stream, which is 0 here."""

_P = c_void_p
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuDriverGetVersion": (_P,),
    "cuGetErrorString": (c_int, _P),
    "cuDeviceGet": (_P, c_int),
    "cuDeviceGetAttribute": (_P, c_int, c_int),
    "cuDeviceGetName": (_P, c_int, c_int),
    "cuDevicePrimaryCtxRetain": (_P, c_int),
    "cuCtxPushCurrent_v2": (_P,),
    "cuCtxPopCurrent_v2": (_P,),
    "cuPointerGetAttribute": (_P, c_int, _P),
    "cuModuleLoadData": (_P, c_char_p),
    "cuModuleGetFunction": (_P, _P, c_char_p),
    "cuFuncSetAttribute": (_P, c_int, c_int),
    "cuThreadExchangeStreamCaptureMode": (_P,),
    "cuMemPoolCreate": (_P, c_char_p),
    "cuMemPoolSetAttribute": (_P, c_int, _P),
    "cuMemAllocAsync": (_P, c_size_t, _P),
    "cuMemFreeAsync": (_P, _P),
    "cuMemcpyDtoDAsync_v2": (_P, _P, c_size_t, _P),
    "cuMemcpyDtoHAsync_v2": (_P, _P, c_size_t, _P),
    "cuMemcpyHtoDAsync_v2": (_P, _P, c_size_t, _P),
    "cuMemsetD8Async": (_P, c_ubyte, c_size_t, _P),
    "cuStreamIsCapturing": (_P, _P),
    "cuStreamSynchronize": (_P,),
    "cuStreamWaitEvent": (_P, _P, c_uint),
    "cuEventCreate": (_P, c_uint),
    "cuEventRecord": (_P, _P),
    "cuEventElapsedTime": (_P, _P, _P),
    "cuEventDestroy_v2": (_P,),
}
_NATIVE_CALLS = (
    "cuCtxGetCurrent",
    "cuCtxPushCurrent_v2",
    "cuCtxPopCurrent_v2",
    "cuLaunchKernel",
    "cuTensorMapEncodeTiled",
    "cuMemAllocFromPoolAsync",
    "cuMemFreeAsync",
    "cuMemcpyDtoDAsync_v2",
)

_MULTIPROCESSORS, _L2_BYTES, _MAJOR, _MINOR, _SHARED_BYTES = 16, 38, 75, 76, 97  # Of a device,
_DEVICE_ORDINAL = 9  # of a pointer,
_DYNAMIC_SHARED_BYTES = 8  # and of a function.
_RELEASE_THRESHOLD, _POOL_BYTES = 4, 2**30  # How much a pool keeps when it is idle.
_RELAXED_CAPTURE = 2
_DEFAULT_SHARED_BYTES = 48 * 1024
_OUT_OF_MEMORY, _NOT_INITIALIZED, _NO_DEVICE, _OTHER_STREAM_IS_CAPTURING = 2, 3, 100, 906

_FORKED = "CUDA cannot be used in a process that was forked after CUDA had started"
_SPAWN = 'start the process with multiprocessing\'s "spawn" method, or fork before CUDA starts'


class DriverError(Error):
    def __init__(self, action: str, status: int) -> None:
        text = c_char_p()
        _library().cuGetErrorString(status, byref(text))
        reason, remedy = (text.value or b"").decode(), None
        if status == _NOT_INITIALIZED:  # We did start it, so that was in another process.
            reason, remedy = _FORKED, _SPAWN
        super().__init__(f"{action} failed: {reason} (CUDA error {status})", remedy=remedy)
        self.status = status


def forked_error() -> Error:
    return Error(_FORKED, remedy=_SPAWN)


@cache
def _library() -> ctypes.CDLL:
    remedy = "install NVIDIA's driver for CUDA 12 or later, or pass arrays that are on the CPU"
    try:
        library = ctypes.CDLL(LIBRARY)
        for name, parameters in _SIGNATURES.items():
            getattr(library, name).argtypes = parameters
        for name in _NATIVE_CALLS:
            getattr(library, name)
    except (OSError, AttributeError) as error:
        raise Error(f"cannot load the CUDA driver: {error}", remedy=remedy) from None
    if status := library.cuInit(0):
        if status == _NOT_INITIALIZED:
            raise forked_error()
        if status == _NO_DEVICE:
            remedy = "make a GPU visible to this process: see CUDA_VISIBLE_DEVICES and nvidia-smi"
        raise Error(f"cannot start the CUDA driver (CUDA error {status})", remedy=remedy)
    return library


def call(name: str, *arguments: object) -> None:
    if status := getattr(_library(), name)(*arguments):
        raise DriverError(name, status)


def _query(kind: Any, name: str, *arguments: object) -> Any:
    """Call a function whose first parameter receives its result."""
    result = kind()
    call(name, byref(result), *arguments)
    return result.value


@cache
def native_calls() -> tuple[int | None, ...]:
    """The addresses of the functions that the native launcher calls."""
    return tuple(ctypes.cast(getattr(_library(), name), _P).value for name in _NATIVE_CALLS)


def context_of_stream() -> int | None:
    """The address of the function by which XLA's handler finds its GPU."""
    return ctypes.cast(_library().cuStreamGetCtx, _P).value


@cache
def version() -> int:
    return int(_query(c_int, "cuDriverGetVersion"))


def device_of(address: int | None) -> int:
    return int(_query(c_int, "cuPointerGetAttribute", _DEVICE_ORDINAL, address)) if address else 0


@contextmanager
def _even_during_capture() -> Iterator[None]:
    """Allow set-up that belongs to no stream, which a graph capture would otherwise forbid."""
    mode = c_int(_RELAXED_CAPTURE)
    call("cuThreadExchangeStreamCaptureMode", byref(mode))
    try:
        yield
    finally:
        call("cuThreadExchangeStreamCaptureMode", byref(mode))


class Device:
    """A GPU and its primary context, which is the one that array libraries use."""

    def __init__(self, index: int) -> None:
        self.index = index
        self._handle = _query(c_int, "cuDeviceGet", index)
        self.context: int = _query(_P, "cuDevicePrimaryCtxRetain", self._handle)
        self._functions: dict[bytes, int] = {}
        self._loading = locks.plain()

    @staticmethod
    @cache
    def get(index: int) -> "Device":
        return Device(index)

    @cached_property
    def name(self) -> str:
        name = ctypes.create_string_buffer(256)
        call("cuDeviceGetName", name, len(name), self._handle)
        return name.value.decode(errors="replace")

    @cached_property
    def capability(self) -> int:
        return 10 * self._attribute(_MAJOR) + self._attribute(_MINOR)

    @cached_property
    def target(self) -> Target:
        own = TARGETS.get(f"sm_{self.capability}")
        if own is None or not can_assemble(target := own):
            target = nearest_target(self.capability, self._attribute(_SHARED_BYTES))
            warn(
                f"the {self.name} is an sm_{self.capability}, and gets slower code, for "
                f"{target.name}: {NEWER_PTXAS if own else 'Tilewright has no target for it yet'}"
            )
        return dataclasses.replace(target, multiprocessors=self._attribute(_MULTIPROCESSORS))

    @cached_property
    def l2_bytes(self) -> int:
        return self._attribute(_L2_BYTES)

    @cached_property
    def pool(self) -> int:
        """For scratch arrays. Unlike the default pool, it keeps its memory between calls."""
        pinned_on_this_device = struct.pack("4i72x", 1, 0, 1, self.index)  # A `CUmemPoolProps`.
        with self.current(), _even_during_capture():
            pool: int = _query(_P, "cuMemPoolCreate", pinned_on_this_device)
            call("cuMemPoolSetAttribute", pool, _RELEASE_THRESHOLD, byref(c_size_t(_POOL_BYTES)))
        return pool

    def _attribute(self, attribute: int) -> int:
        return int(_query(c_int, "cuDeviceGetAttribute", attribute, self._handle))

    @contextmanager
    def current(self) -> Iterator[None]:
        call("cuCtxPushCurrent_v2", self.context)
        try:
            yield
        finally:
            call("cuCtxPopCurrent_v2", byref(_P()))

    def load(self, binary: Binary) -> int:
        """The handle of a device function. It stays loaded, since a CUDA graph may refer to it."""
        with self._loading:
            if binary.cubin not in self._functions:
                # For a GPU that is later than its target, the driver compiles the PTX.
                is_own = self.target.capability == self.capability
                image = binary.cubin if is_own else binary.stages["ptx"].encode()
                with self.current(), _even_during_capture():
                    module = _load_module(binary, image)
                    function = _query(_P, "cuModuleGetFunction", module, binary.name.encode())
                    if binary.shared > _DEFAULT_SHARED_BYTES // 2:  # Static memory counts too.
                        call("cuFuncSetAttribute", function, _DYNAMIC_SHARED_BYTES, binary.shared)
                self._functions[binary.cubin] = function
            return self._functions[binary.cubin]


def _load_module(binary: Binary, image: bytes) -> int:
    try:
        return int(_query(_P, "cuModuleLoadData", image))
    except DriverError:
        major, minor = version() // 1000, version() % 1000 // 10
        if binary.cuda_major <= major:
            raise
    message = f"the kernel was assembled for CUDA {binary.cuda_major}, but the driver has CUDA"
    raise Error(f"{message} {major}.{minor}", remedy=older_ptxas_remedy(binary.cuda_major))


@dataclasses.dataclass(frozen=True)
class Stream:
    """A queue of work. Its device must be current."""

    handle: int

    def is_capturing(self) -> bool:
        state = c_int()
        try:
            call("cuStreamIsCapturing", self.handle, byref(state))
        except DriverError as error:
            if error.status != _OTHER_STREAM_IS_CAPTURING:
                raise
            return True
        return bool(state.value)

    def synchronize(self) -> None:
        call("cuStreamSynchronize", self.handle)

    @contextmanager
    def memory(self, size: int) -> Iterator[int]:
        """The address of bytes that last until the work queued in this block is done."""
        try:
            address = _query(_P, "cuMemAllocAsync", size, self.handle)
        except DriverError as error:
            raise MemoryError(error.message) if error.status == _OUT_OF_MEMORY else error from None
        try:
            yield address
        finally:
            call("cuMemFreeAsync", address, self.handle)

    def copy(self, destination: int, source: range) -> None:
        call("cuMemcpyDtoDAsync_v2", destination, source.start, len(source), self.handle)

    def read(self, source: range) -> bytes:
        buffer = ctypes.create_string_buffer(len(source))
        call("cuMemcpyDtoHAsync_v2", buffer, source.start, len(source), self.handle)
        self.synchronize()
        return buffer.raw

    def write(self, destination: int, data: bytes) -> None:
        call("cuMemcpyHtoDAsync_v2", destination, data, len(data), self.handle)
        self.synchronize()

    def clear(self, addresses: range, byte: int = 0) -> None:
        call("cuMemsetD8Async", addresses.start, byte, len(addresses), self.handle)

    def record(self, event: int) -> None:
        call("cuEventRecord", event, self.handle)

    def wait_for(self, other: "Stream") -> None:
        with events(1) as (event,):
            other.record(event)
            call("cuStreamWaitEvent", self.handle, event, 0)

    @contextmanager
    def joining(self, handles: Collection[int | None]) -> Iterator[None]:
        """Put the work queued in this block after what some streams hold, and before what they get.

        `None` is a stream that its library does not name, so the host waits in its place. That
        library may read, overwrite or free its arrays as soon as the block has ended.
        """
        if self.is_capturing():  # Nothing runs yet, and a graph can wait for neither of these.
            handles = set(handles) - {None, 0}
        others = [Stream(handle) for handle in handles if handle is not None]
        for other in others:
            self.wait_for(other)
        try:
            yield
        finally:
            for other in others:
                other.wait_for(self)
            if None in handles:
                self.synchronize()


@contextmanager
def events(count: int) -> Iterator[list[int]]:
    handles = [_query(_P, "cuEventCreate", 0) for _ in range(count)]
    try:
        yield handles
    finally:
        for handle in handles:
            call("cuEventDestroy_v2", handle)


def seconds_between(start: int, end: int) -> float:
    return float(_query(c_float, "cuEventElapsedTime", start, end)) / 1000
