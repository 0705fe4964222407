"""One run of a function's Python, and what later calls can keep of it.

A trace serves later calls if the function only computes, writes arrays, and changes the lists and
dicts among its arguments. Otherwise it serves one, and the function's Python runs at every call.
"""

import functools
import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

from tilewright.api.fused import effects, trees
from tilewright.api.fused.inputs import is_unwatched
from tilewright.api.fused.reuse import Programs
from tilewright.api.fused.surroundings import Surroundings, leads_to_traced_values
from tilewright.api.fused.tracing import FunctionGraph, Joining
from tilewright.builder import Value, as_value
from tilewright.core import places
from tilewright.core.arrays import unwrap
from tilewright.core.errors import Error
from tilewright.core.generalizing import check_settled
from tilewright.core.guards import Example
from tilewright.core.lengths import Length
from tilewright.core.sources import Dependency
from tilewright.frontend.bodies.dependencies import is_constant
from tilewright.frontend.bodies.objects import MUTABLE
from tilewright.runtime.frameworks.base import Framework
from tilewright.runtime.interchange import framework_of, is_abstract, may_want_gradient
from tilewright.runtime.libraries import Library, describe, is_array, signature_of
from tilewright.runtime.programs import Program

_log = logging.getLogger("tilewright")


@dataclass(frozen=True, slots=True)
class _Output:
    """Stands for a result of the program."""

    position: int
    is_number: bool = False

    def among(self, outputs: Sequence[Any]) -> Any:
        output = unwrap(outputs[self.position])
        return output.item() if self.is_number and not isinstance(output, int | float) else output


@dataclass(frozen=True, slots=True)
class _Container:
    """Stands for a list or a dict among the arguments."""

    position: int


@dataclass(frozen=True, slots=True)
class _Kept:
    """Stands for a list or a dict that the function's surroundings hold."""

    container: Any


class Trace(NamedTuple):
    program: Program
    result: Any
    changes: dict[int, Any]
    """The new contents of the arguments' containers, by their positions."""
    captured: Sequence[Any]
    captured_signatures: Sequence[Hashable]
    numbers: Sequence[Any]
    """What the program takes last."""
    written: set[int]
    uploads: dict[int, Callable[[Any], Any]]
    """By position, what takes an input from the host to the GPU of the others."""
    dependencies: Sequence[Dependency]
    is_reusable: bool
    lost_gradient: Error | None
    """Why it cannot serve a call that needs a gradient."""
    transformer: Framework | None
    """That of the arrays which have no memory, if it has any."""

    def is_current(self) -> bool:
        is_alike = [*map(signature_of, self.captured)] == self.captured_signatures
        return self.is_reusable and is_alike and all(map(Dependency.holds, self.dependencies))

    def finish(self, outputs: Sequence[Any], arguments: trees.Flattened) -> Any:
        """Make the function's changes to its arguments, and give its result."""
        if type(self.result) is _Output and not self.changes:
            return self.result.among(outputs)
        containers = list(arguments.containers.values())

        def fill(leaf: Any) -> Any:
            if type(leaf) is _Output:
                return leaf.among(outputs)
            if type(leaf) is _Container:
                return containers[leaf.position]
            return leaf.container if type(leaf) is _Kept else leaf

        memo: dict[int, Any] = {}
        for position, contents in self.changes.items():
            trees.overwrite(containers[position], trees.map_tree(fill, contents, memo))
        return trees.map_tree(fill, self.result, memo)


class Recording:
    """The function gets copies of its arguments' containers, which hold traced values."""

    def __init__(
        self, function: Callable[..., Any], name: str, arguments: trees.Flattened, call: Any
    ) -> None:
        self._function, self._name = function, name
        self._arguments, self._call = arguments, call
        self._before = Surroundings(function, _objects_in(call))
        self._after = self._before
        self._copies: list[Any] = []
        self._outputs: dict[Value, _Output] = {}
        self._left_behind: list[Value] = []

    def trace(
        self,
        run: Callable[..., Any],
        programs: Programs,
        example: Example,
        joining: Joining,
        *,
        is_again: bool,
    ) -> Trace:
        """`run` takes the graph, and the positional and the keyword arguments."""
        locate = functools.partial(places.of_stack, places.users_frame())
        arrays = *self._arguments.inputs, *self._before.objects.values()
        if joining is Joining.ALL and any(map(may_want_gradient, arrays)):
            joining = Joining.DERIVED
        with FunctionGraph(self._name, locate, example, self._before, joining) as self._graph:
            graph, memo, names = self._graph, dict[int, Any](), map("arg{}".format, count())

            def enter(leaf: Any) -> Any:
                if not self._arguments.is_input(leaf):
                    return leaf
                if id(leaf) not in memo or not trees.has_identity(leaf):
                    memo[id(leaf)] = graph.input(next(names), leaf)
                return memo[id(leaf)]

            args, kwargs = trees.map_tree(enter, self._call, memo)
            self._copies = [memo[key] for key in self._arguments.containers]
            states = [*map(trees.state_of, self._copies)]
            try:
                with effects.watching(graph):
                    result = run(graph, args, kwargs)
            finally:
                self._look_again()
            changed = [n for n, old in enumerate(states) if _differs(self._copies[n], old)]
            self._find_effects(changed)
            result, changes = self._templates(result, changed)
            graph.finish(list(self._outputs))
            if not graph.effect:  # Else it serves just this call, and must not run twice.
                check_settled(example)
            portable = graph.portable()
        if graph.effect:
            _log.info("%s is traced again at its next call, since %s", self._name, graph.effect)
        library, uploads = _placed(inputs := [*self._arguments.inputs, *graph.captured], portable)
        is_again = is_again or bool(changes) or not self._arguments.takes_floats
        program, numbers = programs.of(graph, library, is_again=is_again)
        example.guards |= program.example.guards
        captured = graph.captured, [*map(signature_of, graph.captured)]
        dependencies = [*self._before, *graph.dependencies]
        if graph.refresh:  # It comes last, so it runs only if all the rest holds.
            dependencies.append(Dependency("call", graph.refresh, None, True))
        return Trace(
            program,
            result,
            changes,
            *captured,
            numbers,
            graph.written,
            uploads,
            dependencies,
            not graph.effect,
            graph.lost_gradient,
            next(map(framework_of, filter(is_abstract, inputs)), None),
        )

    def commit(self, outputs: Sequence[Any]) -> None:
        """Put arrays in place of the traced values that the function has left outside itself."""
        replacements = {id(v): self._outputs[v].among(outputs) for v in self._left_behind}
        originals = self._arguments.containers.values()
        replacements.update(zip(map(id, self._copies), originals, strict=True))
        if self._graph.effect:
            self._after.replace(replacements)

    def abandon(self) -> None:
        """The program will not run, so there will be no arrays for those."""
        self._before.restore(self._after)

    def _look_again(self) -> None:
        lent = self._before.take_back()
        roots = [*self._before.roots[1:], *_objects_in(tuple(self._copies))]
        self._after = Surroundings(self._function, roots)
        if lent:
            self._after.replace(lent)

    def _find_effects(self, changed: Sequence[int]) -> None:
        graph, before, after = self._graph, self._before, self._after
        self._left_behind = after.traced_values()
        places = [{(id(p.holder), p.key) for p in s if p.key is not None} for s in (before, after)]
        is_same = places[1] <= places[0] and all(map(Dependency.holds, before))
        if self._left_behind or not is_same:
            graph.note_effect("it changes an object, a global or a captured value")
        for position, original in enumerate(self._arguments.containers.values()):
            contents = [p for p in before.places if p.holder is original]
            if contents and (position in changed or not all(map(Dependency.holds, contents))):
                raise Error(
                    f"the function changes a {type(original).__name__} that it gets as an "
                    "argument, and can also reach in another way",
                    remedy="do not pass it, and use that other way alone",
                )
        for given in graph.captures:
            if may_want_gradient(given.array) and id(given.array) not in before.objects:
                graph.note_effect("autograd or a transform records how it makes an array")
            is_own = not before.holds_memory_of(given.array)
            if is_own and (given.is_written or is_unwatched(given.array)):
                graph.note_effect("it makes an array that cannot be kept for the next call")

    def _templates(self, result: Any, changed: Sequence[int]) -> tuple[Any, dict[int, Any]]:
        """The result and the changed containers, with what differs between calls left open."""
        held = self._after.objects.items()
        memo: dict[int, Any] = {key: _Kept(x) for key, x in held if isinstance(x, list | dict)}
        memo |= {id(copied): _Container(n) for n, copied in enumerate(self._copies)}
        contents = {n: trees.shallow_copy(self._copies[n]) for n in changed}
        changes = {n: trees.map_tree(self._open, new, memo) for n, new in contents.items()}
        for value in self._left_behind:
            self._open(value, is_needed=True)
        return trees.map_tree(self._open, result, memo), changes

    def _open(self, leaf: Any, *, is_needed: bool = False) -> Any:
        if isinstance(leaf, Length):
            leaf = as_value(leaf)
        if isinstance(leaf, Value):
            if leaf.is_weak and leaf.number is not None and not is_needed:
                return leaf.number
            return self._outputs.setdefault(leaf, _Output(len(self._outputs), leaf.is_weak))
        if id(leaf) not in self._after.objects and leads_to_traced_values(leaf, {}):
            message = f"a fused function cannot return arrays in a {type(leaf).__name__}"
            raise Error(message, remedy="use a tuple, a named tuple, a list or a dict")
        can_change = is_array(leaf) or isinstance(leaf, MUTABLE) or hasattr(leaf, "__dict__")
        if can_change and not is_constant(leaf) and not self._before.holds_memory_of(leaf):
            self._graph.note_effect(f"it makes a new {type(leaf).__name__} for its caller")
        return leaf


def _placed(inputs: Sequence[Any], portable: set[int]) -> tuple[Library, dict[int, Any]]:
    """The library of a call, and its `uploads`."""
    arrays = {n: value for n, value in enumerate(inputs) if is_array(value)}
    guests = [n for n in portable if describe(arrays[n]).device is None]
    library = Library.of([value for n, value in arrays.items() if n not in guests])
    if library.device is None:
        return Library.of(list(arrays.values())), {}
    return library, dict.fromkeys(guests, library.upload)


def _objects_in(tree: object) -> list[object]:
    """The leaves that may have a state of their own."""
    found: list[Any] = []
    trees.map_tree(lambda leaf: found.append(leaf) or leaf, tree, {})  # type: ignore[func-returns-value]
    return [leaf for leaf in found if not is_array(leaf) and not isinstance(leaf, Value)]


def _differs(container: Any, state: Sequence[object]) -> bool:
    return [*map(id, trees.state_of(container))] != [*map(id, state)]
