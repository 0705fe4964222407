"""Whole-axis kernels on jagged arrays. To each program, its row is a dense batch of one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

from tilewright import builder as build
from tilewright.builder import View, jagged_axes
from tilewright.builder.jagged_axes import Row, Rows
from tilewright.core import symbolic
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.core.mlir import ir
from tilewright.core.sources import Argument, ArraySpec, Binding, JaggedSpec
from tilewright.core.symbolic import Size
from tilewright.frontend.notation.batching import walk
from tilewright.frontend.notation.dense import DenseSource
from tilewright.frontend.notation.operands import Operand
from tilewright.frontend.notation.plans import Plan, Round
from tilewright.frontend.notation.program import Program, left_out
from tilewright.frontend.notation.solving import expand, size_of
from tilewright.frontend.notation.syntax import Axis, Expression, Term, axes_of
from tilewright.ir import tile
from tilewright.ir.declare import create
from tilewright.ir.types import element_of, integer, shape_of, with_shape

PLANNED_LENGTH = 1024
"""Stands for a jagged size while a call is planned. No trace depends on it."""


class Cut(NamedTuple):
    """How one jagged operand is cut into rows."""

    axis: str
    dim: int
    owner: str
    """The first operand that has these very offsets. The kernel takes them only once."""
    indices: jagged_axes.Indices
    is_new: bool = False
    """Whether the kernel allocates it."""


class Form(NamedTuple):
    """What the trace of a jagged call depends on, besides its plan."""

    batch: str
    cuts: tuple[tuple[str, Cut], ...]
    """By operand. A result that the kernel allocates has the rows of the first with its axis."""


def bind(source: DenseSource, args: Sequence[Argument], kwargs: Mapping[str, Argument]) -> Binding:
    expression, call = source.expression, source.parameters.match(args, kwargs)
    passed = source.operands_of(call)
    shapes = {
        position: (f"'{name}'", _planned(argument.value).shape)
        for position, (name, argument) in enumerate(passed.items())
        if argument and isinstance(argument.value, ArraySpec | JaggedSpec)
    }
    present, sizes = source.present(call)
    terms = dict(zip(passed, expand(present, shapes, sizes, merge=source.merges_axes), strict=True))
    jagged = {name: a for name, a in passed.items() if a and isinstance(a.value, JaggedSpec)}
    if not jagged:
        raise Error("only an array that has axes in the expression can be jagged")
    form = _form(expression, terms, {name: argument.value for name, argument in jagged.items()})
    form = _with_results(expression, form, terms, passed, list(passed)[len(call.inputs) :])
    names = {cut.axis for _, cut in form.cuts}
    for axis in (a for term in terms.values() for a in axes_of(term) if a.name in names):
        if axis.written in sizes or axis.written in source.parameters.constants:
            raise expression.error(f"axis {axis.written} is jagged, so it has no one size", axis)

    stand_ins = {a: _stand_in(a, terms[name], names) for name, a in passed.items() if a}
    plan = source.plan(
        [stand_ins.get(argument, argument) for argument in args],
        {name: stand_ins.get(argument, argument) for name, argument in kwargs.items()},
    )
    plan = _by_rows(expression, plan, form.batch, names)
    traced = source.traced(plan, _jagged_program(source.program), form)

    arguments = dict(plan.arguments) | {name: a for name, a in passed.items() if a}
    results: list[Any] = []
    for name, argument in jagged.items():
        parts = (f"{name}.offsets", f"{name}.lengths")
        arguments |= zip(parts, argument.value.index_arguments, strict=False)
    for output in plan.outputs:
        cut = dict(form.cuts).get(output.name)
        results.append(cut and (jagged.get(output.name, jagged[cut.owner]).slot, cut.dim))
        if cut and output.name not in arguments:
            sizes = {**plan.sizes, cut.axis: jagged[cut.owner].value.total}
            shape = tuple(size_of(node, sizes) for node in output.term[1:])
            arguments[output.name] = Argument(ArraySpec(shape, traced.dtypes[output.name]))
    binding = source.binding(replace(plan, arguments=arguments), traced)
    return replace(binding, jagged_results=results)


def _planned(value: ArraySpec | JaggedSpec) -> ArraySpec:
    return value.dense(PLANNED_LENGTH) if isinstance(value, JaggedSpec) else value


def _stand_in(argument: Argument, term: Term, names: set[str]) -> Argument:
    """A dense array is cut or padded to each row, so its own length does not count."""
    if not isinstance(argument.value, ArraySpec | JaggedSpec):
        return argument
    spec = _planned(argument.value)
    pairs = zip(term, spec.shape, strict=True)
    shape = tuple(PLANNED_LENGTH if _name(node) in names else size for node, size in pairs)
    return Argument(replace(spec, shape=shape), argument.slot)


def _name(node: object) -> str | None:
    return node.name if isinstance(node, Axis) and node.value is None else None


def _form(
    expression: Expression, terms: Mapping[str, Term], jagged: Mapping[str, JaggedSpec]
) -> Form:
    batch, cuts = terms[next(iter(jagged))][0], {}
    owners: dict[Any, str] = {}
    for name, spec in jagged.items():
        first, own = terms[name][0], terms[name][spec.dim]
        for node, role in ((first, "batch"), (own, "jagged axis")):
            if _name(node) is None:
                raise expression.error(f"the {role} of '{name}' must be one named axis", node)
        if _name(first) != _name(batch):
            raise expression.error("jagged arrays must share their batch axis", batch, first)
        cuts[name] = Cut(
            str(_name(own)), spec.dim, owners.setdefault(spec.rows, name), spec.indices
        )
    assert isinstance(batch, Axis)
    if batch.is_bracketed:
        remedy = "to combine all rows, use the values"
        raise expression.error(
            "the batch of a jagged array cannot be in brackets", batch, remedy=remedy
        )
    special = {batch.name, *(cut.axis for cut in cuts.values())}
    for name, term in terms.items():
        for axis in (axis for axis in axes_of(term) if axis.name in special):
            if axis not in term or [a.name for a in axes_of(term)].count(axis.name) > 1:
                message = (
                    f"axis {axis.written} must be an axis of '{name}' by itself, and only once"
                )
                raise expression.error(f"{message}, as it belongs to a jagged array", axis)
            if name in cuts and axis.name not in (batch.name, cuts[name].axis):
                raise expression.error(f"'{name}' cannot have a second jagged axis", axis)
    return Form(batch.name, tuple(cuts.items()))


def _with_results(
    expression: Expression,
    form: Form,
    terms: Mapping[str, Term],
    passed: Mapping[str, Argument | None],
    outputs: Sequence[str],
) -> Form:
    cuts, leaders = dict(form.cuts), {cut.axis: cut for _, cut in reversed(form.cuts)}
    for name in (name for name in outputs if name not in cuts):
        names = [*map(_name, terms[name])]
        found = [(dim, axis) for dim, axis in enumerate(names) if axis in leaders]
        marked = [terms[name][dim] for dim, _ in found]
        if form.batch not in names[: 1 if found else None]:
            place = "first" if found else "too"
            message = f"the result needs the batch of the jagged arrays {place}"
            raise expression.error(message, *terms[name])
        if len(found) > 1:
            raise expression.error("a result can have only one jagged axis", *marked)
        if found and passed[name]:
            message = f"'{name}' has a jagged axis, so it must be jagged"
            raise expression.error(message, *marked, remedy="pad it with jagged.to_padded")
        for dim, axis in found:
            cuts[name] = leaders[str(axis)]._replace(dim=dim, is_new=True)
    return form._replace(cuts=tuple(cuts.items()))


def _by_rows(expression: Expression, plan: Plan, batch: str, names: set[str]) -> Plan:
    """The batch and the jagged axes get their sizes from the offsets, and join no other axis."""
    for axis in (axis for operand in plan.inputs for axis in axes_of(operand.term)):
        if axis.name in names and (found := dict(plan.sources).get(axis.name)) and found.static:
            raise left_out(expression, axis)

    def separated(round: Round) -> Round:
        groups = (group for run in round.runs for group in groupby(run, special.get))
        runs = [(batch,), *(tuple(run) for key, run in groups if key != batch)]
        rows = next((run[0] for run in runs if run[0] in names), round.rows)
        return replace(round, runs=tuple(runs), rows=None if rows == batch else rows, multiple=1)

    special = {name: name for name in (batch, *names)}
    sources = tuple(pair for pair in plan.sources if pair[0] not in special)
    return replace(plan, sources=sources, rounds=tuple(map(separated, plan.rounds)))


@cache
def _jagged_program(program: type[Program]) -> type[Program]:
    return JaggedProgram if program is Program else type("Jagged", (JaggedProgram, program), {})


class JaggedProgram(Program):
    def __init__(
        self, expression: Expression, body: Any, place: Any, plan: Plan, form: Form
    ) -> None:
        super().__init__(expression, body, place, plan)
        self.batch, self.cuts = form.batch, dict(form.cuts)
        self.jagged_axes = {cut.axis for cut in self.cuts.values()}

    def declare(self) -> None:
        self.rows: dict[str, Rows] = {}
        for name in self.jagged_axes:  # Until a program gives it a value.
            jagged_axes.define_size(name, 0)
        for name, cut in self.cuts.items():
            if cut.owner == name:
                total = symbolic.variable(f"{name}.total")
                self.rows[name] = Rows.declare(
                    name, cut.indices, symbolic.variable(self.batch), total
                )
                parts = ("offsets", "lengths") if cut.indices[1] else ("offsets",)
                self.declared += [("operand", f"{name}.{part}") for part in parts]
        super().declare()
        for output in (output for output in self.plan.outputs if output.name in self.rows):
            self.declare_output(output, [])
        # The batch keeps its name and its size in the body, but a program has one element of it.
        tracer, one = build.current(), build.emit_size(1)
        tracer.emit("tile.axis", [], [one], on_host=True, label=self.batch)
        tracer.root.memo["axis", self.batch] = one
        self._one = jagged_axes.define_size(f"{self.batch}.lanes", 1)

    def run(self, round: Round) -> ir.Block:
        self._row = self.frame.fixed[self.batch]
        self.frame = self.frame._replace(fixed={**self.frame.fixed, self.batch: build.as_value(0)})
        self._places: dict[str, Row] = {
            name: rows.at(self._row) for name, rows in self.rows.items()
        }
        leaders: dict[str, str] = {}
        for name, (axis, _, owner, *_) in self.cuts.items():
            if axis not in leaders:
                leaders[axis] = owner
                self.rows[owner].name_length(axis, self._row, self._places[owner].length)
            elif leaders[axis] != owner:
                jagged_axes.expect_length(self._places[owner], self.sizes[axis], name)
        block = super().run(round)
        for op in list(walk(block.operations)):
            if isinstance(op, tile.IotaOp) and shape_of(op.tile.type) == (self.batch,):
                self._count_from_row(op)
        return block

    def array_of(self, operand: Operand) -> View:
        view, names = super().array_of(operand), [*map(_name, operand.term)]
        if cut := self.cuts.get(operand.name):
            view = self._places[cut.owner].of(view, cut.dim - 1, self.sizes[cut.axis]).unsqueeze(0)
        else:
            for axis in (axis for axis, name in enumerate(names) if name in self.jagged_axes):
                view = jagged_axes.resized(view, axis, self.sizes[str(names[axis])])
        if self.batch not in names:
            return view
        axis = names.index(self.batch)
        if not cut:
            view = view[(slice(None),) * axis + (self._row,)].unsqueeze(axis)
        view = view.expand([self._one if a == axis else -1 for a in range(view.ndim)])
        return jagged_axes.renamed(view, axis, self.sizes[self.batch])

    def _declare_operand(self, operand: Operand, dtype: DType) -> None:
        if operand.kind != "array":
            super()._declare_operand(operand, dtype)
            return
        self.declared.append(("operand", operand.name))
        cut, labels = self.cuts.get(operand.name), []
        for node in operand.term[bool(cut) :]:
            size = size_of(node, self.sizes)
            if _name(node) in self.jagged_axes:
                labels.append(self.rows[cut.owner].total if cut else None)
            else:
                labels.append(size if isinstance(node, Axis) or isinstance(size, int) else None)
        self.arrays[operand.name] = array = build.array(operand.name, labels, dtype)
        if cut and cut.is_new:
            self.rows[cut.owner].clear_gaps(array, cut.dim - 1)

    def _check_sizes(self, operand: Operand) -> None:
        """Of the axes that are not jagged."""
        if isinstance(array := self.arrays.get(operand.name), View):
            term = operand.term[operand.name in self.cuts :]
            for node, size in zip(term, array.shape, strict=True):
                if _name(node) not in self.jagged_axes:
                    wanted = size_of(node, self.sizes)
                    message = f"an axis of '{operand.name}' must have size {wanted}"
                    build.require(build.from_size(wanted) == size, message, at_launch=True)

    def _runs(self, round: Round, most: int) -> Sequence[Sequence[str]]:
        """The host cannot size a grid by a jagged axis, so that is always an axis of tiles."""
        runs = list(super()._runs(replace(round, runs=round.runs[1:]), most))
        for run in (run for run in round.runs if run[0] in self.jagged_axes and run not in runs):
            if not runs:
                message = "this body cannot run on a jagged axis that it does not see"
                remedy = "name that axis outside the ellipsis"
                raise self.expression.error(message, self.axes[run[0]], remedy=remedy)
            runs[0] = run
        return runs

    def _label_run(self, run: Sequence[str]) -> Size:
        return self.sizes[run[0]] if run[0] in self.jagged_axes else super()._label_run(run)

    def _count_from_row(self, op: tile.IotaOp) -> None:
        """Make `tl.index` of the batch give this program's row."""
        row, element = self._row.handle, element_of(op.tile.type)
        with ir.InsertionPoint.after(op), op.location:
            if element != integer(64):
                row = create("arith.trunci", [element], [row]).result
            rows = create(tile.BroadcastOp, [with_shape(element, [self.batch])], [row], axes=())
        op.tile.replace_all_uses_with(rows.result)
