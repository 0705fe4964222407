"""Array libraries with one protocol each, over PyTorch's memory and with streams of their own."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_int, c_int32, c_int64, c_uint32, c_uint64, c_void_p

CUDA, FLOAT32 = 2, 2 | 32 << 8 | 1 << 16


class OnlyDlpack:
    """It queues its work on `stream`, one of PyTorch's, and tells nobody."""

    def __init__(self, tensor, stream=None):
        self.tensor, self.stream, self.waiting = tensor, stream, []

    def __dlpack__(self, stream=None, **options):
        import torch

        self.waiting.append(stream)
        if not self.tensor.is_cuda:
            return self.tensor.__dlpack__(**options)
        with torch.cuda.stream(self.stream):
            return self.tensor.__dlpack__(stream=stream, **options)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device", c_int32),
        ("rank", c_int32),
        ("dtype", c_uint32),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


_View = CFUNCTYPE(c_int, ctypes.py_object, POINTER(_Tensor))
_CurrentStream = CFUNCTYPE(c_int, c_int32, c_int32, POINTER(c_void_p))
_CAPSULE_NAME = b"dlpack_exchange_api"


class _Exchange(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("unused", c_void_p * 4),
        ("view", _View),
        ("current_stream", _CurrentStream),
    )


def exchanging_library(stream):
    """A class of f32 arrays with DLPack's C exchange API. Its `stream` is the current one."""

    def view(array, out):
        out[0] = array.described
        return 0

    def current_stream(device_type, device, out):
        out[0] = Array.stream
        return 0

    class Array:
        table = _Exchange((1, 3), view=_View(view), current_stream=_CurrentStream(current_stream))
        __dlpack_c_exchange_api__ = ctypes.PYFUNCTYPE(
            ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p
        )(("PyCapsule_New", ctypes.pythonapi))(ctypes.addressof(table), _CAPSULE_NAME, None)

        def __init__(self, tensor):
            sizes = c_int64 * tensor.ndim
            layout = sizes(*tensor.shape), sizes(*tensor.stride())
            self.tensor = tensor
            self.described = _Tensor(tensor.data_ptr(), CUDA, 0, tensor.ndim, FLOAT32, *layout)

    Array.stream = stream
    return Array
