"""What a kernel's function says about itself, in attributes.

A kernel is a public `func.func` whose arguments are arrays (views of one level) and scalars.
Private functions are its helpers. A front end gives each argument a `tile.name`, and an unsigned
scalar `tile.unsigned`. A jagged result has `tile.gaps`, which are `Gaps`. Specialising for a launch
adds the rest, all of which is optional:

| where | attribute | meaning |
| --- | --- | --- |
| array | `tile.facts` | `ArrayFacts` |
| array | `tile.access` | what the kernel does with it, for when its ops no longer show that |
| module | `tile.stage` | the last stage of the pipeline that has run |
| function | `tile.config` | `Config` |
| function | `tile.target` | a key of `TARGETS`; the default is sm_90 |
| function | `tile.small_indices` | no size passes `SMALL_INDEX`, and passes may add guards |
| function | `tile.refuted` | the claims of guards that have failed, which no pass makes again |
| function | `tile.table_rows` | a launch serves up to this many positions of lists of arrays |
| function | `tile.masked` | `tile-mask-padding` has run, so no element is out of bounds any more |
"""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from tilewright.core.errors import Error
from tilewright.core.mlir import func, ir
from tilewright.core.targets import CONSUMER_WARPS, DEFAULT_TARGET, WARPS, Target, as_target
from tilewright.ir.attributes import from_attribute, get_attribute, to_attribute
from tilewright.ir.locations import error_at
from tilewright.ir.tile.dialect import ViewType

SMALL_INDICES = "tile.small_indices"
REFUTED = "tile.refuted"
MASKED = "tile.masked"
GAPS = "tile.gaps"


class _Record:
    """A dataclass that the IR holds as a dictionary of the fields that are set."""

    def to_attribute(self) -> ir.Attribute:
        defaults = vars(type(self)())
        return to_attribute({k: v for k, v in vars(self).items() if v != defaults[k]})

    @classmethod
    def _parse(cls, function: func.FuncOp, name: str, entries: Any) -> Self:
        try:
            record = cls(**entries)
            if record.is_valid():
                return record
        except (TypeError, AttributeError):
            pass
        raise error_at(function, f"malformed {name}: {entries}")

    def is_valid(self) -> bool:
        raise NotImplementedError


@dataclass(frozen=True)
class ArrayFacts(_Record):
    """What a variant of a kernel may rely on for one array. Each tuple has an entry per axis."""

    alignment: int = 1
    """The address is a multiple of this many bytes."""
    offset_bits: int = 64
    """32 if the offset of every element, in elements, fits an i32."""
    sizes: tuple[int | None, ...] = ()
    """The exact size, or `None` for one of at least 2."""
    size_multiples: tuple[int, ...] = ()
    """What divides each size."""
    strides: tuple[int | str | None, ...] = ()
    """The exact stride, "packed" for the next axis's size times its stride, or `None`."""
    stride_multiples: tuple[int, ...] = ()
    """What divides each stride. A stride with a multiple above 1 is also positive."""

    def to_attribute(self) -> ir.Attribute:
        """Without the tuples that say nothing, which `of` fills in again."""
        nothing = {"size_multiples": {1}, "strides": {None}, "stride_multiples": {1}}
        empty: Any = {name: () for name, own in nothing.items() if set(vars(self)[name]) == own}
        return _Record.to_attribute(dataclasses.replace(self, **empty))

    @classmethod
    def of(cls, argument: ir.Value) -> "ArrayFacts":
        """The facts of an argument or a scratch array, with each tuple filled in but `sizes`."""
        if not isinstance(argument.owner, ir.Block):
            return cls._of_scratch(argument)
        function, rank = argument.owner.owner, len(argument.type.levels[0])
        entries = argument_attributes(argument).get("tile.facts", {})
        facts = cls._parse(function, "tile.facts", entries)
        if any(isinstance(v, tuple) and len(v) not in (0, rank) for v in vars(facts).values()):
            raise error_at(function, f"tile.facts needs {rank} entries for an array of rank {rank}")
        return dataclasses.replace(
            facts,
            size_multiples=facts.size_multiples or (1,) * rank,
            strides=facts.strides or (None,) * rank,
            stride_multiples=facts.stride_multiples or (1,) * rank,
        )

    @classmethod
    def _of_scratch(cls, array: ir.Value) -> "ArrayFacts":
        outer, elements = len(array.type.levels[0]) - 1, 16 // array.type.dtype.itemsize
        return cls(
            alignment=16,
            offset_bits=32 if SMALL_INDICES in array.owner.parent.attributes else 64,
            size_multiples=(1,) * (outer + 1),
            strides=(*[None] * outer, 1),
            stride_multiples=(*[elements] * outer, 1),
        )

    def is_valid(self) -> bool:
        return (
            all(map(_is_positive, (self.alignment, *self.size_multiples, *self.stride_multiples)))
            and self.offset_bits in (32, 64)
            and all(size is None or size >= 0 for size in self.sizes)
            and all(isinstance(s, int) or s in (None, "packed") for s in self.strides)
            and self.strides[-1:] != ("packed",)
        )


@dataclass(frozen=True)
class Gaps(_Record):
    """The kernel leaves 0 in this array outside the rows that cut its `axis`."""

    axis: int = 0
    offsets: int = 0
    """The position of that argument."""
    lengths: int | None = None

    @classmethod
    def of(cls, argument: ir.Value) -> "Gaps | None":
        if (entries := argument_attributes(argument).get(GAPS)) is None:
            return None
        function = argument.owner.owner
        gaps = cls._parse(function, GAPS, entries)
        arrays = {a.arg_number: a.type for a in function.arguments if isinstance(a.type, ViewType)}
        ranks = {n: len(type.levels[0]) for n, type in arrays.items()}
        vectors = {n for n, type in arrays.items() if ranks[n] == 1 and type.dtype.kind == "int"}
        has_axis = gaps.axis < ranks.get(argument.arg_number, 0)
        if not (has_axis and {gaps.offsets, gaps.lengths} - {None} <= vectors):
            raise error_at(function, f"{GAPS} needs an axis of its array, and vectors of integers")
        return gaps

    def is_valid(self) -> bool:
        return all(type(n) is int and n >= 0 for n in (self.axis, self.offsets, self.lengths or 0))


@dataclass(frozen=True)
class Config(_Record):
    """Choices that change a kernel's speed but not its meaning. Passes decide what is left out."""

    tiles: Mapping[str, int] = field(default_factory=dict)
    """The tile size of each whole axis, and the value of each block size."""
    resident: tuple[str, ...] = ()
    """The whole axes that are known to fit their tile, and so need no loop."""
    even: tuple[str, ...] = ()
    """The whole axes that are known to be multiples of their tile, and so stay in bounds."""
    warps: int | None = None
    """How many warps run each program."""
    stages: int | None = None
    """How many iterations of a loop are in flight at once."""
    band: int | None = None
    """How many rows of the grid are walked together, column by column."""
    persistent: bool | None = None
    """Whether each program loops over tiles, with one program for each multiprocessor."""
    bulk_copies: bool | None = None
    """Whether to use TMA wherever it is legal, or nowhere. By default, where there is a dot."""
    splits: int | None = None
    """Among how many programs one reduction is shared. A second grid joins their results."""
    repack: bool | None = None
    """Whether to copy the operands of dots to scratch arrays, where TMA could not read them."""
    warp_specialize: bool | None = None
    """Whether one warp makes the TMA loads for the others. Then `warps` counts only those."""
    stream_k: bool | None = None
    """Whether specialised, persistent programs share the loops of the last wave's tiles."""
    recompute: bool | None = None
    """If False, a loop walks the parallel axes for each of whose tiles a dot would be repeated."""
    scratch: bool | None = None
    """Whether such a dot has a grid of its own, which leaves its result in a scratch array."""
    realign: tuple[int, ...] = ()
    """The arguments that are copied although it could, because their rows straddle sectors."""

    def __hash__(self) -> int:
        return hash((*sorted(self.tiles.items()), *list(vars(self).values())[1:]))

    @property
    def needs_specialization(self) -> bool:
        return bool(self.warp_specialize or self.stream_k or self.warps not in (None, *WARPS))

    @property
    def allows_specialization(self) -> bool:
        """Pinned together, warps and stages describe one of Triton's schedules."""
        is_open = self.warp_specialize is None and not (self.warps and self.stages)
        return is_open and self.bulk_copies is not False

    def for_any_sizes(self) -> "Config":
        """Without what holds only for the sizes of one launch."""
        return dataclasses.replace(self, resident=(), even=(), realign=())

    @classmethod
    def of(cls, function: func.FuncOp) -> "Config":
        return cls._parse(function, "tile.config", get_attribute(function, "tile.config", {}))

    def is_valid(self) -> bool:
        counts = [count for count in (self.stages, self.band, self.splits) if count is not None]
        flags = self.persistent, self.bulk_copies, self.repack, self.warp_specialize, self.stream_k
        return (
            all(map(_is_positive, (*self.tiles.values(), *counts)))
            and all(name in self.tiles for name in self.resident + self.even)
            and all(
                isinstance(flag, bool | None) for flag in (*flags, self.recompute, self.scratch)
            )
            and all(isinstance(argument, int) for argument in self.realign)
            and self.warps in (None, *WARPS, *CONSUMER_WARPS * bool(self.warp_specialize))
        )


def kernels(module: ir.Operation) -> Iterator[func.FuncOp]:
    """The public functions of a module that have a body."""
    for op in list(module.regions[0].blocks[0].operations):
        is_public = get_attribute(op, "sym_visibility", "public") == "public"
        if isinstance(op, func.FuncOp) and is_public and not op.is_external:
            yield op


def only_kernel(module: ir.Module) -> func.FuncOp:
    found = list(kernels(module.operation))
    if len(found) != 1:
        raise Error(f"a kernel needs a module with one public function, not {len(found)}")
    return found[0]


def target_of(function: func.FuncOp) -> Target:
    return as_target(get_attribute(function, "tile.target", DEFAULT_TARGET))


def argument_attributes(argument: ir.BlockArgument) -> dict[str, Any]:
    attributes = argument.owner.owner.attributes
    if "arg_attrs" not in attributes or argument.arg_number >= len(attributes["arg_attrs"]):
        return {}
    entries: dict[str, Any] = from_attribute(attributes["arg_attrs"][argument.arg_number])
    return entries


def set_argument_attribute(argument: ir.BlockArgument, name: str, value: object) -> None:
    attributes, empty = argument.owner.owner.attributes, ir.DictAttr.get()
    entries = list(attributes["arg_attrs"]) if "arg_attrs" in attributes else []
    entries += [empty] * (len(argument.owner.arguments) - len(entries))
    entries[argument.arg_number] = to_attribute(argument_attributes(argument) | {name: value})
    attributes["arg_attrs"] = ir.ArrayAttr.get(entries)


def remove_argument_attribute(function: func.FuncOp, name: str) -> None:
    """From each argument that has it."""
    if "arg_attrs" in function.attributes:
        entries = function.attributes["arg_attrs"]
        kept = [{e.name: e.attr for e in entry if e.name != name} for entry in entries]
        function.attributes["arg_attrs"] = to_attribute(kept)


def _is_positive(value: object) -> bool:
    return isinstance(value, int) and value > 0
