"""A kernel as a custom op, which is how PyTorch's tracers see a call.

Each way of calling a kernel gets an op of its own. Tensors and run-time numbers are its operands,
the other arguments are part of it, and it returns the arrays that the kernel allocates.
"""

import itertools
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

import torch

from tilewright.core.sources import constant_key
from tilewright.gradients.outline import Outline, specialized
from tilewright.runtime.passed import Passed
from tilewright.runtime.traces import Traced, Traces

Function = Callable[..., list[Any]]


class Tracer(Protocol):
    def launch(self, kernel: Any, passed: Passed) -> Any: ...

    def rely_on(self, traced: Traced) -> None: ...


FUNCTIONS: dict[Any, Callable[..., Any]] = {}
"""What each of our ops does, as host code that can run on fake tensors too."""

_tracer: ContextVar[Tracer | None] = ContextVar("tracer", default=None)
_library = torch.library.Library("tilewright", "FRAGMENT")
_operators: dict[Hashable, Any] = {}
_numbers = itertools.count()


@contextmanager
def traced_by(tracer: Tracer) -> Iterator[None]:
    """In here, a call of a kernel on fake tensors goes to `tracer`, and not to an op."""
    token = _tracer.set(tracer)
    try:
        yield
    finally:
        _tracer.reset(token)


def rely_on(traced: Traced) -> None:
    """Kernels that are derived from `traced` do not know when it is out of date."""
    if tracer := _tracer.get():
        tracer.rely_on(traced)


def call(kernel: Callable[..., Any], traces: Traces, passed: Passed) -> Any:
    """Call `kernel` through the dispatcher."""
    if tracer := _tracer.get():
        return tracer.launch(kernel, passed)
    outline = Outline.of(traces, passed)
    values, slots = outline.passed.values, outline.slots
    operands = operands_of(outline)
    constants = [None if s in operands else specialized(value) for s, value in enumerate(values)]
    template = outline.passed.replaced(constants)
    schema = parameters(outline, operands)
    key = kernel, outline.kernel.identity, schema, template.keywords, constant_key(constants)
    if key not in _operators:
        _operators[key] = _define(kernel, traces, outline, template, operands)
    returned = _operators[key](*(values[slot] for slot in operands))
    entries = {index: values[slot] for index, slot in slots.items()}
    return outline.binding.select(entries | dict(zip(fresh(outline), returned, strict=True)))


def operands_of(outline: Outline) -> list[int]:
    values = outline.passed.values
    return sorted({slot for slot in outline.slots.values() if _is_operand(values[slot])})


def _is_operand(value: object) -> bool:
    if type(value) is int:
        return -(2**63) <= value < 2**63
    return type(value) is float or isinstance(value, torch.Tensor | torch.SymInt | torch.SymFloat)


def fresh(outline: Outline) -> list[int]:
    """The arguments that the kernel allocates and returns."""
    return [index for index in outline.results if index in outline.allocated]


def parameters(outline: Outline, operands: Sequence[int]) -> str:
    def declare(slot: int) -> str:
        if not isinstance(outline.passed.values[slot], torch.Tensor):
            return f"Scalar x{slot}"
        # A trace gives an op copies of what it writes. An input must move with its storage.
        changes = slot in outline.written or slot in outline.overwritten
        return f"Tensor(a{slot}!) x{slot}" if changes else f"Tensor x{slot}"

    return ", ".join(map(declare, operands))


def _define(
    kernel: Callable[..., Any],
    traces: Traces,
    outline: Outline,
    template: Passed,
    operands: Sequence[int],
) -> Any:
    indices = fresh(outline)
    positions = [outline.results.index(index) for index in indices]

    def fill(given: Sequence[Any]) -> Passed:
        known = dict(zip(operands, given, strict=True))
        return template.replaced([known.get(s, value) for s, value in enumerate(template.values)])

    def run(*given: Any) -> Any:
        results = as_list(fill(given).to(kernel))
        return [results[position] for position in positions]

    def shape_rule(*given: Any) -> Any:
        return allocate(Outline.of(traces, fill(given)), indices)

    return define(outline, "", f"({parameters(outline, operands)})", len(indices), run, shape_rule)


def define(
    outline: Outline, role: str, schema: str, count: int, run: Function, shape_rule: Function
) -> Function:
    """An op that gives `count` tensors. A list in the schema would keep it from writing any."""
    # PyTorch caches compiled graphs on disk by their text, so the name says what the op does.
    stem = re.sub(r"\W", "_", outline.kernel.signature.name, flags=re.ASCII).lstrip("_0123456789")
    name = f"{stem or 'kernel'}{role}_{outline.kernel.identity[:8]}_{next(_numbers)}"
    _library.define(f"{name}{schema} -> ({', '.join(['Tensor'] * count)})")
    _library.impl(name, lambda *given: _from_list(run(*given)), "CompositeExplicitAutograd")
    torch.library.register_fake(
        f"tilewright::{name}", lambda *given: _from_list(shape_rule(*given)), lib=_library
    )
    operator = getattr(torch.ops.tilewright, name).default
    FUNCTIONS[operator] = lambda *given: _from_list(run(*given))
    return lambda *given: as_list(operator(*given))


def sizes_of(outline: Outline) -> dict[Any, Any]:
    """What each label and each scalar's name stands for, symbolic if the argument is."""
    values, declared = outline.passed.values, outline.kernel.signature.parameters
    sizes: dict[Any, Any] = {}
    for index, slot in outline.slots.items():
        if (labels := declared[index].shape) is None:
            sizes[declared[index].name] = values[slot]
        else:
            pairs = zip(labels, values[slot].shape, strict=True)
            sizes |= {label: size for label, size in pairs if isinstance(label, str)}
    return sizes


def allocate(outline: Outline, indices: Sequence[int]) -> list[Any]:
    """Empty results, whose sizes are those of the arguments that have the same labels."""
    values, declared = outline.passed.values, outline.kernel.signature.parameters
    keywords = outline.passed.kwargs
    sizes = {n: x for n, x in keywords.items() if isinstance(x, torch.SymInt)} | sizes_of(outline)
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    results = []
    for index in indices:
        labels, spec = declared[index].shape or (), outline.allocated[index]
        if all(label in sizes or isinstance(label, int) or label in keywords for label in labels):
            shape = tuple(sizes.get(label, n) for label, n in zip(labels, spec.shape, strict=True))
        else:  # The front end computed a size, in a way that only it knows.
            specialized([*values, *(tensor.shape for tensor in tensors)])
            shape = spec.shape
        results.append(tensors[0].new_empty(shape, dtype=getattr(torch, spec.dtype.name)))
    return results


def as_list(results: Any) -> list[Any]:
    if isinstance(results, tuple | list):
        return list(results)
    return [] if results is None else [results]


def _from_list(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results) or None
