"""The tensors of a graph that is being lowered. Each is a value, or lies in memory, or both."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as trees

from tilewright.builder import Value, as_value, shapes
from tilewright.core import dtypes, guards
from tilewright.core.layouts import Layout
from tilewright.core.lengths import Length
from tilewright.core.limits import MAX_RANK
from tilewright.core.mlir import ir
from tilewright.frontend.graphs.building import Graph
from tilewright.pytorch.fx.sizes import Fakes


@dataclass(eq=False)
class Tensor:
    """What is known about a tensor, or about some object that only PyTorch looks at.

    One that has no value, no array and no base is uninitialised. One of rank 0 on the host, in a
    graph on a GPU, has no layout but may have a value, as a number would.
    """

    fake: Any
    layout: Layout | None
    """The one that PyTorch would give it, unless kernels cannot take it."""
    value: Value | None = None
    array: ir.Value | None = None
    base: "Tensor | None" = None
    """The tensor whose memory it shares, if it is a view."""
    make: Callable[[], None] | None = None
    """Has PyTorch compute its array, if that must lie on the host."""
    operands: Sequence["Tensor"] = ()
    """What `make` reads."""

    def make_on_host(self) -> None:
        """Operands first, and in a loop, since a chain may be deeper than Python's stack."""
        pending = [(self, False)]
        while pending:
            tensor, is_ready = pending.pop()
            if tensor.make is None or tensor.array is not None:
                continue
            if is_ready:
                value = tensor.value
                tensor.make()
                tensor.value = value
            else:
                pending += [(tensor, True), *((x, False) for x in reversed(tensor.operands))]

    @property
    def is_blank(self) -> bool:
        return self.value is None and self.array is None and self.base is None


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in trees.tree_leaves(tree) if isinstance(leaf, Tensor)]


def map_tensors(function: Callable[[Tensor], Any], tree: Any) -> Any:
    return trees.tree_map_only(Tensor, function, tree)


@dataclass(frozen=True)
class Tensors:
    graph: Graph
    fakes: Fakes
    device: Any

    def new(self, fake: Any) -> Tensor:
        return Tensor(fake, self._layout(fake))

    def value(self, tensor: Tensor) -> Value:
        if tensor.is_blank and (layout := tensor.layout):
            return shapes.broadcast_to(shapes.strong(as_value(0).to(layout.dtype)), layout.shape)
        if tensor.value is None:
            tensor.value = self.graph.load(tensor.array)
        return tensor.value

    def array(self, tensor: Tensor) -> ir.Value:
        """In memory, with the strides and the aliasing that PyTorch would give it."""
        tensor.make_on_host()
        if tensor.base is not None and tensor.layout is not None:
            own, base = self.fakes.sizes([t.fake.storage_offset() for t in (tensor, tensor.base)])
            return self.graph.window(self.array(tensor.base), tensor.layout, own - base)
        if tensor.is_blank and tensor.layout is not None:
            tensor.array = self.graph.buffer(tensor.layout)
        elif tensor.array is None:
            strides = self.fakes.sizes(tensor.fake.stride())
            tensor.array = self.graph.stored(self.value(tensor), strides)
        return tensor.array

    def passed(self, value: Any) -> Any:
        """As a call or the graph's caller gets it. A symbolic integer is a run-time value."""
        number = self.fakes.number(value)
        if not isinstance(number, Length):
            return number
        return Tensor(None, None, array=as_value(number).handle)

    def as_number(self, tensor: Tensor) -> Layout | None:
        """The layout that it would have on our device, if it is a number on the host."""
        fake = tensor.fake
        is_number = isinstance(fake, torch.Tensor) and fake.is_cpu and not fake.ndim
        return self._plain_layout(fake) if is_number and tensor.layout is None else None

    def _layout(self, fake: Any) -> Layout | None:
        is_here = isinstance(fake, torch.Tensor) and fake.device == self.device
        return self._plain_layout(fake) if is_here else None

    def _plain_layout(self, fake: Any) -> Layout | None:
        dtype = dtypes.BY_NAME.get(str(fake.dtype).removeprefix("torch."))
        is_plain = fake.ndim <= MAX_RANK // 2 and not (fake.is_neg() or fake.is_conj())
        if dtype is None or fake.layout is not torch.strided or not is_plain:
            return None
        shape, strides = self.fakes.sizes(fake.shape), self.fakes.sizes(fake.stride())
        return Layout(tuple(map(guards.extent, shape)), strides, dtype)
