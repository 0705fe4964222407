"""A step of a script on a GPU whose memory XLA owns, prepared for `native/xla.h`."""

import math
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tilewright.backends.cuda import _launcher
from tilewright.backends.cuda.code import CudaCode
from tilewright.backends.cuda.driver import Device
from tilewright.backends.cuda.plans import direct_plan
from tilewright.backends.cuda.scratch import Scratch
from tilewright.cache.store import digest
from tilewright.compiler.kernels import Inlined
from tilewright.compiler.variants import Candidate
from tilewright.core.arrays import Array
from tilewright.core.errors import Error
from tilewright.core.mlir import ir, scf
from tilewright.core.reporting import warn
from tilewright.gradients.shadows import Place
from tilewright.ir import rewriting, tile
from tilewright.ir.context import mlir_context
from tilewright.passes.programs import separate_host
from tilewright.runtime.calls import Call
from tilewright.runtime.tuners import tuner_for
from tilewright.transforms.scripts import Script, Step, address_of

_FILLER = 0x3C
"""Bytes of this make a small positive number in each type of float."""


class Prepared(NamedTuple):
    key: int
    """The same in any process that makes the same launches, so XLA's caches may hold it."""
    scratch: int
    """If not 0, the call needs one more result, of so many bytes."""


def prepare(script: Script, step: Step, buffers: Sequence[int], gpus: Sequence[Device]) -> Prepared:
    """`buffers` are those of XLA's call: its operands, and then its results."""
    positions = {buffer: position for position, buffer in enumerate(buffers)}
    windows = b"".join(
        struct.pack("qq", positions[x.slot], x.offset * x.layout.dtype.itemsize)
        if isinstance(x, Place)
        else bytes(16)
        for x in step.arguments
    )
    plans, launches = [], set()
    for gpu in gpus:
        call = _call(step, gpu, address_of)
        with gpu.current(), step.kernel._preparing:
            candidate = _choose(script, step, call, gpu)
        copied = {index: call.arguments[index] for index in call.to_copy}
        plans.append(direct_plan(CudaCode.of(candidate.code), candidate.plan, call, copied))
        launches.add(digest(candidate.variant.key, candidate.plan))
    key = int(digest(sorted(launches), step.arguments, windows, len(buffers))[:15], 16)
    scratch = [_launcher.offer_to_xla(key, plan, windows, len(buffers)) for plan in plans]
    return Prepared(key, max(scratch))


def _call(step: Step, gpu: Device, address: Callable[[int], int]) -> Call:
    """With each buffer at its `address`."""

    def array_at(place: Place) -> Array:
        start = address(place.slot) + place.offset * place.layout.dtype.itemsize
        return Array(start, *place.layout, gpu.index, owner=step)

    call = step.kernel._call(step.filled(array_at))
    if call.traced.inlined.digest != step.traced.inlined.digest:
        message = f"{call.kernel.signature.name} has changed since JAX traced it"
        raise Error(message, remedy="trace the function again, as after jax.clear_caches()")
    for index in call.arrays:
        call.put(index, array_at(step.arguments[index]))
    return call


def _choose(script: Script, step: Step, call: Call, gpu: Device) -> Candidate:
    """While XLA compiles there are no arrays, so tuning has to make some up."""
    tuner = tuner_for(call, step.kernel._choices)
    if tuner.would_time() and not call.to_copy and _takes_any_data(call.kernel):
        try:
            with Scratch(call) as scratch:
                starts = {}
                for buffer in step.used:
                    spec = script.buffers[buffer]
                    memory = scratch.allocate(max(math.prod(spec.shape), 1) * spec.dtype.itemsize)
                    scratch.stream.clear(memory, _FILLER)
                    starts[buffer] = memory.start
                made_up = _call(step, gpu, starts.__getitem__)
                return tuner_for(made_up, step.kernel._choices).choose()[0]
        except MemoryError:
            warn(f"{call.kernel.signature.name}: there is no memory to spare, so it is not tuned")
        finally:
            scratch.stream.synchronize()  # That gives the memory back.
    return tuner.pick(lambda candidate: candidate.load(call))


def _takes_any_data(kernel: Inlined) -> bool:
    """Made-up indices, lengths or masks could fail an assertion, or never end a loop."""
    if not all(kernel.signature.parameters[index].dtype.is_float for index in kernel.read):
        return False
    with mlir_context():
        separate_host(function := tile.only_kernel(module := ir.Module.parse(kernel.text)))
        grids = rewriting.walk(function, tile.GridOp)
        is_safe = not any(rewriting.walk(grid, tile.AssertOp | scf.WhileOp) for grid in grids)
        del module
    return is_safe
