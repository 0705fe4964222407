"""What a function's text says about its control flow and its variables."""

import ast
import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

Names: TypeAlias = frozenset[str]

_REMEMBERED_NODES = 1024
"""Liveness asks about a statement twice for each loop around it."""


def jumps_in(block: Sequence[ast.stmt]) -> set[type[ast.stmt]]:
    """The kinds of statement by which control may leave `block` early."""
    kinds: set[type[ast.stmt]] = set()
    for statement in block:
        match statement:
            case ast.Return() | ast.Break() | ast.Continue():
                kinds.add(type(statement))
            case ast.If():
                kinds |= jumps_in([*statement.body, *statement.orelse])
            case ast.For() | ast.While():
                kinds |= jumps_in(statement.body) & {ast.Return} | jumps_in(statement.orelse)
    return kinds


def has_effects(node: ast.expr) -> bool:
    return any(isinstance(part, ast.Call | ast.NamedExpr) for part in ast.walk(node))


def falls_through(block: Sequence[ast.stmt]) -> bool:
    """Whether control may reach the end of `block`."""

    def completes(statement: ast.stmt) -> bool:
        match statement:
            case ast.If(body=then, orelse=otherwise):
                return falls_through(then) or falls_through(otherwise)
            case ast.While(test=ast.Constant(value=True)):
                return ast.Break in jumps_in(statement.body)
        return not isinstance(statement, ast.Return | ast.Break | ast.Continue | ast.Raise)

    return all(map(completes, block))


def sink_tails(block: Sequence[ast.stmt]) -> list[ast.stmt]:
    """Move what follows `if c: return` into its `else`, so that it needs no flag to guard it."""
    result: list[ast.stmt] = []
    for index, statement in enumerate(block):
        is_last = not falls_through([statement])
        if isinstance(statement, ast.If | ast.For | ast.While):
            sides = [list(statement.body), list(statement.orelse)]
            open_sides = [side for side in sides if falls_through(side)]
            if isinstance(statement, ast.If) and len(open_sides) == 1:
                open_sides[0] += block[index + 1 :]
                is_last = True
            statement = copy.copy(statement)
            statement.body, statement.orelse = map(sink_tails, sides)
        result.append(statement)
        if is_last:
            break
    return result


@lru_cache(maxsize=_REMEMBERED_NODES)
def names_read(node: ast.AST) -> Names:
    """The variables that `node` may read, also from the functions that it defines."""
    names = set()
    for part in ast.walk(node):
        match part:
            case ast.Name(id=name, ctx=ast.Load()) | ast.AugAssign(target=ast.Name(id=name)):
                names.add(name)
    return frozenset(names)


def values_passed_on(node: ast.AST) -> Names:
    """The variables whose elements `node` reads, other than to update those same variables."""
    match node:
        case ast.Attribute(
            value=ast.Name(), attr="shape" | "dtype" | "ndim" | "source" | "offsets"
        ):
            return frozenset()
        case ast.Subscript(value=ast.Name(), ctx=ast.Store()):
            return values_passed_on(node.slice)
        case ast.Name(id=name, ctx=ast.Load()):
            return frozenset([name])
    names = frozenset().union(*map(values_passed_on, ast.iter_child_nodes(node)))
    match node:
        case ast.Assign(targets=[ast.Name(id=own)]) | ast.AugAssign(target=ast.Name(id=own)):
            return names - {own}
    return names


@lru_cache(maxsize=_REMEMBERED_NODES)
def names_bound(*nodes: ast.AST) -> Names:
    """The variables of the enclosing function that `nodes` may set."""
    return frozenset(name for node in nodes for name in _bindings(node))


def parameter_names(arguments: ast.arguments) -> Names:
    return frozenset(n.arg for n in ast.iter_child_nodes(arguments) if isinstance(n, ast.arg))


def _bindings(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.FunctionDef(name=name):
            yield name
        case ast.Lambda():
            pass
        case ast.comprehension(ifs=filters):  # Its target is its own, but `:=` reaches outside.
            yield from names_bound(*filters)
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _bindings(child)


def _captures(node: ast.AST) -> Names:
    """The variables that `node` may read after it has run."""
    match node:
        case ast.FunctionDef() | ast.Lambda():
            return names_read(node) - parameter_names(node.args)
        case ast.Assign(targets=[ast.Name()], value=ast.GeneratorExp()):
            return names_read(node)
    return frozenset()


@dataclass(frozen=True)
class _Targets:
    """What is live where `break` and `continue` lead."""

    exit: Names = frozenset()
    head: Names = frozenset()


class Liveness:
    """The variables whose present value may still be read, at each point of one function.

    With `overwrites` off, those that may still be read at all, whatever value they have by then.
    """

    def __init__(
        self,
        body: Sequence[ast.stmt],
        *,
        overwrites: bool = True,
        reads: Callable[[ast.AST], Names] = names_read,
    ) -> None:
        self._overwrites, self._reads = overwrites, reads
        self.after: dict[ast.stmt, Names] = {}
        self.between_iterations: dict[ast.stmt, Names] = {}
        """For each loop, what a later iteration or the code after the loop may read."""
        self.after_jumps: dict[ast.stmt, Names] = {}
        """Where a `break` or a `continue` in this statement would lead."""
        self._captured = frozenset(
            name for statement in body for node in ast.walk(statement) for name in _captures(node)
        )
        self._block(body, frozenset(), _Targets())

    def _block(self, block: Sequence[ast.stmt], live: Names, targets: _Targets) -> Names:
        for statement in reversed(block):
            self.after[statement] = live | self._captured
            self.after_jumps[statement] = targets.exit | targets.head
            live = self._before(statement, live, targets)
        return live

    def _before(self, statement: ast.stmt, live: Names, targets: _Targets) -> Names:
        match statement:
            case ast.Break():
                return targets.exit
            case ast.Continue():
                return targets.head
            case ast.Return() | ast.Raise():
                return self._reads(statement)
            case ast.If(test=test, body=then, orelse=otherwise):
                sides = (self._block(side, live, targets) for side in (then, otherwise))
                return self._reads(test).union(*sides)
            case ast.For() | ast.While():
                return self._before_loop(statement, live, targets)
            case ast.Assign(targets=assigned) if self._overwrites:
                return live - names_bound(*assigned) | self._reads(statement)
            case ast.AnnAssign(target=target, value=ast.expr()) if self._overwrites:
                return live - names_bound(target) | self._reads(statement)
        return live | self._reads(statement)

    def _before_loop(self, loop: ast.For | ast.While, live: Names, targets: _Targets) -> Names:
        head = self._block(loop.orelse, live, targets)
        counters: Names = frozenset()
        if isinstance(loop, ast.While):
            head |= self._reads(loop.test)
        elif self._overwrites:
            counters = names_bound(loop.target)
        # Liveness only ever flows back to the head once, so the second pass sees the fixed point.
        for _ in range(2):
            head |= self._block(loop.body, head, _Targets(live, head)) - counters
        self.between_iterations[loop] = head | live | self._captured
        return head | self._reads(loop.iter) if isinstance(loop, ast.For) else head
