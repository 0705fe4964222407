"""One call of a kernel: its arguments, checked, and what it must do about their overlap."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tilewright.compiler.facts import normalize
from tilewright.compiler.invocations import Invocation, Pool
from tilewright.core.arrays import Array, MetaSpec
from tilewright.core.errors import Error
from tilewright.core.overlap import are_same, overlap, overlaps_itself
from tilewright.core.sources import Argument, ArraySpec, Binding
from tilewright.runtime import interchange
from tilewright.runtime.passed import Passed
from tilewright.runtime.traces import Traced, Traces


@dataclass
class Call(Invocation):
    passed: Passed
    binding: Binding
    traced: Traced
    to_copy: set[int] = field(default_factory=set)
    """The inputs that an output overlaps, which must be read from a copy."""
    shared: list[tuple[int, int]] = field(default_factory=list)
    """The pairs of arguments that are one array, of which `kernel` uses only the first."""

    @staticmethod
    def checked(traces: Traces, passed: Passed, stream: int) -> "Call":
        """`passed` has an `Array` in place of each array."""
        binding, traced = traces.bind(passed)
        kernel, values = traced.inlined, [_value(a, passed.values) for a in binding.arguments]
        arguments, sizes = kernel.signature.check(values)
        call = Call(kernel, arguments, sizes, kernel.written, stream, passed, binding, traced)
        for index, array in call.arrays.items():
            call.put(index, array)
        call._check_devices()
        call._check_outputs()
        call._settle_overlap()
        return call

    @property
    def passed_arrays(self) -> list[Array]:
        """Those that the kernel does not allocate."""
        return [a for i, a in self.arrays.items() if self.binding.arguments[i].slot is not None]

    @property
    def constants(self) -> list[Any]:
        """What was passed, and is no argument of the kernel's function."""
        slots = {argument.slot for argument in self.binding.arguments}
        return [value for slot, value in enumerate(self.passed.values) if slot not in slots]

    @property
    def pool(self) -> Pool | None:
        like = self.leader
        return interchange.framework_of(like.owner).pool(like) if like else None

    def put(self, index: int, array: Array) -> None:
        self.arguments[index] = normalize(array.replace(stream=self.stream))

    def allocators(self) -> Iterator[tuple[int, Any]]:
        """For each array that the kernel allocates, its index and a function that makes one."""
        like = next((array for array in self.passed_arrays if array.owner is not None), None)
        for index, argument in enumerate(self.binding.arguments):
            if argument.slot is None and isinstance(argument.value, ArraySpec):
                yield index, interchange.allocator(argument.value, like)

    def allocate(self) -> None:
        for index, allocator in self.allocators():
            self.put(index, interchange.read_array(allocator()))

    def check_data(self) -> None:
        """Refuse a meta tensor if the kernel needs more of it than its shape."""
        kernel = self.traced.inlined
        for index, argument in enumerate(self.binding.arguments):
            if argument.slot is None or not isinstance(self.passed.values[argument.slot], MetaSpec):
                continue
            if index in kernel.written or (index in kernel.needed and self.arguments[index].size):
                raise self._misplaced(index, "meta")

    def _check_devices(self) -> None:
        device = self.device
        for index, array in self.arrays.items():
            if array.owner is not None and array.device != device:
                raise self._misplaced(index, array.place)

    def _misplaced(self, index: int, place: str) -> Error:
        others = [(i, array) for i, array in self.arrays.items() if array.owner is not None]
        contrast = "".join(f", but {self.name(i)} is on {array.place}" for i, array in others[:1])
        message = f"{self.name(index)} is on {place}{contrast}"
        return Error(message, remedy="move them to one device")

    def _check_outputs(self) -> None:
        for index, array in self.written.items():
            remedy = "pass an array with writable memory for each element"
            if overlaps_itself(array):
                fault = f"has strides {array.strides}, so its elements overlap"
            elif array.read_only:
                fault = "is read-only"
                remedy = interchange.framework_of(array.owner).for_read_only
            else:
                continue
            message = f"the kernel writes {self.name(index)}, which {fault}"
            raise Error(message, remedy=remedy)

    def _settle_overlap(self) -> None:
        """Merge an output with an argument that it overlaps, or order them, or copy, or refuse."""
        written, settled = self.written, set[int]()
        used = {i: a for i, a in self.arrays.items() if i in written or i in self.kernel.read}
        for output, array in written.items():
            if output in settled:
                continue
            settled.add(output)
            for index, other in used.items():
                if index in settled or not overlap(array, other):
                    continue
                if are_same(array, other) and (shared := self.kernel.sharing(output, index)):
                    self.kernel = shared
                    self.shared.append((output, index))
                elif index in written:
                    names = f"{self.name(output)} and {self.name(index)}"
                    message = f"the kernel writes both {names}, which overlap"
                    raise Error(message, remedy="give each output memory of its own")
                elif ordered := self.kernel.ordering(output, index):
                    self.kernel = ordered
                    continue  # Another output may still need it copied.
                else:
                    self.to_copy.add(index)
                settled.add(index)


def _value(argument: Argument, values: Sequence[Any]) -> Any:
    value = argument.value if argument.slot is None else values[argument.slot]
    return Array.standing_for(value) if isinstance(value, ArraySpec) else value
