"""Expressions. Python computes whatever is known at compile time, and the builder the rest."""

import ast
from collections.abc import Callable, Iterator, Sequence
from functools import partial, singledispatch
from typing import Any

from tilewright.builder import Pointer, Value, View, is_runtime, is_tile, truth
from tilewright.core.errors import Error
from tilewright.core.symbols import Symbol
from tilewright.frontend.bodies import flow, operators, spellings
from tilewright.frontend.bodies.branches import choose
from tilewright.frontend.bodies.dependencies import is_array
from tilewright.frontend.bodies.frames import Closure, Frame, holds_runtime
from tilewright.frontend.bodies.functions import definition_at, unsupported
from tilewright.frontend.bodies.natives import Text
from tilewright.frontend.bodies.source import FunctionNode

_MISSING_ATTRIBUTES = spellings.ATTRIBUTES | {
    "data_ptr": "index the argument, as in `tl.atomic_add(total[label], x)`",
    "offsets": "ask the parameter itself, as in `x.offsets(0)` or `x[i].offsets(0)`",
    "source": "ask the parameter itself, as in `x.source`",
}
_CONVERSIONS: dict[int, Callable[[Any], Any]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


def evaluate(node: ast.expr, frame: Frame, *, load: bool = True) -> Any:
    """The value of `node`. Without `load`, a tile that is in memory stays a view."""
    call = frame.evaluation.frames[-1]
    outer, call.node = call.node, node
    try:
        value = _simplified(_evaluate(node, frame), frame)
        return operators.loaded(value) if load else value
    except Exception as error:
        raise frame.evaluation.located(error) from error.__cause__
    finally:
        call.node = outer


def test(node: ast.expr, frame: Frame) -> Any:
    """Whether `node` is true: a bool, or a run-time scalar."""
    call = frame.evaluation.frames[-1]
    value = _operand(node, frame)
    outer, call.node = call.node, node
    condition = truth(value)
    call.node = outer
    return condition


def iterate(value: Any, frame: Frame) -> Iterator[Any]:
    if isinstance(value, Iterator):
        frame.evaluation.expect_mutable(value)
    frame.evaluation.dependencies.read_opaque(value)
    items: Iterator[Any] = iter(value)
    return items


def assign(target: ast.expr, value: Any, frame: Frame) -> None:
    match target:
        case ast.Name(id=name):
            frame.write(name, value)
        case ast.Tuple(elts=targets) | ast.List(elts=targets):
            for part, item in _unpacked(targets, list(iterate(value, frame))):
                assign(part, item, frame)
        case ast.Subscript():
            holder = evaluate(target.value, frame, load=False)
            set_item(holder, evaluate(target.slice, frame), value, frame)
        case _:
            raise Error("a kernel cannot assign to an attribute", remedy="use a variable")


def get_item(holder: Any, key: Any, frame: Frame) -> Any:
    if isinstance(holder, Pointer):
        return holder.subscript(key)
    # One subscript may run through several levels of a view.
    while isinstance(holder, View) and not holder.is_innermost and _indices(key) > holder.ndim:
        holder, key = holder[key[: holder.ndim]], key[holder.ndim :]
    if not is_runtime(holder) and holds_runtime(key):
        message = f"the index of a {type(holder).__name__} must be known at compile time"
        raise Error(message, remedy="loop with tl.static_range, or choose with tl.where")
    return frame.evaluation.dependencies.read_item(holder, key)


def set_item(holder: Any, key: Any, value: Any, frame: Frame) -> None:
    if isinstance(holder, View):
        return get_item(holder, key, frame).store(value)  # type: ignore[no-any-return]
    if not is_runtime(holder):
        if not isinstance(holder, list | dict):
            raise Error(f"a kernel cannot assign to an item of a {type(holder).__name__}")
        frame.evaluation.expect_mutable(holder)
        _expect_constant("the index of a list or a dict", key)
    holder[key] = value
    return None


def define(node: FunctionNode, frame: Frame) -> Closure:
    arguments, definition = node.args, definition_at(node, frame.definition.file)
    defaults = [evaluate(default, frame) for default in arguments.defaults]
    keywords = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    keyword_defaults = {name.arg: evaluate(value, frame) for name, value in keywords if value}
    signature = definition.signature(defaults, keyword_defaults)
    return Closure(frame.evaluation, definition, signature, frame.closure.owner, frame)


@singledispatch
def _evaluate(node: ast.expr, frame: Frame) -> Any:
    raise unsupported(node)


@_evaluate.register
def _constant(node: ast.Constant, frame: Frame) -> Any:
    return node.value


@_evaluate.register
def _name(node: ast.Name, frame: Frame) -> Any:
    return frame.read(node.id)


@_evaluate.register
def _attribute(node: ast.Attribute, frame: Frame) -> Any:
    holder = evaluate(node.value, frame, load=False)
    if is_runtime(holder) and not hasattr(holder, node.attr):
        kind = "a view" if isinstance(holder, View) else "a tile"
        remedy = _MISSING_ATTRIBUTES.get(node.attr)
        raise Error(f"{kind} has no attribute `{node.attr}`", remedy=remedy)
    return frame.evaluation.dependencies.read_attribute(holder, node.attr)


@_evaluate.register
def _subscript(node: ast.Subscript, frame: Frame) -> Any:
    return get_item(evaluate(node.value, frame, load=False), evaluate(node.slice, frame), frame)


@_evaluate.register
def _slice(node: ast.Slice, frame: Frame) -> Any:
    return slice(*(part and evaluate(part, frame) for part in (node.lower, node.upper, node.step)))


@_evaluate.register
def _display(node: ast.Tuple | ast.List | ast.Set, frame: Frame) -> Any:
    items = _items(node.elts, frame)
    if isinstance(node, ast.Set):
        _expect_constant("an element of a set", items)
        return set(items)
    return tuple(items) if isinstance(node, ast.Tuple) else items


@_evaluate.register
def _dictionary(node: ast.Dict, frame: Frame) -> Any:
    entries: dict[Any, Any] = {}
    for key, value in zip(node.keys, node.values, strict=True):
        entries |= {evaluate(key, frame): evaluate(value, frame)} if key else evaluate(value, frame)
    _expect_constant("the key of a dict", list(entries))
    return entries


@_evaluate.register
def _binary(node: ast.BinOp, frame: Frame) -> Any:
    if isinstance(node.op, ast.MatMult) and not flow.has_effects(node.right):
        lhs, rhs = (evaluate(side, frame, load=False) for side in (node.left, node.right))
        frame.evaluation.conventions.check_dot(lhs, rhs)
    else:
        lhs, rhs = _operand(node.left, frame), _operand(node.right, frame)
    return operators.binary(node.op, lhs, rhs)


@_evaluate.register
def _unary(node: ast.UnaryOp, frame: Frame) -> Any:
    return operators.UNARY[type(node.op)](_operand(node.operand, frame))


@_evaluate.register
def _boolean(node: ast.BoolOp, frame: Frame) -> Any:
    def from_(operands: Sequence[ast.expr]) -> Any:
        first, rest = _operand(operands[0], frame), operands[1:]
        if not rest:
            return first
        return _short_circuit(frame, isinstance(node.op, ast.And), first, lambda: from_(rest), rest)

    return from_(node.values)


@_evaluate.register
def _comparison(node: ast.Compare, frame: Frame) -> Any:
    # `x is None` asks about the view, and must not read it.
    is_identity = all(isinstance(op, ast.Is | ast.IsNot) for op in node.ops)
    operand = partial(evaluate, load=False) if is_identity else _operand

    def from_(lhs: Any, index: int) -> Any:
        rhs, rest = operand(node.comparators[index], frame), node.comparators[index + 1 :]
        outcome = operators.COMPARISONS[type(node.ops[index])](lhs, rhs)
        if not rest:
            return outcome
        return _short_circuit(frame, True, outcome, lambda: from_(rhs, index + 1), rest)

    return from_(operand(node.left, frame), 0)


@_evaluate.register
def _conditional(node: ast.IfExp, frame: Frame) -> Any:
    condition = test(node.test, frame)
    if isinstance(condition, bool):
        return evaluate(node.body if condition else node.orelse, frame, load=False)
    return choose(
        frame, condition, lambda: evaluate(node.body, frame), lambda: evaluate(node.orelse, frame)
    )


@_evaluate.register
def _call(node: ast.Call, frame: Frame) -> Any:
    function = evaluate(node.func, frame)
    args = _items(node.args, frame, load=False)
    kwargs: dict[str, Any] = {}
    for keyword in node.keywords:
        value = evaluate(keyword.value, frame, load=False)
        more = dict(value) if keyword.arg is None else {keyword.arg: value}
        if repeated := more.keys() & kwargs.keys():
            raise Error(f"the call has two values for `{min(repeated)}`")
        kwargs |= more
    passed: dict[Any, ast.expr] = {keyword.arg: keyword.value for keyword in node.keywords}
    for position, argument in enumerate(reversed(node.args), 1):
        if isinstance(argument, ast.Starred):
            break
        passed[-position] = argument
    origins = {
        place: argument.id
        for place, argument in passed.items()
        if place and isinstance(argument, ast.Name) and argument.id in frame.names
    }
    is_in_function = frame is frame.evaluation.frames[-1]
    return frame.evaluation.call(function, args, kwargs, origins if is_in_function else None)


@_evaluate.register
def _lambda(node: ast.Lambda, frame: Frame) -> Any:
    return define(node, frame)


@_evaluate.register
def _named(node: ast.NamedExpr, frame: Frame) -> Any:
    value = evaluate(node.value, frame)
    assign(node.target, value, frame)
    return value


@_evaluate.register
def _comprehension(
    node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp, frame: Frame
) -> Any:
    names = flow.names_bound(*(generator.target for generator in node.generators))
    inner = Frame(frame.closure, {}, names, frame)

    def run(source: Iterator[Any], generators: Sequence[ast.comprehension]) -> Iterator[Any]:
        first, *rest = generators
        for item in source:
            frame.evaluation.step()
            assign(first.target, item, inner)
            filters = (evaluate(condition, inner) for condition in first.ifs)
            if not all(_expect_constant("a comprehension's `if`", value) for value in filters):
                continue
            if rest:
                yield from run(iterate(evaluate(rest[0].iter, inner), frame), rest)
            elif isinstance(node, ast.DictComp):
                yield _items([node.key, node.value], inner)
            else:
                yield evaluate(node.elt, inner)

    generator = run(iterate(evaluate(node.generators[0].iter, frame), frame), node.generators)
    if isinstance(node, ast.GeneratorExp):
        return generator
    items = list(generator)
    if isinstance(node, ast.DictComp):
        _expect_constant("the key of a dict", [key for key, _ in items])
        return dict(items)
    if isinstance(node, ast.SetComp):
        return set(_expect_constant("an element of a set", items))
    return items


@_evaluate.register
def _formatted_string(node: ast.JoinedStr, frame: Frame) -> Any:
    pieces = [evaluate(piece, frame) for piece in node.values]
    return "".join(pieces) if all(isinstance(piece, str) for piece in pieces) else Text(pieces)


@_evaluate.register
def _formatted_value(node: ast.FormattedValue, frame: Frame) -> Any:
    value = evaluate(node.value, frame)
    if holds_runtime(value) or isinstance(value, Text):
        if node.format_spec:
            raise Error("a run-time value cannot have a format", remedy="print it as it is")
        return value
    frame.evaluation.dependencies.read_opaque(value)
    convert: Callable[[Any], Any] = _CONVERSIONS.get(node.conversion, lambda same: same)
    return format(convert(value), evaluate(node.format_spec, frame) if node.format_spec else "")


def _operand(node: ast.expr, frame: Frame) -> Any:
    """The value of `node`, for an operator, which may run any method of it."""
    value = evaluate(node, frame)
    frame.evaluation.dependencies.read_opaque(value)
    return value


def _short_circuit(
    frame: Frame, is_and: bool, first: Any, rest: Callable[[], Any], nodes: Sequence[ast.expr]
) -> Any:
    """`first and rest()`, or `first or rest()`. On tiles, element by element."""
    if is_tile(first) or (isinstance(first, Value) and all(map(_is_arithmetic, nodes))):
        return operators.eager(is_and, first, rest())
    sides = (rest, lambda: first) if is_and else (lambda: first, rest)
    return choose(frame, truth(first), *sides)


def _is_arithmetic(node: ast.expr) -> bool:
    """Whether `node` only computes with variables and sizes, so that it needs no branch."""
    indexed = (part.value for part in ast.walk(node) if isinstance(part, ast.Subscript))
    return not flow.has_effects(node) and all(getattr(p, "attr", None) == "shape" for p in indexed)


def _indices(key: object) -> int:
    is_plain = isinstance(key, tuple) and not any(entry is None or entry is ... for entry in key)
    return len(key) if is_plain else 0  # type: ignore[arg-type]


def _items(nodes: Sequence[ast.expr], frame: Frame, *, load: bool = True) -> list[Any]:
    items: list[Any] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            items += iterate(evaluate(node.value, frame), frame)
        else:
            items.append(evaluate(node, frame, load=load))
    return items


def _unpacked(targets: Sequence[ast.expr], items: list[Any]) -> Iterator[tuple[ast.expr, Any]]:
    targets, count = list(targets), len(items)
    for index, target in enumerate(targets):
        if isinstance(target, ast.Starred) and count >= len(targets) - 1:
            stop = index + count - len(targets) + 1
            targets[index], items[index:stop] = target.value, [items[index:stop]]
    if len(items) != len(targets):
        raise Error(f"cannot unpack {count} values into {len(targets)} targets")
    return zip(targets, map(operators.loaded, items), strict=True)


def _expect_constant(what: str, value: Any) -> Any:
    if holds_runtime(value):
        raise Error(f"{what} must be known at compile time")
    return value


def _simplified(value: Any, frame: Frame) -> Any:
    """`value`, with a size for each captured symbol, and a number where the builder knows it."""
    if isinstance(value, Value) and value.is_weak and value.number is not None:
        return value.number
    if is_array(value):
        raise Error("a kernel cannot capture an array", remedy="pass it as an argument")
    if isinstance(value, Symbol):
        return frame.evaluation.conventions.size(value)
    if type(value) in (tuple, list) and any(isinstance(item, Symbol) for item in value):
        return type(value)(_simplified(item, frame) for item in value)
    return value
