"""A kernel of its own for some writes of the joint function, with only what they need."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tilewright.analysis.axes import labels_of
from tilewright.analysis.separation import unmoved
from tilewright.core.mlir import arith, func, ir, scf
from tilewright.ir import building, rewriting, tile
from tilewright.ir.attributes import to_attribute
from tilewright.ir.declare import create
from tilewright.ir.interface import Effect, Kind, effects, extents
from tilewright.ir.printing import print_ir
from tilewright.ir.types import integer, shape_of
from tilewright.passes.differentiate.joint import Joint
from tilewright.passes.differentiate.plans import Launch


@dataclass
class Slice:
    values: dict[ir.Value, None] = field(default_factory=dict)
    """Those that are computed, in a repeatable order."""
    cuts: list[ir.Value] = field(default_factory=list)
    """Those that are taken as given."""
    declarations: list[ir.OpView] = field(default_factory=list)

    @property
    def ops(self) -> list[ir.OpView]:
        return [value.owner for value in self.values if not isinstance(value.owner, ir.Block)]

    @property
    def combined(self) -> set[str]:
        return {label for op in self.ops for label in combined_by(op)}


def combined_by(op: ir.OpView) -> list[str]:
    """The whole axes that `op` keeps from being parallel."""
    kinds = Kind.REDUCED, Kind.SCANNED, Kind.INDIVISIBLE
    inner = [] if isinstance(op, scf.ForOp) else rewriting.walk(op)
    return [n for own in (op, *inner) for n in extents(own, *kinds) if isinstance(n, str)]


class Slicer:
    def __init__(self, joint: Joint) -> None:
        self.joint = joint
        self._declarations = defaultdict[str, list[ir.OpView]](list)
        for op in rewriting.walk(joint.kernel, tile.AxisOp | tile.RaggedOp):
            self._declarations[op.label.value].append(op)

    def slice(
        self,
        roots: Sequence[ir.OpView | ir.Value],
        is_cut: Callable[[ir.Value], object],
        aliases: Mapping[ir.Value, ir.Value] | None = None,
    ) -> Slice:
        found, seen = Slice(), set[ir.Value]()
        pending = [x for root in roots for x in self._needs_of_root(root, found)]
        while pending:
            value = pending.pop()
            if value in seen:
                continue
            seen.add(value)
            if aliases and value in aliases:
                pending.append(aliases[value])
            elif is_cut(value):
                found.cuts.append(value)
            else:
                found.values[value] = None
                pending += self._needs(value, found)
        return found

    def _needs_of_root(self, root: ir.OpView | ir.Value, found: Slice) -> list[ir.Value]:
        if isinstance(root, ir.Value):
            return [root]
        around = [x for op in rewriting.ancestors(root) for x in _bounds(op)]
        return [*rewriting.inputs_of(root), *around, *self._declare(root, found)]

    def _needs(self, value: ir.Value, found: Slice) -> list[ir.Value]:
        is_argument = isinstance(value.owner, ir.Block)
        op = value.owner.owner if is_argument else value.owner
        if isinstance(op, scf.ForOp):
            tied = [] if value == op.induction_variable else rewriting.ties(value)[1:]
            return [*_bounds(op), *tied]
        if is_argument or (isinstance(op, tile.SizeOp) and tile.is_array(op.view)):
            return []
        return [*rewriting.inputs_of(op), *self._declare(op, found)]

    def _declare(self, op: ir.OpView, found: Slice) -> list[ir.Value]:
        labels, needs = labels_of([*op.results, *rewriting.values_in(op)]), []
        for declaration in (own for label in labels for own in self._declarations[label]):
            is_seen = declaration.operation.block in rewriting.blocks_around(op)
            if is_seen and declaration not in found.declarations:
                found.declarations.append(declaration)
                needs += declaration.operands
        return needs

    def extract(
        self,
        name: str,
        roots: Sequence[ir.OpView],
        aliases: Mapping[ir.Value, ir.Value],
        *,
        is_forward: bool = False,
        window: tuple[str, ir.Value] | None = None,
    ) -> Launch:
        """With a `window`, an axis is only a run of itself, which starts at that argument."""
        found = self.slice([*roots, *(window[1:] if window else ())], lambda _: False, aliases)
        arguments = [
            x
            for x in self.joint.kernel.arguments
            if x in found.values or (is_forward and x.arg_number < self.joint.count)
        ]
        module = ir.Module.create(self.joint.kernel.location)
        with ir.InsertionPoint(module.body), self.joint.kernel.location:
            kernel = func.FuncOp(name, ([], []))
            with ir.InsertionPoint(kernel.body.blocks.append()):
                copier = _Copier(self.joint, found, aliases, [*roots, *found.declarations], window)
                copier.keeps_effects = is_forward
                for argument in arguments:
                    copier.pass_in(argument)
                copier.copy(self.joint.kernel.entry_block.operations)
                func.ReturnOp([])
        types = list(kernel.entry_block.arguments.types)
        kernel.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(types, []))
        passed = [tile.argument_attributes(argument) for argument in copier.passed]
        kept = [{k: v for k, v in own.items() if is_forward or k != tile.GAPS} for own in passed]
        kernel.attributes["arg_attrs"] = to_attribute(kept)
        rewriting.remove_dead_code(kernel)
        module.operation.verify()
        return Launch(print_ir(module), tuple(argument.arg_number for argument in copier.passed))


def _bounds(op: ir.OpView) -> list[ir.Value]:
    return list(op.operands)[:3] if isinstance(op, scf.ForOp) else list(op.operands)


def decided(kernel: func.FuncOp, flags: Mapping[ir.Value, bool]) -> dict[ir.Value, ir.Value]:
    """Aliases for some arguments that are known to be true or false, and for their selects."""
    with ir.InsertionPoint.at_block_begin(kernel.entry_block):
        aliases = {flag: building.filled(flag, value) for flag, value in flags.items()}
    for op in rewriting.walk(kernel, arith.SelectOp):
        if (flag := unmoved(op.condition)) in flags:
            aliases[op.result] = op.operands[1 if flags[flag] else 2]
    return aliases


class _Copier:
    def __init__(
        self,
        joint: Joint,
        found: Slice,
        aliases: Mapping[ir.Value, ir.Value],
        roots: Collection[ir.OpView],
        window: tuple[str, ir.Value] | None,
    ) -> None:
        self.joint, self.live, self.aliases, self.window = joint, found.values, aliases, window
        self.roots = {*roots, *(outer for op in roots for outer in rewriting.ancestors(op))}
        self.copies: dict[ir.Value, ir.Value] = {}
        self.passed: list[ir.Value] = []
        self.keeps_effects = False
        self._entry = ir.InsertionPoint.current.block

    def pass_in(self, argument: ir.Value) -> ir.Value:
        if argument not in self.copies:
            self.passed.append(argument)
            self.copies[argument] = self._entry.add_argument(argument.type, argument.location)
        return self.copies[argument]

    def get(self, value: ir.Value) -> ir.Value:
        while value in self.aliases:
            value = self.aliases[value]
        return self.copies[value]

    def copy(self, ops: Iterable[ir.OpView]) -> None:
        for op in list(ops):
            if op in self.roots or any(result in self.live for result in op.results):
                with op.location:
                    self._copy(op)

    def _copy(self, op: ir.OpView) -> None:
        label, start = self.window or ("", None)
        match op:
            case tile.GridOp():
                grid = tile.GridOp.over([*map(self.get, op.operands)])
                self.copies.update(zip(op.program.arguments, grid.program.arguments, strict=True))
                with ir.InsertionPoint(grid.program):
                    self.copy(op.program.operations)
            case scf.ForOp():
                self._copy_loop(op)
            case tile.SizeOp() if tile.is_array(op.view):
                extent = op.view.type.levels[0][op.axis.value]
                is_cut = label and extent == str(self.joint.axes[label].size)
                self.copies[op.size] = self._passed_size(op) if is_cut else self._size(op, extent)
            case tile.AxisOp() if op.label.value == label:
                size = self._size(op, str(self.joint.axes[label].size))
                building.clone(op, {0: size})
            case _:
                self._clone(op)
                if isinstance(op, tile.IotaOp) and shape_of(op.tile.type) == (label,):
                    iota, offset = self.copies[op.tile], self.get(start)
                    if (element := iota.type.element_type) != integer(64):
                        offset = rewriting.emit("arith.trunci", element, offset)
                    self.copies[op.tile] = building.arithmetic("addi", iota, offset)

    def _size(self, op: ir.OpView, extent: int | str) -> ir.Value:
        """From any array that has it, so that none is kept only for its shape."""
        if isinstance(extent, int):
            return building.filled(integer(64), extent)
        for array in (self.copies[x] for x in self.passed if isinstance(x.type, tile.ViewType)):
            if extent in (labels := array.type.levels[0]):
                return create(tile.SizeOp, [integer(64)], [array], axis=labels.index(extent)).result
        return self._passed_size(op)

    def _passed_size(self, op: ir.OpView) -> ir.Value:
        size = self.joint.shape(op.view)[op.axis.value]
        return building.arithmetic("maxsi", self.pass_in(self.joint.scalar(size)), 0)

    def _clone(self, op: ir.OpView) -> None:
        copy, own = op.operation.clone().opview, set(rewriting.values_in(op))
        for old, new in zip((op, *rewriting.walk(op)), (copy, *rewriting.walk(copy)), strict=True):
            for position, operand in enumerate(old.operands):
                if operand not in own:
                    new.operands[position] = self.get(operand)
        self.copies.update(zip(op.results, copy.results, strict=True))
        for inner in () if self.keeps_effects else reversed(rewriting.walk(copy)):
            is_effect = Effect.WRITE in effects(inner) and not isinstance(inner, tile.AxisOp)
            if (
                is_effect
                and not len(inner.regions)
                and not any(map(rewriting.is_used, inner.results))
            ):
                inner.erase()

    def _copy_loop(self, op: scf.ForOp) -> None:
        kept = [at for at, variable in enumerate(op.inner_iter_args) if variable in self.live]
        inits = [self.get(op.operands[3 + at]) for at in kept]
        loop = scf.ForOp(*map(self.get, _bounds(op)), inits)
        self.copies[op.induction_variable] = loop.induction_variable
        for new, at in enumerate(kept):
            self.copies[op.inner_iter_args[at]] = loop.inner_iter_args[new]
            self.copies[op.results[at]] = loop.results[new]
        with ir.InsertionPoint(loop.body):
            self.copy(op.body.operations)
            scf.YieldOp([self.get(rewriting.terminator(op.body).operands[at]) for at in kept])
