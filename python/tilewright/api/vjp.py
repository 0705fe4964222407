"""`tw.vjp`: a call and its gradient, on the arrays of any library."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilewright.api.fused import Fused
from tilewright.api.fused.tracing import Joining
from tilewright.api.fused.trees import leaves, map_tree
from tilewright.core.arrays import unwrap
from tilewright.core.errors import Error
from tilewright.core.reporting import for_the_user
from tilewright.gradients import plain
from tilewright.gradients.tapes import Tape
from tilewright.runtime.frameworks import pytorch
from tilewright.runtime.interchange import is_abstract
from tilewright.runtime.libraries import describe, is_array, layout_of, repeats
from tilewright.runtime.unpacking import as_jagged, is_jagged

Function = Callable[..., Any]
Pull = Callable[[Sequence[Any]], Sequence[Any]]
"""From a cotangent or `None` for each leaf of a result, the gradient of each array of floats."""


def vjp(function: Function, /, *args: Any, **kwargs: Any) -> tuple[Any, Function]:
    """Call a kernel, a fused function or an operation. Give its result, and its pullback.

    The pullback takes a cotangent for each result, or `None` for zeros. It gives a tuple with the
    gradient of each positional argument, or `None` for one that holds no floats. It reads the
    arguments and the results again, so do not write to those before you call it.
    """
    with for_the_user():
        if not callable(function):
            raise Error(f"tw.vjp takes a kernel or a function, not {type(function).__name__}")
        if any(map(is_abstract, leaves((args, kwargs)))):
            remedy = "use that library's own: jax.vjp or torch.func.vjp"
            raise Error("tw.vjp cannot take arrays that a transform traces", remedy=remedy)
        is_recorded = any(map(pytorch.wants_gradient, leaves((args, kwargs))))
        record = _under_autograd if is_recorded else _on_a_tape
        result, pull = pytorch.uncompiled(record)(function, args, kwargs)
    results = result if isinstance(result, tuple) else () if result is None else (result,)

    @for_the_user()
    def pullback(*cotangents: Any) -> tuple[Any, ...]:
        if len(cotangents) != len(results):
            message = f"the pullback takes {len(results)} cotangents, not {len(cotangents)}"
            raise Error(message, remedy="pass one for each result, or None for zeros")
        pairs = zip(results, cotangents, strict=True)
        found = iter(pull([leaf for pair in pairs for leaf in _matched(*pair)]))
        return tuple(_gradient(argument, lambda: unwrap(next(found))) for argument in args)

    return result, pullback


def _apply(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return function(*args, **kwargs)


_FUSING, _APART = Fused(_apply, joining=Joining.DERIVED), Fused(_apply, joining=Joining.NONE)


def _on_a_tape(function: Function, args: Any, kwargs: Any) -> tuple[Any, Pull]:
    """The function is traced as a fused one is, so that no view of an array is lost sight of."""
    seen = set[int]()

    def own(leaf: Any) -> Any:
        """Each element needs a place of its own, since it gets a gradient of its own."""
        if _holds_floats(leaf) and (id(leaf) in seen or repeats(layout_of(leaf))):
            return plain.packed(leaf)
        seen.add(id(leaf))
        return leaf

    args = tuple(map_tree(own, argument, {}) for argument in args)
    tape = Tape([x for x in leaves(args) if _holds_floats(x)])
    fused = _FUSING if isinstance(function, Fused) else _APART
    result = fused._call((function, args, kwargs), {}, tape)
    versions = [(x, x._version) for x in tape.kept if pytorch.is_tensor(x) and not x.is_inference()]
    positions = [tape.position_of(leaf) for leaf in leaves(result)]

    def pull(cotangents: Sequence[Any]) -> Sequence[Any]:
        if any(tensor._version != version for tensor, version in versions):
            raise Error("a tensor that the pullback needs has been written since the call")
        with pytorch.without_gradients():
            return tape.pull(tape.kept, zip(positions, cotangents, strict=True))

    return result, pull


def _under_autograd(function: Function, args: Any, kwargs: Any) -> tuple[Any, Pull]:
    """The result and the gradients then have gradients too."""
    from tilewright.autograd.programs import as_variable, pull_back

    def own(leaf: Any) -> Any:
        return as_variable(leaf) if _holds_floats(leaf) else leaf

    args = tuple(map_tree(own, argument, {}) for argument in args)
    result, variables = function(*args, **kwargs), list(filter(_holds_floats, leaves(args)))
    return result, lambda cotangents: pull_back(leaves(result), variables, cotangents)


def _holds_floats(leaf: object) -> bool:
    return is_array(leaf) and describe(leaf).dtype.is_float


def _matched(result: Any, cotangent: Any) -> list[Any]:
    """A cotangent for each leaf of `result`."""
    own = leaves(result)
    if is_jagged(result) and not is_jagged(cotangent):
        cotangent = [cotangent, *[None] * (len(own) - 1)]
    if isinstance(result, dict) and isinstance(cotangent, dict):
        cotangent = [cotangent.get(key) for key in result]
    given = [None] * len(own) if cotangent is None else leaves(cotangent)
    if len(given) != len(own):
        raise Error(f"a result of {len(own)} arrays cannot have a cotangent of {len(given)}")
    return [*map(_checked, own, given)]


def _checked(result: Any, cotangent: Any) -> Any:
    if cotangent is None or not _holds_floats(result):
        return None
    if not is_array(cotangent):
        raise Error(f"a cotangent is an array, not {type(cotangent).__name__}")
    wanted, found = describe(result), describe(cotangent)
    if (wanted.shape, wanted.place) != (found.shape, found.place):
        own, other = (f"shape {array.shape} on {array.place}" for array in (wanted, found))
        raise Error(f"a result has {own}, and its cotangent has {other}")
    return cotangent if found.dtype == wanted.dtype else plain.packed(cotangent, wanted.dtype)


def _gradient(argument: Any, take: Callable[[], Any]) -> Any:
    if not any(map(_holds_floats, leaves(argument))):
        return None
    if is_jagged(argument):
        array = as_jagged(argument)
        found = array._like(_gradient(array.values, take), array.dim)
        return found if array is argument else found.to_nested()
    if isinstance(argument, dict):
        return {key: _gradient(item, take) for key, item in argument.items()}
    if isinstance(argument, list | tuple):
        items = [_gradient(item, take) for item in argument]
        return items if isinstance(argument, list) else tuple(items)
    return take()
