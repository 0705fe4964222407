"""What PyTorch itself computes while a function is traced. Only its users import this module."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tilewright.api.fused.tracing import FunctionGraph
from tilewright.runtime.frameworks.pytorch import wants_gradient

_MODES = [torch.get_default_dtype] + [
    partial(read, device)
    for read in (torch.is_autocast_enabled, torch.get_autocast_dtype)
    for device in ("cpu", "cuda")
]
"""What an op's result depends on besides its operands."""


class TensorWatch(TorchDispatchMode):
    def __init__(self, graph: FunctionGraph) -> None:
        super().__init__()
        self._graph = graph
        self._made: set[int] = set()
        """The storages that the function has allocated."""
        self._derived: set[int] = set()
        """Those among them that follow from a captured tensor."""
        self._steps: list[tuple[Callable[[], Any], Any]] = []
        """The ops that fill those, each with its result."""
        self._captured: dict[int, Any] = {}
        self._has_run = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # The caller is hidden from it already, and importing it takes seconds.

    def __torch_dispatch__(
        self, op: Any, _: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        graph, kwargs = self._graph, kwargs or {}
        if torch.Tag.nondeterministic_seeded in op.tags:
            graph.note_effect("it draws random numbers")
        targets = _written(op, args, kwargs)
        for tensor in targets:
            graph.before_change(tensor, torch._C._is_alias_of)
            if _storage(tensor) not in self._made:
                graph.note_effect("it changes a tensor that it captures")
        result = op(*args, **kwargs)
        operands = _tensors((args, kwargs))
        given, storages = {*map(_storage, operands)}, {*map(_storage, _tensors(result))}
        self._made |= storages if op is torch.ops.aten.lift_fresh.default else storages - given
        is_view = bool(storages) and storages <= given and not targets
        for tensor in () if is_view else operands:
            graph.check_current(tensor, torch._C._is_alias_of)
        self._has_run = True
        self._captured |= {id(x): x for x in operands if _storage(x) not in self._made}
        is_derived = bool(given - self._made or given & self._derived)
        if targets and (is_derived or self._steps):
            graph.note_effect("it updates a tensor in PyTorch, beside one that it captures")
        elif is_derived and not is_view:
            self._derived |= storages
            self._steps.append((partial(op, *args, **kwargs), result))
        return result

    def __exit__(self, *details: object) -> None:
        super().__exit__(*details)
        for mode in _MODES if self._has_run else ():
            self._graph.depend_on_call(mode)
        for tensor in self._captured.values():
            self._graph.depend_on_call(partial(wants_gradient, tensor))
        if self._steps and not self._graph.effect:
            self._graph.refresh = partial(_run_again, self._steps)


def _run_again(steps: Sequence[tuple[Callable[[], Any], Any]]) -> bool:
    """Bring the results up to date, and say whether they still suit the trace.

    No version counter shows a write through `.data`, by another library or by a CUDA graph.
    """
    with torch.inference_mode(), torch._C._DisableAutocast():
        for step, result in steps:
            for old, new in zip(tree_leaves(result), tree_leaves(step()), strict=True):
                if not isinstance(old, torch.Tensor):
                    if old != new:
                        return False
                elif old.shape != new.shape:
                    return False
                else:
                    old.copy_(new)
    return True


def _written(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    parameters = op._schema.arguments
    passed = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | kwargs
    return _tensors([passed.get(p.name) for p in parameters if p.alias_info and p.is_write])


def _tensors(tree: object) -> list[Any]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _storage(tensor: Any) -> int:
    return int(tensor.untyped_storage()._cdata) if torch._C._has_storage(tensor) else id(tensor)
