"""A call with jagged arrays as a call with plain ones, which the native launcher can take.

Each jagged array leaves its values in its slot. Its offsets and lengths follow as keywords, and one
more keyword says what belongs together.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.core.dtypes import as_dtype
from tilewright.core.errors import Error
from tilewright.core.reporting import for_the_user
from tilewright.core.sources import Argument, ArraySpec, JaggedSpec
from tilewright.runtime.frameworks import pytorch
from tilewright.runtime.jagged import Jagged
from tilewright.runtime.passed import Passed

_FORM = "#jagged"
"""For each jagged array: its slot, its jagged axis, and the slots of its offsets and lengths."""


def is_jagged(value: object) -> bool:
    return isinstance(value, Jagged) or pytorch.is_nested(value)


def as_jagged(value: Any) -> Any:
    """A nested tensor as a `Jagged`, and anything else as it is."""
    return Jagged(value) if pytorch.is_nested(value) else value


def call(kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Results have the rows of an argument, and are nested tensors if that is one."""
    passed = Passed.of(args, kwargs)
    with for_the_user():
        plain, jagged = spread(passed)
        returned = plain.to(kernel)
        forms = _jagged_results(kernel._traces, plain)
    if not any(forms):
        return returned
    results = list(returned) if isinstance(returned, tuple) else [returned]
    for position, form in enumerate(forms):
        if form is not None:
            slot, dim = form
            if results[position] is plain.values[slot]:  # It was passed as `out`.
                results[position] = passed.values[slot]
                continue
            result = jagged[slot]._like(results[position], dim)
            results[position] = (
                result if passed.values[slot] is jagged[slot] else result.to_nested()
            )
    return tuple(results) if isinstance(returned, tuple) else results[0]


def spread(passed: Passed) -> tuple[Passed, dict[int, Jagged]]:
    """The plain call, and the jagged array that each slot had."""
    jagged = {slot: as_jagged(v) for slot, v in enumerate(passed.values) if is_jagged(v)}
    if not jagged:
        return passed, jagged
    values, slots, form = list(passed.values), dict[int, int](), []
    for slot, array in jagged.items():
        if isinstance(array.values, Jagged):
            message = "a kernel cannot take nested jagged axes"
            raise Error(message, remedy="pass `.values`, which has the inner rows")
        array._check_on_host()
        values[slot] = array.values
        vectors = [array.offsets] if array.lengths is None else [array.offsets, array.lengths]
        for vector in vectors:
            if slots.setdefault(id(vector), len(values)) == len(values):
                values.append(vector)
        form.append((slot, int(array.dim), *[slots[id(vector)] for vector in vectors]))
    keywords = (*passed.keywords, *[f"#{slot}" for slot in slots.values()], _FORM)
    return Passed([*values, tuple(form)], keywords), jagged


def form_of(plain: Passed) -> Sequence[Sequence[int]]:
    return plain.values[-1] if _FORM in plain.keywords else ()


def gathered(bound: Passed) -> tuple[Sequence[Argument], dict[str, Argument]]:
    """What a source binds: the `Argument`s of a plain call, with each jagged array put together."""
    if _FORM not in bound.keywords:
        return bound.args, bound.kwargs
    arguments = list(bound.values)
    for slot, dim, *slots in arguments[-1].value:
        offsets, lengths, *_ = [*(arguments[own] for own in slots), None]
        assert offsets is not None
        for part in filter(None, (arguments[slot], offsets, lengths)):
            if not isinstance(part.value, ArraySpec):
                raise Error(f"a jagged array cannot be made of a {type(part.value).__name__}")
        arguments[slot] = Argument(JaggedSpec(arguments[slot].value, dim, offsets, lengths), slot)
    bound = bound.replaced(arguments)
    return bound.args, {name: a for name, a in bound.kwargs.items() if not name.startswith("#")}


def _jagged_results(traces: Any, plain: Passed) -> Sequence[tuple[int, int] | None]:
    """A native launch has no binding. What is asked of it here follows from the ranks alone."""
    key = plain.keywords, plain.values[-1], *map(_rank, plain.values)
    if (found := traces.jagged_results.get(key)) is None:
        binding, _ = traces.bind(plain.replaced([*map(_spec, plain.values)]))
        found = traces.jagged_results[key] = binding.jagged_results
    forms: Sequence[tuple[int, int] | None] = found
    return forms


def _rank(value: Any) -> object:
    shape = getattr(value, "shape", value)
    return len(shape) if isinstance(shape, tuple | list) else type(value)


def _spec(value: Any) -> Any:
    if isinstance(value, type | np.generic) or not (
        hasattr(value, "shape") and hasattr(value, "dtype")
    ):
        return value
    return ArraySpec(tuple(value.shape), as_dtype(value.dtype))
