"""A call under autograd. `Kernel.backward` says what the user's function takes and gives."""

import inspect
from collections.abc import Callable, Sequence
from inspect import Parameter
from typing import Any

import torch

from tilewright.autograd.outline import Outline
from tilewright.core.errors import Error, Span
from tilewright.core.reporting import for_the_user
from tilewright.runtime.frameworks.pytorch import NoBackwardError, wants_gradient


def call(kernel: Callable[..., Any], backward: Callable[..., Any] | None, outline: Outline) -> Any:
    values = outline.passed.values
    wanted = [slot for slot in outline.read + outline.written if wants_gradient(values[slot])]
    if not wanted:  # The kernel looks only at the shapes of those that require one.
        with torch.no_grad():
            return outline.passed.to(kernel)
    if backward is None:
        message = f"{outline.name(wanted[0])} requires a gradient, but the kernel has no backward"
        remedy = "register one with kernel.backward, detach it, or use torch.no_grad()"
        raise NoBackwardError(message, remedy=remedy)
    _check_outputs(outline)
    step = _Step(backward, outline)
    inputs = [values[slot] for slot in step.input_slots]
    copies = {slot: values[slot].clone() for slot in outline.overwritten}
    outputs = _Launch.apply(*inputs, (kernel, outline, step, copies))
    return outline.binding.select(dict(zip(step.outputs, outputs, strict=True)))


def _check_outputs(outline: Outline) -> None:
    seen = set()
    for slot in outline.written:
        tensor, name = outline.passed.values[slot], outline.name(slot)
        if not isinstance(tensor, torch.Tensor) or id(tensor) in seen:
            raise Error(f"under autograd, {name} must be a tensor that is no other output")
        seen.add(id(tensor))
        base = tensor if tensor._base is None else tensor._base
        if base.is_leaf and base.requires_grad:
            message = f"the kernel writes {name}, which is a leaf that requires a gradient"
            raise Error(message, remedy="write to a clone, or use torch.no_grad()")


class _Launch(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, *inputs: Any) -> tuple[Any, ...]:
        kernel, outline, step, copies = inputs[-1]
        values, returned = outline.passed.values, outline.passed.to(kernel)
        results = returned if isinstance(returned, tuple) else (returned,)
        arrays = {index: values[slot] for index, slot in outline.slots.items()}
        arrays |= dict(zip(outline.results, results, strict=False))
        outputs = tuple(arrays[index] for index in step.outputs)
        context.mark_dirty(*(values[slot] for slot in outline.written))
        saved = [copies.get(slot, values[slot]) for slot in step.saved_slots]
        context.save_for_backward(*saved, *(outputs if step.takes_result else ()))
        context.step = step
        return outputs

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        with for_the_user():
            found = context.step.run(gradients, context.saved_tensors, context.needs_input_grad)
        return *found, None


class _Step:
    """One call's part in the backward pass. It holds no tensor, as autograd keeps those."""

    def __init__(self, function: Callable[..., Any], outline: Outline) -> None:
        self._function, self._name = function, outline.kernel.signature.name
        values, keywords = outline.passed.values, outline.passed.keywords
        written = [index for index in sorted(outline.kernel.written) if index in outline.slots]
        self.outputs = list(dict.fromkeys([*outline.results, *written]))

        count = len(values) - len(keywords)
        parameters = list(inspect.signature(function).parameters.values())
        for_gradients = [p for p in parameters if p.kind < p.VAR_POSITIONAL][: len(self.outputs)]
        names = [parameter.name for parameter in parameters[len(for_gradients) :]]
        self.takes_result = "result" in names and "result" not in keywords
        by_keyword = {name: slot for slot, name in enumerate(keywords, count)}
        self._positions = dict(enumerate(range(count)))
        self._positions |= {s: names.index(k) for k, s in by_keyword.items() if k in names}
        self._count, self._keywords = self._taken(parameters, count, by_keyword)

        # Autograd takes the first input for the one that is written, if that is a view.
        used = [s for s in outline.written + outline.read if isinstance(values[s], torch.Tensor)]
        first_slots: dict[int, int] = {}
        self._homes = {slot: first_slots.setdefault(id(values[slot]), slot) for slot in used}
        self.input_slots = list(first_slots.values())
        self._read = {slot: outline.name(slot) for slot in outline.read}
        self._layouts = {s: (values[s].shape, values[s].dtype, values[s].device) for s in used}
        self._written = outline.written

        given = [*range(self._count), *self._keywords.values()]
        self.saved_slots = [slot for slot in given if isinstance(values[slot], torch.Tensor)]
        self._constants = {slot: values[slot] for slot in given if slot not in self.saved_slots}

    def _taken(
        self, parameters: Sequence[Parameter], count: int, by_keyword: dict[str, int]
    ) -> tuple[int, dict[str, int]]:
        """The arguments for which the function has parameters. Autograd need not keep the rest."""
        kinds = {parameter.name: parameter.kind for parameter in parameters}
        if Parameter.VAR_KEYWORD not in kinds.values():
            by_keyword = {name: slot for name, slot in by_keyword.items() if name in kinds}
        if Parameter.VAR_POSITIONAL not in kinds.values():
            named = {*by_keyword, "result"}
            free = [
                n for n, kind in kinds.items() if kind < Parameter.KEYWORD_ONLY and n not in named
            ]
            count = min(count, len(free) - len(self.outputs))
        try:
            extra = {"result": None} if self.takes_result else {}
            inspect.Signature(parameters).bind(*self.outputs, *range(count), **by_keyword, **extra)
        except TypeError as error:
            remedy = f"it takes a gradient for each of {len(self.outputs)} outputs, then the call's"
            raise self._error(f"does not fit this call: {error}", f"{remedy} arguments") from None
        return count, by_keyword

    def run(
        self, gradients: Sequence[Any], saved: Sequence[Any], needs: Sequence[bool]
    ) -> list[Any]:
        """The gradient of each of `input_slots`."""
        values = self._constants | dict(zip(self.saved_slots, saved, strict=False))
        kwargs = {name: values[slot] for name, slot in self._keywords.items()}
        if self.takes_result:
            outputs = tuple(saved[len(self.saved_slots) :])
            kwargs["result"] = outputs[0] if len(outputs) == 1 else outputs
        given = self._function(*gradients, *(values[s] for s in range(self._count)), **kwargs)
        if given is None:
            raise self._error("returned nothing", "return a gradient for each argument")
        given = given if isinstance(given, tuple | list) else [given]

        totals = dict.fromkeys(self.input_slots)
        for slot, home in self._homes.items():
            if needs[self.input_slots.index(home)]:
                gradient = self._gradient(slot, given)
                if gradient is not None:
                    totals[home] = gradient if totals[home] is None else totals[home] + gradient
        for slot, is_needed in zip(self.input_slots, needs, strict=False):
            # For a view that was written, `None` would lose the gradient of the rest of its base.
            if is_needed and totals[slot] is None and slot in self._written:
                shape, dtype, device = self._layouts[slot]
                totals[slot] = torch.zeros(shape, dtype=dtype, device=device)
        return list(totals.values())

    def _gradient(self, slot: int, given: Sequence[Any]) -> Any:
        position = self._positions.get(slot, len(given))
        if position >= len(given):
            if slot in self._read:
                remedy = "return one for each argument in order, or None where it is zero"
                raise self._error(f"gave no gradient for {self._read[slot]}", remedy)
            return None
        gradient, shape = given[position], self._layouts[slot][0]
        if gradient is not None and getattr(gradient, "shape", None) != shape:
            found = tuple(gradient.shape) if hasattr(gradient, "shape") else type(gradient).__name__
            raise self._error(f"gave {found} for argument {position}, of shape {tuple(shape)}")
        return gradient

    def _error(self, fault: str, remedy: str | None = None) -> Error:
        code = getattr(self._function, "__code__", None)
        spans = [Span(code.co_filename, code.co_firstlineno)] if code else []
        return Error(f"the backward of {self._name} {fault}", remedy=remedy, spans=spans)
