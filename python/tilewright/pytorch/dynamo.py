"""How `torch.compile` gets a call into its graph without reading the runtime's code.

A graph holds only tensors and literals, so a kernel and any other object go in by name.
"""

from collections.abc import Hashable, Mapping
from typing import Any

import torch

from tilewright.core import dtypes
from tilewright.core.sources import constant_key
from tilewright.runtime.handles import KERNELS
from tilewright.runtime.unpacking import is_jagged

_LITERALS = (torch.Tensor, int, float, str, type(None), torch.dtype)

_objects: dict[str, object] = dict(dtypes.BY_NAME)
_names: dict[Hashable, str] = {}


def call(handle: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    if any(map(is_jagged, (*args, *kwargs.values()))):
        return _outside_the_graph(handle, args, kwargs)
    return _node(handle, _pack(args), {name: _pack(value) for name, value in kwargs.items()})


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _outside_the_graph(handle: str, args: Any, kwargs: Mapping[str, Any]) -> Any:
    return KERNELS[handle](*args, **kwargs)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _node(handle: str, args: Any, kwargs: Mapping[str, Any]) -> Any:
    """Later stages run this on symbolic tensors, which makes the kernel call its custom op."""
    return KERNELS[handle](*_unpack(args), **{name: _unpack(v) for name, v in kwargs.items()})


def _pack(value: Any) -> Any:
    if isinstance(value, tuple | list):
        packed = [_pack(item) for item in value]
        return tuple(packed) if isinstance(value, tuple) else packed
    if isinstance(value, _LITERALS):
        return value
    return {"name": value.name if isinstance(value, dtypes.DType) else _name(value)}


def _unpack(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return (tuple if isinstance(value, tuple) else list)(map(_unpack, value))
    return _objects[value["name"]] if isinstance(value, dict) else value


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _name(value: object) -> str:
    name = _names.setdefault(constant_key(value), str(len(_names)))
    _objects[name] = value
    return name
