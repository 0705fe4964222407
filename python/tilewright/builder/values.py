"""Run-time values, and Python's operators on them."""

from __future__ import annotations

import copy
import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

import tilewright.builder as build
from tilewright.builder.tracing import Scope, array_rules, current, in_graph
from tilewright.core import dtypes, guards
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.core.lengths import Length, lengths
from tilewright.core.limits import MAX_RANK, MAX_TILE_ELEMENTS
from tilewright.core.mlir import ir
from tilewright.core.symbolic import Expr, Size
from tilewright.core.symbols import Symbol
from tilewright.ir.types import scalar_type, tile_type

Number: TypeAlias = bool | int | float
Sizes: TypeAlias = tuple[Size, ...]

_ACCEPTED = (int, float, np.generic, Symbol, Expr, Length)


def _binary(name: str, *, reflected: bool = False) -> Callable[[Any, ValueLike], Value]:
    def method(self: Operand, other: ValueLike) -> Value:
        return build.binary(name, other, self) if reflected else build.binary(name, self, other)

    return method


def _in_place(name: str) -> Callable[[Any, ValueLike], Value]:
    """`+=` and the like make a new tile, but change an array."""

    def method(self: Value, other: ValueLike) -> Value:
        result, rules = build.binary(name, self, other), array_rules()
        return rules.update(self, result) if rules and not self.is_weak else result

    return method


def _comparison(name: str) -> Callable[[Any, object], Value]:
    def method(self: Operand, other: Any) -> Any:
        is_accepted = isinstance(other, (Operand, *_ACCEPTED)) or hasattr(other, "__dlpack__")
        if name in ("eq", "ne") and not is_accepted:
            return NotImplemented
        return build.compare(name, self, other)

    return method


class _Protocol:
    """A hook of NumPy's or PyTorch's, which a value has only in a fused function."""

    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __get__(self, *_: object) -> Any:
        if rules := array_rules():
            return rules.protocol(self._name)
        if self._name == "__array_ufunc__":
            return None
        raise AttributeError(self._name)


class Operand:
    """What operators and the language's functions take: a value, or a view that they load."""

    __array_ufunc__ = None  # Makes a NumPy scalar on the left defer to us.

    def load(self) -> Value:
        raise NotImplementedError

    __add__, __radd__ = _binary("+"), _binary("+", reflected=True)
    __sub__, __rsub__ = _binary("-"), _binary("-", reflected=True)
    __mul__, __rmul__ = _binary("*"), _binary("*", reflected=True)
    __truediv__, __rtruediv__ = _binary("/"), _binary("/", reflected=True)
    __floordiv__, __rfloordiv__ = _binary("//"), _binary("//", reflected=True)
    __mod__, __rmod__ = _binary("%"), _binary("%", reflected=True)
    __pow__, __rpow__ = _binary("**"), _binary("**", reflected=True)
    __and__, __rand__ = _binary("&"), _binary("&", reflected=True)
    __or__, __ror__ = _binary("|"), _binary("|", reflected=True)
    __xor__, __rxor__ = _binary("^"), _binary("^", reflected=True)
    __lshift__, __rlshift__ = _binary("<<"), _binary("<<", reflected=True)
    __rshift__, __rrshift__ = _binary(">>"), _binary(">>", reflected=True)
    __lt__, __le__ = _comparison("lt"), _comparison("le")
    __gt__, __ge__ = _comparison("gt"), _comparison("ge")
    __eq__, __ne__ = _comparison("eq"), _comparison("ne")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __divmod__(self, other: ValueLike) -> tuple[Value, Value]:
        return self // other, self % other

    def __matmul__(self, other: Operand) -> Value:
        rules = array_rules()
        return rules.matmul(as_value(self), as_value(other)) if rules else build.dot(self, other)

    def __rmatmul__(self, other: object) -> Value:
        return as_value(other) @ self

    def __tilewright_call__(self, kernel: Any, args: Any, kwargs: Any) -> Any:
        if (rules := array_rules()) is None:
            raise Error("a kernel takes arrays, and this is a tile or a traced value")
        return rules.launch(kernel, args, kwargs)

    def __neg__(self) -> Value:
        return build.negate(self)

    def __pos__(self) -> Value:
        return copy.copy(self.load())  # An object of its own, since `+=` changes an array.

    def __abs__(self) -> Value:
        return copy.copy(build.absolute(self))

    def __invert__(self) -> Value:
        return build.invert(self)

    def to(
        self, dtype: object, fp_downcast_rounding: str | None = None, bitcast: bool = False
    ) -> Value:
        """See `tl.cast`."""
        if bitcast:
            return build.bitcast(self, dtype)
        return build.cast(self, dtype, fp_downcast_rounding)

    @property
    def T(self) -> Value:  # noqa: N802
        """A tile with its last two axes swapped, or an array with all its axes reversed."""
        if array_rules() is None:
            return self.mT
        return build.transpose(self, tuple(range(self.ndim))[::-1])

    @property
    def mT(self) -> Value:  # noqa: N802
        """With the last two axes swapped."""
        return build.transpose(self)

    @property
    def numel(self) -> Any:
        """How many elements it has, in and out of bounds."""
        return math.prod(self.shape)

    @property
    def type(self) -> Any:
        """Triton's other way to the dtype, as in `x.type.element_ty`."""
        return self.dtype

    def logical_and(self, other: ValueLike) -> Value:
        return self.to(dtypes.bool_) & build.cast(other, dtypes.bool_)

    def logical_or(self, other: ValueLike) -> Value:
        return self.to(dtypes.bool_) | build.cast(other, dtypes.bool_)

    def __bool__(self) -> bool:
        branch = "" if array_rules() else "the builder's `branch`, "
        return bool(self._known(f"use {branch}`tl.where`, or `&`, `|` and `~`"))

    def __index__(self) -> int:
        loop = "" if array_rules() else ", or the builder's `loop`"
        if isinstance(number := self._known(f"use a constant{loop}"), float):
            raise Error(f"expected an integer, not {number}")
        return int(number)

    def __float__(self) -> float:
        return float(self._known("use the functions of tilewright.language, and `.to(dtype)`"))

    def __iter__(self) -> NoReturn:
        raise Error("a tile or a view cannot be iterated over", remedy="loop over its indices")

    def _known(self, remedy: str) -> Number:
        if isinstance(self, Value) and self.number is not None:
            return self.number
        raise Error("Python needs this value now, but it is known only at run time", remedy=remedy)

    if TYPE_CHECKING:  # `tilewright.language` adds some of its functions as methods.

        def __getattr__(self, name: str) -> Any: ...


ValueLike: TypeAlias = Operand | Symbol | Number
SizeLike: TypeAlias = Operand | Symbol | int


@dataclass(frozen=True, eq=False, repr=False)
class Value(Operand):
    """A scalar or a tile. A constant or a symbolic size has no op until it is used."""

    dtype: DType
    sizes: Sizes = ()
    is_weak: bool = False
    """Whether it is a scalar that takes the type of what it meets, as a Python number does."""
    partial_sizes: frozenset[Size] = frozenset()
    """The sizes of the axes along which it may be out of bounds. Empty if it is all data."""
    number: Number | None = None
    symbolic: Size | None = None
    definition: tuple[ir.Value, Scope] | None = field(default=None, kw_only=True)

    __array_ufunc__, __torch_function__ = _Protocol(), _Protocol()

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """In a fused function, `isinstance` also takes it for what it stands for."""
        return Value if (rules := array_rules()) is None else rules.class_of(self)

    def __getattr__(self, name: str) -> Any:
        if rules := array_rules():
            rules.check_attribute(self, name)
        return object.__getattribute__(self, name)

    def __deepcopy__(self, _: object) -> Value:
        return replace(self)

    def __hash__(self) -> int:
        if self.is_weak and (rules := array_rules()):
            rules.check_key(self)
        return id(self) >> 4

    @property
    def shape(self) -> tuple[Any, ...]:
        """An `int` for each static axis, and for any other a scalar, or in a graph a `Length`."""
        return lengths(self.sizes) if in_graph() else tuple(map(build.from_size, self.sizes))

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    @property
    def handle(self) -> ir.Value:
        """The value in the IR."""
        if self.definition is not None:
            handle, scope = self.definition
            scope.check_open()
            return handle
        if self.number is None:
            assert self.symbolic is not None
            return build.emit_size(self.symbolic)
        build.check_fits(self.number, self.dtype)
        return current().constant(scalar_type(self.dtype), self.number)

    def load(self) -> Value:
        return self

    __iadd__, __isub__, __imul__, __itruediv__ = map(_in_place, "+-*/")
    __imod__, __iand__, __ior__, __ixor__ = map(_in_place, "%&|^")
    __ifloordiv__, __ipow__, __ilshift__, __irshift__ = map(_in_place, ("//", "**", "<<", ">>"))

    def __len__(self) -> int:
        if not self.sizes:
            raise Error("a scalar has no length")
        return int(self.shape[0])

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise Error("NumPy cannot take a run-time value", remedy="use tilewright.language")

    def __getitem__(self, key: object) -> Value:
        return build.subscript(self, key)

    def __setitem__(self, key: object, value: object) -> None:
        if rules := array_rules():
            rules.assign(self, key, value)
        elif is_argument(self):
            build.store(self[key], value)
        else:
            raise Error("a tile cannot be changed in place", remedy="make a new one with tl.where")

    def __format__(self, spec: str) -> str:
        number = rules.shown(self) if (rules := array_rules()) else None
        return object.__format__(self, spec) if number is None else format(number, spec)

    def __repr__(self) -> str:
        if (rules := array_rules()) and (number := rules.shown(self)) is not None:
            return repr(number)
        if (known := self.symbolic if self.number is None else self.number) is not None:
            return str(known)
        return f"{self.dtype}{list(self.sizes) if self.sizes else ''}"


def is_runtime(value: object) -> bool:
    return isinstance(value, Operand)


def is_tile(value: object) -> bool:
    return isinstance(value, Value) and value.ndim > 0


def is_argument(value: Value) -> bool:
    """Whether it stands for an array of a whole-axis kernel, and so shows writes to that."""
    return value.definition is not None and value.definition[0] in current().loaded_arguments


def as_value(value: object) -> Value:
    """Load a view, or make a weak scalar of a number or a symbol."""
    match value:
        case Operand():
            return value.load()
        case Symbol() | Expr() | Length():
            return as_value(build.from_size(build.as_size(value)))
        case bool():
            return Value(dtypes.bool_, is_weak=True, number=value)
        case numbers.Integral() if (number := int(value)) >= 2**63:
            return Value(dtypes.uint64, is_weak=True, number=number)
        case numbers.Integral():
            return Value(dtypes.int64, is_weak=True, number=int(value), symbolic=int(value))
        case numbers.Real():
            return Value(dtypes.float64, is_weak=True, number=float(value))
        case np.generic() if isinstance(item := value.item(), bool | float):
            return as_value(item)
    is_array = hasattr(value, "__dlpack__")
    if is_array and (rules := array_rules()):
        return as_value(rules.capture(value))
    raise Error(
        f"expected a tile or a number, not {type(value).__name__}",
        remedy="pass an array to the kernel as an argument" if is_array else None,
    )


def type_of(dtype: DType, sizes: Sizes) -> ir.Type:
    """The type of a tile. This checks its limits, and declares its whole axes."""
    if not sizes:
        return scalar_type(dtype)
    current().needs_program()
    if len(sizes) > MAX_RANK:
        raise Error(f"a tile can have at most {MAX_RANK} axes, not {len(sizes)}")
    static = [size for size in sizes if isinstance(size, int)]
    if current().is_graph and min(static, default=0) >= 0:
        if not all(map(guards.is_size, sizes)):
            raise Error("the shape of an array cannot depend on the elements of another")
        spelled = [size if isinstance(size, int) and size else str(size) for size in sizes]
        return tile_type(spelled, scalar_type(dtype))
    if any(size < 1 for size in static):
        raise Error(f"a tile cannot have shape {list(sizes)}: every size must be positive")
    if 2 ** sum((size - 1).bit_length() for size in static) > MAX_TILE_ELEMENTS:
        raise Error(
            f"a tile of shape {list(sizes)} is too large: it may have {MAX_TILE_ELEMENTS:,} "
            "elements, with each axis rounded up to a power of two",
            remedy="use smaller tiles, or symbolic sizes, which the compiler cuts up",
        )
    return tile_type([*map(build.declare_axis, sizes)], scalar_type(dtype))


def define(
    handle: ir.Value,
    dtype: DType,
    sizes: Sizes = (),
    partial_sizes: Iterable[Size] = (),
    *,
    is_weak: bool = False,
) -> Value:
    """Wrap a value of the current scope. In `partial_sizes`, a 1 stands for no axis."""
    partial_sizes = frozenset(size for size in partial_sizes if size in (1, *sizes))
    return Value(
        dtype, sizes, is_weak and not sizes, partial_sizes, definition=(handle, current().scope)
    )


def partial_sizes_of(values: Iterable[Value]) -> frozenset[Size]:
    return frozenset(size for value in values for size in value.partial_sizes)


def apply(
    op: Any,
    operands: Sequence[Value],
    dtype: DType | None = None,
    sizes: Sizes | None = None,
    **attributes: Any,
) -> Value:
    """Build an op with one result, which by default is like its first operand."""
    dtype = operands[0].dtype if dtype is None else dtype
    sizes = operands[0].sizes if sizes is None else tuple(map(build.extent_of, sizes))
    handles = [operand.handle for operand in operands]
    built = current().emit(op, [type_of(dtype, sizes)], handles, **attributes)
    result = define(built.result, dtype, sizes, partial_sizes_of(operands))
    if rules := array_rules():
        rules.derived(result, built, operands)
    return result
