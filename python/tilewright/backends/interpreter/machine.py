"""Turns IR into closures, by a table from op name to rule, and runs them.

A rule reads an op once, under the MLIR lock, and returns a function of the frame and the op's
operands. That function holds no MLIR object, so it runs without the lock.

A scalar is a NumPy scalar. A tile is an array of its rank, in which an axis along which the tile
does not vary may have size 1. Integers are signless, and held as signed.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

from tilewright.compiler.launches import Allocation, Launch
from tilewright.core.errors import Error, Span, placed
from tilewright.core.mlir import ir
from tilewright.ir.attributes import get_attribute
from tilewright.ir.locations import error_at, to_spans
from tilewright.ir.types import Extent

Evaluate: TypeAlias = Callable[..., Any]
Rule: TypeAlias = Callable[[Any, "Decoder"], Evaluate]

TERMINATORS = {
    "func.return",
    "scf.condition",
    "scf.yield",
    "tile.yield",
    "tt.reduce_return",
    "tt.return",
    "tt.scan_return",
}

_FRAME, _DISCARD = range(2)
"""The slots that hold no SSA value."""

Positions: TypeAlias = Callable[[Sequence[int]], Iterable[tuple[int, ...]]]
"""Which programs to run, given the sizes of a grid."""


def every_position(counts: Sequence[int]) -> Iterable[tuple[int, ...]]:
    return itertools.product(*map(range, counts))


@dataclass(slots=True)
class Frame:
    """The state of one run of a kernel."""

    values: list[Any]
    multiprocessors: int
    functions: dict[str, "Block"]
    plan: list[Allocation | Launch] | None = None
    """Where launches are noted, if they are not to be run."""
    positions: Positions = every_position
    axes: dict[str, int] = field(default_factory=dict)
    arrays: dict[int, Any] = field(default_factory=dict)
    """The memory that pointers lead to, by its place among the kernel's arguments."""
    position: tuple[int, ...] | None = None
    """The running program's place in the grid, or `None` on the host."""
    launches: int = 0
    """How many grids have started."""
    partition: Any = None
    """The `Partition` that runs, inside a `pipe.specialize`."""

    def fork(self, partition: Any) -> "Frame":
        frame = replace(self, values=[*self.values], partition=partition)
        frame.values[_FRAME] = frame
        return frame

    def shape(self, extents: Sequence[Extent]) -> tuple[int, ...]:
        try:
            return tuple([n if isinstance(n, int) else self.axes[n] for n in extents])
        except KeyError as missing:
            raise Error(f"no tile.axis gives the size of the axis {missing}") from None


class Instruction(NamedTuple):
    evaluate: Evaluate
    fetch: Callable[[list[Any]], Sequence[Any]]
    """Picks the frame and the operands from the slots."""
    target: int | slice
    spans: tuple[Span, ...]


@dataclass(frozen=True, slots=True)
class Block:
    parameters: slice
    instructions: Sequence[Instruction]
    results: Sequence[int]

    def run(self, frame: Frame, arguments: Sequence[Any]) -> list[Any]:
        """Run the block, and give the operands of its terminator."""
        values = frame.values
        values[self.parameters] = arguments
        for evaluate, fetch, target, spans in self.instructions:
            try:
                values[target] = evaluate(*fetch(values))
            except Error as error:
                raise placed(error, spans) from error.__cause__
        return [values[slot] for slot in self.results]


_rules: dict[str, tuple[Rule, bool]] = {}


def rule(*names: str, variadic: bool = False) -> Callable[[Rule], Rule]:
    """Register a rule. A `variadic` one evaluates to a sequence, however many results there are."""

    def register(function: Rule) -> Rule:
        _rules.update(dict.fromkeys(names, (function, variadic)))
        return function

    return register


def default_rule(function: Rule) -> Rule:
    """Register the rule of all other ops. It evaluates to a sequence unless there is one result."""
    return rule("")(function)


class Decoder:
    """Gives each SSA value of a module a slot. There is no recursion, so one each is enough."""

    def __init__(self, tracks_bounds: bool) -> None:
        self.tracks_bounds = tracks_bounds
        self.size = _DISCARD + 1
        self.calls: dict[str, set[str]] = {}
        """The functions that each function calls."""
        self.guard: Callable[[ir.OpView, Evaluate], Evaluate] | None = None
        """What adds a check to each op of the region that is being read."""
        self._slots: dict[ir.Value, int] = {}
        self._function = ""

    def function(self, op: ir.OpView) -> Block:
        self._function = get_attribute(op, "sym_name")
        self.calls[self._function] = set()
        return self.region(op.regions[0])

    def note_call(self, op: ir.OpView, callee: str) -> None:
        pending = {callee}
        while pending:
            if self._function in pending:
                raise error_at(op, f"{callee} calls itself", "write the recursion as a loop")
            pending = {inner for name in pending for inner in self.calls.get(name, ())}
        self.calls[self._function].add(callee)

    def region(self, region: ir.Region) -> Block:
        if not len(region.blocks):
            return Block(slice(0, 0), (), ())
        block = region.blocks[0]
        parameters = self._define(block.arguments)
        instructions, results = [], []
        for op in block.operations:
            operands = [self._slots[operand] for operand in op.operands]
            if op.operation.name in TERMINATORS:
                results = operands
            else:
                instructions.append(self._instruction(op, operands))
        return Block(parameters, instructions, results)

    def _instruction(self, op: ir.OpView, operands: list[int]) -> Instruction:
        prepare, variadic = _rules.get(op.operation.name) or (_rules[""][0], len(op.results) != 1)
        evaluate = prepare(op, self)
        if self.guard:
            evaluate = self.guard(op, evaluate)
        results = self._define(op.results)
        single = results.start if results.stop > results.start else _DISCARD
        fetch = itemgetter(_FRAME, *operands) if operands else itemgetter(slice(_FRAME + 1))
        return Instruction(evaluate, fetch, results if variadic else single, to_spans(op.location))

    def _define(self, values: Sequence[ir.Value]) -> slice:
        start = self.size
        for value in values:
            self._slots[value] = self.size
            self.size += 1
        return slice(start, self.size)


def new_frame(size: int, **state: Any) -> Frame:
    frame = Frame([None] * size, **state)
    frame.values[_FRAME] = frame
    return frame
