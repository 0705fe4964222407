"""A body's parameters, and the arguments that a call has for them."""

import inspect
import numbers
from collections.abc import Callable, Collection, Mapping, Sequence
from inspect import Parameter
from typing import Any, NamedTuple

import numpy as np

import tilewright.language as tl
from tilewright.core import dtypes
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.core.sources import Argument
from tilewright.frontend.notation.syntax import Expression

RESERVED = ("out", "out_dtype")


class Matched(NamedTuple):
    inputs: dict[str, Argument]
    outputs: list[Argument | None]
    out_dtypes: list[DType | None]
    keywords: dict[str, Argument | None]
    """For the body. `None` stands for the size of the axis of that name."""
    sizes: dict[str, Any]


def output_keyword(position: int) -> str:
    """The launcher looks for no array inside a tuple, so `out=(a, b)` becomes two of these."""
    return f"out[{position}]"


def number_dtype(value: object) -> DType | None:
    """The type in which a run-time number is passed."""
    if isinstance(value, bool | np.bool_) or not isinstance(value, numbers.Real):
        return None
    if isinstance(value, numbers.Integral):
        return dtypes.uint64 if int(value) >= 2**63 else dtypes.int64
    return dtypes.float64


class Parameters:
    def __init__(
        self, name: str, body: Callable[..., Any], expression: Expression, derived: Collection[str]
    ) -> None:
        self.name, self.expression = name, expression
        listed = list(inspect.signature(body).parameters.values())
        self.derived = [parameter.name for parameter in listed if parameter.name in derived]
        listed = [parameter for parameter in listed if parameter.name not in derived]
        count = len(expression.inputs)
        positional = [p for p in listed if p.kind <= Parameter.POSITIONAL_OR_KEYWORD]
        self.inputs = positional[:count]
        for rest in (p for p in listed if p.kind is Parameter.VAR_POSITIONAL):
            names = (f"{rest.name}{n}" for n in range(count - len(self.inputs)))
            self.inputs += [Parameter(name, Parameter.POSITIONAL_ONLY) for name in names]
        if len(self.inputs) < count:
            message = f"the expression has {count} inputs, but {name} takes {len(self.inputs)}"
            raise expression.error(message)
        self.extras = [parameter.name for parameter in positional[count:]]
        named = [*positional[count:], *(p for p in listed if p.kind is Parameter.KEYWORD_ONLY)]
        self.keywords = {parameter.name: parameter for parameter in named}
        self.constants = {parameter.name for parameter in named if _is_constexpr(parameter)}
        reserved = RESERVED if expression.outputs else ()
        for parameter in listed:
            if parameter.name in reserved or parameter.kind is Parameter.VAR_KEYWORD:
                shown = parameter.replace(annotation=parameter.empty, default=parameter.empty)
                remedy = "name each parameter, and return the results"
                raise Error(f"a kernel's body cannot have the parameter {shown}", remedy=remedy)

    def match(self, args: Sequence[Argument], kwargs: Mapping[str, Argument]) -> Matched:
        names = [*(parameter.name for parameter in self.inputs), *self.extras]
        if len(args) > len(names):
            message = f"{self.name} takes {len(names)} arguments by position, not {len(args)}"
            remedy = "it returns its results; to give it their memory, pass that as out=..."
            raise self.expression.error(message, remedy=remedy if self.expression.outputs else None)
        given, rest = dict(zip(names, args, strict=False)), dict(kwargs)
        for name in kwargs:
            if name in given and not self.expression.named(name):
                raise Error(f"{self.name} got two values for '{name}'")
            if name not in given and (name in names or name in self.keywords):
                given[name] = rest.pop(name)
        outputs, out_dtypes = self._outputs(rest)
        sizes = {name: argument.value for name, argument in rest.items()}
        inputs = {p.name: given.get(p.name) or self._default(p) for p in self.inputs}
        keywords: dict[str, Argument | None] = dict.fromkeys(self.derived)
        for name, parameter in self.keywords.items():
            is_axis = bool(self.expression.named(name))
            keywords[name] = given.get(name)
            if keywords[name] is None and not (is_axis and parameter.default is parameter.empty):
                keywords[name] = self._default(parameter)
            if is_axis and (argument := keywords[name]) is not None:
                keywords[name] = None
                sizes |= {} if argument.value is None else {name: argument.value}
        return Matched(inputs, outputs, out_dtypes, keywords, sizes)

    def _default(self, parameter: Parameter) -> Argument:
        if parameter.default is parameter.empty:
            raise Error(f"{self.name} is missing '{parameter.name}'")
        return Argument(parameter.default)

    def _outputs(self, rest: dict[str, Argument]) -> tuple[list[Any], list[Any]]:
        """Take `out` and `out_dtype` from the keywords."""
        count = len(self.expression.outputs or ())
        passed = [rest.pop(name) for name in list(rest) if name.partition("[")[0] == "out"]
        if len(passed) == 1 and passed[0].value is None:
            passed = []
        dtype = rest.pop("out_dtype", Argument(None)).value
        wanted = list(dtype) if isinstance(dtype, tuple | list) else [dtype] * count
        for name, items in (("out_dtype", wanted), ("out", passed or wanted)):
            if len(items) != count:
                message = f"{self.name} has {count} results, but `{name}` has {len(items)}"
                raise self.expression.error(message)
        outputs = [None if argument.value is None else argument for argument in passed]
        return outputs or [None] * count, [d if d is None else dtypes.as_dtype(d) for d in wanted]


def _is_constexpr(parameter: Parameter) -> bool:
    annotation = parameter.annotation
    is_text = isinstance(annotation, str) and annotation.rpartition(".")[2] == "constexpr"
    return is_text or annotation is tl.constexpr
