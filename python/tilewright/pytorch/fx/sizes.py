"""Between PyTorch's symbolic integers and the named sizes of our graphs."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

import tilewright.language as tl
from tilewright.builder import Value, as_value, shapes
from tilewright.core import dtypes, guards, symbolic
from tilewright.core.guards import LEAST, Example, named
from tilewright.core.lengths import as_length, plain
from tilewright.core.symbolic import Size

SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "Pow": lambda base, power: math.prod([base] * power) if power >= 0 else base**power,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    "Max": max,
    "Min": min,
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "LessThan": operator.le,
    "StrictLessThan": operator.lt,
    "GreaterThan": operator.ge,
    "StrictGreaterThan": operator.gt,
    "And": lambda *tests: all(tests),
    "Or": lambda *tests: any(tests),
    "Not": operator.not_,
}
"""By the name of SymPy's class."""

_ON_FLOATS: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: reduce(operator.add, terms),
    "Mul": lambda *factors: reduce(operator.mul, factors),
    **dict.fromkeys(("FloatTrueDiv", "IntTrueDiv"), operator.truediv),
    "FloatPow": operator.pow,
    "OpaqueUnaryFn_sqrt": tl.sqrt,
    "ToFloat": lambda x: x,
}

_IN_PYTORCH = {
    "div": operator.floordiv,
    "mod": operator.mod,
    "min": torch.sym_min,
    "max": torch.sym_max,
}


def numbers_in(value: Any) -> tuple[Any, ...]:
    """What may be symbolic about an argument of a graph."""
    if isinstance(value, torch.Tensor):
        return (*value.shape, *value.stride()) if value.layout is torch.strided else ()
    return (value,) if type(value) in (int, torch.SymInt) else ()


def example_of(module: torch.fx.GraphModule, arguments: Sequence[Any]) -> Example:
    """This call, with a name for each symbol that Dynamo has left in the graph's arguments."""
    traced: list[Any] = []
    given: list[int] = []
    for node, argument in zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True):
        numbers, found = numbers_in(argument), numbers_in(node.meta.get("val"))
        given += numbers
        traced += found if len(found) == len(numbers) else numbers
    formulas = [n.node.expr if isinstance(n, torch.SymInt) else None for n in traced]
    pairs = list(zip(formulas, given, strict=True))
    bound = {each: n for each, n in pairs if each is not None and each.is_Symbol}
    # A name is at least 2, so a negative integer is the opposite of one.
    names = {symbol: f"s{n}" for n, symbol in enumerate(s for s in bound if abs(bound[s]) >= LEAST)}
    values = {name: abs(bound[symbol]) for symbol, name in names.items()}
    with Example(values).deciding():
        signed = {s: named(name) if bound[s] > 0 else -named(name) for s, name in names.items()}
        lengths = bound | {symbol: as_length(size) for symbol, size in signed.items()}

        def size(formula: Any, number: int) -> Size:
            if formula is None or not formula.free_symbols <= lengths.keys():
                return number
            found = plain(_evaluate(formula, lengths))
            return found if guards.estimate(found) == number else number

        return Example(values, [size(*pair) for pair in pairs])


class Fakes:
    """Tensors without data, on which PyTorch works out the shapes of one example's results."""

    def __init__(self, example: Example) -> None:
        options = {"allow_scalar_outputs": False, "allow_dynamic_output_shape_ops": False}
        self._shapes = ShapeEnv(**options) if example.values else None
        self._mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=self._shapes)
        self._integers: dict[str, Any] = {}
        self._lengths: dict[Any, Any] = {}
        for name, value in example.values.items():
            assert self._shapes is not None
            symbol = self._shapes.create_symbol(value, ConstantSource(name), DimDynamic.DYNAMIC)
            self._integers[name] = self._shapes.create_symintnode(symbol, hint=value)
            with example.deciding():
                self._lengths[symbol] = as_length(named(name))

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._mode, ExitStack() as stack:
            if self._shapes is not None:  # Some native shape rules take only plain sizes.
                stack.enter_context(enable_python_dispatcher())
            yield

    def empty(self, shape: Sequence[Size], strides: Sequence[Size], like: Any) -> Any:
        sizes = ([*map(self.integer, part)] for part in (shape, strides))
        with self.running():
            return torch.empty_strided(*sizes, dtype=like.dtype, device=like.device)

    def integer(self, size: Size) -> Any:
        """As PyTorch has it."""
        return symbolic.evaluate(size, lambda unknown: self._integers[unknown.name], _IN_PYTORCH)

    def number(self, value: Any) -> Any:
        """A `Length` for one of PyTorch's symbolic integers, or else a plain number."""
        return _evaluate(value.node.expr, self._lengths) if isinstance(value, SYMBOLIC) else value

    def scalar(self, value: Any) -> Value:
        """A symbolic float as a value of the graph, such as a batch norm's `n / (n - 1)`."""

        def computed(formula: Any) -> Value:
            if not formula.is_integer and (function := _ON_FLOATS.get(type(formula).__name__)):
                return as_value(function(*map(computed, formula.args)))
            return shapes.strong(as_value(_evaluate(formula, self._lengths)).to(dtypes.float64))

        return computed(value.node.expr)

    def sizes(self, values: Sequence[Any]) -> tuple[Size, ...]:
        return tuple(plain(self.number(value)) for value in values)

    def adopt_guards(self) -> None:
        """Make what PyTorch has assumed about the sizes our own guards."""
        for guard in self._shapes.guards if self._shapes is not None else ():
            holds = _evaluate(guard.expr, self._lengths)
            assert holds, f"PyTorch assumes {guard.expr}, which is false"


def _evaluate(formula: Any, lengths: Mapping[Any, Any]) -> Any:
    if formula.is_Symbol:
        return lengths[formula]
    if function := _FUNCTIONS.get(type(formula).__name__):
        return function(*(_evaluate(operand, lengths) for operand in formula.args))
    number = formula.subs({symbol: int(lengths[symbol]) for symbol in formula.free_symbols})
    return (
        bool(number) if number.is_Boolean else int(number) if number.is_Integer else float(number)
    )
