"""One row: its contenders are checked against the reference, and then timed."""

import time
import traceback
from contextlib import contextmanager
from functools import partial
from unittest import mock

import timing
import torch
from rows import OURS

import tilewright as tw

_ROUNDINGS = 16
"""The error that a result may have, in units of its type's precision, or of f16's if finer."""


def _is_float(value):
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _tuple(results):
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def _bytes(values):
    return sum(value.nbytes for value in values if isinstance(value, torch.Tensor))


def sizes_of(row, tiny):
    return tuple(min(size, 16) for size in row.sizes) if tiny else row.sizes


def inputs_of(row, tiny):
    torch.manual_seed(0)
    return row.inputs(*sizes_of(row, tiny))


def prepared(row, function, inputs):
    """The call to time. For a backward row, this runs the forward pass."""
    if not row.backward:
        return partial(function, *inputs)
    inputs = [x.detach().requires_grad_() if _is_float(x) else x for x in inputs]
    result = function(*inputs)
    torch.manual_seed(1)
    # Every float type holds these values exactly, so the reference gets the same ones.
    gradient = torch.randn(result.shape, device=result.device).mul(16).round().div(16)
    gradient = torch.empty_like(result).copy_(gradient if result.ndim else 1)
    leaves = list(filter(_is_float, inputs))
    return partial(torch.autograd.grad, result, leaves, gradient, retain_graph=True)


@contextmanager
def _empty_means_nan():
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def _with_poisoned_outputs(is_forward_of_ours, call):
    if is_forward_of_ours:
        with _empty_means_nan():
            return _tuple(call())
    # That mode would change the algorithm. But the allocator hands freed memory out again.
    for result in filter(_is_float, _tuple(call())):
        result.detach().fill_(torch.nan)
    result = None
    return _tuple(call())


def _error(found, expected):
    """The worst error, against the size of each element and of those around it."""
    if found.shape != expected.shape:
        raise AssertionError(f"the result has shape {found.shape}, and not {expected.shape}")
    squares = expected.square()
    typical = torch.maximum(squares.mean(-1, keepdim=True), squares.mean()).sqrt()
    error = ((found.to(expected.dtype) - expected).abs_() / (expected.abs() + typical)).max().item()
    if not error <= _ROUNDINGS * max(torch.finfo(found.dtype).eps, 2**-10):
        raise AssertionError(f"the result has a relative error of {error:.3g}")
    return error


@contextmanager
def _kernels_called():
    """Gives a list, which gets what was chosen for each kernel that meets new shapes."""
    calls, chosen, miss = [], [], tw.Kernel._miss
    known = {result.key for result in tw.tuning.results()}

    def noting(kernel, /, *args, **kwargs):
        if not torch.is_grad_enabled() or not any(_is_float(x) and x.requires_grad for x in args):
            calls.append((kernel, args, kwargs))
        return miss(kernel, *args, **kwargs)

    with mock.patch.object(tw.Kernel, "_miss", noting):
        yield chosen
    for kernel, args, kwargs in calls:
        if any(isinstance(x, torch.Tensor) and x.is_cuda for x in args):
            with torch.no_grad():
                built = kernel.compile(*args, **kwargs)
            figures = {name: getattr(built, name) for name in ("config", "registers", "spills")}
            chosen.append({"kernel": repr(kernel), **figures})
    tuned = (result for result in tw.tuning.results() if result.key not in known)
    chosen += [{"tuned": r.name, "sizes": r.sizes, "trials": r.trials} for r in tuned]


def _scratch(call):
    """The most bytes that it allocates at once, beside its results."""
    if not torch.cuda.is_available():
        return None
    torch.cuda.reset_peak_memory_stats()
    before, results = torch.cuda.memory_allocated(), _tuple(call())
    return max(torch.cuda.max_memory_allocated() - before - _bytes(results), 0)


def failure(error):
    lines = traceback.format_exception(error)
    return {"failed": f"{type(error).__name__}: {error}"[:300], "traceback": "".join(lines)[-3000:]}


def _floor(row, tiny, inputs, results, limits):
    moved = row.traffic(*inputs) if row.traffic else _bytes(inputs) + _bytes(results)
    floor = moved / limits["bandwidth"]
    if row.operations and (peak := limits["peak"].get(str(inputs[0].itemsize))):
        floor = max(floor, row.operations(*sizes_of(row, tiny)) / peak)
    return floor


def measure(row, groups, tiny, limits):
    """The row's entry in the JSON."""
    began, inputs = time.perf_counter(), inputs_of(row, tiny)
    wide = [x.to(row.precision) if _is_float(x) else x for x in inputs]
    wide = inputs_of(row, tiny) if row.in_place else wide
    expected = _tuple(prepared(row, row.reference, wide)())
    entry, contenders, calls = {"sizes": sizes_of(row, tiny), "target": row.target}, {}, {}
    for name, function in row.contenders(groups).items():
        start = time.perf_counter()
        try:
            call = prepared(row, function, inputs)
            if name == OURS:
                with _kernels_called() as entry["kernels"]:
                    call()
            if row.in_place:
                results = _tuple(function(*inputs_of(row, tiny)))
            else:
                results = _with_poisoned_outputs(name == OURS and not row.has_gradients, call)
            error = max(_error(*pair) for pair in zip(results, expected, strict=True))
            contenders[name], calls[name] = {"error": error, "scratch": _scratch(call)}, call
            given = call.args[-1:] if row.backward else ()  # The gradient of the result.
            entry["floor_us"] = _floor(row, tiny, inputs, [*results, *given], limits)
        except Exception as error:
            contenders[name] = failure(error)
        contenders[name]["setup_s"] = time.perf_counter() - start
    for name, found in timing.in_turns(calls).items():
        contenders[name] |= found
    return entry | {"contenders": contenders, "wall_s": time.perf_counter() - began}
