"""The cotangents of arrays, from a kernel's last grid back to its first.

For a deterministic sum, a first run finds each element's largest term. The terms are then rounded
26 bits below it (52 for f64), which makes their sum in f64 exact in any order.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import reduce

from tilewright.analysis.symbols import Symbols
from tilewright.core import dtypes
from tilewright.core.mlir import arith, ir, scf
from tilewright.core.symbolic import Size
from tilewright.ir import building, derivatives, rewriting, tile
from tilewright.ir.attributes import get_attribute, to_attribute
from tilewright.ir.interface import has_output
from tilewright.ir.terms import Term
from tilewright.ir.types import integer, scalar_type, shape_of, tile_type
from tilewright.passes.differentiate import layouts
from tilewright.passes.differentiate.activity import Activity
from tilewright.passes.differentiate.factoring import placed
from tilewright.passes.differentiate.joint import Joint, load_like, mirrored, name_of, root_of
from tilewright.passes.differentiate.plans import Add, Copy, Step, Zero
from tilewright.passes.differentiate.products import Placed, Product, combine
from tilewright.passes.differentiate.sums import Sums

_GRID_BITS = 26
"""Half of an f64 holds a term, and half the carries of so many."""


class Gradients:
    """One that is reached once in each element is stored. Others are sums of 32 bits or more."""

    def __init__(
        self,
        joint: Joint,
        sums: Sums,
        active: Activity,
        wanted: Collection[ir.Value],
        is_repeatable: bool,
    ) -> None:
        self.joint, self.sums, self.active, self.wanted = joint, sums, active, wanted
        self.symbols, self._is_repeatable = Symbols(joint.kernel), is_repeatable
        self._wholes = {
            load.tile: whole
            for load in rewriting.walk(joint.kernel, tile.LoadOp)
            if load.tile in active and (whole := self._whole_view(load))
        }
        """For a load that picks one element of each row, the tile of all of them."""
        self.writes = defaultdict[ir.Value, list[tile.AccessOp]](list)
        loads = defaultdict[ir.Value, list[tile.AccessOp]](list)
        for op in rewriting.walk(joint.kernel, tile.AccessOp):
            if has_output(op) or (op.tile in active and op.tile not in self._wholes):
                (self.writes if has_output(op) else loads)[root_of(op.array)].append(op)
        self._covered: dict[ir.Value, Size] = {
            array: 0
            for array, ops in loads.items()
            if array not in self.writes and self._are_apart(ops)
        }
        """For each gradient that is stored, how many elements have been."""
        self._is_read = set(loads)
        outputs = [a for a in self.writes if a in active and a.arg_number < joint.count]
        self.seeds = {a: joint.like(a, "cotangent", a.type.dtype) for a in outputs}
        self.flags = {
            self.seeds[a]: joint.argument(f"{name_of(a)}.is_used", integer(1))
            for a in outputs
            if len(outputs) > 1
        }
        """Whether each output has a cotangent. One without must not turn a steep slope into NaN."""
        self.after: dict[ir.Value, ir.Value] = dict(self.seeds)
        """The cotangent of what each array holds after the current grid."""
        self._before: dict[ir.Value, ir.Value] = {}
        self._steps: list[Step] = []
        self._last_steps: list[Step] = []
        self.roots: list[ir.OpView] = []

    def is_final(self, write: tile.AccessOp) -> bool:
        """Whether the array still holds this tile after the call."""
        return isinstance(write, tile.StoreOp) and self._are_apart(
            self.writes[root_of(write.array)]
        )

    def erasures(self, grid: tile.GridOp) -> tuple[list[Step], list[ir.OpView]]:
        """Begin a grid. What it replaces has no part in the cotangent from before it."""
        self._before, self._steps, self._last_steps, self.roots = {}, [], [], []
        stores = []
        for array, writes in self.writes.items():
            own = [op for op in writes if grid in rewriting.ancestors(op)]
            if not own or array not in self.after:
                continue
            for op in own:
                if isinstance(op, tile.AtomicOp) and (kind := get_attribute(op, "kind")) != "add":
                    raise derivatives.no_derivative(op, f"an atomic {kind}")
            replacing = [op for op in own if isinstance(op, tile.StoreOp)]
            if replacing and not layouts.are_disjoint(self.symbols, own):
                raise derivatives.no_derivative(own[-1], "writing one array twice")
            for op in filter(_is_repeated, replacing):
                raise derivatives.no_derivative(op, "writing one place in each iteration")
            is_needed = array in self.wanted or array in self._is_read
            if replacing and (is_needed or not layouts.are_disjoint(self.symbols, writes)):
                for op in replacing:
                    with rewriting.before(op):
                        target = self._target(array)
                        zeros = building.filled(building.cast(op.tile, _element(target)), 0)
                        stores.append(tile.StoreOp(tile=zeros, **mirrored(op, target)))
        return self._steps, stores

    def finish_grid(self) -> list[Step]:
        """Give the steps that follow its kernels."""
        self.after |= self._before
        return self._last_steps

    def cotangent(self, write: tile.AccessOp) -> Product | None:
        if (array := self.after.get(root_of(write.array))) is None:
            return None
        found = Product.of(load_like(write, array))
        self.sums.linear.update(factor.value for factor in found.powers)
        if write.mask is not None:
            found = found.where(placed(write.mask), True)
        return found.where(Placed.whole(self.flags[array]), True) if array in self.flags else found

    def contribute(self, load: tile.LoadOp, cotangent: Product) -> tuple[ir.Value, Product] | None:
        if (whole := self._wholes.get(load.tile)) is not None:
            return whole, _one_hot(load, whole, cotangent)
        array, shape = root_of(load.array), shape_of(load.tile.type)
        if array not in self.active:
            return None
        target = self._target(array)
        if array in self._covered:
            self._covered[array] += layouts.reached_once(self.symbols, load) or 0
            value = self.sums.build(cotangent, shape, _element(target))
            self.roots.append(tile.StoreOp(tile=value, **mirrored(load, target)))
            return None
        if load.mask is not None:
            cotangent = cotangent.where(placed(load.mask), True)
        value = self.sums.build(cotangent.unmasked(), shape, _element(target))
        mask = _all(cotangent.masks, value)
        if self._is_repeatable:
            self._add_exactly(load, value, mask, target)
        else:
            self.roots.append(_atomic("add", value, load, target, mask))
        return None

    def _add_exactly(
        self, load: tile.LoadOp, value: ir.Value, mask: ir.Value | None, target: ir.Value
    ) -> None:
        """A first kernel finds each element's largest term. Terms are rounded to a grid below that.

        Their sums in f64 are then exact, and so the same in any order.
        """
        array, dtype, rest = (
            root_of(load.array),
            target.type.dtype,
            Term(value).to(ir.F64Type.get()),
        )
        bounds = self.joint.like(array, "bound", dtype)
        self._steps.append(Zero(bounds.arg_number))
        size = building.apply(tile.StopGradientOp.OPERATION_NAME, value)
        self.joint.tapes.append(
            _atomic("max", building.apply("math.absf", size), load, bounds, mask)
        )
        bound = Term(load_like(load, bounds)).to(rest)
        shift = (bound < 2.0 ** (1000 - _GRID_BITS)).where(bound * 2.0**_GRID_BITS, 0)
        for _ in range(dtype.bits // 32):
            part, total = (rest + shift) - shift, self.joint.like(array, "part", dtypes.float64)
            self._steps.append(Zero(total.arg_number))
            self.roots.append(_atomic("add", part.value, load, total, mask))
            self._last_steps.append(Add(total.arg_number, target.arg_number))
            rest, shift = (shift > 0).where(rest - part, 0), shift * 2.0**-_GRID_BITS

    def first_steps(self) -> list[Step]:
        """Those that must come before all grids."""
        stored = (array for array in self._covered if array in self.after)
        return [Zero(self.after[array].arg_number, self._covered[array]) for array in stored]

    def last_steps(self) -> tuple[list[Step], dict[int, int]]:
        """Round the sums. Give also where each gradient is then."""
        steps: list[Step] = []
        gradients = {}
        for array in (array for array in self.wanted if array in self.after):
            total = gradient = self.after[array]
            if total.type.dtype != array.type.dtype:
                gradient = self.joint.like(array, "gradient", array.type.dtype)
                steps.append(Copy(total.arg_number, gradient.arg_number))
            gradients[array.arg_number] = gradient.arg_number
        return steps, gradients

    def _target(self, array: ir.Value) -> ir.Value:
        """Where the cotangent of what `array` held before this grid goes."""
        if array not in self._before:
            earlier, dtype = self.after.get(array), array.type.dtype
            if earlier is not None and array not in self.writes:
                self._before[array] = earlier
            elif array in self._covered:
                self._before[array] = self.joint.like(array, "gradient", dtype)
            else:
                wide = dtype if dtype.bits >= 32 else dtypes.float32
                total = self._before[array] = self.joint.like(array, "sum", wide)
                number = total.arg_number
                self._steps.append(
                    Zero(number) if earlier is None else Copy(earlier.arg_number, number)
                )
        return self._before[array]

    def _are_apart(self, ops: list[tile.AccessOp]) -> bool:
        counts = [layouts.reached_once(self.symbols, op) for op in ops]
        return None not in counts and layouts.are_disjoint(self.symbols, ops)

    def _whole_view(self, load: tile.LoadOp) -> ir.Value | None:
        """A plain load of the view, if to fill its gradient costs no more than to clear it."""
        labels = load.array.type.levels[0]
        is_declared = all(isinstance(n, int) or n in self.joint.axes for n in labels)
        if not load.indices or load.mask is not None or not is_declared or 0 in labels:
            return None
        if (
            layouts.picks(load) is None
            or layouts.reached_once(self.symbols, load, load.array) is None
        ):
            return None
        for op in load.operation.block.operations:
            if op == load:
                break
            if isinstance(op, tile.LoadOp) and list(op.operands) == [load.array]:
                return op.tile
        with rewriting.before(load):
            whole = tile.LoadOp(tile_type(labels, _element(load.array)), load.array, []).tile
        self.active.values.add(whole)
        return whole


def _is_repeated(store: tile.AccessOp) -> bool:
    """Whether a loop around it has no say in where it writes."""
    place = rewriting.sources_of(filter(None, [store.array, *store.indices, store.mask]))
    loops = (op for op in rewriting.ancestors(store) if isinstance(op, scf.ForOp))
    return any(place.isdisjoint(loop.body.arguments) for loop in loops)


def _atomic(
    kind: str, value: ir.Value, like: tile.LoadOp, array: ir.Value, mask: ir.Value | None
) -> tile.AtomicOp:
    place = mirrored(like, array) | {"mask": mask}
    atomic = tile.AtomicOp(value.type, tile=value, kind=to_attribute(kind), **place)
    atomic.attributes["ordering"] = to_attribute("relaxed")
    return atomic


def _element(array: ir.Value) -> ir.Type:
    return scalar_type(array.type.dtype)


def _one_hot(load: tile.LoadOp, whole: ir.Value, cotangent: Product) -> Product:
    rows = layouts.picks(load)
    assert rows is not None
    cotangent = cotangent.moved(rows)
    for axis, index in enumerate(load.indices):
        if axis not in rows.values():
            positions = placed(Term(whole).positions(axis).value)
            is_picked = combine(lambda a, b: a == b, positions, placed(index).moved(rows))
            cotangent = cotangent.where(is_picked, True)
    return cotangent


def _all(masks: Mapping[Placed, bool], like: ir.Value) -> ir.Value | None:
    frame = dict(enumerate(shape_of(like.type)))
    tiles = [mask.spread(frame).value for mask in masks]
    pairs = zip(tiles, masks.values(), strict=True)
    kept = [mask if wanted else building.arithmetic("xori", mask, 1) for mask, wanted in pairs]
    return reduce(arith.andi, kept) if kept else None
