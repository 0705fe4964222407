"""A script in XLA: a custom call for each step on a GPU, and the interpreter on the CPU."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from tilewright.backends.cuda import _launcher
from tilewright.backends.cuda.driver import Device, context_of_stream
from tilewright.core.reporting import for_the_user
from tilewright.jax import launches, types
from tilewright.runtime.libraries import Library
from tilewright.transforms.scripts import Script, Step

TARGET = "tilewright"


def interpreted(*arrays: Any, script: Script) -> Sequence[Any]:
    structs = [types.struct_of(script.buffers[buffer]) for buffer in script.outputs]

    def run(*given: Any) -> list[Any]:
        pairs = zip(given, script.buffers, strict=False)
        inputs = [types.viewed(x, spec.shape, spec.dtype.numpy) for x, spec in pairs]
        outputs = zip(script.run(inputs, Library(None)), structs, strict=True)
        return [types.viewed(x, struct.shape, struct.dtype) for x, struct in outputs]

    return jax.pure_callback(run, structs, *arrays)  # type: ignore[no-any-return]


@for_the_user()
def launched(*arrays: Any, script: Script) -> Sequence[Any]:
    """XLA allocates each buffer. One that a step updates is an operand that a result aliases."""
    values, gpus = dict(enumerate(arrays)), tuple(local_gpus())
    for step in script.steps:
        operands = [buffer for buffer in step.used if buffer in values]
        prepare = partial(launches.prepare, script, step, [*operands, *step.written], gpus)
        prepared = script.note((step, gpus), prepare)
        results = _call(script, step, prepared, operands)(
            *(values[buffer] for buffer in operands), plan=np.int64(prepared.key)
        )
        values.update(zip(step.written, results, strict=False))
    return [values[buffer] for buffer in script.outputs]


def _call(script: Script, step: Step, prepared: launches.Prepared, operands: list[int]) -> Any:
    structs = [types.struct_of(script.buffers[buffer]) for buffer in step.written]
    structs += [jax.ShapeDtypeStruct((prepared.scratch,), np.uint8)] * bool(prepared.scratch)
    aliases = {operands.index(b): n for n, b in enumerate(step.written) if b in operands}
    call = jax.ffi.ffi_call(TARGET, structs, input_output_aliases=aliases)
    return jax.named_scope(step.traced.inlined.signature.name)(call)


@cache
def local_gpus() -> list[Device]:
    """Any of them may run a call, so each gets a plan."""
    devices = jax.local_devices(backend="cuda")
    handler = _launcher.handler_for_xla(True, context_of_stream())
    jax.ffi.register_ffi_target(TARGET, handler, platform="CUDA")
    return [Device.get(device.local_hardware_id) for device in devices]
