"""`tile-find-runs`: indices that walk neighbouring elements become a scalar and a position."""

from tilewright.analysis.masks import conjuncts
from tilewright.analysis.symbols import Position, Varying
from tilewright.core import symbolic
from tilewright.core.mlir import arith, func, ir
from tilewright.core.symbolic import Application, Size, Variable
from tilewright.ir import rewriting, tile
from tilewright.ir.constants import constant_value
from tilewright.ir.types import shape_of
from tilewright.passes.base import Pass, expect_masked
from tilewright.passes.runs.lines import Lines
from tilewright.passes.runs.repeats import load_once


class FindRuns(Pass, name="tile-find-runs"):
    """Compute and load once for each tile what its indices have in common.

    In a tile of 64, `table[n // 64] * 64 + n % 64` is one lookup and a run of rows, which TMA can
    copy. An assertion about a run tests its ends, and one that is sure to hold goes. Beside a dot,
    `w[k // 2]` loads each row once.
    """

    def _has_work(self, module: ir.Operation) -> bool:
        kinds = tile.LoadOp, tile.StoreOp, tile.AtomicOp
        return any(op.indices for kind in kinds for op in ir.get_ops_of_type(module, kind))

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        expect_masked(kernel, "tile-find-runs would lose track of out-of-bounds elements")
        lines, obsolete = Lines(kernel), []
        for grid in rewriting.walk(kernel, tile.GridOp):
            has_dots = bool(rewriting.walk(grid, tile.DotOp))
            # Users first, so that each sees the lookups behind it as they are written.
            for op in reversed(rewriting.walk(grid, tile.AccessOp | tile.AssertOp)):
                if isinstance(op, tile.AssertOp):
                    op.operands[0] = _at_the_ends(op, lines) or op.condition
                    obsolete += [op] * bool(constant_value(op.condition))
                elif op.indices and shape_of(op.tile.type):
                    _simplify_access(op, lines)
                    if has_dots and isinstance(op, tile.LoadOp):
                        load_once(op, lines)
        rewriting.erase(obsolete)
        rewriting.remove_dead_code(kernel)


def _whole(value: ir.Value) -> Varying:
    return Varying(value, tuple(range(len(shape_of(value.type)))))


def _simplify_access(op: tile.AccessOp, lines: Lines) -> None:
    emit, operands = lines.emitter(op, shape_of(op.tile.type)), list(op.operands)
    given = frozenset() if op.mask is None else lines.margins(_whole(op.mask))
    first = 1 if isinstance(op, tile.LoadOp) else 2
    for position, index in enumerate(op.indices, first):
        line = lines.of(_whole(index), given)
        if line is not None and line != lines.symbols.size(index):
            op.operands[position] = emit.spread(emit.size(line))
    if op.mask is not None and operands != list(op.operands):
        tests = []
        for test in conjuncts(_whole(op.mask)):
            scalar = lines.scalar(test, given - {lines.margin(test)})
            tests.append(emit.compact(test.value, test.axes) if scalar is None else Varying(scalar))
        op.operands[first + len(op.indices)] = emit.spread(emit.all(tests))


def _limited_position(margin: Size, lines: Lines) -> str | None:
    """The name of the position, if `margin` is a scalar less that."""
    match symbolic.terms(lines.symbols.split(margin)[1]):
        case (((Variable(name),), -1),) if isinstance(lines.symbols.meanings[name], Position):
            return name
    return None


def _at_the_ends(op: tile.AssertOp, lines: Lines) -> ir.Value | None:
    """A scalar that says whether the condition holds in every element."""
    condition, kept = op.condition, []
    if isinstance(select := condition.owner, arith.SelectOp) and constant_value(select.false_value):
        condition, kept = select.true_value, conjuncts(_whole(select.condition))
    margins = (margin for margin in map(lines.margin, kept) if margin is not None)
    given = frozenset(margin for margin in margins if _limited_position(margin, lines))
    emit, lasts = lines.emitter(op), dict[str, Size]()
    has_data = [lines.scalar(test, given) for test in kept]
    for margin in sorted(given, key=str):
        name, last = str(_limited_position(margin, lines)), lines.symbols.split(margin)[0]
        lasts[name] = symbolic.minimum(last, lasts.get(name, last))
        has_data.append(lines.is_natural(last, op))
    holds = []
    for test in conjuncts(_whole(condition)):
        room = lines.margin(test, given)
        if room is not None and (least := _least(room, lasts, lines)) is not None:
            is_sure = any(lines.symbols.proves(known, room) for known in (0, *given))
            holds += [] if is_sure else [lines.is_natural(least, op)]
        else:
            holds.append(lines.scalar(test, given))
    if any(test is None for test in (*holds, *has_data)):
        return None
    every = emit.all(Varying(test) for test in holds if not constant_value(test))
    excuses = [emit.negate(Varying(test)) for test in has_data if not constant_value(test)]
    return (every if constant_value(every.value) else emit.any([every, *excuses])).value


def _least(margin: Size, lasts: dict[str, Size], lines: Lines) -> "Size | None":
    """Its value at the end where it is least, if it only rises or falls along one axis."""
    match symbolic.terms(lines.symbols.split(margin)[1]):
        case (((), 0),):
            return margin
        case (((atom,), factor),):
            while isinstance(atom, Application) and atom.function == "div":
                match symbolic.terms(lines.symbols.split(atom.lhs)[1]):
                    case (((inner,), slope),) if isinstance(atom.rhs, int):
                        atom, factor = inner, factor * slope
                    case _:
                        return None
            if isinstance(atom, Variable):
                last = symbolic.minimum(atom.high, lasts.get(atom.name, atom.high))
                return symbolic.substitute(margin, {atom.name: last if factor < 0 else 0})
    return None
