"""Ops that describe a launch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.backends.interpreter.machine import Decoder, Evaluate, Frame, rule
from tilewright.backends.interpreter.memory import Array, Memory
from tilewright.backends.interpreter.out_of_bounds import elements_of
from tilewright.backends.interpreter.tma import Described
from tilewright.backends.interpreter.tt import check_parameters, pointer_to
from tilewright.compiler.launches import (
    GuardFailed,
    Launch,
    LaunchArgument,
    Pointer,
    Scalar,
)
from tilewright.core.errors import Error
from tilewright.core.mlir import func, ir
from tilewright.ir import tt
from tilewright.ir.attributes import get_attribute
from tilewright.ir.tile import Config
from tilewright.ir.types import dtype_of, is_tile


@dataclass(frozen=True, slots=True)
class _Bound:
    """A launch's argument, as the device function sees it and as a plan records it."""

    value: Any
    record: LaunchArgument


def _run_grid(
    frame: Frame, counts: Sequence[int], run_program: Callable[[tuple[int, ...]], object]
) -> None:
    if frame.plan is not None:
        raise Error("a kernel must be lowered before its launches can be planned")
    frame.launches += 1
    for position in frame.positions(counts):
        frame.position = position
        run_program(position)
    frame.position = None


@rule("tile.grid")
def _grid(op: ir.OpView, decoder: Decoder) -> Evaluate:
    body = decoder.region(op.body)

    def evaluate(frame: Frame, *counts: Any) -> None:
        sizes = [int(count) for count in counts]
        _run_grid(frame, sizes, lambda position: body.run(frame, [*map(np.int64, position)]))

    return evaluate


@rule("tile.launch")
def _launch(op: ir.OpView, decoder: Decoder) -> Evaluate:
    kernel, warps, stages = (get_attribute(op, name) for name in ("kernel", "warps", "stages"))
    callee = _device_function(op, kernel)
    check = None if callee is None else check_parameters(callee)

    def evaluate(frame: Frame, programs: Any, *arguments: _Bound) -> None:
        if programs <= 0:
            return
        if frame.plan is not None:
            records = tuple(argument.record for argument in arguments)
            frame.plan.append(Launch(kernel, int(programs), warps, stages, records))
            return
        if check is None:
            raise Error(f"the module has no device function {kernel}")
        values = [argument.value for argument in arguments]
        values = [pointer_to(frame, v) if isinstance(v, Memory) else v for v in values]
        check(frame, values)
        _run_grid(frame, [int(programs)], lambda _: frame.functions[kernel].run(frame, values))

    return evaluate


def _device_function(launch: ir.OpView, name: str) -> ir.OpView | None:
    """The function that `launch` names. A host program on its own has none."""
    module = ir.get_parent_of_type(launch, func.FuncOp).operation.parent
    functions = (op for op in module.regions[0].blocks[0] if isinstance(op, tt.FuncOp))
    return next((op for op in functions if get_attribute(op, "sym_name") == name), None)


@rule("tile.bind")
def _bind(op: ir.OpView, decoder: Decoder) -> Evaluate:
    source = op.source
    if not is_tile(source.type):

        def bind_array(frame: Frame, value: Array | Described) -> _Bound:
            record = value.descriptor if isinstance(value, Described) else Pointer(value.index)
            return _Bound(value, record)

        return bind_array

    dtype = dtype_of(source.type)
    is_argument = isinstance(source, ir.BlockArgument) and isinstance(
        source.owner.owner, func.FuncOp
    )
    argument = source.arg_number if is_argument else None
    return lambda frame, value: _Bound(value, Scalar(value.item(), dtype, argument))


@rule("tile.axis")
def _axis(op: ir.OpView, decoder: Decoder) -> Evaluate:
    label = get_attribute(op, "label")

    def evaluate(frame: Frame, size: Any) -> None:
        frame.axes[label] = int(elements_of(size))
        if frame.axes[label] < 0:
            raise Error(f"a tile's axis cannot have size {frame.axes[label]} ({label})")

    return evaluate


@rule("tile.ragged")
def _ragged(op: ir.OpView, decoder: Decoder) -> Evaluate:
    """It only guides tiling."""
    return lambda frame, *operands: None


@rule("tile.block_size")
def _block_size(op: ir.OpView, decoder: Decoder) -> Evaluate:
    tiles, choices = Config.of(ir.get_parent_of_type(op, func.FuncOp).opview).tiles, op.choices
    size = np.int64(tiles.get(get_attribute(op, "label"), choices[len(choices) // 2]))
    return lambda frame: size


@rule("tile.stride")
def _stride(op: ir.OpView, decoder: Decoder) -> Evaluate:
    axis = get_attribute(op, "axis")
    return lambda frame, view: np.int64(view.array.strides[axis])


@rule("tile.address")
def _address(op: ir.OpView, decoder: Decoder) -> Evaluate:
    return lambda frame, view: view.array


@rule("tile.multiprocessors")
def _multiprocessors(op: ir.OpView, decoder: Decoder) -> Evaluate:
    return lambda frame: np.int64(frame.multiprocessors)


@rule("tile.assume")
def _assume(op: ir.OpView, decoder: Decoder) -> Evaluate:
    low, high = get_attribute(op, "low"), get_attribute(op, "high")
    claim = get_attribute(op, "claim")

    def evaluate(frame: Frame, source: Any) -> Any:
        if not low <= int(elements_of(source)) <= high:
            message = f"{elements_of(source)} was assumed to lie between {low} and {high}"
            if frame.position is not None:
                raise Error(message)
            failure = GuardFailed(message)
            failure.claim = claim
            raise failure
        return source

    return evaluate
