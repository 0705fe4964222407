"""What a fused function can reach besides its arrays: globals, cells, objects and containers."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from tilewright.api.fused import trees
from tilewright.builder import Value
from tilewright.core.lengths import Length
from tilewright.core.sources import Dependency
from tilewright.frontend.bodies.dependencies import Dependencies, home, is_constant
from tilewright.frontend.bodies.objects import parts, reachable
from tilewright.runtime.jagged import Jagged
from tilewright.runtime.libraries import is_array


class Surroundings(Dependencies):
    """Their state at one time. It does not look into the functions of installed libraries."""

    def __init__(self, function: Callable[..., Any], roots: Iterable[object] = ()) -> None:
        super().__init__(function)
        self.roots: list[object] = []
        self.objects: dict[int, Any] = {}
        self._more: list[Dependency] = []
        self._replaced: dict[int, tuple[object, object]] = {}
        """By `id`, each thing that `lend` has put in a place, with what was there."""
        for root in (function, *roots):
            self.read_whole(root)

    def __iter__(self) -> Iterator[Dependency]:
        yield from super().__iter__()
        yield from self._more

    @property
    def places(self) -> list[Dependency]:
        """Those that can be assigned."""
        return [dependency for dependency in self if dependency.kind != "call"]

    def read_whole(self, value: object) -> None:
        self.roots.append(value)
        self.read_opaque(self.watch(value))

    def watch(self, value: Any) -> Any:
        is_library = home(value).partition(".")[0] == "tilewright"
        is_library |= isinstance(value, FunctionType) and self.is_third_party(value)
        if id(value) in self.objects or (is_constant(value) and not callable(value)):
            return value
        self.objects[id(value)] = value
        if isinstance(value, deque):
            self._more.append(Dependency.on("contents", value))
        elif callable(value) and (isinstance(value, FunctionType) or is_library):
            names = () if isinstance(value, type) else getattr(value, "__dict__", ())
            public = [name for name in names if not name.startswith("_")]
            self._more += [Dependency.on("attribute", value, name) for name in public]
        return value if is_library else super().watch(value)

    def holds_memory_of(self, array: object) -> bool:
        """Whether `array` is one of these arrays, or a view of one."""
        base = getattr(array, "_base", None) if hasattr(array, "_base") else _numpy_base(array)
        return id(array) in self.objects or (base is not None and id(base) in self.objects)

    def traced_values(self) -> list[Value]:
        found: list[Value] = []
        for place in self.places:
            _substituted(place.value, lambda held: _noted(held, found))
        return found

    def replace(self, replacements: dict[int, Any]) -> None:
        """Wherever one of some objects is held, by its `id`, put another."""
        self._substitute(lambda held: replacements.get(id(held), held))

    def lend(self, array: object, value: Value) -> None:
        """Put a traced value wherever `array` is held, until `take_back`."""

        def note(old: object, new: object) -> None:
            self._replaced[id(new)] = new, self._replaced.get(id(old), (old, old))[1]

        note(array, value)
        self._substitute(lambda held: value if held is array else held, note)

    def take_back(self) -> dict[int, Any]:
        """Undo `lend`. Gives the replacements, for the places that are new."""
        originals = {key: old for key, (_, old) in self._replaced.items()}
        if originals:
            self.replace(originals)
        return originals

    def restore(self, later: "Surroundings") -> None:
        """Undo the changes that have left traced values behind."""
        known = {(id(place.holder), place.key) for place in self.places}
        for place in self.places:
            if not place.holds() and leads_to_traced_values(_now(place), self.objects):
                _assign(place, place.value)
        for place in later.places:
            is_new = place.kind != "contents" and (id(place.holder), place.key) not in known
            is_ours = id(place.holder) in self.objects or place.kind == "item"
            if is_new and is_ours and leads_to_traced_values(place.value, self.objects):
                if place.kind == "item":
                    del place.holder[place.key]
                else:
                    delattr(place.holder, place.key)

    def _substitute(
        self, function: Callable[[Any], Any], note: Callable[[Any, Any], None] | None = None
    ) -> None:
        for place in self.places:
            if (new := _substituted(old := _now(place), function, note)) is not old:
                _assign(place, new)


def leads_to_traced_values(value: object, skipped: dict[int, Any]) -> bool:
    """It does not look into the objects in `skipped`."""

    def step(held: Any) -> Iterable[Any]:
        if isinstance(held, Jagged):
            return held.values, held.offsets, held.lengths
        return () if is_constant(held) or id(held) in skipped else parts(held)

    return any(isinstance(held, Value | Length) for held in reachable([value], step).values())


def _numpy_base(array: object) -> object:
    base = getattr(array, "base", None)
    return base if is_array(base) else None


def _noted(held: object, found: list[Value]) -> object:
    if isinstance(held, Value):
        found.append(held)
    return held


def _substituted(
    held: Any, function: Callable[[Any], Any], note: Callable[[Any, Any], None] | None = None
) -> Any:
    """It makes anew what cannot be changed. What can be is a place of its own."""
    if (new := function(held)) is not held:
        return new
    if isinstance(held, tuple):
        new = trees.rebuilt(held, [_substituted(item, function, note) for item in held])
    elif isinstance(held, Jagged):
        old = held.values, held.offsets, held.lengths, held.dim
        if (pieces := _substituted(old, function)) is not old:
            new = held._trusted(*pieces)
    if note and new is not held:
        note(held, new)
    return new


def _now(place: Dependency) -> Any:
    return Dependency.on(place.kind, place.holder, place.key).value


def _assign(place: Dependency, value: Any) -> None:
    holder = place.holder
    if place.kind == "item":
        holder[place.key] = value
    elif place.kind == "attribute":
        is_namespace = isinstance(holder, type | ModuleType)
        (setattr if is_namespace else object.__setattr__)(holder, place.key, value)
    elif isinstance(holder, dict):
        half = len(value) // 2
        trees.refill(holder, zip(value[:half], value[half:], strict=True))
    else:
        trees.refill(holder, value)
