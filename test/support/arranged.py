"""Short ways to make an arranged kernel for the arguments at hand."""

import numpy as np

import tilewright as tw


def tensor_for(argument, **options):
    if isinstance(argument, np.ndarray | int | float):
        return tw.Tensor(np.ndim(argument), **options)
    return tw.Tensor(0, constexpr=True)


def tiled(application, arguments, tile=-1, **options):
    """Tile each array by `tile`: a shape, or one size for all axes. The default is one program."""

    def arrange(x):
        return x.tile(tile if isinstance(tile, tuple) else (tile,) * x.ndim) if x.ndim else x

    tensors = [tensor_for(argument, **options) for argument in arguments]
    return tw.make(lambda *tensors: tuple(map(arrange, tensors)), application, tensors)


def blocked(application, arguments, block, **options):
    """One program, which sees each vector as a level of tiles."""

    def arrange(x):
        return x.tile((block,)).tile((-1,)) if x.ndim else x

    tensors = [tensor_for(argument, **options) for argument in arguments]
    return tw.make(lambda *tensors: tuple(map(arrange, tensors)), application, tensors)


def cell(dtype=np.float32, value=-99):
    """An array of rank 0, for a kernel to write one number to."""
    return np.array(value).astype(dtype)
