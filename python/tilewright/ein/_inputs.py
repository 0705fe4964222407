"""What einx takes besides plain arrays and integers, as those."""

import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.core.dtypes import as_dtype
from tilewright.core.errors import Error
from tilewright.core.reporting import for_the_user
from tilewright.ein._shapes import input_shapes
from tilewright.frontend.notation.parameters import RESERVED
from tilewright.frontend.notation.syntax import parse
from tilewright.runtime import interchange
from tilewright.runtime.frameworks import loaded, pytorch
from tilewright.runtime.libraries import is_array


def are_plain(arrays: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    """Whether `prepared` would change nothing. Every call asks, so this is quick."""
    for array in arrays:
        if callable(array) or (type(array) is np.ndarray and any(map(_is_foreign, arrays))):
            return False
    return not keywords or not any(map(_holds_integers, keywords, keywords.values()))


@for_the_user()
def prepared(
    operation: str, description: str, arrays: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    keywords = {
        name: _integers(value) if _holds_integers(name, value) else value
        for name, value in keywords.items()
    }
    if any(map(callable, arrays)):
        shapes = input_shapes(parse(description), arrays, keywords)
        arrays = [
            _made(array, shapes[position], operation, position) if callable(array) else array
            for position, array in enumerate(arrays)
        ]
    if (like := next(filter(_is_foreign, arrays), None)) is not None:
        arrays = [_moved(array, like) if type(array) is np.ndarray else array for array in arrays]
    return tuple(arrays), keywords


def check_input(operation: str, position: int, value: object) -> None:
    is_number = isinstance(value, numbers.Real)
    if not (is_number or hasattr(value, "shape") or is_array(value)):
        found = "None" if value is None else type(value).__name__
        message = f"input {position} of ein.{operation} must be an array or a number, not {found}"
        raise Error(message)


def _holds_integers(name: str, value: object) -> bool:
    """Whether a size or a shift is given as an array or a range."""
    if isinstance(value, tuple | list):
        return any(_holds_integers(name, item) for item in value)
    is_listed = isinstance(value, np.ndarray | range) or pytorch.is_tensor(value)
    return is_listed and name not in RESERVED


def _integers(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_integers, value)) if isinstance(value, tuple | list | range) else value


def _made(factory: Callable[..., Any], shape: tuple[int, ...], name: str, position: int) -> Any:
    """A factory gets the shape, and whichever of einx's keywords it asks for."""
    try:
        parameters = inspect.signature(factory).parameters.values()
    except ValueError:  # It is native.
        return factory(shape)
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    asked = [parameter.name for parameter in parameters][1:]
    offered = {"name": name, "arg_index": position}
    return factory(shape, **{k: v for k, v in offered.items() if takes_all or k in asked})


def _is_foreign(value: object) -> bool:
    """Whether it is an array of a library that NumPy's arrays should join."""
    if isinstance(value, np.ndarray | np.generic):
        return False
    return pytorch.is_tensor(value) or hasattr(type(value), "__array_namespace__")


def _moved(array: np.ndarray[Any, Any], like: Any) -> Any:
    if not pytorch.is_tensor(like):
        return like.__array_namespace__().asarray(array)
    # `torch.from_numpy` takes neither bf16, nor a reversed or a read-only array.
    dtype = getattr(loaded.torch, as_dtype(array.dtype).name)
    tensor = loaded.torch.empty(array.shape, dtype=dtype, device="cpu")
    interchange.read_array(tensor).numpy()[...] = array
    return tensor.to(like.device)
