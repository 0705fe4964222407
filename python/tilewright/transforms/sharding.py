"""Along which axes a call may run on shards. The notation names them, and the IR has to agree."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from tilewright.analysis.shards import NeedsAll, partial_sums
from tilewright.core.errors import Error
from tilewright.core.mlir import ir
from tilewright.core.sources import Argument
from tilewright.frontend.notation.dense import DenseSource
from tilewright.frontend.notation.shards import ShardedSource, offset_keyword, size_keyword
from tilewright.frontend.notation.syntax import Axis, Group, Node, axes_of
from tilewright.gradients.outline import Outline
from tilewright.ir import rewriting, tile
from tilewright.ir.context import mlir_context
from tilewright.runtime import unpacking
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.passed import Passed


class Split(NamedTuple):
    """How the arrays of a call are cut along one axis of its expression."""

    axis: str
    size: int
    dims: Mapping[int, int]
    """By argument of the kernel's function. An input that has none is needed whole, and a result
    that has none is a partial sum."""
    must_be_even: bool
    """Whether it is a factor of some array's axis."""


class Sharding:
    """For one call. It looks at the whole arrays alone, so all ranks come to the same answers."""

    def __init__(self, kernel: Kernel, passed: Passed) -> None:
        self.outline = Outline.of(kernel._traces, passed).without_arrays()
        self._kernel, self._splits = kernel, dict[str, Split | None]()
        source = kernel._traces.source
        is_dense = isinstance(source, DenseSource) and not unpacking.form_of(passed)
        self._source: Any = source if is_dense else None

    def split_of(self, argument: int, dim: int) -> Split | None:
        """How the call can run while that array stays cut along `dim`."""
        if argument not in self._terms or not (axis := _leader(self._terms[argument][dim])):
            return None
        if axis.name not in self._splits:
            self._splits[axis.name] = self._split(axis)
        return self._splits[axis.name]

    def on_shard(self, runs: Mapping[str, range]) -> tuple[Kernel, dict[str, Any]]:
        """The kernel for these runs of some axes, and the keywords to add to its call."""
        if not runs:
            return self._kernel, {}
        sizes, keywords = dict(self._plan.sizes), dict[str, Any]()
        for name, run in runs.items():
            keywords |= {offset_keyword(name): run.start, size_keyword(name): sizes[name]}
            sizes[name] = len(run)
        axes = {axis.name: axis for term in self._terms.values() for axis in axes_of(term)}
        for written in {axes[name].written for name in runs} & self._given:
            own = tuple(sizes[name] for name, axis in axes.items() if axis.written == written)
            is_repeated = any(axis.stem == written for axis in axes.values())
            keywords[written] = own if is_repeated else own[0]
        key = "shards", *runs
        if key not in self._kernel._nodes:
            self._kernel._nodes[key] = ShardedSource(self._source, tuple(runs))
        return self._kernel._with_source(self._kernel._nodes[key]), keywords

    @cached_property
    def _bound(self) -> Passed:
        passed = self.outline.passed
        return passed.replaced([Argument(value, slot) for slot, value in enumerate(passed.values)])

    @cached_property
    def _plan(self) -> Any:
        return self._source.plan(self._bound.args, self._bound.kwargs)

    @cached_property
    def _given(self) -> set[str]:
        """The axes whose sizes the call gives by keyword."""
        return set(self._source.parameters.match(self._bound.args, self._bound.kwargs).sizes)

    @cached_property
    def _terms(self) -> dict[int, Sequence[Node]]:
        """Of each array, by argument of the kernel's function."""
        if self._source is None:
            return {}
        arrays = (x for x in (*self._plan.inputs, *self._plan.outputs) if x.kind == "array")
        names = [parameter.name for parameter in self.outline.kernel.signature.parameters]
        return {names.index(array.name): array.term for array in arrays}

    def _split(self, axis: Axis) -> Split | None:
        dims, parameters = dict[int, int](), self._source.parameters
        for argument, term in self._terms.items():
            leaders = [leader and leader.name for leader in map(_leader, term)]
            count = [other.name for other in axes_of(term)].count(axis.name)
            if count > (axis.name in leaders):  # It is on a diagonal, or changes too fast.
                return None
            dims |= {argument: leaders.index(axis.name)} if count else {}
        source = dict(self._plan.sources).get(axis.name)
        is_baked_in = source and source.static and axis.is_bracketed
        if is_baked_in or axis.written in {*parameters.constants, *parameters.extras}:
            return None
        size = self._plan.sizes[axis.name]
        try:
            partial = self._partial_sums(axis, range(size), dims)
        except (NeedsAll, Error):  # It may have used the whole size as that of a tile.
            return None
        lacking = {argument for argument in self.outline.outputs if argument not in dims}
        if partial != lacking or not lacking <= self.outline.allocated.keys():
            return None
        is_factor = any(len(axes_of([self._terms[n][dim]])) > 1 for n, dim in dims.items())
        return Split(axis.name, size, dims, is_factor)

    def _partial_sums(self, along: Axis, run: range, dims: Mapping[int, int]) -> set[int]:
        axis = along.name
        kernel, keywords = self.on_shard({axis: run})
        passed = self.outline.passed
        inlined = kernel._call(Passed.of(passed.args, passed.kwargs | keywords)).traced.inlined
        names = [parameter.name for parameter in self.outline.kernel.signature.parameters]
        own = [parameter.name for parameter in inlined.signature.parameters]
        with mlir_context():
            function = tile.only_kernel(module := ir.Module.parse(inlined.text))
            arguments = dict(zip(own, function.arguments, strict=True))
            cut = {(arguments[names[n]], dim) for n, dim in dims.items()}
            sizes = [op.size for op in rewriting.walk(function, tile.SizeOp) if _is_of(op, cut)]
            scalars = (arguments.get(name) for name in (axis, f"{axis}_size"))
            sizes += [x for x in scalars if x is not None and isinstance(x.type, ir.IntegerType)]
            indexable = [own.index(names[n]) for n in dims if along.is_bracketed]
            found = partial_sums(function, axis, indexable, sizes, arguments[offset_keyword(axis)])
            del module
        return {names.index(own[argument]) for argument in found}


def _is_of(op: tile.SizeOp, cut: set[tuple[ir.Value, int]]) -> bool:
    """The size of a view may be any of its array's."""
    return (op.view, op.axis.value) in cut or isinstance(op.view.owner, tile.ViewOp)


def _leader(node: Node) -> Axis | None:
    """The axis that changes most slowly along one of an array's, unless it is a number."""
    while isinstance(node, Group) and node.items:
        node = node.items[0]
    return node if isinstance(node, Axis) and node.value is None else None
