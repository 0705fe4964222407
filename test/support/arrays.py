"""Moving NumPy arrays to new memory with their strides, alignment and aliasing."""

import ctypes
from dataclasses import dataclass

import numpy as np
from numpy.lib.array_utils import byte_bounds

import tilewright as tw
from tilewright.core.arrays import Array
from tilewright.core.dtypes import as_dtype

ALIGNMENT = 256
CANARY = 0xA5


def map_arrays(function, value):
    """`value` with `function` applied to each array in it."""
    if isinstance(value, np.ndarray):
        return function(value)
    if type(value) in (tuple, list):
        return type(value)(map_arrays(function, item) for item in value)
    if isinstance(value, tw.Jagged):
        parts = map_arrays(function, (value.values, value.offsets, value.lengths))
        return tw.Jagged._trusted(*parts, value.dim)
    if type(value) is dict:
        return {key: map_arrays(function, item) for key, item in value.items()}
    return value


@dataclass
class Region:
    """Addresses that some arrays span together."""

    low: int
    high: int

    @property
    def bytes(self):
        return np.frombuffer((ctypes.c_char * (self.high - self.low)).from_address(self.low), "u1")

    @property
    def room(self):
        """The size of a buffer that holds the region at any alignment, with a margin each side."""
        return self.high - self.low + 3 * ALIGNMENT

    def place_in(self, address):
        """Where the region lies in such a buffer at `address`."""
        start = ALIGNMENT + (self.low - address) % ALIGNMENT
        return slice(start, start + self.high - self.low)

    def holds(self, array):
        return self.low <= array.ctypes.data < self.high


def regions_of(value):
    arrays, regions = [], []
    map_arrays(arrays.append, value)
    for low, high in sorted(byte_bounds(array) for array in arrays if array.size):
        if regions and low < regions[-1].high:
            regions[-1].high = max(regions[-1].high, high)
        else:
            regions.append(Region(low, high))
    return regions


def clone(value):
    """`value` with a copy of each array in it."""
    buffers = [(region, np.empty(region.room, np.uint8)) for region in regions_of(value)]
    for region, buffer in buffers:
        buffer[region.place_in(buffer.ctypes.data)] = region.bytes

    def copy(array):
        if not array.size:
            return array
        region, buffer = next(pair for pair in buffers if pair[0].holds(array))
        offset = region.place_in(buffer.ctypes.data).start + array.ctypes.data - region.low
        copied = np.ndarray(array.shape, array.dtype, buffer, offset, array.strides)
        copied.flags.writeable = array.flags.writeable
        return copied

    return map_arrays(copy, value)


class Mirror:
    """The arrays in `value` as PyTorch's tensors on `device`.

    Stores beside an array show in its `margins`. Without them, a sanitizer sees loads past its end.
    """

    def __init__(self, value, device, margins=True):
        import torch

        self._torch, self._device = torch, device
        self._buffers, self._originals = [], []
        for region in regions_of(value):
            room = region.room if margins else region.place_in(0).stop
            buffer = torch.full((room,), CANARY, dtype=torch.uint8, device=device)
            buffer[region.place_in(buffer.data_ptr())] = torch.from_numpy(region.bytes).to(device)
            self._buffers.append((region, buffer))
        self.value = map_arrays(self._move, value)

    def write_back(self):
        """Update the original arrays, and check that nothing was written around them."""
        for region, buffer in self._buffers:
            place, data = region.place_in(buffer.data_ptr()), buffer.cpu().numpy()
            margins = np.concatenate([data[: place.start], data[place.stop :]])
            assert (margins == CANARY).all(), "the kernel wrote outside its arrays"
            if not np.array_equal(region.bytes, data[place]):
                region.bytes[:] = data[place]

    def to_numpy(self, result):
        """A call's result, with the original array for each one that was passed."""
        if type(result) in (tuple, list):
            return type(result)(map(self.to_numpy, result))
        if isinstance(result, tw.Jagged):
            parts = self.to_numpy((result.values, result.offsets, result.lengths))
            return tw.Jagged(*parts, result.dim)
        if not isinstance(result, self._torch.Tensor):
            return result
        for tensor, array in self._originals:
            if tensor is result:
                return array
        array = np.empty(tuple(result.shape), as_dtype(result.dtype).numpy)
        if array.size:
            packed = self._torch.empty(array.size, dtype=result.dtype)
            packed.view(result.shape).copy_(result)
            array.reshape(-1).view(np.uint8)[:] = packed.view(self._torch.uint8).numpy()
        return array

    def _move(self, array):
        dtype = getattr(self._torch, array.dtype.name)
        tensor = self._torch.empty(0, dtype=dtype, device=self._device)
        self._originals.append((tensor, array))
        if not array.size:
            return tensor.resize_(array.shape)
        region, buffer = next(pair for pair in self._buffers if pair[0].holds(array))
        offset = region.place_in(buffer.data_ptr()).start + array.ctypes.data - region.low
        strides = tuple(stride // array.itemsize for stride in array.strides)
        is_read_only = not array.flags.writeable
        if not is_read_only and min(strides, default=0) >= 0 and offset % array.itemsize == 0:
            storage = buffer.untyped_storage()
            return tensor.set_(storage, offset // array.itemsize, array.shape, strides)
        # A tensor can be neither read-only, reversed nor misaligned, so it only stands as owner.
        address, dtype = buffer.data_ptr() + offset, as_dtype(array.dtype)
        device = buffer.device.index
        return Array(address, array.shape, strides, dtype, device, is_read_only, owner=tensor)
