"""A pure function of arrays, as a list of launches on numbered buffers."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from tilewright.core.arrays import Array, unwrap
from tilewright.core.errors import Error
from tilewright.core.indexing import row_major
from tilewright.core.layouts import Layout
from tilewright.core.sources import ArraySpec, Binding
from tilewright.gradients import plain
from tilewright.gradients.shadows import Place
from tilewright.runtime.frameworks.stand_ins import NOWHERE, StandIn
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.libraries import Library, layout_of
from tilewright.runtime.passed import Passed
from tilewright.runtime.traces import Traced

_Note = TypeVar("_Note")


@dataclass(frozen=True, eq=False)
class Step:
    """One call of a kernel."""

    kernel: Kernel
    passed: Passed
    """With a `Place` for each array."""
    binding: Binding
    traced: Traced
    made: Mapping[int, Place]
    """The results that the kernel allocates, by their positions among all that it returns."""

    @cached_property
    def places(self) -> dict[int, Place]:
        """By slot."""
        return {slot: x for slot, x in enumerate(self.passed.values) if isinstance(x, Place)}

    @cached_property
    def arguments(self) -> list[Any]:
        """Of the kernel's function: a `Place` or a number for each."""
        values, results = self.passed.values, self.binding.results
        found = [a.value if a.slot is None else values[a.slot] for a in self.binding.arguments]
        for position, place in self.made.items():
            found[results[position] if isinstance(results, tuple) else results or 0] = place
        return found

    @cached_property
    def used(self) -> list[int]:
        return list(dict.fromkeys(p.slot for p in (*self.places.values(), *self.made.values())))

    @cached_property
    def written(self) -> list[int]:
        """The buffers of its results, and then the others that it writes."""
        results = self.binding.results
        indices = [results] if isinstance(results, int) else results or ()
        indices = [*indices, *sorted(self.traced.inlined.written)]
        return list(dict.fromkeys(self.arguments[index].slot for index in indices))

    def filled(self, array_at: Callable[[Place], Any]) -> Passed:
        values = self.passed.values
        return self.passed.replaced([array_at(x) if isinstance(x, Place) else x for x in values])

    def results_in(self, returned: Any) -> dict[int, Any]:
        """By buffer, the new arrays among those that its kernel has returned."""
        listed = returned if isinstance(returned, tuple | list) else [returned]
        return {place.slot: listed[position] for position, place in self.made.items()}


@dataclass(frozen=True, eq=False)
class Script:
    """Its buffers are row-major, and the first are its inputs. Equal only to itself."""

    buffers: Sequence[ArraySpec]
    inputs: int
    steps: Sequence[Step]
    outputs: Sequence[int]
    """All differ, and some step writes each. If it writes an input, it works on a copy."""
    refusal: Error | None = None
    """Why its gradient would not be that of the function that it was recorded from."""
    _notes: dict[Hashable, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return ", ".join(step.traced.inlined.signature.name for step in self.steps)

    def part(
        self, inputs: Sequence[int], steps: Sequence[Step], outputs: Sequence[int]
    ) -> "Script":
        """Some of its steps, with their buffers numbered afresh."""
        used = dict.fromkeys([*inputs, *(buffer for step in steps for buffer in step.used)])
        numbers = {old: new for new, old in enumerate(used)}

        def moved(place: Place) -> Place:
            return place._replace(slot=numbers[place.slot])

        steps = [
            replace(s, passed=s.filled(moved), made={at: moved(p) for at, p in s.made.items()})
            for s in steps
        ]
        buffers = [self.buffers[buffer] for buffer in used]
        return Script(buffers, len(inputs), steps, [numbers[b] for b in outputs], self.refusal)

    @cached_property
    def written(self) -> set[int]:
        return {buffer for step in self.steps for buffer in step.written}

    def is_current(self) -> bool:
        return all(step.traced.is_current() for step in self.steps)

    def is_whole(self, place: Place) -> bool:
        return is_all_of(self.buffers[place.slot], place)

    def note(self, key: Hashable, work_out: Callable[[], _Note]) -> _Note:
        """What follows from this script and `key`, worked out once."""
        if key not in self._notes:
            self._notes[key] = work_out()
        found: _Note = self._notes[key]
        return found

    def run(self, arrays: Sequence[Any], library: Library) -> list[Any]:
        """On arrays that have memory, and any strides."""
        slots = dict(enumerate(arrays))
        for buffer, array in slots.items():
            is_cut = buffer in self._windowed and not layout_of(array).is_packed
            if is_cut or buffer in self.written:
                slots[buffer] = plain.packed(array)

        def array_at(place: Place) -> Any:
            if place.slot not in slots:
                slots[place.slot] = library.allocator(layout_for(self.buffers[place.slot]))()
            array = slots[place.slot]
            return array if self.is_whole(place) else library.viewer(*place[1:])(array)

        for step, spent in zip(self.steps, self._spent, strict=True):
            slots |= step.results_in(step.filled(array_at).to(step.kernel))
            for buffer in spent:
                del slots[buffer]
        return [unwrap(slots[buffer]) for buffer in self.outputs]

    @cached_property
    def _windowed(self) -> set[int]:
        places = (place for step in self.steps for place in step.places.values())
        return {place.slot for place in places if not self.is_whole(place)}

    @cached_property
    def _spent(self) -> list[list[int]]:
        last = {buffer: step for step in self.steps for buffer in step.used}
        return [[b for b in s.used if last[b] is s and b not in self.outputs] for s in self.steps]


class Recorder(Library):
    """The library of stand-ins. It notes each call of a kernel on them."""

    def __init__(self, refusal: Error | None = None) -> None:
        super().__init__(None)
        self.refusal = refusal
        self.buffers: list[ArraySpec] = []
        self.steps: list[Step] = []

    def new(self, spec: ArraySpec) -> StandIn:
        number, shape = len(self.buffers), tuple(spec.shape)
        self.buffers.append(ArraySpec(shape, spec.dtype))
        layout = shape, row_major(shape), spec.dtype
        whole = StandIn(address_of(number), *layout, NOWHERE, buffer=number, recording=self)
        object.__setattr__(whole, "owner", whole)
        return whole

    def allocator(self, layout: Layout) -> Callable[[], Any]:
        return lambda: self.new(ArraySpec(layout.shape, layout.dtype))

    def record(self, kernel: Kernel, passed: Passed) -> Any:
        """Gives what the call would return."""
        call = kernel._call(passed)
        arrays = {
            index: self.new(a.value) if a.slot is None else passed.values[a.slot]
            for index, a in enumerate(call.binding.arguments)
            if index in call.arrays
        }
        results = call.binding.results
        indices = enumerate([results] if isinstance(results, int) else results or ())
        made = {at: place_of(arrays[n]) for at, n in indices if call.arguments[n].owner is None}
        values = [place_of(x) if isinstance(x, StandIn) else x for x in passed.values]
        self.steps.append(Step(kernel, passed.replaced(values), call.binding, call.traced, made))
        return call.binding.select(arrays)

    def whole(self, array: Any) -> Any:
        """`array` if it is all of its buffer, and else a copy."""
        is_whole = is_all_of(self.buffers[array.buffer], place_of(array))
        return array if is_whole else plain.packed(array)

    def script(self, inputs: Sequence[Any], outputs: Sequence[Any], start: int = 0) -> Script:
        """Of the steps from `start` on."""
        written, own = {buffer for step in self.steps[start:] for buffer in step.written}, []
        for array in outputs:
            is_new = array.buffer in written and array.buffer not in own
            own.append((self.whole(array) if is_new else plain.packed(array)).buffer)
        everything = Script(self.buffers, 0, self.steps, (), self.refusal)
        return everything.part([x.buffer for x in inputs], self.steps[start:], own)


def address_of(buffer: int) -> int:
    """Aligned, and far from that of any other."""
    return buffer + 1 << 48


def layout_for(spec: ArraySpec) -> Layout:
    return Layout.packed(spec.shape, spec.dtype)


def is_all_of(spec: ArraySpec, place: Place) -> bool:
    return not place.offset and place.layout.shape == spec.shape and place.layout.is_packed


def place_of(array: StandIn) -> Place:
    offset = (array.address - array.owner.address) // array.dtype.itemsize
    return Place(array.buffer, Layout(array.shape, array.strides, array.dtype), offset)


def window_on(whole: Array, place: Place) -> Any:
    address = whole.address + place.offset * whole.dtype.itemsize
    return whole.replace(address=address, shape=place.layout.shape, strides=place.layout.strides)
