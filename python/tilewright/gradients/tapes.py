"""Reverse mode over the launches of a fused program. Each launch has a rule of its own."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tilewright.core.arrays import unwrap
from tilewright.core.errors import Error
from tilewright.core.layouts import Layout
from tilewright.core.tables import insert
from tilewright.gradients import plain
from tilewright.gradients.outline import Outline
from tilewright.gradients.rules import Rule, rule_for
from tilewright.gradients.shadows import Place, Shadows
from tilewright.runtime.libraries import describe, layout_of, repeats
from tilewright.runtime.programs import Call, Operand, Program


class _Entry(NamedTuple):
    rule: Rule
    inputs: Mapping[int, Place]
    """By their slots in the call, the arrays whose gradients it gives."""
    written: Collection[int]
    """Those among them that it overwrites."""
    outputs: Sequence[Place | None]
    saved: Sequence[tuple[int, Place | None]]
    """Each as a position among the arrays that are kept, and a window on that."""
    rest: Any
    layouts: Sequence[Layout]
    """Of the outputs, if the rule needs zeros for those that are not used."""


class Tape:
    """One run of a program. Its owner hands the arrays in `kept` back to `pull`."""

    def __init__(self, variables: Sequence[Any]) -> None:
        """`variables` are the inputs whose gradients are wanted."""
        self.kept: list[Any] = []
        self._variables, self._entries = variables, list[_Entry]()
        self._layouts: dict[int, Layout] = {}
        """Of the slots that a gradient flows through."""
        self._positions: dict[int, int] = {}
        """In `kept`, of the slots that have not been written since."""

    def run(self, program: Program, inputs: Sequence[Any], written: Collection[int]) -> list[Any]:
        self._program, self._library = program, program.library
        slots = {id(x): slot for slot, x in reversed(list(enumerate(inputs)))}
        self._wanted = [slots[id(x)] for x in self._variables]
        for slot in self._wanted:
            if repeats(layout_of(inputs[slot])):
                message = "a captured array that is a broadcast cannot get a gradient"
                raise Error(message, remedy="pass it as an argument")
            self._activate(slot, inputs[slot])
        results = program.run_with(list(inputs), self._call, self._library)
        operands = [*map(Operand, written), *program.returned]
        self._outputs = [*(inputs[slot] for slot in written), *results]
        self._places = [*map(self._place, operands)]
        return results

    def position_of(self, output: Any) -> int | None:
        """Of a result or an input that was written, as `pull` knows it."""
        return next((at for at, x in enumerate(self._outputs) if unwrap(x) is output), None)

    def forget_arrays(self) -> None:
        self.kept, self._variables, self._outputs = [], (), []

    def pull(self, kept: Sequence[Any], cotangents: Iterable[tuple[int | None, Any]]) -> list[Any]:
        """The gradient of each variable, from the positions and the cotangents of outputs."""
        shadows = Shadows(self._library, self._layouts)
        for position, cotangent in cotangents:
            if position is not None and cotangent is not None and (place := self._places[position]):
                shadows.add(place, cotangent)
        firsts = {p.slot: entry for entry in reversed(self._entries) for p in entry.outputs if p}
        for entry in reversed(self._entries):
            self._pull_entry(entry, kept, shadows)
            for place in filter(None, entry.outputs):
                if firsts[place.slot] is entry and place.slot not in self._wanted:
                    shadows.release(place.slot)
        return [*map(shadows.gradient, self._wanted)]

    def _pull_entry(self, entry: _Entry, kept: Sequence[Any], shadows: Shadows) -> None:
        given = [place and shadows.get(place) for place in entry.outputs]
        if all(cotangent is None for cotangent in given):
            return
        if entry.rule.fills_in_cotangents:
            pairs = zip(given, entry.layouts, strict=True)
            given = [shadows.zeros(layout) if x is None else x for x, layout in pairs]
        saved = [kept[at] if p is None else self._window(kept[at], p) for at, p in entry.saved]
        found = entry.rule.backward(given, saved, entry.rest)
        for slot in entry.written:
            shadows.replace(entry.inputs[slot], found.get(slot))
        for slot, place in entry.inputs.items():
            if slot not in entry.written and found.get(slot) is not None:
                shadows.add(place, found[slot])

    def _call(self, call: Call, slots: list[Any]) -> Sequence[Any]:
        """Make it, and give what the kernel returns."""
        kernel, passed, operands = call.kernel, call.passed, call.operands
        places = {slot: place for slot, x in operands.items() if (place := self._place(x))}
        outline, wanted, rule = self._planned(call, places)
        homes: dict[int, Any] = {slot: operands[slot].slot for slot in outline.written}
        for home in set(homes.values()) & self._positions.keys():
            at = self._positions.pop(home)
            self.kept[at] = self._copy(self.kept[at])
        if rule is None:
            return call.make()
        doomed = (s for s in rule.saved_slots if operands[s].slot in homes.values())
        copies = {slot: plain.packed(passed.values[slot]) for slot in doomed}
        arrays, saved, rest = rule.forward(kernel, passed, copies)
        made = {outline.results[position]: slot for position, slot in call.results.items()}
        outputs = {index: Operand(slot) for index, slot in made.items()}
        outputs |= {index: operands[s] for index, s in outline.slots.items() if s in homes}
        for home, array in [
            *((made[n], arrays[n]) for n in made),
            *((s, slots[s]) for s in homes.values()),
        ]:
            self._activate(home, array)
        passed_as = {id(passed.values[slot]): operand for slot, operand in operands.items()}
        references = [self._keep(x, passed_as.get(id(x)), slots) for x in saved]
        layouts = [
            layout_of(arrays[index]) for index in outline.outputs if rule.fills_in_cotangents
        ]
        self._entries.append(
            _Entry(
                rule,
                {slot: places[slot] for slot in wanted},
                [slot for slot in wanted if slot in homes],
                [self._place(outputs[index]) for index in outline.outputs],
                references,
                rest,
                layouts,
            )
        )
        return [arrays[index] for index in outline.results]

    def _planned(
        self, call: Call, active: Collection[int]
    ) -> tuple[Outline, list[int], Rule | None]:
        key = call.step, *active, call.kernel._backward
        if (found := self._program.notes.get(key)) is None or not found[0].traced.is_current():
            outline = Outline.of(call.kernel._traces, call.passed)
            used = dict.fromkeys(outline.written + outline.read)
            wanted = [slot for slot in used if slot in active]
            rule = rule_for(call.kernel, outline, wanted) if wanted else None
            found = insert(self._program.notes, key, (outline.without_arrays(), wanted, rule))
        return found  # type: ignore[no-any-return]

    def _activate(self, slot: Any, array: Any) -> None:
        if slot not in self._layouts and (layout := layout_of(array)).dtype.is_float:
            self._layouts[slot] = layout

    def _place(self, operand: Operand) -> Place | None:
        if operand.slot not in self._layouts:
            return None
        if operand.window is None:
            return Place(operand.slot, self._layouts[operand.slot])
        return Place(operand.slot, *operand.at(self._program.values))

    def _keep(self, array: Any, operand: Operand | None, slots: list[Any]) -> tuple[int, Any]:
        """A window has no version of its own, by which PyTorch would see a later write."""
        if operand is None or operand.slot is None:
            self.kept.append(array)
            return len(self.kept) - 1, None
        if self._positions.setdefault(operand.slot, len(self.kept)) == len(self.kept):
            self.kept.append(slots[operand.slot])
        window = None if operand.is_whole else operand.at(self._program.values)
        return self._positions[operand.slot], window and Place(operand.slot, *window)

    def _window(self, array: Any, place: Place) -> Any:
        return self._library.viewer(place.layout, place.offset)(array)

    def _copy(self, array: Any) -> Any:
        """With the same strides."""
        layout, span = layout_of(array), describe(array).offsets
        memory = self._library.allocator(Layout.packed([len(span)], layout.dtype))()
        return plain.copy(array, self._window(memory, Place(0, layout, -span.start)))
