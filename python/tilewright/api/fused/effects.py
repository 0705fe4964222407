"""What a function does while it is traced that leaves no mark on its surroundings."""

import io
import itertools
import operator
import pickle
import random
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType, ModuleType
from typing import Any

from tilewright.api.fused.foreign import is_users, outside_python, package_of
from tilewright.api.fused.inputs import is_unwatched
from tilewright.api.fused.tracing import FunctionGraph
from tilewright.frontend.bodies.objects import MUTABLE
from tilewright.runtime.frameworks import loaded
from tilewright.runtime.libraries import is_array

_DRAWS = "it draws random numbers"
_CLOCKS = ("time", "perf_counter", "monotonic", "process_time", "thread_time", "clock_gettime")
_VOLATILE = {
    **dict.fromkeys(("urandom", "getrandom", "Random.seed"), _DRAWS),
    **dict.fromkeys((*_CLOCKS, *(f"{name}_ns" for name in _CLOCKS)), "it reads a clock"),
    **dict.fromkeys(("datetime.now", "datetime.utcnow"), "it reads a clock"),
    **dict.fromkeys(("print", "input", "open", "TextIOWrapper.write"), "it does input or output"),
}
"""Native functions that do something else, or something more, at each call."""

_MODES = ("is_grad_enabled", "is_inference_mode_enabled", "get_default_dtype")
"""PyTorch's functions that tell its global state."""

_WATCHED = (*MUTABLE, tuple, frozenset, type, ModuleType, re.Pattern)
"""What has no state, or one that is compared."""


@contextmanager
def watching(graph: FunctionGraph) -> Iterator[None]:
    """Tell `graph` of each such effect."""
    objects = list(graph.surroundings.objects.values())
    iterators = [x for x in objects if isinstance(x, Iterator) and not isinstance(x, io.IOBase)]
    positions = [*map(_position, iterators)]
    generators = _generators(objects)
    unversioned = [array for array in objects if is_unwatched(array)]
    states, contents = pickle.dumps(generators), [array.tobytes() for array in unversioned]
    with ExitStack() as stack:
        if loaded.torch is not None:
            from tilewright.api.fused.tensor_effects import TensorWatch

            stack.enter_context(TensorWatch(graph))
        stack.enter_context(_native_calls(graph))
        yield
    if None in positions or [*map(_position, iterators)] != positions:
        graph.note_effect("it may advance an iterator")
    if pickle.dumps(_generators(objects)) != states:
        graph.note_effect(_DRAWS)
    if any(array.tobytes() != old for array, old in zip(unversioned, contents, strict=True)):
        graph.note_effect("it changes an array that it captures")


def _position(iterator: Iterator[Any]) -> object:
    """What changes when it advances, if it shows any such thing."""
    if isinstance(iterator, itertools.count):
        return repr(iterator)
    return None if (left := operator.length_hint(iterator, -1)) < 0 else left


def _generators(objects: list[Any]) -> list[Any]:
    """Python's, NumPy's and those among `objects`, in a form that can be pickled."""
    found: list[Any] = [random.getstate()]
    found += [x.getstate() for x in objects if type(x) is random.Random]
    if module := sys.modules.get("numpy.random"):
        kinds = module.Generator, module.RandomState, module.BitGenerator, module.SeedSequence
        found += [module.get_state(legacy=False), *(x for x in objects if isinstance(x, kinds))]
    return found


@contextmanager
def _native_calls(graph: FunctionGraph) -> Iterator[None]:
    def observe(frame: FrameType, event: str, function: Any) -> None:
        if event != "c_call":
            return
        if function.__qualname__ in _MODES and is_users(frame):
            graph.depend_on_call(function)
        elif (effect := _effect_of(function, graph)) and _is_for_the_user(frame):
            graph.note_effect(effect)
            sys.setprofile(None)

    if sys.getprofile() is not None:  # A native profiler could not be put back.
        graph.depend_on_call(sys.getprofile)
        yield
        return
    sys.setprofile(observe)
    try:
        yield
    finally:
        if sys.getprofile() is observe:
            sys.setprofile(None)


def _effect_of(function: Any, graph: FunctionGraph) -> str | None:
    """Why a call of a native function cannot be left out next time."""
    name, owner = function.__qualname__, function.__self__
    if name in _VOLATILE or name.startswith("Random."):
        return _VOLATILE.get(name, _DRAWS)
    if id(owner) not in graph.surroundings.objects or hasattr(object, function.__name__):
        return None
    is_watched = isinstance(owner, _WATCHED) or is_array(owner)
    return None if is_watched else f"it calls {name}, whose object has a hidden state"


def _is_for_the_user(frame: FrameType) -> bool:
    return package_of(outside_python(frame)) != "tilewright" and not _imports(frame)


def _imports(frame: FrameType | None) -> bool:
    """Whether `frame` is part of an import that a fused function set off, and so runs only once."""
    while frame is not None and frame.f_globals.get("__name__") != "tilewright.api.fused":
        if package_of(frame) == "importlib":
            return True
        frame = frame.f_back
    return False
