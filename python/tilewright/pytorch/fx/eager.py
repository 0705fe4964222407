"""Asking eager PyTorch what it does, where that depends on the device or on its version."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch._dispatch.python import no_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.utils import _pytree as trees
from torch.utils._python_dispatch import _disable_current_modes

from tilewright.core.tables import insert

Strides = tuple[int, ...]
_TRACED = FakeTensor, FunctionalTensor
_strides: dict[str, list[Strides | None]] = {}


@contextmanager
def eagerly() -> Iterator[None]:
    """Ops run for real in here, even in the middle of a trace."""
    with _disable_current_modes(), no_python_dispatcher(), torch.no_grad():
        yield


@cache
def cast(numbers: tuple[float, ...], source: str, target: str, device: Any) -> list[Any]:
    with eagerly():
        tensor = torch.tensor(numbers, dtype=getattr(torch, source), device=device)
        return list(tensor.to(getattr(torch, target)).tolist())


@dataclass(frozen=True)
class Example:
    """A fake tensor, with the sizes that it has in the call being traced."""

    shape: tuple[int, ...]
    strides: Strides
    dtype: Any
    device: Any

    def zeros(self) -> Any:
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        memory = torch.zeros(last + 1, dtype=self.dtype, device=self.device)
        return memory.as_strided(self.shape, self.strides)


class NoExample(Exception):  # noqa: N818
    """A value is sparse, of a subclass, or depends on data."""


def example(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        if value.layout is not torch.strided or not isinstance(value, _TRACED) or value.is_nested:
            raise NoExample
        shape, strides = (tuple(map(example, sizes)) for sizes in (value.shape, value.stride()))
        return Example(shape, strides, value.dtype, value.device)
    if not isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        return value
    if value.node.hint is None:
        raise NoExample
    return value.node.hint


def are_equal(first: Any, second: Any) -> bool:
    """Of two integers, in the call being traced. It adds no guard."""
    try:
        return bool(example(first) == example(second))
    except NoExample:
        return False


def strides(op: Any, arguments: Sequence[Any]) -> list[Strides | None]:
    """Those of each result of `op`, if it runs on zeros. It takes examples, as (args, kwargs)."""
    if (found := _strides.get(key := repr((op, arguments)))) is None:
        try:
            with eagerly():
                args, kwargs = trees.tree_map_only(Example, Example.zeros, arguments)
                results = trees.tree_leaves(op(*args, **kwargs))
                found = [y.stride() if isinstance(y, torch.Tensor) else None for y in results]
        except RuntimeError:  # Such as a division by zero. If it is more, the run will say so.
            found = []
        insert(_strides, key, found)
    return found
