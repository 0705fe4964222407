"""The parameters of an arranged kernel, and the match of a call's arguments to them."""

import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tilewright.core import dtypes, symbolic
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.core.geometry import Layout, Shape
from tilewright.core.sources import Argument, ArraySpec, JaggedSpec
from tilewright.core.symbolic import Variable
from tilewright.core.symbols import BlockSize
from tilewright.frontend.arranged import tensor
from tilewright.frontend.arranged.tensor import Move, Tensor

_SCALAR_TYPES: dict[Any, DType] = {
    bool | np.bool_: dtypes.bool_,
    numbers.Integral: dtypes.int64,
    numbers.Real | np.generic: dtypes.float64,
}
_KINDS = {int: "an integer dtype", float: "a float dtype"}
_WIDEST = {int: dtypes.int64, float: dtypes.float64}


@dataclass(frozen=True, eq=False)
class Input:
    """What the caller passes for one tensor."""

    name: str
    tensor: Tensor

    @property
    def sizes(self) -> Shape:
        return tensor.source_shape(self.tensor)

    def dtype_of(self, value: object) -> DType:
        """Check an argument that is not constexpr, and give its element type."""
        declared, rank = self.tensor.dtype, self.tensor.ndim
        if isinstance(value, ArraySpec):
            if len(value.shape) != rank:
                raise Error(f"'{self.name}' must have rank {rank}, not shape {value.shape}")
            kind = int if value.dtype.is_integer else float if value.dtype.is_float else None
            if declared not in (None, kind, value.dtype):
                wanted = _KINDS.get(declared) or f"dtype {declared}"
                message = f"'{self.name}' must have {wanted}, not {value.dtype}"
                raise Error(message, remedy="cast it before the call")
            return value.dtype
        if isinstance(value, JaggedSpec):
            raise Error(f"'{self.name}' cannot be jagged", remedy="give its Tensor a jagged_dim")
        found = type(value).__name__
        if rank:
            raise Error(f"'{self.name}' must be an array of rank {rank}, not {found}")
        for types, dtype in _SCALAR_TYPES.items():
            if isinstance(value, types):
                return _WIDEST.get(declared) or declared or dtype
        remedy = "declare it as Tensor(0, constexpr=True)"
        raise Error(f"'{self.name}' must be a number, not {found}", remedy=remedy)


@dataclass(frozen=True, eq=False)
class Arranged:
    """One parameter of the application: a view of an input, as it was when the kernel was made."""

    name: str
    input: Input
    moves: tuple[Move, ...]
    layout: Layout


class Parameters:
    """The caller passes each tensor that has a view, in the views' order, then the symbols."""

    def __init__(
        self, kernel: str, application: Callable[..., object], views: Sequence[Any]
    ) -> None:
        self.kernel = kernel
        inputs: dict[int, Input] = {}
        self.views: list[Arranged] = []
        for name, view in zip(_names(application, len(views)), views, strict=True):
            if not isinstance(view, Tensor):
                raise Error(f"the view of '{name}' must be a Tensor, not {type(view).__name__}")
            source = inputs.setdefault(tensor.identity(view), Input(name, tensor.twin(view.source)))
            self.views.append(Arranged(name, source, tensor.moves_of(view), tensor.layout_of(view)))
        self.inputs = list(inputs.values())
        self.keywords = sorted(self._unbound())

    @cached_property
    def variables(self) -> list[Variable]:
        """Each unknown in a shape or a step. Those of one name may differ in their options."""
        sizes = [size for view in self.views for size in view.layout.source_shape]
        sizes += [size for view in self.views for move in view.moves for size in move.sizes]
        atoms = (atom for size in sizes for atom in symbolic.atoms_in(size))
        return [atom for atom in atoms if isinstance(atom, Variable)]

    def match(
        self, args: Sequence[Argument], kwargs: Mapping[str, Argument]
    ) -> tuple[list[Argument], dict[str, Any]]:
        """The argument for each input, and what else was passed by keyword."""
        names = [*(input.name for input in self.inputs), *self.keywords]
        shown = [*names[: len(self.inputs)], *(f"{name}=..." for name in self.keywords)]
        remedy = f"call it as {self.kernel}({', '.join(shown)})"
        if len(args) > len(names):
            raise Error(
                f"{self.kernel} takes {len(names)} arguments, not {len(args)}", remedy=remedy
            )
        aliases = {input.tensor.name: input.name for input in self.inputs}
        given = dict(zip(names, args, strict=False))
        for keyword, argument in kwargs.items():
            name = keyword if keyword in names else aliases.get(keyword, keyword)
            if given.setdefault(name, argument) is not argument:
                raise Error(f"{self.kernel} got two values for '{name}'", remedy=remedy)
        for input in self.inputs:
            if input.tensor.value is not None:
                given.setdefault(input.name, Argument(input.tensor.value))
        if missing := [repr(name) for name in names if name not in given]:
            raise Error(f"{self.kernel} is missing {', '.join(missing)}", remedy=remedy)
        arguments = [given.pop(input.name) for input in self.inputs]
        return arguments, {name: argument.value for name, argument in given.items()}

    def _unbound(self) -> set[str]:
        """The symbols that neither the tuner nor the shape of an array gives a value."""
        blocks = {variable.name for variable in self.variables if isinstance(variable, BlockSize)}
        others = {v.name for v in self.variables if not isinstance(v, BlockSize)}
        if shared := blocks & others:
            raise Error(f"'{min(shared)}' names both a meta symbol and another symbol")
        for view in self.views:
            for size in view.layout.source_shape:
                if symbolic.variables(size) & blocks:
                    raise Error(f"the shape of '{view.name}' depends on a block size")
                others.discard(str(size))
        if not all(map(str.isidentifier, others)):
            message = "a view depends on the size of a tensor that is not among the kernel's views"
            raise Error(message, remedy="return that tensor from the arrangement too")
        if shared := others & {input.name for input in self.inputs}:
            raise Error(f"'{min(shared)}' names both a symbol and a parameter")
        return others


def _names(application: Callable[..., object], count: int) -> list[str]:
    """The name of the parameter that each view goes to."""
    signature = inspect.signature(application)
    try:
        bound = signature.bind(*range(count))
    except TypeError:
        wanted = f"the application takes ({', '.join(signature.parameters)})"
        raise Error(f"there are {count} views, but {wanted}") from None
    return [
        label
        for name, taken in bound.arguments.items()
        for label in (
            [f"{name}_{i}" for i in range(len(taken))] if isinstance(taken, tuple) else [name]
        )
    ]
