"""Python functions, as the evaluator needs them: their statements, names and parameters."""

import ast
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache, partial
from inspect import Parameter, Signature
from types import CodeType, FunctionType
from typing import Any

from tilewright.core.errors import Error, Span
from tilewright.frontend.bodies import flow
from tilewright.frontend.bodies.source import FunctionNode, find_tree, span_of

UNSUPPORTED: dict[type[ast.AST], tuple[str, str]] = {
    ast.Try: ("`try`", "test for the case with `if`"),
    ast.TryStar: ("`try`", "test for the case with `if`"),
    ast.With: ("`with`", "do that outside the kernel"),
    ast.Match: ("`match`", "use `if` and `elif`"),
    ast.Global: ("`global`", "a kernel can read globals, but writes only to its arrays"),
    ast.Nonlocal: ("`nonlocal`", "return the value instead"),
    ast.ClassDef: ("`class`", "define the class outside the kernel"),
    ast.Import: ("`import`", "import it outside the kernel"),
    ast.ImportFrom: ("`import`", "import it outside the kernel"),
    ast.AsyncFunctionDef: ("`async`", "use a plain function"),
    ast.Await: ("`await`", "use a plain function"),
    ast.Yield: ("`yield`", "return a tuple"),
    ast.YieldFrom: ("`yield`", "return a tuple"),
}


def unsupported(node: ast.AST) -> Error:
    what, remedy = UNSUPPORTED.get(type(node), ("this syntax", None))
    return Error(f"{what} is not supported in a kernel", remedy=remedy)


class Definition:
    """What follows from the text of one `def` or `lambda`."""

    def __init__(self, node: FunctionNode, file: str) -> None:
        self.node, self.file = node, file
        self.name: str = getattr(node, "name", "lambda")
        if isinstance(node, ast.Lambda):
            body: list[ast.stmt] = [ast.copy_location(ast.Return(node.body), node.body)]
        else:
            body = [*node.body, ast.copy_location(ast.Return(None), node)]
        self.body = flow.sink_tails(body)
        self.parameters = flow.parameter_names(node.args)
        self.locals = self.parameters | flow.names_bound(*self.body)
        self._spans: dict[ast.AST, Span] = {}

    @cached_property
    def liveness(self) -> flow.Liveness:
        return flow.Liveness(self.body)

    def abandoned(self, statement: ast.stmt) -> flow.Names:
        """The parameters that nothing reads after `statement`."""
        if any(
            isinstance(n, ast.If | ast.For | ast.While | ast.NamedExpr) for n in ast.walk(statement)
        ):
            return frozenset()
        return self.parameters - self._mentions.after[statement]

    @cached_property
    def _mentions(self) -> flow.Liveness:
        return flow.Liveness(self.body, overwrites=False)

    def may_mean_a_copy(self, statement: ast.stmt, parameter: str) -> bool:
        """Whether `statement` assigns to `parameter` for the sake of what is computed from it.

        In a function with no result, `+=` updates an array as it does in Python.
        """
        has_result = any(isinstance(n, ast.Return) and n.value for n in ast.walk(self.node))
        if isinstance(statement, ast.AugAssign) and not has_result:
            return False
        later = self._uses.after[statement]
        if any(isinstance(n, ast.NamedExpr) for n in ast.walk(statement)):
            later |= {parameter}
        return parameter in later

    @cached_property
    def _uses(self) -> flow.Liveness:
        return flow.Liveness(self.body, overwrites=False, reads=flow.values_passed_on)

    @cached_property
    def unsupported_nodes(self) -> list[Any]:
        return [node for node in ast.walk(self.node) if type(node) in UNSUPPORTED]

    def span(self, node: ast.stmt | ast.expr) -> Span:
        if node not in self._spans:
            self._spans[node] = span_of(node, self.file)
        return self._spans[node]

    def signature(self, defaults: Sequence[Any], keyword_defaults: Mapping[str, Any]) -> Signature:
        arguments = self.node.args
        positional = [argument.arg for argument in (*arguments.posonlyargs, *arguments.args)]
        values = dict(zip(reversed(positional), reversed(defaults), strict=False))
        values |= keyword_defaults
        kinds: dict[Any, Sequence[ast.arg | None]] = {
            Parameter.POSITIONAL_ONLY: arguments.posonlyargs,
            Parameter.POSITIONAL_OR_KEYWORD: arguments.args,
            Parameter.VAR_POSITIONAL: [arguments.vararg],
            Parameter.KEYWORD_ONLY: arguments.kwonlyargs,
            Parameter.VAR_KEYWORD: [arguments.kwarg],
        }
        return Signature(
            [
                Parameter(argument.arg, kind, default=values.get(argument.arg, Parameter.empty))
                for kind, group in kinds.items()
                for argument in filter(None, group)
            ]
        )


@lru_cache(maxsize=1024)
def definition_at(node: FunctionNode, file: str) -> Definition:
    return Definition(node, file)


_by_code: dict[int, tuple[CodeType, Definition]] = {}


def definition_of(function: FunctionType) -> Definition:
    """Raises `Error` if the source is gone. Once found, it outlives edits to its file."""
    code = function.__code__
    if id(code) not in _by_code:  # Equal code objects may come from different files.
        _by_code[id(code)] = code, Definition(find_tree(function), code.co_filename)
    return _by_code[id(code)][1]


def definition_behind(body: object, what: str) -> Definition:
    """That of a function, or of the one inside a method or a `partial`. `what` names its role."""
    while isinstance(body, partial) or hasattr(body, "__func__"):
        body = body.func if isinstance(body, partial) else body.__func__
    if not isinstance(body, FunctionType):
        raise Error(f"{what} must be a Python function, not {body!r}")
    return definition_of(body)
