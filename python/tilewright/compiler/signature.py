"""What a kernel's function takes, and the checks of a call against it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from tilewright.core import dtypes
from tilewright.core.arrays import Array
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.core.mlir import ir
from tilewright.core.sources import Argument, Binding, JaggedSpec, Trace
from tilewright.ir import tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.context import mlir_context
from tilewright.ir.locations import error_at
from tilewright.ir.types import Extent

Number: TypeAlias = bool | int | float


@dataclass(frozen=True)
class Parameter:
    name: str
    dtype: DType
    shape: tuple[Extent, ...] | None
    """A static size or a label for each axis, or `None` for a scalar."""

    @classmethod
    def of(cls, argument: ir.BlockArgument) -> Self:
        attributes, index = tile.argument_attributes(argument), argument.arg_number
        name = attributes.get("tile.name", f"arg{index}")
        kernel, type = argument.owner.owner, argument.type
        if not isinstance(name, str):
            raise error_at(kernel, f"a tile.name must be a string, not {name}")
        if isinstance(type, tile.ViewType) and len(type.levels) == 1:
            sizes = enumerate(type.levels[0])
            shape = tuple(f"{index}:{axis}" if size == "?" else size for axis, size in sizes)
            return cls(name, type.dtype, shape)
        if (dtype := dtypes.BY_SPELLING.get(str(type))) is None:
            remedy = "its arguments are scalars, and views of one level"
            raise error_at(kernel, f"a kernel cannot take a {type}", remedy)
        is_unsigned = attributes.get("tile.unsigned", False) is not False
        return cls(name, dtypes.BY_NAME[f"u{dtype}"] if is_unsigned else dtype, None)

    @property
    def bounds(self) -> tuple[Number, Number]:
        """Of the finite values of a scalar."""
        if self.dtype.is_float:
            largest = dtypes.LARGEST[self.dtype]
            return -largest, largest
        if self.dtype.is_integer:
            return np.iinfo(self.dtype.numpy).min, np.iinfo(self.dtype.numpy).max
        return 0, 1

    def check_array(self, value: object) -> Array:
        assert self.shape is not None
        if not isinstance(value, Array):
            remedy = "pass a NumPy array, a PyTorch tensor or any other DLPack or CUDA array"
            raise Error(f"'{self.name}' must be an array, not {_kind(value)}", remedy=remedy)
        if len(value.shape) != len(self.shape):
            raise Error(f"'{self.name}' must have rank {len(self.shape)}, not shape {value.shape}")
        if value.dtype != self.dtype:
            message = f"'{self.name}' must have dtype {self.dtype}, not {value.dtype}"
            raise Error(message, remedy="cast it before the call")
        if value.size and value.device is not None and value.address % value.dtype.itemsize:
            message = f"the address of '{self.name}' is not a multiple of its elements' size"
            raise Error(message, remedy="pass a copy")
        return value

    def check_scalar(self, value: Any) -> Number:
        if isinstance(value, np.generic):
            value = value.item()
        if not isinstance(value, (int, float) if self.dtype.is_float else int):
            wanted = {"float": "a number", "bool": "a bool"}.get(self.dtype.kind, "an integer")
            remedy = "pass its .item()" if isinstance(value, Array) and value.size == 1 else None
            raise Error(f"'{self.name}' must be {wanted}, not {_kind(value)}", remedy=remedy)
        low, high = self.bounds
        if (isinstance(value, int) or math.isfinite(value)) and not low <= value <= high:
            shown = value if abs(value) < 2**1024 else "a huge integer"
            message = f"'{self.name}' is {shown}, which is out of range for {self.dtype}"
            raise Error(message, remedy=f"pass a value from {low} to {high}")
        number: Number = {"float": float, "bool": bool}.get(self.dtype.kind, int)(value)
        return number


@dataclass(frozen=True)
class Signature:
    name: str
    parameters: tuple[Parameter, ...]

    @classmethod
    def of(cls, module: ir.Module) -> Self:
        kernel = tile.only_kernel(module)
        if kernel.type.results:
            raise error_at(kernel, "a kernel's function returns nothing", "store to an argument")
        return cls(get_attribute(kernel, "sym_name"), tuple(map(Parameter.of, kernel.arguments)))

    def check(self, values: Sequence[object]) -> tuple[list[Any], dict[str, int]]:
        """The function's arguments, and the integer that each label and integer scalar names."""
        arguments: list[Any] = []
        sizes: dict[str, tuple[int, str]] = {}
        for parameter, value in zip(self.parameters, values, strict=True):
            if parameter.shape is None:
                arguments.append(parameter.check_scalar(value))
                continue
            arguments.append(array := parameter.check_array(value))
            for axis, (extent, size) in enumerate(zip(parameter.shape, array.shape, strict=True)):
                _check_size(extent, size, f"axis {axis} of '{parameter.name}'", sizes)
        for parameter, value in zip(self.parameters, arguments, strict=True):
            if parameter.shape is None and parameter.dtype.is_integer:
                _check_size(parameter.name, value, f"'{parameter.name}'", sizes)
        return arguments, {label: size for label, (size, _) in sizes.items()}


def _check_size(extent: Extent, size: int, what: str, sizes: dict[str, tuple[int, str]]) -> None:
    if isinstance(extent, int):
        if size != extent:
            raise Error(f"{what} must have size {extent}, not {size}")
        return
    expected, origin = sizes.setdefault(extent, (size, what))
    if size != expected:
        message = f"{what} has size {size}, but {origin} has size {expected}"
        raise Error(message, remedy=f"both are '{extent}', so they must be equal")


def _kind(value: object) -> str:
    return "an array" if isinstance(value, Array) else type(value).__name__


class ModuleSource:
    """A kernel that is already IR. It takes its arguments by position or by `tile.name`.

    With `gathers_jagged`, one jagged array stands for `x`, `x.offsets` and `x.lengths`.
    """

    def __init__(
        self, module: ir.Module, *, gathers_jagged: bool = True, is_differentiable: bool = False
    ) -> None:
        self._trace, self.is_differentiable = Trace(module), is_differentiable
        with mlir_context(module):
            signature = Signature.of(module)
        self.name = signature.name
        self._parameters = names = [parameter.name for parameter in signature.parameters]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise Error(f"two arguments are named '{twice}'", remedy="change a tile.name")
        self._jagged = [name for name in names if gathers_jagged and f"{name}.offsets" in names]
        parts = {f"{name}.{part}" for name in self._jagged for part in ("offsets", "lengths")}
        self._names = [name for name in names if name not in parts]
        self._for_jagged = "declare it with `b.jagged`" if gathers_jagged else "pass its parts"

    def bind(self, args: Sequence[Argument], kwargs: Mapping[str, Argument]) -> Binding:
        remedy = f"call it as {self.name}({', '.join(self._names)})"
        rest = self._names[len(args) :]
        if len(args) > len(self._names):
            message = f"{self.name} takes {len(self._names)} arguments, not {len(args)}"
            raise Error(message, remedy=remedy)
        for name in kwargs:
            if name not in rest:
                fault = "got two values for" if name in self._names else "has no parameter"
                raise Error(f"{self.name} {fault} '{name}'", remedy=remedy)
        if missing := [repr(name) for name in rest if name not in kwargs]:
            raise Error(f"{self.name} is missing {', '.join(missing)}", remedy=remedy)
        given = dict(zip(self._names, args, strict=False)) | dict(kwargs)
        for name, argument in list(given.items()):
            if name in self._jagged:
                given |= self._parts(name, argument.value)
            elif isinstance(argument.value, JaggedSpec):
                raise Error(f"'{name}' cannot be jagged", remedy=self._for_jagged)
        return Binding(None, lambda: self._trace, [given[name] for name in self._parameters])

    def _parts(self, name: str, value: object) -> dict[str, Argument]:
        """The offsets and the lengths of a jagged argument, which follow its values."""
        if not isinstance(value, JaggedSpec):
            raise Error(f"'{name}' must be jagged", remedy="pass tw.Jagged(values, offsets)")
        if (f"{name}.lengths" in self._parameters) != (value.lengths is not None):
            raise Error(f"'{name}' must {'not ' * bool(value.lengths)}have lengths")
        if value.dim != 1:
            raise Error(f"the jagged axis of '{name}' must be axis 1, not {value.dim}")
        return dict(
            zip((f"{name}.offsets", f"{name}.lengths"), value.index_arguments, strict=False)
        )
