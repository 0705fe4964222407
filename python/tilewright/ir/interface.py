"""What every op declares, and how passes and analyses ask.

A `tile` op declares its rules as members of its class. Those of `arith`, `math`, `scf` and `func`
are rows in `ir/upstream.py`. An op that has declared nothing gets the most careful answers.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, Flag, auto
from functools import reduce
from itertools import count, islice
from operator import or_
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, Self, TypeAlias

from tilewright.core.mlir import ir
from tilewright.ir.types import Extent, shape_of


class Kind(Enum):
    """What an op does along one of its loops, and so whether the loop can be cut into tiles."""

    PARALLEL = auto()
    """Each position is computed alone."""
    REDUCED = auto()
    """All positions are combined, in any order. No result spans it."""
    SCANNED = auto()
    """Each position is combined with those on one side of it."""
    INDIVISIBLE = auto()
    """The op needs all of it at once."""


Loops: TypeAlias = tuple[int | None, ...]
"""The loop that each axis of a value follows, or `None` for an axis of size 1 that follows none.
A scalar and a view have no axes here."""


class Axes(NamedTuple):
    """An op as a nest of loops. Axes that follow one loop have one size.

    A dot is `Axes((PARALLEL, PARALLEL, REDUCED), ((0, 2), (2, 1), (0, 1)), ((0, 1),))`.
    """

    kinds: tuple[Kind, ...]
    operands: tuple[Loops, ...]
    results: tuple[Loops, ...]

    @classmethod
    def aligned(cls, op: ir.OpView, along: Mapping[int, Kind] | None = None) -> Self:
        """Axis `i` of every tile follows loop `i`, which is parallel unless it is in `along`."""
        ranks = [len(shape_of(value.type)) for value in op.operands]
        result_ranks = [len(shape_of(type)) for type in op.results.types]
        loops = range(max(ranks + result_ranks, default=0))
        kinds = tuple((along or {}).get(loop, Kind.PARALLEL) for loop in loops)
        kept = tuple(loop for loop in loops if kinds[loop] is not Kind.REDUCED)
        operands = tuple(tuple(loops[:rank]) for rank in ranks)
        return cls(kinds, operands, tuple(kept[:rank] for rank in result_ranks))

    @classmethod
    def unrelated(cls, op: ir.OpView, kind: Kind = Kind.INDIVISIBLE) -> Self:
        """Each axis of each tile follows a loop of its own."""
        loops = count()

        def maps(values: Iterable[ir.Value]) -> tuple[Loops, ...]:
            return tuple(tuple(islice(loops, len(shape_of(value.type)))) for value in values)

        operands, results = maps(op.operands), maps(op.results)
        return cls((kind,) * next(loops), operands, results)

    def places(self, operand: int = 0, result: int = 0) -> dict[int, int]:
        """The axis of a result that each axis of an operand becomes, if it becomes one."""
        target, loops = self.results[result], enumerate(self.operands[operand])
        return {axis: target.index(n) for axis, n in loops if n is not None and n in target}

    def along(self, kind: Kind, operand: int = 0) -> list[int]:
        """The axes of an operand that follow a loop of this kind."""
        loops = enumerate(self.operands[operand])
        return [axis for axis, n in loops if n is not None and self.kinds[n] is kind]


class Stream(NamedTuple):
    """How a loop, or several programs, get the results of an op from runs of the axis it combines.

    The op runs on each run, and `combiner` joins what it gives.
    """

    combiner: "str | ir.Region | None"
    """A key of `COMBINERS`, or a region of elementwise ops. With `None`, the op takes its results
    so far as its `inits`."""
    total: int | None = None
    """The operand that the op itself adds to its result, and so can take the total so far."""
    idle: Mapping[int, float] = MappingProxyType({})
    """By operand, a number that makes a run change nothing if the operand holds only that."""


class Effect(Flag):
    NONE = 0
    READ = auto()
    WRITE = auto()
    """It has to stay, and in its place: an output, a check, a barrier or a promise to passes."""
    OUTPUT = auto()
    """A write that may not be repeated either: it changes an array, or prints."""
    ALLOCATE = auto()
    ANY = READ | WRITE | OUTPUT


OutOfBounds: TypeAlias = Literal["spreads", "ignored", "own"]
"""What an op does with out-of-bounds elements: they follow its axes into its results, and count as
its `identity` along an axis that it reduces or scans; no result depends on them; or
`tile-mask-padding` and the interpreter each have a rule for the op."""

Compute: TypeAlias = Callable[..., Any]
"""From NumPy operands to a result, or a sequence of several. It holds no MLIR object. Integers are
held as signed. A parallel axis along which a tile does not vary may have size 1."""

SLOW = 4
"""The cost of what the GPU has no fast instruction for."""


@dataclass(frozen=True, slots=True)
class Rules:
    """The record of one kind of op. Each function takes the op first."""

    indexing: Callable[[Any], Axes] = Axes.unrelated
    effects: Callable[[Any], Effect] = lambda op: Effect.ANY
    out_of_bounds: OutOfBounds = "own"
    batched: Callable[[Any, int], Mapping[str, object] | None] = lambda op, count: None
    is_elementwise: bool = False
    """Whether each element of its results follows from the same element of its operands."""
    is_control_flow: bool = False
    """Whether it is a loop, a branch or the end of their bodies."""
    runs_on_host: bool = False
    """Whether a host program may have it, on integer scalars and views."""
    keeps_zero: bool = False
    """Whether a zero of its one operand stays zero."""
    cost: int = 0
    """Instructions for each element. The cost model counts dots and accesses in other units."""
    stream: Callable[[Any], Stream | None] | None = None
    """Without one, an axis that it reduces or scans has to fit one tile."""
    evaluate: Callable[[Any], Compute] | None = None
    """`None` if it needs more than its operands. Then the interpreter has a rule for it."""
    vjp: Callable[..., Any] | None = None
    """Builds the cotangent of each operand, or gives `None` for zero, from the result's cotangent,
    the result and the operands. All are `Term`s; several results come as lists."""
    expand: Callable[..., Any] | None = None
    """Builds the results from simpler ops, given the operands as `Term`s."""
    examples: Sequence[str] = ()
    """In MLIR's generic form from the operands on, with `f32[m, 4]` for a tile."""


def is_constant(op: ir.OpView, dy: object, y: object, *operands: object) -> list[None]:
    """The `vjp` of an op that gives integers, or is flat wherever it is smooth."""
    return [None] * len(operands)


RULES: dict[type, Rules] = {}
"""By the op's Python class, which is far cheaper to ask for than its name."""

UNDECLARED = Rules()


def rules(op: ir.OpView | ir.Block) -> Rules:
    return RULES.get(type(op), UNDECLARED)


def axes(op: ir.OpView) -> Axes:
    return rules(op).indexing(op)


def effects(op: ir.OpView) -> Effect:
    """With those of the ops inside it."""
    return rules(op).effects(op)


def has_output(op: ir.OpView) -> bool:
    """Whether `op` itself changes an array or prints."""
    return Effect.OUTPUT in effects(op) and not len(op.regions)


def runs_on_host(op: ir.OpView | ir.Block) -> bool:
    """Whether the host can run `op`, given its operands."""
    record = rules(op)
    if not (record.runs_on_host and record.is_elementwise):
        return record.runs_on_host
    return all(isinstance(value.type, ir.IntegerType) for value in (*op.operands, *op.results))


def inner_effects(op: ir.OpView) -> Effect:
    """The `effects` of an op that does only what its regions do."""
    inner = (inner for region in op.regions for block in region for inner in block)
    return reduce(or_, map(effects, inner), Effect.NONE)


def batched(op: ir.OpView, count: int) -> Mapping[str, object] | None:
    """The attributes that change if every operand and result gets `count` more axes in front.

    The new axes are parallel. It gives `None` if the op cannot take them.
    """
    return rules(op).batched(op, count)


def extents(op: ir.OpView, *kinds: Kind) -> list[Extent]:
    """The size of each loop of `op` that is of one of these kinds."""
    record = rules(op)
    if record.indexing == Axes.aligned and Kind.PARALLEL not in kinds:
        return []
    own, operands, results = record.indexing(op)
    wanted = [loop for loop, kind in enumerate(own) if kind in kinds]
    if not wanted:
        return []
    sizes: dict[int | None, Extent] = {}
    for value, loops in zip((*op.operands, *op.results), operands + results, strict=True):
        sizes.update(zip(loops, shape_of(value.type), strict=True))
    return [sizes[loop] for loop in wanted]
