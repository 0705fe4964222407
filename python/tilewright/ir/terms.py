"""Values of the IR with Python's operators, in which derivatives and expansions are written."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tilewright.core.functions import FUNCTIONS
from tilewright.core.mlir import ir
from tilewright.ir import building, tile
from tilewright.ir.declare import create
from tilewright.ir.types import Extent, dtype_of, element_of, integer, shape_of, tile_type


def _operator(
    on_floats: str, on_integers: str | None = None, *, reflected: bool = False
) -> Callable[["Term", "Term | float"], "Term"]:
    def method(self: "Term", other: "Term | float") -> "Term":
        name = on_floats if self.is_float else on_integers or on_floats
        operands = [self.value, self.like(other).value][:: -1 if reflected else 1]
        return Term(building.apply(f"arith.{name}", *operands))

    return method


def _comparison(on_floats: str, on_integers: str) -> Callable[["Term", Any], Any]:
    def method(self: "Term", other: "Term | float") -> "Term":
        predicate = on_floats if self.is_float else on_integers
        return Term(building.compare(predicate, self.value, self.like(other).value))

    return method


class Term:
    """Each operation builds ops at the current insertion point. Only numbers broadcast.

    Every row of `FUNCTIONS` is a method, as in `x.exp()` and `x.pow(y)`.
    """

    def __init__(self, value: ir.Value) -> None:
        self.value = value
        self.shape: tuple[Extent, ...] = shape_of(value.type)

    @property
    def is_float(self) -> bool:
        return dtype_of(self.value.type).is_float

    __add__ = __radd__ = _operator("addf", "addi")
    __mul__ = __rmul__ = _operator("mulf", "muli")
    __sub__, __rsub__ = _operator("subf", "subi"), _operator("subf", "subi", reflected=True)
    __truediv__, __rtruediv__ = _operator("divf"), _operator("divf", reflected=True)
    __and__, __or__ = _operator("andi"), _operator("ori")
    __lt__, __le__ = _comparison("olt", "slt"), _comparison("ole", "sle")
    __gt__, __ge__ = _comparison("ogt", "sgt"), _comparison("oge", "sge")
    __eq__, __ne__ = _comparison("oeq", "eq"), _comparison("une", "ne")

    def __neg__(self) -> "Term":
        return Term(building.apply("arith.negf", self.value))

    def __bool__(self) -> bool:
        raise TypeError("a term has no value until the kernel runs")

    def __getattr__(self, name: str) -> Callable[..., "Term"]:
        if name not in FUNCTIONS:
            raise AttributeError(name)
        return partial(self._call, name)

    def like(self, other: "Term | float") -> "Term":
        """`other`, which gets the type of this term if it is a number."""
        return other if isinstance(other, Term) else Term(building.filled(self.value, other))

    def where(self, if_true: "Term | float", if_false: "Term | float") -> "Term":
        """Choose by this condition. At most one side is a number."""
        typed = next(side for side in (if_true, if_false) if isinstance(side, Term))
        sides = (typed.like(side).value for side in (if_true, if_false))
        return Term(building.select(self.value, *sides))

    def to(self, other: "Term | ir.Type") -> "Term":
        """A float or a bool, as a float with the element type of `other`."""
        element = element_of(other.value.type if isinstance(other, Term) else other)
        if (own := element_of(self.value.type)) == element:
            return self
        name = "uitofp" if not self.is_float else "extf" if own.width < element.width else "truncf"
        return self._op(f"arith.{name}", self.shape, element=element)

    def narrowed(self) -> "Term":
        """As it was before it was widened, but with 16 bits in place of 8."""
        op = self.value.owner
        if isinstance(op, ir.Block) or op.name != "arith.extf":
            return self
        narrow = Term(op.operands[0])
        return narrow if dtype_of(narrow.value.type).bits > 8 else narrow.to(ir.BF16Type.get())

    def is_data(self) -> "Term":
        """Whether each element is in bounds."""
        true: Term = (self == self) | (self != self)
        return true._op(tile.FillOp, self.shape, true.like(0))

    def positions(self, axis: int) -> "Term":
        iota = create(tile.IotaOp, [tile_type([self.shape[axis]], integer(64))]).result
        return Term(iota).broadcast(self.shape, [axis])

    def broadcast(self, shape: Sequence[Extent], axes: Sequence[int]) -> "Term":
        return Term(building.broadcast(self.value, shape, axes))

    def repeat(self, axis: int, extent: Extent) -> "Term":
        """Along a new axis."""
        shape = (*self.shape[:axis], extent, *self.shape[axis:])
        return self.broadcast(shape, [a for a in range(len(shape)) if a != axis])

    def transpose(self, order: Sequence[int]) -> "Term":
        return self._op(tile.TransposeOp, [self.shape[axis] for axis in order], order=order)

    def reshape(self, shape: Sequence[Extent]) -> "Term":
        return Term(building.reshape(self.value, shape))

    def reduce(self, combiner: str, axis: int) -> "Term":
        return Term(building.reduce(combiner, self.value, axis))

    def sum(self, *axes: int) -> "Term":
        """Of floats, in at least 32 bits."""
        total = self.to(ir.F32Type.get()) if dtype_of(self.value.type).bits < 32 else self
        for axis in sorted(axes, reverse=True):
            total = total.reduce("addf", axis)
        return total.to(self)

    def scan(self, combiner: str, axis: int, *, reverse: bool = False) -> "Term":
        return self._op(tile.ScanOp, self.shape, combiner=combiner, axis=axis, reverse=reverse)

    def run_sums(self, is_last: "Term", axis: int, *, reverse: bool = False) -> "Term":
        """A running sum that starts afresh after each element that `is_last`."""

        def join(left: list[Term], right: list[Term]) -> list[Term]:
            (total, is_cut, ends), (later, is_later_cut, last) = left, right
            is_apart = ends | is_later_cut
            return [is_apart.where(later, total + later), is_cut | is_apart, last]

        return scan_with([self, is_last.like(0), is_last], join, axis, reverse)[0]

    def scatter(self, indices: "Term", axis: int, extent: Extent) -> "Term":
        """Along `axis`, the sums of the elements that have each index below `extent`."""
        if element_of(indices.value.type) != integer(64):
            indices = indices._op("arith.extsi", indices.shape, element=integer(64))
        wanted = indices.repeat(axis, extent)
        is_hit: Term = wanted == wanted.positions(axis)
        return is_hit.where(self.repeat(axis, extent), 0).sum(axis + 1)

    def dot(self, other: "Term", **attributes: object) -> "Term":
        element = ir.Type.parse(tile.accumulator_dtype(dtype_of(self.value.type)).spelling)
        shape = (*self.shape[:-1], other.shape[-1])
        zero = Term(building.filled(tile_type(shape, element), 0))
        return self._op(tile.DotOp, shape, other, zero, element=element, **attributes)

    def _call(self, name: str, *others: "Term | float") -> "Term":
        operands = map(self.like, others)
        if (op := FUNCTIONS[name].op) is None:
            return self._op(tile.LibdeviceOp, self.shape, *operands, function=name)
        return self._op(op, self.shape, *operands)

    def _op(
        self, kind: object, shape: Sequence[Extent], /, *others: "Term", **named: Any
    ) -> "Term":
        result = tile_type(shape, named.pop("element", element_of(self.value.type)))
        operands = [self.value, *(other.value for other in others)]
        return Term(create(kind, [result], operands, **named).result)


def scan_with(
    inputs: Sequence[Term],
    join: Callable[[list[Term], list[Term]], list[Term]],
    axis: int,
    reverse: bool,
) -> list[Term]:
    values = values_of(list(inputs))
    op = create(tile.ScanWithOp, [x.type for x in values], values, axis=axis, reverse=reverse)
    block = op.body.blocks.append(*[element_of(x.type) for x in values] * 2)
    with ir.InsertionPoint(block):
        arguments = [*map(Term, block.arguments)]
        joined = join(arguments[: len(values)], arguments[len(values) :])
        create(tile.YieldOp, [], values_of(joined))
    return [*map(Term, op.results)]


def values_of(built: Any) -> list[Any]:
    """What a rule has built, as a list of the IR's values. It may hold `None`."""
    terms = built if isinstance(built, tuple | list) else [built]
    return [term.value if isinstance(term, Term) else term for term in terms]
