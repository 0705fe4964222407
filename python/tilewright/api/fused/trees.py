"""The arguments and results of a fused function, nested in tuples, lists and dicts."""

import copy
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from tilewright.core.sources import ArraySpec, constant_key
from tilewright.runtime.frameworks.pytorch import are_transforms_active
from tilewright.runtime.libraries import is_array, kind_of, quick_signer, signature_of
from tilewright.runtime.unpacking import as_jagged, is_jagged


class Flattened:
    """The arguments of one call."""

    __slots__ = ("_positions", "_signs_sizes", "containers", "inputs", "key", "takes_floats")

    def __init__(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        takes_floats: bool,
        signs_sizes: bool = True,
    ) -> None:
        """Unless it `signs_sizes`, its key leaves out the sizes and strides of arrays."""
        self.takes_floats, self._signs_sizes = takes_floats, signs_sizes
        self.inputs: list[Any] = []
        """The run-time values. An array that is passed twice is there once."""
        self.containers: dict[int, Any] = {}
        """The lists and dicts, by `id`."""
        self._positions: dict[int, int] = {}
        self.key = (
            self._visit(args),
            self._visit(kwargs) if kwargs else None,
            are_transforms_active(),
        )
        """All else that a trace may depend on."""

    def is_input(self, leaf: object) -> bool:
        return self.takes_floats if isinstance(leaf, float) else is_array(leaf)

    def _visit(self, tree: Any) -> Hashable:
        kind: Any = type(tree)
        if (sign := quick_signer(kind)) and not getattr(tree, "is_nested", False):
            return self._enter(tree, sign)
        if isinstance(tree, tuple):
            return kind, *map(self._visit, tree)
        if isinstance(tree, list | dict):
            if id(tree) in self.containers:
                return list(self.containers).index(id(tree))
            self.containers[id(tree)] = tree
            factory = tree.default_factory if isinstance(tree, defaultdict) else None
            keys = tuple(tree) if isinstance(tree, dict) else None
            return kind, factory, keys, *_attributes(tree), *map(self._visit, children(tree))
        if is_jagged(tree):
            array = as_jagged(tree)
            array._check_on_host()
            return kind, array.dim, self._visit((array.values, array.offsets, array.lengths))
        if not self.is_input(tree):
            return constant_key(tree)
        return self._enter(tree, type if isinstance(tree, float) else signature_of)

    def _enter(self, leaf: Any, sign: Callable[[Any], Hashable]) -> Hashable:
        if has_identity(leaf):
            if id(leaf) in self._positions:
                return "again", self._positions[id(leaf)]
            self._positions[id(leaf)] = len(self.inputs)
        self.inputs.append(leaf)
        return sign(leaf) if self._signs_sizes or sign is type else kind_of(leaf)


def has_identity(leaf: object) -> bool:
    """Whether `leaf` is one input wherever it is passed, so that `q is k` holds inside."""
    return not isinstance(leaf, (float, ArraySpec))


def children(container: list[Any] | dict[Any, Any]) -> list[Any]:
    items = container.values() if isinstance(container, dict) else container
    return [*items, *_attributes(container).values()]


def map_tree(function: Callable[[Any], Any], tree: Any, memo: dict[int, Any]) -> Any:
    """A copy of `tree` with the same types, and with `function` applied to each leaf.

    `memo` has the copy of each list and dict by `id`, so one that occurs twice stays one.
    """
    if isinstance(tree, list | dict):
        if id(tree) not in memo:
            copied = memo[id(tree)] = shallow_copy(tree)
            mapped = iter([map_tree(function, child, memo) for child in children(tree)])
            for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
                copied[key] = next(mapped)
            _attributes(copied).update(zip(_attributes(tree), mapped, strict=True))
        return memo[id(tree)]
    if isinstance(tree, tuple):
        return rebuilt(tree, [map_tree(function, item, memo) for item in tree])
    if is_jagged(tree):
        array = as_jagged(tree)
        parts = map_tree(function, (array.values, array.offsets, array.lengths), memo)
        return array._trusted(*parts, dim=array.dim)
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    """In order, and as often as they occur."""
    if isinstance(tree, tuple | list | dict):
        items = tree if isinstance(tree, tuple) else children(tree)
        return [leaf for item in items for leaf in leaves(item)]
    if is_jagged(tree):
        array = as_jagged(tree)
        return leaves((array.values, array.offsets, array.lengths))
    return [tree]


def rebuilt(original: tuple[Any, ...], items: list[Any]) -> tuple[Any, ...]:
    """A tuple of the same type with other items."""
    if all(map(operator.is_, original, items)):
        return original
    kind = type(original)
    is_native = hasattr(kind, "n_fields")  # As the results of `torch.max` are.
    return kind(items) if is_native else tuple.__new__(kind, items)


def state_of(container: list[Any] | dict[Any, Any]) -> list[Any]:
    """The objects that change, or change places, if `container` does."""
    keys = container if isinstance(container, dict) else ()
    return [*keys, *_attributes(container), *children(container)]


def overwrite(container: list[Any] | dict[Any, Any], source: Any) -> None:
    """Give `container` all that `source` holds."""
    refill(container, source.items() if isinstance(source, dict) else source)
    refill(_attributes(container), _attributes(source).items())


def refill(container: Any, items: Iterable[Any]) -> None:
    """Replace the contents of a built-in container, if need be while a loop runs over it."""
    items = list(items)
    if isinstance(container, dict):
        if list(container) != [key for key, _ in items]:
            container.clear()
        for key, item in items:
            container[key] = item
    elif isinstance(container, list):
        container[:] = items
    else:
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(items)


def _attributes(container: object) -> dict[str, Any]:
    """Those of an instance of a subclass, unless they are its very items."""
    found: dict[str, Any] = getattr(container, "__dict__", {})
    return {} if found is container else found


def shallow_copy(container: Any) -> Any:
    kind: Any = type(container)
    if kind is list or kind is dict:
        return container.copy()
    if isinstance(container, dict) and hasattr(kind, "__getattr__"):
        copied = kind.__new__(kind)  # `copy.copy` would look for its hooks among the items.
        overwrite(copied, container)
        return copied
    copied = copy.copy(container)
    if getattr(container, "__dict__", None) is container:
        copied.__dict__ = copied
    return copied
