"""Launches packed for the native launcher. The formats mirror the structs of `native/plans.h`."""

import struct
from collections.abc import Mapping, Sequence
from enum import IntEnum
from functools import partial
from typing import Any, NoReturn

import numpy as np

from tilewright.backends.cuda import driver
from tilewright.backends.cuda._launcher import Plan
from tilewright.backends.cuda.code import CudaCode
from tilewright.backends.cuda.scratch import ALIGNMENT
from tilewright.backends.cuda.triton import TensorMap
from tilewright.compiler.invocations import Invocation
from tilewright.compiler.launches import (
    Allocation,
    Descriptor,
    Launch,
    LaunchArgument,
    Pointer,
    Scalar,
    Table,
    reach_of,
)
from tilewright.core import dtypes
from tilewright.core.arrays import Array
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.core.reporting import for_the_user
from tilewright.core.targets import MAX_PROGRAMS

_Parameter = IntEnum(
    "_Parameter", "CONSTANT POINTER INTEGER FLOAT32 FLOAT64 DESCRIPTOR TABLE", start=0
)

_UNUSED_POINTERS = 2
"""Triton appends these to a function's parameters. Ours never use them."""

_TENSOR_MAP_FLOATS = {dtypes.float16: 6, dtypes.float32: 7, dtypes.float64: 8, dtypes.bfloat16: 9}
_TENSOR_MAP_BYTES = {1: 0, 2: 1, 4: 2, 8: 4}


def direct_plan(
    code: CudaCode,
    plan: Sequence[Allocation | Launch],
    call: Invocation,
    to_copy: Mapping[int, Array] | None = None,
) -> Plan:
    """A plan that takes arguments like `call.arguments`, and only launches."""
    slots = {index: index for index in call.arrays}
    launches = pack_launches([(code, plan)], call, slots, len(call.arguments), (), to_copy or {})
    return Plan(*launches, None, b"", (), (b"", (), None, None, None), None)


def tensor_map_type(dtype: DType) -> int:
    """A `CUtensorMapDataType`."""
    return _TENSOR_MAP_FLOATS.get(dtype, _TENSOR_MAP_BYTES[dtype.itemsize])


def scalar_kind(dtype: DType) -> int | None:
    if dtype.is_integer:
        return _Parameter.INTEGER
    return {dtypes.float32: _Parameter.FLOAT32, dtypes.float64: _Parameter.FLOAT64}.get(dtype)


def pack_launches(
    plans: Sequence[tuple[CudaCode, Sequence[Allocation | Launch]]],
    call: Invocation,
    slots: Mapping[int, int],
    passed: int,
    allocators: tuple[Any, ...],
    to_copy: Mapping[int, Array],
) -> tuple[Any, ...]:
    """After the `passed` slots come one for each allocator, and one for all scratch arrays.

    The arguments in `to_copy` are read from copies among those.
    """
    assert call.device is not None
    device, name = driver.Device.get(call.device), call.kernel.signature.name
    places, scratch_bytes = {index: (slot, 0) for index, slot in slots.items()}, 0
    steps = [(code, step) for code, plan in plans for step in plan]
    for allocation in (step for _, step in steps if isinstance(step, Allocation)):
        places[allocation.argument] = passed + len(allocators), scratch_bytes
        scratch_bytes += allocation.size
    copies = []
    for index in sorted(to_copy):
        span, address = to_copy[index].span, to_copy[index].address
        start = scratch_bytes + (span.start - scratch_bytes) % ALIGNMENT
        copies.append(struct.pack("qqqq", slots[index], span.start - address, start, len(span)))
        places[index] = passed + len(allocators), start + address - span.start
        scratch_bytes = start + len(span)
    if scratch_bytes and call.pool:
        allocators, scratch_bytes = (*allocators, call.pool.allocator(scratch_bytes)), 0
    pool = (device.pool if scratch_bytes else 0), scratch_bytes

    launches, parameters, descriptors = [], [], list[bytes]()
    for code, launch in ((code, step) for code, step in steps if isinstance(step, Launch)):
        if launch.programs > MAX_PROGRAMS:
            message = f"{name} needs {launch.programs} programs, and a GPU runs {MAX_PROGRAMS}"
            raise Error(message, remedy="use larger tiles")
        binary = code.binaries[launch.kernel]
        own = [_pack_parameter(argument, places) for argument in launch.arguments]
        own += [struct.pack("qqq", _Parameter.CONSTANT, 0, 0)] * _UNUSED_POINTERS
        shape = launch.programs, binary.threads, binary.shared, len(own)
        launches.append(struct.pack("Pqqqq", device.load(binary), *shape))
        parameters += own
        described = [argument for argument in launch.arguments if isinstance(argument, Descriptor)]
        descriptors += map(_pack_descriptor, described, binary.descriptors)
    packed = map(b"".join, (copies, launches, parameters, descriptors))
    return driver.native_calls(), device.context, partial(_fail, name), *packed, pool, allocators


def _pack_parameter(argument: LaunchArgument, places: Mapping[int, tuple[int, int]]) -> bytes:
    """`places` gives the slot of each argument that is read from one, and an offset in bytes."""
    if isinstance(argument, Table):
        head = struct.pack("qqq", _Parameter.TABLE, len(argument.cells), argument.size)
        return b"".join([head, *(_pack_parameter(cell, places) for cell in argument.cells)])
    if not isinstance(argument, Scalar):
        kind = _Parameter.POINTER if isinstance(argument, Pointer) else _Parameter.DESCRIPTOR
        return struct.pack("qqq", kind, *places[argument.argument])
    if argument.argument is not None and argument.argument in places:
        return struct.pack("qqq", scalar_kind(argument.dtype), *places[argument.argument])
    if argument.dtype.is_float:
        bits = np.array(argument.value, argument.dtype.numpy).tobytes()
    else:
        bits = (int(argument.value) % 2**argument.dtype.bits).to_bytes(8, "little")
    return struct.pack("q8sq", _Parameter.CONSTANT, bits, 0)


def _pack_descriptor(descriptor: Descriptor, layout: TensorMap) -> bytes:
    def innermost_first(values: Sequence[int]) -> list[int]:
        return [*reversed(values), *[0] * (5 - len(values))]

    dtype = descriptor.dtype
    strides = [stride * dtype.itemsize for stride in descriptor.strides]
    # A bit in the map is wrong for arrays under 128 KiB. Drivers after 13.1 know that, but they
    # cannot know the size of an array with a cut axis.
    is_cut = descriptor.true_extent is not None
    extent = descriptor.extent if descriptor.true_extent is None else descriptor.true_extent
    is_small = extent * dtype.itemsize + 1 < 128 * 1024
    has_wrong_bit = is_small and (is_cut or driver.version() <= 13010)
    reach, steps = reach_of(layout.box, descriptor.rows, descriptor.steps)
    edges = zip(innermost_first(reach), innermost_first([n - 1 for n in steps]), strict=True)
    return struct.pack(
        "5Q5Qq10HIII",
        *innermost_first(descriptor.sizes),
        *innermost_first(strides[:-1]),
        ~(has_wrong_bit << 21),
        *(number for edge in edges for number in edge),
        len(strides),
        tensor_map_type(dtype),
        layout.swizzle,
    )


def _fail(name: str, status: int) -> NoReturn:
    with for_the_user():
        raise driver.DriverError(f"launching {name}", status)
