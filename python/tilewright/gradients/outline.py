"""What a call does to its arrays, found without looking at their data."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from tilewright.compiler.kernels import Inlined
from tilewright.core.arrays import Array
from tilewright.core.dtypes import as_dtype
from tilewright.core.sources import ArraySpec, Binding
from tilewright.runtime import interchange
from tilewright.runtime.frameworks import loaded, pytorch
from tilewright.runtime.passed import Passed
from tilewright.runtime.traces import Traced, Traces


@dataclass(frozen=True)
class Outline:
    passed: Passed
    binding: Binding
    kernel: Inlined
    described: Sequence[Any]
    """What was passed, with a spec for each array."""
    traced: Traced

    @classmethod
    def of(cls, traces: Traces, passed: Passed) -> Self:
        values, _ = interchange.read_arrays([_described(value) for value in passed.values])
        binding, traced = traces.bind(passed.replaced(values))
        specs = [value.spec if isinstance(value, Array) else value for value in values]
        return cls(passed, binding, traced.inlined, specs, traced)

    @cached_property
    def slots(self) -> dict[int, int]:
        """The slot of each argument of the kernel's function that was passed."""
        return {i: a.slot for i, a in enumerate(self.binding.arguments) if a.slot is not None}

    @property
    def allocated(self) -> dict[int, ArraySpec]:
        values = {i: a.value for i, a in enumerate(self.binding.arguments) if a.slot is None}
        return {index: value for index, value in values.items() if isinstance(value, ArraySpec)}

    @property
    def results(self) -> Sequence[int]:
        """The arguments that the call returns."""
        results = self.binding.results
        return [results] if isinstance(results, int) else results or []

    @cached_property
    def outputs(self) -> list[int]:
        """The results, and then the other arguments that the kernel writes."""
        written = [index for index in sorted(self.kernel.written) if index in self.slots]
        return list(dict.fromkeys([*self.results, *written]))

    def is_array(self, index: int) -> bool:
        value = self.described[self.slots[index]] if index in self.slots else None
        return index in self.allocated or isinstance(value, ArraySpec)

    def without_arrays(self) -> Self:
        return replace(self, passed=self.passed.replaced(self.described))

    @cached_property
    def written(self) -> list[int]:
        return self._slots_of(self.kernel.written)

    @cached_property
    def read(self) -> list[int]:
        return self._slots_of(self.kernel.read)

    @cached_property
    def overwritten(self) -> list[int]:
        """The slots that are read, and whose storage is written."""
        return overwritten(self.passed.values, self.read, self.written)

    def name(self, slot: int) -> str:
        parameters = self.kernel.signature.parameters
        return next(f"'{parameters[i].name}'" for i, own in self.slots.items() if own == slot)

    def _slots_of(self, indices: Iterable[int]) -> list[int]:
        slots = self.slots
        return list(dict.fromkeys(slots[index] for index in sorted(indices) if index in slots))


def overwritten(values: Sequence[Any], read: Sequence[int], written: Sequence[int]) -> list[int]:
    tensors = [slot for slot in (*read, *written) if pytorch.is_tensor(values[slot])]
    storages = {slot: values[slot].untyped_storage() for slot in tensors}
    changed = {id(storages[slot]) for slot in written if slot in storages}
    return [slot for slot in read if id(storages.get(slot)) in changed]


def _described(value: Any) -> Any:
    if (torch := loaded.torch) is None:
        return value
    if isinstance(value, torch.Tensor):
        shape, strides = (tuple(map(_described, own)) for own in (value.shape, value.stride()))
        return ArraySpec(shape, as_dtype(value.dtype), strides)
    if isinstance(value, torch.SymInt | torch.SymFloat) and value.node.hint is not None:
        return value.node.hint  # The value in the call that is being traced. It adds no guard.
    return specialized(value)


def specialized(value: Any) -> Any:
    """`value` with no symbolic number in it. A trace then holds for these numbers alone."""
    torch = loaded.torch
    if type(value) in (tuple, list, torch.Size):
        return type(value)(map(specialized, value))
    kind = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}.get(type(value))
    return kind(value) if kind else value
