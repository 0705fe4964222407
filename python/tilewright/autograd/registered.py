"""A call under autograd. `Kernel.backward` says what the user's function takes and gives."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any

import torch

from tilewright.autograd.outline import Outline
from tilewright.core.errors import Error, Span
from tilewright.runtime.passed import Passed


class Registered:
    fills_in_cotangents = True

    def __init__(
        self, function: Callable[..., Any], outline: Outline, wanted: Sequence[int]
    ) -> None:
        self._function, self._name = function, outline.kernel.signature.name
        values, keywords = outline.passed.values, outline.passed.keywords
        self.outputs, self._slots, self._results = outline.outputs, outline.slots, outline.results

        count = len(values) - len(keywords)
        parameters = list(inspect.signature(function).parameters.values())
        for_gradients = [p for p in parameters if p.kind < p.VAR_POSITIONAL][: len(self.outputs)]
        names = [parameter.name for parameter in parameters[len(for_gradients) :]]
        self.takes_result = "result" in names and "result" not in keywords
        by_keyword = {name: slot for slot, name in enumerate(keywords, count)}
        self._positions = dict(enumerate(range(count)))
        self._positions |= {s: names.index(k) for k, s in by_keyword.items() if k in names}
        self._count, self._keywords = self._taken(parameters, count, by_keyword)

        self._read = {slot: outline.name(slot) for slot in outline.read}
        self._shapes = {slot: values[slot].shape for slot in wanted}

        given = [*range(self._count), *self._keywords.values()]
        self.saved_slots = [slot for slot in given if isinstance(values[slot], torch.Tensor)]
        self._others = [slot for slot in given if slot not in self.saved_slots]

    def forward(
        self, kernel: Any, passed: Passed, copies: Mapping[int, Any]
    ) -> tuple[dict[int, Any], list[Any], Any]:
        values, returned = passed.values, passed.to(kernel)
        results = returned if isinstance(returned, tuple) else (returned,)
        arrays = {index: values[slot] for index, slot in self._slots.items()}
        arrays.update(zip(self._results, results, strict=False))
        saved = [copies.get(slot, values[slot]) for slot in self.saved_slots]
        saved += [arrays[index] for index in self.outputs if self.takes_result]
        return arrays, saved, {slot: values[slot] for slot in self._others}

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

    def backward(self, gradients: Sequence[Any], saved: Sequence[Any], rest: Any) -> dict[int, Any]:
        values = rest | dict(zip(self.saved_slots, saved, strict=False))
        kwargs = {name: values[slot] for name, slot in self._keywords.items()}
        if self.takes_result:
            outputs = tuple(saved[len(self.saved_slots) :])
            kwargs["result"] = outputs[0] if len(outputs) == 1 else outputs
        given = self._function(*gradients, *(values[s] for s in range(self._count)), **kwargs)
        if given is None:
            raise self._error("returned nothing", "return a gradient for each argument")
        given = given if isinstance(given, tuple | list) else [given]
        return {slot: self._gradient(slot, given) for slot in self._shapes}

    def _gradient(self, slot: int, given: Sequence[Any]) -> Any:
        position = self._positions.get(slot, len(given))
        if position >= len(given):
            if slot in self._read:
                remedy = "return one for each argument in order, or None where it is zero"
                raise self._error(f"gave no gradient for {self._read[slot]}", remedy)
            return None
        gradient, shape = given[position], self._shapes[slot]
        if gradient is not None and getattr(gradient, "shape", None) != shape:
            found = tuple(gradient.shape) if hasattr(gradient, "shape") else type(gradient).__name__
            raise self._error(f"gave {found} for argument {position}, of shape {tuple(shape)}")
        return gradient

    def _error(self, fault: str, remedy: str | None = None) -> Error:
        code = getattr(self._function, "__code__", None)
        spans = [Span(code.co_filename, code.co_firstlineno)] if code else []
        return Error(f"the backward of {self._name} {fault}", remedy=remedy, spans=spans)
