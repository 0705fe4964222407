"""Describing, making and re-viewing the arrays of a call, in their own library."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from operator import attrgetter
from typing import Any

import numpy as np

from tilewright.backends.cuda.driver import Device, Stream
from tilewright.core.arrays import Array
from tilewright.core.dtypes import as_dtype
from tilewright.core.errors import Error
from tilewright.core.layouts import Layout
from tilewright.core.overlap import overlaps_itself
from tilewright.core.sources import ArraySpec
from tilewright.core.tables import TABLE_SIZE
from tilewright.runtime import interchange
from tilewright.runtime.frameworks import loaded, pytorch
from tilewright.runtime.frameworks.stand_ins import NOWHERE

_PROTOCOLS = ("__dlpack__", "__cuda_array_interface__")


def is_array(value: object) -> bool:
    return isinstance(value, Array | ArraySpec) or any(hasattr(type(value), p) for p in _PROTOCOLS)


def describe(value: Any) -> Array:
    if isinstance(value, ArraySpec):
        return Array.standing_for(value)
    if interchange.is_abstract(value):
        spec = ArraySpec(tuple(map(int, value.shape)), as_dtype(value.dtype))
        return Array.standing_for(spec).replace(device=NOWHERE)
    return interchange.read_array(value.detach() if pytorch.is_tensor(value) else value)


def layout_of(value: object) -> Layout:
    array = describe(value)
    return Layout(array.shape, array.strides, array.dtype)


@lru_cache(TABLE_SIZE)
def repeats(layout: Layout) -> bool:
    """Whether several elements have one place in memory."""
    return overlaps_itself(Array(1 << 60, *layout))


def allocator_beside(value: Any) -> Callable[[ArraySpec], Any]:
    """Makes arrays in its library and on its device."""
    if pytorch.is_tensor(value):
        torch = loaded.torch
        is_mapped = pytorch.is_mapped(value)  # Then each example needs its own.
        empty = value.new_empty if is_mapped else partial(torch.empty, device=value.device)
        return lambda x: empty(x.shape, dtype=getattr(torch, x.dtype.name))
    like = describe(value)
    return lambda spec: interchange.allocator(spec, like)()


def signature_of(value: Any) -> tuple[Any, ...]:
    """All about an array that a graph is specialised on."""
    if sign := quick_signer(value.__class__):
        return sign(value)
    array = describe(value)
    return type(value), array.shape, array.strides, array.dtype, array.device


def kind_of(value: Any) -> tuple[Any, ...]:
    """All that but its sizes and strides."""
    array = describe(value)
    return type(value), len(array.shape), array.dtype, array.device


@cache
def quick_signer(kind: type) -> Callable[[Any], tuple[Any, ...]] | None:
    """`signature_of` for the commonest types, which need no `describe`."""
    torch = sys.modules.get("torch")
    if torch and kind in (torch.Tensor, torch.nn.Parameter):
        return lambda tensor: (
            tensor.shape,
            tensor.stride(),
            tensor.dtype,
            tensor.device,
            tensor.is_neg(),
        )
    return attrgetter("shape", "strides", "dtype") if kind is np.ndarray else None


class Library:
    """Any library. Its arrays are allocated row-major."""

    def __init__(self, like: Array | None) -> None:
        self.like = like
        self.device = None if like is None else like.device

    @staticmethod
    def of(values: Sequence[Any]) -> "Library":
        if any(map(interchange.is_abstract, values)):
            return Library(None)  # Their framework places them.
        if values and all(map(pytorch.is_tensor, values)):
            places = [str(value.device) for value in values]
            library: Library = Torch(values[0].device)
        else:
            places = [describe(value).place for value in values]
            first = sorted(values, key=lambda value: isinstance(value, np.ndarray))[:1]
            library = Library(describe(first[0]) if first else None)
        if len(distinct := list(dict.fromkeys(places))) > 1:
            raise Error(
                f"the arrays are on {' and '.join(distinct)}", remedy="move them to one device"
            )
        return library

    def allocator(self, layout: Layout) -> Callable[[], Any]:
        return interchange.allocator(ArraySpec(layout.shape, layout.dtype), self.like)

    def viewer(self, layout: Layout, offset: int) -> Callable[[Any], Any]:
        def view(base: Any) -> Any:
            array = interchange.read_array(base)
            address = array.address + offset * array.dtype.itemsize
            array = array.replace(address=address, shape=layout.shape, strides=layout.strides)
            return array.numpy() if array.device is None else array

        return view

    def upload(self, value: Any) -> Any:
        """A copy of an array of the host on this library's GPU, with the same strides."""
        array = describe(value)
        offsets, span = array.offsets, array.span
        memory = self.allocator(Layout.packed((len(offsets),), array.dtype))()
        target = describe(memory)
        with Device.get(self.device).current():
            if (stream := Stream(target.stream or 0)).is_capturing():
                message = "a CUDA graph cannot capture the copy of an array from the host"
                raise Error(message, remedy="pass the indices as an array on the GPU")
            if span:
                stream.write(target.address, ctypes.string_at(span.start, len(span)))
        return self.viewer(layout_of(array), -offsets.start)(memory)

    def conformer(self, layout: Layout) -> Callable[[Any], Any]:
        """Makes sure that an array from elsewhere has `layout`. Those of kernels always do."""
        return lambda array: array


class Torch(Library):
    def __init__(self, place: Any) -> None:
        self.place, self._torch = place, sys.modules["torch"]
        super().__init__(describe(self._torch.empty(1, device=place)))

    def allocator(self, layout: Layout) -> Callable[[], Any]:
        options = {"dtype": getattr(self._torch, layout.dtype.name), "device": self.place}
        if self.place.type == "cuda" and self._torch.cuda.device_count() == 1:
            # This skips the dispatcher, as Inductor does. It takes the current device.
            allocate = self._torch._C._dynamo.guards._empty_strided_cuda
            return partial(allocate, (*layout.shape,), (*layout.strides,), options["dtype"])
        return partial(self._torch.empty_strided, layout.shape, layout.strides, **options)

    def viewer(self, layout: Layout, offset: int) -> Callable[[Any], Any]:
        backwards = super().viewer(layout, offset)  # No tensor has negative strides.
        if min(layout.strides, default=0) < 0:
            return backwards
        # Unlike `as_strided`, this leaves autograd out of it, and so takes a third of the time.
        reinterpret, (shape, strides, _) = self._torch._C._dynamo.guards._reinterpret_tensor, layout
        return lambda base: (
            backwards(base) if type(base) is Array else reinterpret(base, shape, strides, offset)
        )

    def conformer(self, layout: Layout) -> Callable[[Any], Any]:
        allocate, shape, strides = self.allocator(layout), layout.shape, layout.strides

        def conform(tensor: Any) -> Any:
            if tensor.shape != shape:
                raise Error(f"an op gave shape {tuple(tensor.shape)}, but its rule said {shape}")
            if (actual := tensor.stride()) == strides or all(
                size == 1 or a == b for size, a, b in zip(shape, actual, strides, strict=True)
            ):
                return tensor
            return allocate().copy_(tensor)

        return conform
