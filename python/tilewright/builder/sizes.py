"""Symbolic sizes: as users write them, as values, and as the axes of tiles."""

import numbers
from dataclasses import astuple
from functools import partial, reduce
from itertools import count

import tilewright.builder as build
from tilewright.builder.casts import cast
from tilewright.builder.tracing import current, in_graph
from tilewright.builder.values import Operand, Sizes, Value, as_value
from tilewright.core import dtypes, guards, symbolic
from tilewright.core.errors import Error
from tilewright.core.lengths import Length, plain
from tilewright.core.mlir import ir
from tilewright.core.symbolic import Application, Atom, Expr, Interval, Size, Variable
from tilewright.core.symbols import BlockSize, Parameter, Symbol, as_expression
from tilewright.ir.types import Extent, integer

MAX_CHOICES = 32


class SizeMismatch(Error):  # noqa: N818
    """Two sizes have to be equal, and may be, but are not known to be."""

    def __init__(self, message: str, lhs: Size, rhs: Size) -> None:
        super().__init__(message, remedy=f"if {lhs} and {rhs} are equal, give them one name")
        self.lhs, self.rhs = lhs, rhs


def are_of_a_graph(*sizes: Size) -> bool:
    """Whether the example of the graph that is being built has a value for each."""
    return in_graph() and all(guards.is_size(plain(size)) for size in sizes)


def mismatch(message: str, lhs: Size, rhs: Size) -> Error:
    if are_of_a_graph(lhs, rhs):
        guards.equal(plain(lhs), plain(rhs))  # If so, the graph is built again with one name.
    return Error(message) if isinstance(lhs - rhs, int) else SizeMismatch(message, lhs, rhs)


def as_size(value: object) -> Size:
    """The size that an integer, a symbol or an integer scalar stands for."""
    match value:
        case Symbol():
            return as_size(value.size)
        case Length():
            return plain(value)
        case Expr() if are_of_a_graph(value):
            return value
        case Expr():
            unknowns = [atom for atom in symbolic.atoms_in(value) if isinstance(atom, Variable)]
            for unknown in unknowns:
                _adopt(unknown)
            has_block_sizes = any(isinstance(unknown, BlockSize) for unknown in unknowns)
            return symbolic.evaluate(value, _adopt) if has_block_sizes else value
        case numbers.Integral() if not isinstance(value, bool):
            if not symbolic.INT64[0] <= (number := int(value)) <= symbolic.INT64[1]:
                raise Error("a size or an index must fit 64 bits")
            return number
        case Operand() if not (value := value.load()).sizes and value.dtype.is_integer:
            if value.number is not None:
                return as_size(value.number)
            return name_scalar(value) if value.symbolic is None else value.symbolic
    raise Error(f"expected an integer, not {value!r}")


def as_extent(value: object) -> Size:
    return extent_of(as_size(value))


def extent_of(size: Size) -> Size:
    """`size` as the axis of a tile has it: one expression for all that are known to equal it."""
    if isinstance(size, int):
        return size
    if are_of_a_graph(size):
        return guards.extent(plain(size))
    tracer = current()
    if size not in tracer.aliases and (table := _tabulate(size)):
        first = tracer.root.memo.setdefault(table, size)
        if first != size:
            build.equate(first, size, f"the block sizes must make {first} and {size} equal")
    while size in tracer.aliases:
        size = tracer.aliases[size]
    return size


def _tabulate(size: Size) -> tuple[object, ...] | None:
    """All the values of a size that follows from one block size, as the halves of a tile do."""
    name, *others = symbolic.variables(size)
    if others or (choices := current().choices.get(name)) is None or len(choices) > MAX_CHOICES:
        return None
    return name, *(symbolic.substitute(size, {name: choice}) for choice in choices)


def as_shape(shape: object) -> Sizes:
    return tuple(map(as_extent, shape if isinstance(shape, tuple | list) else (shape,)))


def from_size(size: Size) -> int | Value:
    return size if isinstance(size, int) else Value(dtypes.int64, is_weak=True, symbolic=size)


def name_scalar(value: Value, bounds: Interval = symbolic.INT64) -> Size:
    """A variable for an integer scalar that is not symbolic."""
    tracer = current()
    if (key := (value.dtype, value.handle)) not in tracer.scope.memo:
        known = (scope.memo[key] for scope in tracer.scopes if key in scope.memo)
        name = tracer.scope.memo[key] = next(known, f"%{len(tracer.variables)}")
        tracer.variables[name] = lambda: cast(value, dtypes.int64).handle
    return symbolic.variable(tracer.scope.memo[key], *bounds)


def emit_size(size: Size) -> ir.Value:
    """An i64 that holds `size`. The host computes it, if it follows from the shapes alone."""
    tracer = current()
    if isinstance(size, int):
        return tracer.constant(integer(64), size)

    def make() -> ir.Value:
        if are_of_a_graph(size):
            return tracer.emit("tile.extent", [integer(64)], on_host=True, size=size).result
        match size.terms:
            case (((atom,), 1),):
                value = _emit_atom(atom)
            case _:
                value = reduce(partial(_arith, "addi"), map(_emit_term, size.terms))
        if symbolic.variables(size) <= tracer.shape_variables:
            tracer.hoist(value)
        return value

    return tracer.once(size, make)


def declare_axis(size: Size) -> Extent:
    """How a tile's type spells `size`."""
    if isinstance(size, int):
        return size
    tracer, label = current(), str(size)

    def make() -> ir.Value:
        value = emit_size(size)
        tracer.emit("tile.axis", [], [value], on_host=tracer.hoist(value), label=label)
        if label in tracer.jagged_axes:
            tracer.jagged_axes[label]()
        return value

    tracer.once(("axis", label), make)
    return label


def _adopt(variable: Variable) -> Size:
    """Check that a user's variable has a value here. A block size gets one now."""
    tracer = current()
    if guards.is_named(variable):
        return as_expression(variable)
    if isinstance(variable, BlockSize) and variable.name not in tracer.block_sizes:
        tracer.block_sizes[variable.name] = _declare_block_size(variable)
    if isinstance(variable, BlockSize):
        return tracer.block_sizes[variable.name]
    if variable.name not in tracer.variables:
        raise Error(
            f"nothing gives the size '{variable.name}' a value",
            remedy="name an array's axis or an integer argument after it",
        )
    if isinstance(variable, Parameter):
        _check_bounds(variable)
    return as_expression(variable)


def _check_bounds(variable: Parameter) -> None:
    """Arithmetic on a symbol relies on its bounds, so the host checks them."""
    tracer, (name, low, high, _, power_of_two) = current(), astuple(variable)
    if (key := (name, low, high, power_of_two)) in tracer.root.memo:
        return
    tracer.root.memo[key] = True
    known = (0, symbolic.MAX_SIZE) if name in tracer.shape_variables else symbolic.INT64
    value = as_value(symbolic.variable(name, *known))
    build.require(value >= low, f"{name} must be at least {low}", at_launch=True)
    build.require(value <= high, f"{name} must be at most {high}", at_launch=True)
    if power_of_two:
        is_power = (value > 0) & (value & value - 1 == 0)
        build.require(is_power, f"{name} must be a power of two", at_launch=True)


def _declare_block_size(variable: BlockSize) -> Size:
    tracer, name = current(), variable.name
    if variable.anonymous:
        name = next(name for n in count() if (name := f"block{n}") not in tracer.variables)
    elif name in tracer.variables:
        raise Error(f"'{name}' names both a block size and another size")
    op = tracer.emit(
        "tile.block_size",
        [integer(64)],
        on_host=True,
        label=name,
        low=variable.low,
        high=variable.high,
        power_of_two=None if variable.power_of_two else False,
    )
    tracer.variables[name], tracer.choices[name] = lambda: op.result, op.choices
    tracer.shape_variables.add(name)
    return as_expression(Variable(name, variable.low, variable.high))


def _arith(name: str, lhs: ir.Value, rhs: ir.Value) -> ir.Value:
    return current().emit(f"arith.{name}", [integer(64)], [lhs, rhs]).result


def _emit_term(term: symbolic.Term) -> ir.Value:
    atoms, factor = term
    factors = [symbolic.from_terms([((atom,), 1)]) for atom in atoms]
    factors += [factor] if factor != 1 or not atoms else []
    return reduce(partial(_arith, "muli"), map(emit_size, factors))


def _emit_atom(atom: Atom) -> ir.Value:
    if not isinstance(atom, Application):
        as_size(as_expression(atom))
        return current().variables[atom.name]()
    lhs = emit_size(atom.lhs)
    if atom.function in ("min", "max"):
        return _arith(f"{atom.function}si", lhs, emit_size(atom.rhs))
    divisor = emit_size(symbolic.maximum(atom.rhs, 1))
    if atom.function == "div":
        return _arith("floordivsi", lhs, divisor)
    if symbolic.is_at_most(0, atom.lhs):
        return _arith("remsi", lhs, divisor)
    return _arith("subi", lhs, _arith("muli", _arith("floordivsi", lhs, divisor), divisor))
