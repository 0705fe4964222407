# ruff: noqa: N802 (the methods have the names of CUDA's functions)
"""A CUDA driver whose GPU is the interpreter, so that the runtime can be tested without one.

It is a real shared library, which the native launcher and exported C call as they would NVIDIA's.
Each of its functions forwards to a method of `Driver`. Its memory is the host's, its streams run
at once, and its "cubins" hold the text of a `tt.func`, so no test waits for Triton.
"""

import ctypes
import functools
import inspect
import itertools
import re
import subprocess
import threading
from ctypes import c_char_p, c_float, c_int, c_uint, c_uint64, c_void_p
from dataclasses import dataclass

import numpy as np

from tilewright.backends.cuda import driver, triton
from tilewright.backends.interpreter import Program
from tilewright.core import dtypes
from tilewright.core.arrays import Array
from tilewright.core.timings import Timings

MULTIPROCESSORS = 4
OUT_OF_MEMORY, INVALID_CONTEXT, CAPTURE_UNSUPPORTED, UNKNOWN = 2, 201, 900, 999

_DEVICE_ORDINAL = 9
_WINDOW = 2**26
"""A pointer reaches this many elements, to either side."""
_ATTRIBUTES = {16: MULTIPROCESSORS, 38: 256, 75: 9, 76: 0}
_MAP_TYPES = {0: 1, 1: 2, 2: 4, 4: 8, 6: 2, 7: 4, 8: 8, 9: 2}
"""The item size of each `CUtensorMapDataType`."""
_PARAMETER = re.compile(r"!tt\.ptr<(\w+)>|!tt\.tensordesc<(tensor<(?:\d+x)+(\w+)>)>|(\w+)")


class CudaArray:
    """A NumPy array that claims to be on a GPU, through the CUDA array interface."""

    def __init__(self, host, stream=None):
        self.host, self.stream = host, stream

    @property
    def __cuda_array_interface__(self):
        return {**self.host.__array_interface__, "stream": self.stream}


def compile_device(source, target):
    """Stands in for Triton."""
    boxes = [box for _, box, _, _ in _parameters(source.text) if box]
    shapes = [tuple(map(int, re.findall(r"(\d+)x", box))) for box in boxes]
    # Each partition of a specialised kernel takes a group of four warps.
    warps = 4 * source.text.count('"pipe.partition"') or source.warps
    table = re.search(r"llvm.byval = !llvm.array<(\d+)", source.spelled)
    return triton.Binary(
        name=source.name,
        stages={"ptx": source.text},
        cubin=f"{warps} {source.stages} {table[1] if table else 0}\n{source.text}\0".encode(),
        shared=40_000 * source.stages,
        threads=32 * warps,
        registers=32,
        spills=0,
        descriptors=tuple(triton.TensorMap(shape, 0) for shape in shapes),
        timings=Timings(),
    )


def _parameters(text):
    return _PARAMETER.findall(re.search(r"function_type = \((.*?)\) -> \(\)", text)[1])


class Function:
    """A device function, under a host program that launches it on raw addresses."""

    def __init__(self, cubin):
        head, _, self.text = cubin.decode().partition("\n")
        self.warps, self.stages, self.table_cells = map(int, head.split())
        self.name = re.search(r'sym_name = "([^"]*)"', self.text)[1]
        self.parameters, self.shared = _parameters(self.text), 48 * 1024

    @functools.cached_property
    def program(self):
        declared, lines = ["%programs: i64"], []
        for n, (pointee, box, element, scalar) in enumerate(self.parameters):
            source, kind = f"%a{n}", scalar
            if not scalar:
                rank = box.count("x") or 2
                view = f"""!tile.view<{pointee or element}, [[{", ".join(['"?"'] * rank)}]]>"""
                source = f"%p{n}"
                kind = f"!tile.descriptor<{box}>" if box else f"!tile.pointer<{pointee}>"
                op = f'describe"(%a{n}) {{order = {[*range(rank)]}}}' if box else f'address"(%a{n})'
                lines.append(f'{source} = "tile.{op} : ({view}) -> {kind}')
            declared.append(f"%a{n}: {scalar or view}")
            lines.append(f'%b{n} = "tile.bind"({source}) : ({kind}) -> !tile.argument')
        count = len(self.parameters)
        operands = ", ".join(["%programs", *(f"%b{n}" for n in range(count))])
        types = ", ".join(["i64", *["!tile.argument"] * count])
        attributes = f'kernel = "{self.name}", warps = 1, stages = 1'
        lines += [f'"tile.launch"({operands}) {{{attributes}}} : ({types}) -> ()', "return"]
        head = f"func.func @mock_host({', '.join(declared)}) attributes {{tile.masked}}"
        host = "\n".join([f"{head} {{", *lines, "}"])
        return Program.parse(self.text.replace("module {", f"module {{\n{host}", 1))


@dataclass
class Launch:
    function: Function
    programs: int
    stream: int
    context: int
    arguments: list

    @property
    def addresses(self):
        return [a.ctypes.data for a in self.arguments if isinstance(a, np.ndarray)]

    def run(self):
        self.function.program.run([self.programs, *self.arguments])


def _put(address, kind, value):
    kind.from_address(address).value = value


def _items(address, kind, count):
    return list((kind * count).from_address(address))


class Driver:
    """A parameter is a pointer or a size unless it is annotated. A method may return a status."""

    def __init__(self):
        self.launches, self.calls, self.faults = [], [], []
        self.run = Launch.run
        """What a launch does."""
        self.microseconds = lambda launch: 10.0
        self.devices = {}
        """The device of an address, if that is not 0."""
        self.failures = {}
        """The status that a function gives, in place of doing its work."""
        self.graph = None
        """The work that is captured, while this is a list."""
        self.allocations, self.maps, self.waits = {}, [], []
        self._objects, self._handles = {}, itertools.count(0x1000)
        self._clock, self._stacks = 0.0, {}

    @property
    def contexts(self):
        """Not a `threading.local`, which a native thread loses between two calls."""
        return self._stacks.setdefault(threading.get_ident(), [0])

    def _keep(self, out, value):
        self._objects[handle := next(self._handles)] = value
        _put(out, c_void_p, handle)

    def _queue(self, work):
        if not self.contexts[-1]:
            return INVALID_CONTEXT
        return work() if self.graph is None else self.graph.append(work)

    def cuInit(self, flags: c_uint):
        pass

    def cuDriverGetVersion(self, out):
        _put(out, c_int, 13000)

    def cuGetErrorString(self, status: c_int, out):
        _put(out, c_char_p, b"the mock refused")

    def cuDeviceGet(self, out, index: c_int):
        _put(out, c_int, index)

    def cuDeviceGetAttribute(self, out, attribute: c_int, device: c_int):
        _put(out, c_int, _ATTRIBUTES[attribute])

    def cuDeviceGetName(self, out, size: c_int, device: c_int):
        ctypes.memmove(out, b"Mock\0", 5)

    def cuDevicePrimaryCtxRetain(self, out, device: c_int):
        _put(out, c_void_p, device + 1)

    def cuCtxGetCurrent(self, out):
        _put(out, c_void_p, self.contexts[-1])

    def cuCtxGetDevice(self, out):
        _put(out, c_int, self.contexts[-1] - 1)
        return 0 if self.contexts[-1] else INVALID_CONTEXT

    def cuCtxPushCurrent_v2(self, context):
        self.contexts.append(context)

    def cuCtxPopCurrent_v2(self, out):
        _put(out, c_void_p, self.contexts.pop())

    def cuPointerGetAttribute(self, out, attribute: c_int, address):
        # All memory is as if from a pool, and so has no context.
        _put(out, c_int, self.devices.get(address, 0) if attribute == _DEVICE_ORDINAL else 0)

    def cuModuleLoadData(self, out, cubin):
        self._keep(out, Function(ctypes.string_at(cubin)))

    def cuModuleGetFunction(self, out, module, name):
        assert ctypes.string_at(name).decode() == self._objects[module].name
        _put(out, c_void_p, module)

    def cuFuncSetAttribute(self, function, attribute: c_int, value: c_int):
        self._objects[function].shared = value

    def cuLibraryLoadData(self, out, cubin):
        self.cuModuleLoadData(out, cubin)

    def cuLibraryGetKernel(self, out, library, name):
        self.cuModuleGetFunction(out, library, name)

    def cuLibraryUnload(self, library):
        del self._objects[library]

    def cuKernelSetAttribute(self, attribute: c_int, value: c_int, kernel, device: c_int):
        self.cuFuncSetAttribute(kernel, attribute, value)

    def cuMemAllocAsync(self, out, size, stream):
        memory = np.full(size, 0xFF, np.uint8)
        self.allocations[memory.ctypes.data] = memory
        _put(out, c_void_p, memory.ctypes.data)

    def cuThreadExchangeStreamCaptureMode(self, mode):
        pass

    def cuMemPoolCreate(self, out, properties):
        assert _items(properties, c_int, 22) == [1, 0, 1, self.contexts[-1] - 1] + [0] * 18
        self._keep(out, "pool")

    def cuMemPoolSetAttribute(self, pool, attribute: c_int, value):
        assert self._objects[pool] == "pool"

    def cuMemPoolDestroy(self, pool):
        del self._objects[pool]

    def cuMemAllocFromPoolAsync(self, out, size, pool, stream):
        assert self._objects[pool] == "pool"
        self.cuMemAllocAsync(out, size, stream)

    def cuMemFreeAsync(self, address, stream):
        del self.allocations[address]

    def cuMemcpyDtoDAsync_v2(self, destination, source, size, stream):
        return self._queue(lambda: ctypes.memmove(destination, source, size) and None)

    def cuMemcpyDtoHAsync_v2(self, destination, source, size, stream):
        return self.cuMemcpyDtoDAsync_v2(destination, source, size, stream)

    def cuMemcpyHtoDAsync_v2(self, destination, source, size, stream):
        return self.cuMemcpyDtoDAsync_v2(destination, source, size, stream)

    def cuMemsetD8Async(self, address, byte: c_uint, size, stream):
        return self._queue(lambda: ctypes.memset(address, byte & 0xFF, size) and None)

    def cuStreamIsCapturing(self, stream, out):
        _put(out, c_int, self.graph is not None)

    def cuStreamGetCtx(self, stream, out):
        _put(out, c_void_p, 1)

    def cuStreamSynchronize(self, stream):
        return 0 if self.graph is None else CAPTURE_UNSUPPORTED

    def cuStreamWaitEvent(self, stream, event, flags: c_uint):
        self.waits.append((stream, self._objects[event][0], len(self.launches)))

    def cuEventCreate(self, out, flags: c_uint):
        self._keep(out, None)

    def cuEventRecord(self, event, stream):
        self._objects[event] = stream, self._clock

    def cuEventElapsedTime(self, out, start, end):
        _put(out, c_float, (self._objects[end][1] - self._objects[start][1]) / 1000)

    def cuEventDestroy_v2(self, event):
        del self._objects[event]

    def cuTensorMapEncodeTiled(self, out, kind: c_int, rank: c_uint, address, shape, strides, box):
        assert out % 64 == 0
        steps = [_MAP_TYPES[kind], *_items(strides, c_uint64, rank - 1)]
        layout = _items(shape, c_uint64, rank), steps, _items(box, c_uint, rank)
        _put(out, c_uint64, len(self.maps))
        self.maps.append((address, *(numbers[::-1] for numbers in layout)))

    def cuLaunchKernel(
        self, handle, x: c_uint, y: c_uint, z: c_uint, threads: c_uint, _y: c_uint, _z: c_uint,
        shared: c_uint, stream, parameters,
    ):  # fmt: skip
        function = self._objects[handle]
        assert (y, z, threads) == (1, 1, 32 * function.warps)
        assert 0 < x < 2**31
        assert shared == 40_000 * function.stages <= function.shared
        if function.table_cells:
            return self._launch_table(function, x, stream, parameters)
        cells = _items(parameters, c_uint64, len(function.parameters) + 2)
        assert [c_uint64.from_address(cell).value for cell in cells[-2:]] == [0, 0]
        arguments = list(map(self._argument, function.parameters, cells))
        self.launches.append(launch := Launch(function, x, stream, self.contexts[-1], arguments))
        self._clock += self.microseconds(launch)
        return self._queue(lambda: self.run(launch))

    def _launch_table(self, function, programs, stream, parameters):
        """The text is that for one row, so each row runs on its own. Floats follow the table."""
        is_shared = [scalar.startswith("f") for *_, scalar in function.parameters]
        table, *shared, _, _ = _items(parameters, c_uint64, sum(is_shared) + 3)
        rows = function.table_cells // (is_shared.count(False) + 1)
        starts = [min(start, programs) for start in _items(table, c_uint64, rows)]
        cells, parts = itertools.count(table + 8 * rows, 8), []
        for start, stop in itertools.pairwise([*starts, programs]):
            floats = iter(shared)
            own = [next(floats if is_float else cells) for is_float in is_shared]
            if start < stop:
                arguments = list(map(self._argument, function.parameters, own))
                parts.append(Launch(function, stop - start, stream, self.contexts[-1], arguments))
        self.launches.append(Launch(function, programs, stream, self.contexts[-1], []))
        return self._queue(lambda: any(map(self.run, parts)))

    def _argument(self, parameter, cell):
        pointee, box, element, scalar = parameter
        dtype = dtypes.BY_SPELLING[pointee or element or scalar]
        if scalar:
            return np.frombuffer(ctypes.string_at(cell, dtype.itemsize), dtype.numpy).item()
        word = c_uint64.from_address(cell).value
        if pointee:
            return Array(word or 16, (2, _WINDOW), (-_WINDOW, 1), dtype).numpy()
        address, shape, steps, sizes = self.maps[word]
        assert (sizes, steps[-1]) == ([*map(int, re.findall(r"(\d+)x", box))], dtype.itemsize)
        return Array(
            address, tuple(shape), tuple(n // dtype.itemsize for n in steps), dtype
        ).numpy()


_FUNCTIONS = {
    name: [
        c_uint64 if parameter.annotation is parameter.empty else parameter.annotation
        for parameter in list(inspect.signature(method).parameters.values())[1:]
    ]
    for name, method in vars(Driver).items()
    if name.startswith("cu")
}


def build(folder):
    """Compile the library. It is not named as NVIDIA's is, so it never stands in by accident."""
    lines = []
    for name, kinds in _FUNCTIONS.items():
        names = [f"a{n}" for n in range(len(kinds))]
        types = ["unsigned long" if kind is c_uint64 else "int" for kind in kinds]
        declared = ", ".join(map(" ".join, zip(types, names, strict=True)))
        lines.append(f"int (*to_{name})({declared});")
        lines.append(f"int {name}({declared}) {{ return to_{name}({', '.join(names)}); }}")
    library = folder / "libmockcuda.so"
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", library]
    subprocess.run(command, input="\n".join(lines), text=True, check=True)
    return library


def install(library, set_attribute=setattr):
    """Make the runtime use a new mock driver, and give it. The caller must keep it alive."""
    mock, loaded = Driver(), ctypes.CDLL(library)

    def forward(name, *arguments):
        mock.calls.append(name)
        try:
            return mock.failures.get(name) or getattr(mock, name)(*arguments) or 0
        except Exception as fault:
            mock.faults.append(fault)
            return UNKNOWN

    mock.callbacks = []
    for name, kinds in _FUNCTIONS.items():
        mock.callbacks.append(ctypes.CFUNCTYPE(c_int, *kinds)(functools.partial(forward, name)))
        pointer = ctypes.cast(mock.callbacks[-1], c_void_p)
        c_void_p.in_dll(loaded, f"to_{name}").value = pointer.value

    set_attribute(driver, "LIBRARY", str(library))
    for name in ("_library", "native_calls", "version"):
        set_attribute(driver, name, functools.cache(getattr(driver, name).__wrapped__))
    set_attribute(driver.Device, "get", staticmethod(functools.cache(driver.Device)))
    set_attribute(triton, "compile_device", compile_device)
    set_attribute(triton, "prestart", lambda workers: None)
    return mock
