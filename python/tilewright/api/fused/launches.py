"""Calls of kernels inside a fused function."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tilewright.builder import Value
from tilewright.core import guards
from tilewright.core.errors import Error
from tilewright.core.guards import Values
from tilewright.core.layouts import Layout
from tilewright.core.lengths import Length, plain
from tilewright.core.sources import ArraySpec, constant_key
from tilewright.core.symbolic import Expr, Size
from tilewright.frontend.graphs.labels import solve_labels
from tilewright.frontend.graphs.lifting import Lifted, NotLiftable
from tilewright.ir.types import Extent
from tilewright.runtime import programs
from tilewright.runtime.calls import Call
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.passed import Passed
from tilewright.runtime.programs import Operand
from tilewright.tuning.choices import Choices


class Bound:
    """A kernel, bound to the shapes of traced arrays.

    Its front end takes only numbers, so it sees those of the graph's example. For other values of
    the named sizes it is asked again, as a guard, whether it comes to the same kernel.
    """

    def __init__(self, kernel: Kernel, stand_ins: Passed) -> None:
        self.kernel, self._stand_ins = kernel, stand_ins
        example = guards.current()
        self.call = self._call_at(example.values)
        self.sizes = solve_labels(self.call.traced.inlined.text, self._given(), self.call.sizes)
        """Of its labels and integer arguments."""
        shapes = (x.shape if isinstance(x, ArraySpec) else [x] for x in stand_ins.values)
        if any(isinstance(size, Expr) for shape in shapes for size in shape):
            example.checks.append(self._holds)

    @cached_property
    def lifted(self) -> Lifted | None:
        """Its ops, if they can join the graph."""
        if self.kernel._choices != Choices():
            return None
        lifted = self._lift(self.sizes)
        if lifted is None and self.sizes != self.call.sizes and self._lift(self.call.sizes):
            for size in self.sizes.values():  # To fuse again costs less than to fuse less.
                guards.pinned(size)
        return lifted

    @property
    def has_own_gradient(self) -> bool:
        """Whether its ops alone would give another one, or none."""
        source = self.kernel._traces.source
        return self.kernel._backward is not None or not getattr(source, "is_differentiable", False)

    def layout(self, index: int) -> Layout:
        """Of an array that the kernel allocates."""
        parameter = self.call.kernel.signature.parameters[index]
        shape = (n if isinstance(n, int) else self.sizes[n] for n in parameter.shape or ())
        return Layout.packed([*map(guards.extent, shape)], parameter.dtype)

    def _lift(self, sizes: Any) -> Lifted | None:
        try:
            return Lifted(self.call.traced.inlined.text, sizes)
        except NotLiftable:
            return None

    def _call_at(self, values: Values) -> Call:
        def concrete(value: Any) -> Any:
            if isinstance(value, ArraySpec):
                return ArraySpec(guards.values_at(value.shape, values), value.dtype)
            return guards.value_at(value, values) if isinstance(value, Expr) else value

        return self.kernel._call(self._stand_ins.replaced([*map(concrete, self._stand_ins.values)]))

    def _given(self) -> dict[str, Size]:
        given: dict[str, Size] = {}
        for label, size in self._passed_sizes():
            guards.equal(size, label if isinstance(label, int) else given.setdefault(label, size))
        return given

    def _passed_sizes(self) -> Iterator[tuple[Extent, Size]]:
        """Each size among the arguments, after the kernel's label or number for it."""
        call, passed = self.call, self._stand_ins
        pairs = zip(call.binding.arguments, call.kernel.signature.parameters, strict=True)
        parameters = {argument.slot: parameter for argument, parameter in pairs}
        keywords = dict(enumerate(passed.keywords, len(passed.args)))
        for slot, value in enumerate(passed.values):
            name = parameters[slot].name if slot in parameters else keywords.get(slot)
            if isinstance(value, ArraySpec) and slot in parameters:
                yield from zip(parameters[slot].shape or (), value.shape, strict=True)
            elif isinstance(value, int | Expr) and name is not None and name in call.sizes:
                yield name, value
            elif isinstance(value, Expr) and slot not in parameters:
                yield guards.estimate(value), value  # It is a constant of the kernel's trace.

    def _holds(self, values: Values) -> bool:
        try:
            call = self._call_at(values)
        except Error:
            return False  # Tracing again raises it at its place.
        predicted = {label: guards.value_at(size, values) for label, size in self.sizes.items()}
        is_same = call.traced is self.call.traced and _own_floats(call) == _own_floats(self.call)
        return is_same and call.sizes == predicted


@dataclass(frozen=True)
class Launch:
    """A call of a kernel that does not join the graph. Equal ones do the same."""

    kernel: Kernel
    constants: Passed = field(compare=False)
    are_floats: tuple[tuple[int, bool], ...]
    """For the slot of each operand."""
    kept: tuple[int, ...]
    """The results that the kernel allocates."""
    key: Hashable = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", constant_key(tuple(self.constants)))

    def __call__(self, *operands: Any) -> list[Any]:
        results = self._passed(operands).to(self.kernel)
        results = results if isinstance(results, tuple) else (results,)
        return [results[position] for position in self.kept]

    def as_call(
        self, values: Sequence[Any], operands: Sequence[Operand], results: Iterable[int]
    ) -> programs.Call:
        pairs = zip(self.are_floats, operands, strict=True)
        arrays = {slot: operand for (slot, is_float), operand in pairs if not is_float}
        made = dict(zip(self.kept, results, strict=True))
        return programs.Call(id(operands), self.kernel, self._passed(values), arrays, made)

    def as_launch(self, operands: Sequence[Operand], values: Values) -> list[programs.Launch]:
        """What to compile ahead, if the layouts of its arrays are known."""
        if any(each.slot is not None and each.window is None for each in operands):
            return []
        arguments = tuple(each.at(values) for each in operands)
        return [programs.Launch(self.kernel, arguments, _Spelling(self))]

    def _passed(self, operands: Sequence[Any]) -> Passed:
        values = list(self.constants.values)
        for (slot, is_float), operand in zip(self.are_floats, operands, strict=True):
            values[slot] = float(operand) if is_float else operand
        return self.constants.replaced(values)


@dataclass(frozen=True)
class _Spelling:
    """Unlike a bound method, it is equal to that of an equal launch."""

    launch: Launch

    def __call__(self, operands: Sequence[Any]) -> Passed:
        return self.launch._passed(operands)


def stand_in(value: Any) -> Any:
    """What a kernel's front end sees of an argument, but with symbolic sizes."""
    if not isinstance(value, Value):
        return plain(value) if isinstance(value, Length) else value
    if value.is_weak and not value.dtype.is_float:
        raise Error("a kernel's integers and bools cannot depend on a fused function's floats")
    shape: Any = value.sizes
    return 1.0 if value.is_weak else ArraySpec(shape, value.dtype)


def _own_floats(call: Call) -> list[float]:
    """Those that its front end has supplied."""
    return [a.value for a in call.binding.arguments if a.slot is None and type(a.value) is float]
