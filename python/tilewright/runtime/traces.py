"""A source's traces, and whether each is still current."""

from collections.abc import Hashable
from typing import Any

from tilewright.compiler.kernels import Inlined
from tilewright.core.arrays import Array
from tilewright.core.dtypes import DType
from tilewright.core.sources import Argument, ArraySpec, Binding, Dependency, Source, constant_key
from tilewright.core.tables import insert
from tilewright.core.timings import Stopwatch
from tilewright.ir.context import mlir_context
from tilewright.runtime import unpacking
from tilewright.runtime.passed import Passed

_PLAIN = ArraySpec, DType, int, float, str, type(None)
"""Values that cannot change, and keep nothing alive."""


class Traced:
    def __init__(self, binding: Binding, watch: Stopwatch) -> None:
        with mlir_context():
            trace = binding.trace()
        with mlir_context(trace.module):
            self.dependencies = tuple(trace.dependencies)
            self.inlined = Inlined(trace.module, watch)

    def is_current(self) -> bool:
        return all(map(Dependency.holds, self.dependencies))


class Traces:
    """A source, and those of its traces that are still current."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.jagged_results: dict[Hashable, Any] = {}
        """`Binding.jagged_results`, by the form of a call."""
        self._bindings: dict[Hashable, Binding] = {}
        self._traced: dict[Hashable, Traced] = {}

    def bind(self, passed: Passed) -> tuple[Binding, Traced]:
        values = [value.spec if isinstance(value, Array) else value for value in passed.values]
        # Calls under autograd never stay native, so they come here again and again.
        key = None
        if all(isinstance(value, _PLAIN) for value in values):
            strides = tuple(getattr(value, "strides", None) for value in values)
            key = passed.keywords, constant_key(values), strides
        binding = self._bindings.get(key)
        if binding and (traced := self._traced.get(binding.key)) and traced.is_current():
            return binding, traced
        # A binding may rest on a trace, as the type of a result does, so it goes stale with it.
        bound = passed.replaced([Argument(value, slot) for slot, value in enumerate(values)])
        watch = Stopwatch()  # A source may trace while it binds.
        binding = self.source.bind(*unpacking.gathered(bound))
        if key is not None:
            insert(self._bindings, key, binding)
        traced = self._traced.get(binding.key)
        if traced is None or not traced.is_current():
            traced = insert(self._traced, binding.key, Traced(binding, watch))
        return binding, traced
