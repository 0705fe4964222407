"""Operations as functions. Each keeps a kernel for every expression that it has seen."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from tilewright.api.notation import WholeAxisKernel
from tilewright.core.errors import Error
from tilewright.core.mlir import ir
from tilewright.core.reporting import for_the_user
from tilewright.core.tables import insert
from tilewright.ein import _bodies
from tilewright.ein._inputs import are_plain, check_input, prepared
from tilewright.ein._sources import Dot, Operation, check_pairs, with_implied_brackets
from tilewright.frontend.notation.parameters import RESERVED
from tilewright.frontend.notation.syntax import (
    Axis,
    Expression,
    Node,
    Repeat,
    Term,
    axes_of,
    nodes_of,
    parse,
    rewrite,
)
from tilewright.ir.context import mlir_context
from tilewright.ir.printing import print_ir
from tilewright.runtime.frameworks import pytorch
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.passed import Passed

Function: TypeAlias = Callable[..., Any]


def operation(
    name: str, source: type[Operation], body: Function, doc: str, keeping: Function | None = None
) -> Function:
    return cached(name, partial(kernel_of, name, source, body), doc, keeping)


def kernel_of(name: str, source: type[Operation], body: Function, expression: Expression) -> Kernel:
    return WholeAxisKernel(source(name, expression, body))


class Table(dict[str, Function]):
    """One operation's kernels, by expression."""

    def __init__(self, compile: Callable[[Expression], Function]) -> None:
        self.compile = compile

    def __missing__(self, description: str) -> Function:
        return insert(self, description, self.compile(parse(description)))


TABLES: list[Table] = []


def cached(
    name: str, compile: Callable[[Expression], Function], doc: str, keeping: Function | None = None
) -> Function:
    """`keeping` takes the calls with `keepdims=True`."""
    number = len(TABLES)
    TABLES.append(kernels := Table(compile))

    def function(description: str, /, *arrays: Any, graph: bool = False, **keywords: Any) -> Any:
        if keeping and keywords.pop("keepdims", False):
            return keeping(description, *arrays, graph=graph, **keywords)
        if not are_plain(arrays, keywords):
            arrays, keywords = pytorch.uncompiled(prepared)(name, description, arrays, keywords)
        if pytorch.is_compiling() and not graph:
            from tilewright.pytorch.ein import call

            return call(number, description, arrays, keywords)
        try:
            if not isinstance(description, str):
                parse(description)  # It says what is wrong.
            kernel = kernels[description]
            return _text(kernel, arrays, keywords) if graph else kernel(*arrays, **keywords)
        except Error as error:
            error.spans = ()  # Its place may be in a body of ours.
            with for_the_user():
                for position, array in enumerate(arrays if isinstance(description, str) else ()):
                    check_input(name, position, array)
                raise

    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = "tilewright.ein", doc
    return function


def compile_dot(expression: Expression) -> Function:
    if len(expression.inputs) > 2 and expression.outputs is not None:
        return _Chain(with_implied_brackets(expression))
    return kernel_of("dot", Dot, _bodies.dot, expression)


class _Chain:
    """A dot of many arrays, two at a time from the left."""

    def __init__(self, expression: Expression) -> None:
        check_pairs(expression)
        self.expression, self.steps = expression, list[tuple[Expression, Kernel]]()
        (result, *rest), outputs = expression.inputs, expression.outputs or ()
        for number, term in enumerate(rest, 1):
            later = {axis.name for other in (*rest[number:], *outputs) for axis in axes_of(other)}
            inputs = tuple(_unbracketed(own, later) for own in (result, term))
            result = _kept((*result, *term), later)
            own = (_unbracketed(result, later),) if rest[number:] else outputs
            step = replace(expression, inputs=inputs, outputs=own)
            self.steps.append((step, kernel_of("dot", Dot, _bodies.dot, step)))

    def __call__(self, /, *arrays: Any, **keywords: Any) -> Any:
        return self.run(lambda kernel, *args, **kwargs: kernel(*args, **kwargs), arrays, keywords)

    def run(self, call: Function, arrays: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if len(arrays) != (count := len(self.expression.inputs)):
            raise self.expression.error(f"the expression has {count} inputs, not {len(arrays)}")
        result = arrays[0]
        for number, (step, kernel) in enumerate(self.steps, 1):
            own = {
                name: value
                for name, value in keywords.items()
                if (number == count - 1 and name in RESERVED)
                or (name not in RESERVED and (step.named(name) or not self.expression.named(name)))
            }
            result = call(kernel, result, arrays[number], **own)
        return result


def _unbracketed(term: Term, names: set[str]) -> Term:
    return rewrite(
        term, lambda axis: (replace(axis, bracket=None) if axis.name in names else axis,)
    )


def _kept(term: Term, names: set[str]) -> Term:
    """Each of these axes once, as an axis of an array."""
    kept: dict[str, Node] = {}
    for node in nodes_of(term):
        for axis in axes_of([node]) if isinstance(node, Axis | Repeat) else ():
            alone = replace(node, items=(axis,)) if isinstance(node, Repeat) else axis
            kept |= {axis.name: alone} if axis.name in names and axis.name not in kept else {}
    return tuple(kept.values())


def _text(compiled: Function, arrays: Sequence[Any], keywords: Mapping[str, Any]) -> str:
    texts = []

    def describe(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        call = kernel._call(Passed.of(args, kwargs))
        with mlir_context():
            texts.append(print_ir(ir.Module.parse(call.traced.inlined.text), locations=False))
        return call.binding.select({index: array.spec for index, array in call.arrays.items()})

    if isinstance(compiled, _Chain):
        compiled.run(describe, arrays, keywords)
    else:
        describe(compiled, *arrays, **keywords)
    return "\n".join(texts)
