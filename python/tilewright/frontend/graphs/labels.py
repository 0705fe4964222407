"""The sizes of a kernel that a graph calls, in terms of the graph's named sizes."""

from collections.abc import Iterator, Mapping
from typing import Any

from tilewright.analysis.symbols import Symbols
from tilewright.core import guards, symbolic
from tilewright.core.mlir import arith, func, ir
from tilewright.core.symbolic import Size, Variable
from tilewright.ir import tile
from tilewright.ir.context import mlir_context

_RATIO = "@ratio"
"""Of an unknown size to its value in the example."""


def solve_labels(
    text: str, given: Mapping[str, Size], example: Mapping[str, int]
) -> dict[str, Size]:
    """A size for each label and integer argument, which has its `example` value in this call.

    Those that are not `given` follow from the equations that the kernel's host code asserts, or
    else stay as they are. This is a prediction, which the caller must check for any other call.
    """
    if all(isinstance(size, int) for size in given.values()):
        return dict(example)
    with mlir_context():
        module = ir.Module.parse(text)
        equations = [_unclamped(each, example) for each in _equations(tile.only_kernel(module))]
    known = dict(given)
    while missing := [name for name in example if name not in known]:
        solutions = (_solve(equation, known, example) for equation in equations)
        name, size = next(filter(None, solutions), (missing[0], example[missing[0]]))
        known[name] = size if guards.estimate(size) == example[name] else example[name]
    return known


def _equations(kernel: func.FuncOp) -> Iterator[Size]:
    symbols = Symbols(kernel)
    for op in kernel.entry_block.operations:
        test = op.condition.owner if isinstance(op, tile.AssertOp) else None
        if isinstance(test, arith.CmpIOp) and test.predicate.value == arith.CmpIPredicate.eq:
            yield symbols.size(test.lhs) - symbols.size(test.rhs)


def _unclamped(equation: Size, example: Mapping[str, int]) -> Size:
    """In terms of labels, with each minimum and maximum as it falls in the example."""

    def label(variable: Variable) -> Size:
        return symbolic.variable(variable.name.removeprefix("$"), 1)

    def number(size: Size) -> Any:
        return symbolic.evaluate(size, lambda variable: example.get(variable.name, 0))

    picks = {"min": lambda *both: min(both, key=number), "max": lambda *both: max(both, key=number)}
    result: Size = symbolic.evaluate(equation, label, symbolic.FUNCTIONS | picks)
    return result


def _solve(
    equation: Size, known: Mapping[str, Size], example: Mapping[str, int]
) -> "tuple[str, Size] | None":
    name, *others = symbolic.variables(equation) - known.keys() or [""]
    if others or not example.get(name):
        return None
    # As a multiple of its example value, it is still divisible by whatever the kernel rounds to.
    scaled = symbolic.substitute(
        equation, {**known, name: example[name] * symbolic.variable(_RATIO)}
    )
    found = symbolic.as_affine(scaled, lambda variable: variable.name == _RATIO)
    if found is None or not found[0]:
        return None
    (slope,), rest = found[0].values(), found[1]
    sign = 1 if guards.estimate(slope) > 0 else -1
    divisor = symbolic.exact_quotient(sign * slope, example[name])
    if divisor is None:
        return name, symbolic.exact_quotient(-rest * example[name], slope) or example[name]
    return name, guards.resolved(symbolic.floor_div(-sign * rest, divisor))
