"""A call of a kernel or of a fused program on traced or sharded arrays."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from tilewright.core.errors import Error
from tilewright.jax import primitives, types
from tilewright.runtime.frameworks.jax import Jax
from tilewright.runtime.passed import Passed
from tilewright.transforms import calls


def call_kernel(kernel: Any, passed: Passed) -> Any:
    """A kernel reads a `jax.Ref` as an array, and may write it."""
    distinct = {id(value): value for value in passed.values}
    read = {key: _as_jax_would(value) for key, value in distinct.items()}
    arrays = passed.replaced([read[id(value)] for value in passed.values])
    return _call(calls.of_kernel(kernel, arrays), passed.values, arrays.values)


def call_program(program: Any, inputs: Sequence[Any], refusal: Error | None) -> Any:
    return _call(calls.of_program(program, inputs, refusal), inputs, inputs)


def _as_jax_would(value: Any) -> Any:
    if isinstance(value, jax.Ref):
        return value[...]
    return jax.numpy.asarray(value) if isinstance(value, np.ndarray) else value


def _call(recorded: calls.Recorded, values: Sequence[Any], arrays: Sequence[Any]) -> Any:
    script = recorded.script
    if not all(isinstance(values[slot], jax.Ref) for slot in recorded.updated):
        raise Error("this writes an argument, which is read-only", remedy=Jax.for_read_only)
    entered = map(types.entered, (arrays[slot] for slot in recorded.slots), script.buffers)
    inputs = _varying_alike([*map(primitives.gathered, entered)])
    outputs = recorded.run(inputs, primitives.apply, primitives.apply_by_hand)
    outputs = [*map(types.left, outputs, (script.buffers[buffer] for buffer in script.outputs))]
    for slot, output in recorded.updated.items():
        values[slot][...] = outputs[output]
    return recorded.result(values, outputs)


def _varying_alike(arrays: Sequence[Any]) -> list[Any]:
    """Under `shard_map`, the gradient of this sums a shared array's gradients over the devices."""
    own = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    lacking = [tuple(sorted(frozenset().union(*own) - axes, key=str)) for axes in own]
    pairs = zip(arrays, lacking, strict=True)
    return [jax.lax.pcast(x, axes, to="varying") if axes else x for x, axes in pairs]
