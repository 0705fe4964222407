"""Users' ops. A call traces the op's members into the regions of a `tile.custom`."""

import dataclasses
import difflib
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform

from tilewright import builder as build
from tilewright.builder import Value, as_value, folding, shapes
from tilewright.builder.arranging import as_axis
from tilewright.builder.casts import coerce
from tilewright.builder.promotion import promote
from tilewright.builder.regions import as_results, custom
from tilewright.builder.tracing import array_rules
from tilewright.core import places
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.core.references import register_reference
from tilewright.frontend.notation.batching import Batch, Unbatchable

_OPTIONAL = ("evaluate", "vjp", "finish")
_references: dict[tuple[type, str], str] = {}


@dataclass_transform(frozen_default=True, eq_default=False)
class Op:
    """An op of your own. Its annotated fields are constants, and an instance is called on tiles.

    `expand(self, *operands)` computes its results in `tilewright.language`. Two members are
    optional. `evaluate(self, *arrays)` is its meaning in NumPy, against which the interpreter
    checks it. `vjp(self, dy, y, *operands)` gives each operand's cotangent, or `None` for zero.

    A base of your own that lacks a member says so, as in `class Base(Op, abstract=True)`.
    """

    _required: ClassVar[tuple[str, ...]] = ("expand",)

    if TYPE_CHECKING:

        def __getattr__(self, member: str) -> Any: ...

    def __init_subclass__(cls, abstract: bool = False, **options: Any) -> None:
        super().__init_subclass__(**options)
        dataclass(frozen=True, eq=False)(cls)
        known = (*cls._required, *_OPTIONAL)
        for name in (name for name in vars(cls) if name not in known and callable(vars(cls)[name])):
            for meant in difflib.get_close_matches(name, known, 1, 0.87):
                if not hasattr(cls, meant) and not name.startswith("_"):
                    raise _misdeclared(f"{cls.__name__} has `{name}`", f"name it `{meant}`")
        missing = [f"`{name}`" for name in cls._required if not callable(getattr(cls, name, None))]
        if missing and not abstract:
            message = f"{cls.__name__} has no method {' or '.join(missing)}"
            raise _misdeclared(message, "write it, or declare the class with abstract=True")

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        if any(map(build.is_runtime, (*args, *kwargs.values()))):
            message = f"the fields of {cls.__name__} are constants, and this is a run-time value"
            raise Error(message, remedy=f"pass it to an instance, as in {cls.__name__}()(x)")
        return super().__new__(cls)

    def __call__(self, *operands: Any) -> Any:
        return _returned(self._apply(self._operands(operands), 0))

    def _operands(self, operands: Sequence[object]) -> list[Value]:
        """As in arithmetic, a Python number takes the type of the tiles beside it."""
        build.current()
        if not (values := [*map(as_value, operands)]):
            raise Error(f"{type(self).__name__} needs an operand")
        typed = [value for value in values if not value.is_weak]
        return [
            build.cast(x, promote([x, *typed], is_tile=True)[0]) if x.is_weak else x for x in values
        ]

    def _compute(self, *operands: Value) -> list[Value]:
        return self._member("expand", *operands)

    def _member(self, name: str, *arguments: object) -> list[Value]:
        return as_results(self._invoke(name, *arguments), f"{type(self).__name__}.{name}")

    def _invoke(self, name: str, *arguments: object) -> Any:
        if not hasattr(self, name):
            raise Error(f"{type(self).__name__} is abstract: it has no method `{name}`")
        return build.current().invoke(getattr(self, name), *arguments)

    def _apply(self, operands: Sequence[Value], batch: int) -> list[Value]:
        """The members do not see the first `batch` axes, which so are sure to be parallel."""
        tracer, fields = build.current(), self._fields()
        if tracer.is_graph:  # `tile-fuse` may put the ops of one expansion in several kernels.
            if hasattr(self, "vjp") and (rules := array_rules()):
                message = f"a fused function cannot use the `vjp` of {type(self).__name__}"
                rules.lose_gradient(message, "apply the op in a kernel, and call that")
            # As with tiles, neither `+=` in a member nor a write to a result reaches an operand.
            return [*map(copy, self._batched(self._compute, batch, *map(copy, operands)))]
        pull_back = partial(self._pull_back, len(operands))
        kinds = tuple(x.dtype for x in operands)
        return custom(
            partial(self._batched, self._compute, batch),
            partial(self._batched, pull_back, batch) if hasattr(self, "vjp") else None,
            operands,
            kind=type(self).__name__,
            batch=batch,
            fields=fields or None,
            reference=_reference(self, fields, kinds) if hasattr(self, "evaluate") else None,
        )

    def _batched(
        self, compute: Callable[..., list[Value]], count: int, *given: Value
    ) -> list[Value]:
        if not count:
            return compute(*given)
        batch = Batch(given[0].sizes[:count])
        results = compute(*(batch.hide(x, range(count)) for x in given))
        try:
            return batch.finish(results)
        except Unbatchable as refusal:
            message = f"{type(self).__name__} cannot do this to many rows or elements at once"
            remedy = "choose with tl.where, or derive the op from Op, which sees whole tiles"
            raise Error(message, remedy=remedy, spans=refusal.spans) from None

    def _pull_back(self, arity: int, *given: Value) -> list[Value]:
        count = (len(given) - arity) // 2
        seeds, results, operands = given[:count], given[count : 2 * count], given[2 * count :]
        found = self._invoke("vjp", _returned(seeds), _returned(results), *operands)
        found = found if isinstance(found, tuple | list) else [found]
        if len(found) != len(operands):
            message = f"{type(self).__name__}.vjp gives {len(found)} values"
            raise Error(f"{message} for {len(operands)} operands", remedy="give None for a zero")
        return [
            shapes.broadcast_to(coerce(0 if dx is None else dx, x.dtype), x.sizes)
            for dx, x in zip(found, operands, strict=True)
        ]

    def _fields(self) -> dict[str, object]:
        def spelled(name: str, value: object) -> object:
            if isinstance(value, tuple):
                return [spelled(name, item) for item in value]
            if not isinstance(value, bool | int | float | str | DType | None):
                message = f"{type(self).__name__}.{name} cannot be a {type(value).__name__}"
                raise Error(message, remedy="use a number, a string, a dtype, or a tuple of them")
            is_long = isinstance(value, int) and value.bit_length() > 63
            return str(value) if is_long or isinstance(value, DType) else value

        fields: Any = dataclasses.fields(self)  # type: ignore[arg-type]
        return {field.name: spelled(field.name, getattr(self, field.name)) for field in fields}


class ElementwiseOp(Op, abstract=True):
    """Its operands broadcast to one shape, and `expand` and `vjp` see one element of each."""

    def __call__(self, *operands: Any) -> Any:
        values = shapes.broadcast(*self._operands(operands))
        return _returned(self._apply(values, values[0].ndim))

    def _compute(self, *operands: Value) -> list[Value]:
        return _of_rank(0, super()._compute(*operands), self, "AxisOp")


class AxisOp(Op, abstract=True):
    """It works along `axis`, and its members see one row of each tile. Scalars stay scalars.

    A result is a row of any length, which takes the place of the axis, or a scalar, which drops it.
    """

    def __call__(self, *operands: Any, axis: int = -1) -> Any:
        values = self._operands(operands)
        sizes = shapes.broadcast_sizes(*(value.sizes for value in values))
        along, last = as_axis(axis, len(sizes)), len(sizes) - 1
        others = [a for a in range(len(sizes)) if a != along]
        rows = [
            build.transpose(shapes.broadcast_to(x, sizes), [*others, along])
            if x.ndim
            else shapes.broadcast_to(x, tuple(sizes[a] for a in others))
            for x in values
        ]
        back = [*range(along), last, *range(along, last)]
        results = self._apply(rows, last)
        return _returned([y if y.ndim == last else build.transpose(y, back) for y in results])

    def _compute(self, *operands: Value) -> list[Value]:
        return _of_rank(1, super()._compute(*operands), self, "Op")


class ReductionOp(AxisOp, abstract=True):
    """It walks `axis` once with a state, so a row may have any length and be shared by programs.

    `init(self)` gives the first state: a number, or a tuple of them. `step(self, state, *runs)`
    gives the next, from any run of each row. `merge(self, a, b)` joins the states of two parts of a
    row, in either order. The optional `finish(self, state)` gives the results.
    """

    _required = ("init", "step", "merge")

    def _compute(self, *operands: Value) -> list[Value]:
        name, first = type(self).__name__, self._invoke("init")
        is_single = not isinstance(first, tuple | list)
        count = len(inits := as_results(first, f"{name}.init", keeps_weak=True))

        def state(values: Sequence[Value]) -> Any:
            return values[0] if is_single else tuple(values)

        def checked(member: str, *arguments: object) -> list[Value]:
            found = self._member(member, *arguments)
            if [value.ndim for value in found] != [0] * count:
                message = f"{name}.{member} gives {found}, but the state is {count} scalars"
                raise Error(message, remedy="reduce each run, as tl.sum does")
            return found

        last = folding.fold(
            lambda *given: checked("step", state(given[:count]), *given[count:]),
            lambda *given: checked("merge", state(given[:count]), state(given[count:])),
            _of_rank(0, inits, self, "AxisOp"),
            operands,
        )
        results = self._member("finish", state(last)) if hasattr(self, "finish") else last
        return _of_rank(1, results, self, "Op")


def _returned(values: Sequence[Value]) -> Any:
    return values[0] if len(values) == 1 else tuple(values)


def _of_rank(most: int, values: list[Value], op: Op, other_base: str) -> list[Value]:
    for value in (value for value in values if value.ndim > most):
        message = f"{type(op).__name__} gives a tile of shape {list(value.sizes)} for one "
        raise Error(message + ("element", "row")[most], remedy=f"derive it from {other_base}")
    return values


def _misdeclared(message: str, remedy: str) -> Error:
    return Error(message, remedy=remedy, spans=places.of_stack()[:1])


def _reference(op: Op, fields: dict[str, object], kinds: tuple[DType, ...]) -> str:
    """The name of `op.evaluate` in the IR. Equal ops share one, so that their kernels do."""

    def evaluate(*arrays: Any) -> Any:
        # The IR's integers have no sign.
        return op.evaluate(*(x.view(t.numpy) for x, t in zip(arrays, kinds, strict=True)))

    constants, types = ", ".join(map(repr, fields.values())), ", ".join(map(str, kinds))
    name = f"{type(op).__name__}({constants}) of {types}"
    if (key := (type(op), name)) not in _references:
        evaluate.__qualname__ = name
        _references[key] = register_reference(evaluate)
    return _references[key]
