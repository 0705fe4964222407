"""A call of a kernel that has its own backward. `Kernel.backward` says what that takes."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import Parameter
from typing import Any

from tilewright.core.errors import Error, Span
from tilewright.core.sources import ArraySpec
from tilewright.gradients.outline import Outline
from tilewright.runtime import unpacking
from tilewright.runtime.frameworks import pytorch
from tilewright.runtime.jagged import Jagged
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
        by_keyword = {k: slot for slot, k in enumerate(keywords, count) if not k.startswith("#")}
        self._jagged = {slot: rows for slot, *rows in unpacking.form_of(outline.passed)}
        """For each such slot, its jagged axis and the slots of its offsets and lengths."""
        self._jagged_outputs = [self._jagged.get(self._slots.get(n, -1)) for n in self.outputs]
        for at, form in enumerate(outline.binding.jagged_results):
            self._jagged_outputs[at] = form and [form[1], *self._jagged[form[0]][1:]]
        self._positions = dict(enumerate(range(count)))
        self._positions |= {s: names.index(k) for k, s in by_keyword.items() if k in names}
        self._count, self._keywords = self._taken(parameters, count, by_keyword)

        self._read = {slot: outline.name(slot) for slot in outline.read}
        self._shapes = {slot: tuple(values[slot].shape) for slot in wanted}

        indices = dict.fromkeys(slot for _, *slots in self._jagged.values() for slot in slots)
        given = [*range(self._count), *self._keywords.values(), *indices]
        self.saved_slots = [s for s in given if isinstance(outline.described[s], ArraySpec)]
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
        for slot in self._shapes.keys() & values.keys():
            # The function may ask. What a fused function passes on does not know.
            if pytorch.is_tensor(values[slot]) and not values[slot].requires_grad:
                values[slot] = values[slot].detach().requires_grad_()

        def joined(array: Any, rows: Sequence[int] | None) -> Any:
            if not rows:
                return array
            offsets, lengths, *_ = *(values[slot] for slot in rows[1:]), None
            return Jagged._trusted(array, offsets, lengths, dim=rows[0])

        values |= {slot: joined(x, self._jagged.get(slot)) for slot, x in values.items()}
        kwargs = {name: values[slot] for name, slot in self._keywords.items()}
        if self.takes_result:
            outputs = tuple(map(joined, saved[len(self.saved_slots) :], self._jagged_outputs))
            kwargs["result"] = outputs[0] if len(outputs) == 1 else outputs
        cotangents = map(joined, _all_distributed(gradients), self._jagged_outputs)
        given = self._function(*cotangents, *(values[s] for s in range(self._count)), **kwargs)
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
        gradient = gradient.values if isinstance(gradient, Jagged) else gradient
        if gradient is not None and getattr(gradient, "shape", None) != shape:
            found = tuple(gradient.shape) if hasattr(gradient, "shape") else type(gradient).__name__
            raise self._error(f"gave {found} for argument {position}, of shape {tuple(shape)}")
        return gradient

    def _error(self, fault: str, remedy: str | None = None) -> Error:
        code = getattr(self._function, "__code__", None)
        spans = [Span(code.co_filename, code.co_firstlineno)] if code else []
        return Error(f"the backward of {self._name} {fault}", remedy=remedy, spans=spans)


def _all_distributed(gradients: Sequence[Any]) -> Sequence[Any]:
    """Beside a `DTensor`, autograd gives plain zeros for an output that nothing has used."""
    if (like := next(filter(pytorch.is_distributed, gradients), None)) is None:
        return gradients
    replicated = partial(type(like).from_local, device_mesh=like.device_mesh)
    return [x if x is None or pytorch.is_distributed(x) else replicated(x) for x in gradients]
