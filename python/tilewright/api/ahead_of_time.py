"""NineToothed's ahead-of-time kernels, on top of `kernel.export`."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tilewright.backends.cuda.driver import Device
from tilewright.core import symbolic
from tilewright.core.arrays import spec
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.core.reporting import warn
from tilewright.core.targets import DEFAULT_TARGET, as_target
from tilewright.frontend.arranged.parameters import Input
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.libraries import describe, is_array
from tilewright.runtime.passed import Passed

_EXAMPLE_BITS = 24
_SHORTER = 1024, 64
"""Sizes to try next, for an axis that has to fit one tile."""


class AheadOfTime(Kernel):
    """As in C, a tensor of rank 0 is passed by value. So its array may be on the host."""

    def _miss(self, /, *args: Any, **kwargs: Any) -> Any:
        numbers = [_by_value(value, own) for value, own in zip(args, _inputs(self), strict=False)]
        if any(number is not value for number, value in zip(numbers, args, strict=False)):
            return self(*numbers, *args[len(numbers) :], **kwargs)
        return super()._miss(*args, **kwargs)


def _by_value(value: Any, declared: Input) -> Any:
    if declared.tensor.ndim or not (is_array(value) and hasattr(value, "item")):
        return value
    return value.item() if not value.shape and describe(value).device is None else value


def check_request(name: object, folder: object) -> Path:
    if not isinstance(name, str) or not isinstance(folder, str | os.PathLike):
        raise Error("a kernel for C needs a `kernel_name` and an `output_dir`")
    return Path(folder)


def best_of(kernels: Sequence[Kernel]) -> Kernel:
    """By the cost model. They differ in their tiles, warps and stages."""

    def cycles(kernel: Kernel) -> float:
        if isinstance(example := _example_call(kernel), Error):
            return math.inf
        call, target = kernel._call(Passed(example, ())), as_target(_target())
        return call.kernel.profile.cycles(call.sizes, target, kernel._choices.pinned, {})

    return min(kernels, key=cycles) if kernels[1:] else kernels[0]


def write(kernel: Kernel, folder: Path, name: str) -> None:
    if isinstance(example := _example_call(kernel), Error):
        warn(
            f"{name}: no C is written. With one size for all that the tensors leave open, "
            f"{example.message}. Declare their shapes, or call kernel.export with examples."
        )
    else:
        kernel.export(folder / name, example, target=_target())


def _example_call(kernel: Kernel) -> tuple[Any, ...] | Error:
    """Arguments for which the kernel compiles, or else why the last try did not."""
    inputs = _inputs(kernel)
    for declared in inputs:
        if not (declared.tensor.constexpr or isinstance(declared.tensor.dtype, DType)):
            remedy = "declare it, as in Tensor(1, dtype=tw.float16)"
            raise Error(f"for C, '{declared.name}' needs a dtype", remedy=remedy)
    rank = max(1, *(declared.tensor.ndim for declared in inputs))
    for size in (2 ** max(_EXAMPLE_BITS // rank, 4), *_SHORTER):
        example = tuple(_example(declared, size) for declared in inputs)
        try:
            kernel.compile(*example, target=_target())
            return example
        except Error as error:
            failure = error
    return failure


def _example(declared: Input, size: int) -> Any:
    if declared.tensor.constexpr:
        return declared.tensor.value
    if not declared.sizes:
        return {"float": 1.0, "bool": True}.get(declared.tensor.dtype.kind, 1)
    sizes = {name: size for own in declared.sizes for name in symbolic.variables(own)}
    shape: list[Any] = [symbolic.substitute(own, sizes) for own in declared.sizes]
    return spec(shape, declared.tensor.dtype)


def _inputs(kernel: Kernel) -> list[Input]:
    return kernel._traces.source.parameters.inputs  # type: ignore[attr-defined, no-any-return]


def _target() -> str:
    """That of the first GPU, if there is one."""
    with suppress(Error):
        return Device.get(0).target.name
    return DEFAULT_TARGET
