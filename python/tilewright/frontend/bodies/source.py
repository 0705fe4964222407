"""From a function to its syntax tree.

Python keeps no source, only the name of a file that may have changed since. So a candidate tree
counts only if it compiles to the very bytecode that the function has.
"""

import __future__

import ast
import dis
import inspect
import linecache
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import TypeAlias

from tilewright.core import locks
from tilewright.core.errors import Error, Span

FunctionNode: TypeAlias = ast.FunctionDef | ast.Lambda

_FUTURE_FLAGS = __future__.annotations.compiler_flag

_parsing = locks.plain()
"""In Python 3.11, `ast.parse` can fail if another thread is in it too."""


def find_tree(function: FunctionType) -> FunctionNode:
    """The definition of `function`. It is shared, so do not change it."""
    code, found_text = function.__code__, False
    for text in _texts(function):
        found_text = True
        if node := _find(code, text):
            return node
    if found_text:
        raise Error(
            f"{code.co_filename} has changed since `{code.co_name}` was defined",
            remedy="reload the module, or restart Python",
        )
    raise Error(
        f"the source of `{code.co_name}` is not available: it was defined in {code.co_filename}",
        remedy="define it in a file or a notebook cell; for `exec`, write the text to a file "
        "and give that file's name to `compile`",
    )


def span_of(node: ast.stmt | ast.expr, file: str) -> Span:
    """Where `node` starts, up to the end of its first line at most."""
    line = linecache.getline(file, node.lineno)

    def column(offset: int) -> int:  # The parser counts bytes of UTF-8.
        if line.isascii():
            return offset + 1
        return len(line.encode()[:offset].decode(errors="ignore")) + 1

    end = node.end_col_offset if node.end_lineno == node.lineno else None
    return Span(file, node.lineno, column(node.col_offset), column(end) if end else None)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of every function defined in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _texts(function: FunctionType) -> Iterator[str]:
    """The file as it was last read, and then as it is now."""
    file = function.__code__.co_filename
    for _ in range(2):
        if lines := linecache.getlines(file, function.__globals__):
            yield "".join(lines)
        entry = linecache.cache.get(file, ())
        if len(entry) == 4 and entry[1] is not None:  # A notebook's cell has no file behind it.
            del linecache.cache[file]


def _find(code: CodeType, text: str) -> FunctionNode | None:
    try:
        module = _parse(text)
    except (SyntaxError, ValueError):
        return None
    candidates = [
        (statement, node)
        for statement, node in _definitions(module)
        if getattr(node, "name", "<lambda>") == code.co_name
    ]
    candidates.sort(key=lambda candidate: abs(_first_line(candidate[1]) - code.co_firstlineno))
    for statement, node in candidates:
        # A notebook compiles each statement alone, and imports beside it change its bytecode.
        imports = [other for other in module.body if isinstance(other, ast.Import | ast.ImportFrom)]
        for statements in ([*imports, statement], [statement], module.body):
            compiled = _compile(statements, node, code.co_flags & _FUTURE_FLAGS)
            if compiled and _is_same(code, compiled, node):
                return node
    return None


@lru_cache(maxsize=32)
def _parse(text: str) -> ast.Module:
    with _parsing, warnings.catch_warnings(action="ignore"):
        return ast.parse(text)


@lru_cache(maxsize=32)
def _definitions(module: ast.Module) -> list[tuple[ast.stmt, FunctionNode]]:
    return [
        (statement, node)
        for statement in module.body
        for node in ast.walk(statement)
        if isinstance(node, FunctionNode)
    ]


def _first_line(node: FunctionNode) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def _compile(statements: list[ast.stmt], node: FunctionNode, flags: int) -> CodeType | None:
    """The code that `node` has when it is compiled among `statements`."""
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    try:
        with _parsing, warnings.catch_warnings(action="ignore"):
            module = compile(ast.Module(statements, []), "", "exec", flags, dont_inherit=True)
    except SyntaxError:
        return None
    place = (getattr(node, "name", "<lambda>"), _first_line(node))
    codes = [code for code in nested_code(module) if (code.co_name, code.co_firstlineno) == place]
    if isinstance(node, ast.Lambda) and len(codes) > 1:  # They share a line.
        body = node.body
        whole = (body.lineno, body.end_lineno, body.col_offset, body.end_col_offset)
        spanning = [code for code in codes if whole in code.co_positions()]
        # No instruction has the place of all of a conditional expression.
        codes = spanning or [code for code in codes if _lies_in(code, body)][:1]
        if not codes:  # Python 3.12 gives a constant body no place. It needs no surroundings.
            return _compile([ast.copy_location(ast.Expr(node), node)], node, flags)
    return codes[-1] if codes else None


def _lies_in(code: CodeType, node: ast.expr) -> bool:
    start, end = (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
    places = [[n or 0 for n in place] for place in code.co_positions() if place[3]]
    return bool(places) and all(start <= (a, c) and (b, d) <= end for a, b, c, d in places)


def _is_same(actual: CodeType, compiled: CodeType, node: FunctionNode) -> bool:
    if _without_places(actual) == _without_places(compiled):
        return True
    # pytest rewrites the asserts of a test module, so there we compare all else.
    if not any(name.startswith("@py") for code in nested_code(actual) for name in code.co_names):
        return False
    asserts = {
        line - compiled.co_firstlineno
        for statement in ast.walk(node)
        if isinstance(statement, ast.Assert)
        for line in range(statement.lineno, (statement.end_lineno or 0) + 1)
    }
    return _operations(actual, asserts) == _operations(compiled, asserts)


def _without_places(code: CodeType) -> CodeType:
    constants = [_without_places(c) if isinstance(c, CodeType) else c for c in code.co_consts]
    code = code.replace(co_flags=code.co_flags & ~inspect.CO_NESTED)
    return code.replace(co_firstlineno=1, co_linetable=b"", co_consts=tuple(constants))


def _operations(function: CodeType, skipped_lines: set[int]) -> set[tuple[object, ...]]:
    """Each name, constant and operator, with its place in the function."""
    operations: set[tuple[object, ...]] = set()
    for code in nested_code(function):
        for instruction in dis.get_instructions(code):
            place, operand = instruction.positions, instruction.argval
            is_jump = instruction.opcode in dis.hasjrel
            if is_jump or operand is None or isinstance(operand, CodeType):
                continue
            if place and place.lineno and instruction.opname != "EXTENDED_ARG":
                line = place.lineno - function.co_firstlineno
                if line not in skipped_lines:
                    operations.add((line, place.col_offset, repr(operand)))
    return operations
