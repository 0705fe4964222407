"""Statements. A jump under a run-time condition becomes a variable that guards what follows."""

import ast
from collections.abc import Sequence
from functools import partial, singledispatch

from tilewright.builder import is_tile, require, truth
from tilewright.core.errors import Error
from tilewright.frontend.bodies import operators
from tilewright.frontend.bodies.branches import fork, unless_jumped
from tilewright.frontend.bodies.expressions import (
    assign,
    define,
    evaluate,
    get_item,
    set_item,
    test,
)
from tilewright.frontend.bodies.frames import JUMP, RESULT, Frame, Jump
from tilewright.frontend.bodies.functions import unsupported
from tilewright.frontend.bodies.loops import run_loop


def execute(block: Sequence[ast.stmt], frame: Frame) -> None:
    outer = frame.node, frame.statement
    for index, statement in enumerate(block):
        frame.node = frame.statement = statement
        try:
            frame.evaluation.step()
            _execute(statement, frame)
            jump, rest = frame.variables[JUMP], block[index + 1 :]
            if isinstance(jump, int) and jump == Jump.NONE:
                continue
            if rest:
                liveness = frame.definition.liveness
                live = liveness.after[block[-1]], liveness.after_jumps[statement]
                unless_jumped(frame, jump, partial(execute, rest, frame), *live)
            break
        except Exception as error:
            raise frame.evaluation.located(error) from error.__cause__
    frame.node, frame.statement = outer


@singledispatch
def _execute(statement: ast.stmt, frame: Frame) -> None:
    raise unsupported(statement)


@_execute.register
def _pass(statement: ast.Pass, frame: Frame) -> None:
    pass


@_execute.register
def _expression(statement: ast.Expr, frame: Frame) -> None:
    evaluate(statement.value, frame, load=False)


@_execute.register
def _assignment(statement: ast.Assign | ast.AnnAssign, frame: Frame) -> None:
    if statement.value is not None:
        value = evaluate(statement.value, frame)
        for target in (
            statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        ):
            assign(target, value, frame)


@_execute.register
def _augmented_assignment(statement: ast.AugAssign, frame: Frame) -> None:
    target = statement.target
    if isinstance(target, ast.Subscript):
        holder, key = evaluate(target.value, frame, load=False), evaluate(target.slice, frame)
        old = operators.loaded(get_item(holder, key, frame))
    else:
        old = evaluate(target, frame)
    frame.evaluation.expect_mutable(old)
    new = operators.binary(statement.op, old, evaluate(statement.value, frame), in_place=True)
    if isinstance(target, ast.Subscript):
        set_item(holder, key, new, frame)
    else:
        assign(target, new, frame)


@_execute.register
def _delete(statement: ast.Delete, frame: Frame) -> None:
    for target in statement.targets:
        if not isinstance(target, ast.Name) or target.id in frame.outputs:
            raise Error("a kernel can delete only its local variables")
        frame.read(target.id)
        del frame.variables[target.id]


@_execute.register
def _definition(statement: ast.FunctionDef, frame: Frame) -> None:
    decorators = [evaluate(decorator, frame) for decorator in statement.decorator_list]
    function = define(statement, frame)
    for decorator in reversed(decorators):
        function = frame.evaluation.call(decorator, [function], {})
    frame.write(statement.name, function)


@_execute.register
def _if(statement: ast.If, frame: Frame) -> None:
    condition = test(statement.test, frame)
    if isinstance(condition, bool):
        return execute(statement.body if condition else statement.orelse, frame)
    then, otherwise = (partial(execute, side, frame) for side in (statement.body, statement.orelse))
    liveness = frame.definition.liveness
    live = liveness.after[statement], liveness.after_jumps[statement]
    return fork(frame, condition, then, otherwise, *live)


@_execute.register
def _loop(statement: ast.For | ast.While, frame: Frame) -> None:
    run_loop(statement, frame, partial(execute, frame=frame))


@_execute.register
def _jump(statement: ast.Break | ast.Continue, frame: Frame) -> None:
    jump = Jump.BREAK if isinstance(statement, ast.Break) else Jump.CONTINUE
    frame.variables[JUMP] = jump.value


@_execute.register
def _return(statement: ast.Return, frame: Frame) -> None:
    value = evaluate(statement.value, frame) if statement.value else None
    frame.returns.add(value is not None)
    if len(frame.returns) > 1:
        message = f"`{frame.definition.name}` returns a value on only some of its run-time paths"
        raise Error(message, remedy="return one on every path")
    if value is not None:
        frame.variables[RESULT] = value
    frame.variables[JUMP] = Jump.RETURN.value


@_execute.register
def _assert(statement: ast.Assert, frame: Frame) -> None:
    frame.evaluation.prints_or_asserts = True
    condition = evaluate(statement.test, frame)
    if not is_tile(condition) and (condition := truth(condition)) is True:
        return
    detail = evaluate(statement.msg, frame) if statement.msg else ast.unparse(statement.test)
    require(condition, f"assertion failed: {detail}")


@_execute.register
def _raise(statement: ast.Raise, frame: Frame) -> None:
    if frame.evaluation.is_conditional:
        remedy = "use `assert`, which is checked at run time"
        raise Error("`raise` is not supported in a run-time loop or branch", remedy=remedy)
    error = evaluate(statement.exc, frame) if statement.exc else None
    raise error  # type: ignore[misc]
