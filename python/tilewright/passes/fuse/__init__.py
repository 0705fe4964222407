"""`tile-fuse`: a graph becomes kernels, and a list of calls to them.

`partition` walks the graph from the end, and each kernel asks for its values at `positions`.
`timeline` then goes forward and merges kernels. Time is about linear in the number of ops.
"""

from collections.abc import Collection, Mapping

from tilewright.core.mlir import func, ir
from tilewright.ir import rewriting, tile
from tilewright.ir.attributes import to_attribute
from tilewright.passes.base import Pass
from tilewright.passes.fuse.calls import Kernels, erase_array_ops, make_alias, shorten_lives
from tilewright.passes.fuse.costs import Costs, Partitioner, cheapest
from tilewright.passes.fuse.gathers import sink_gathers
from tilewright.passes.fuse.groups import Group, Place
from tilewright.passes.fuse.kernels import UNSURE, KernelWriter
from tilewright.passes.fuse.one_hots import sum_one_hots
from tilewright.passes.fuse.orders import steps_of
from tilewright.passes.fuse.origins import find_origins
from tilewright.passes.fuse.partition import Partition
from tilewright.passes.fuse.reading import Functions, array_ops, find_places
from tilewright.passes.fuse.reuse import borrow_arguments, may_overwrite, overwrite_inputs
from tilewright.passes.fuse.timeline import Timeline
from tilewright.passes.fuse.updates import is_updated, postpone, too_early


class Fuse(Pass, name="tile-fuse"):
    """Cut each graph into whole-axis kernels, and leave it their buffers and calls.

    Views become the strides of a kernel's arguments. Elementwise ops share a kernel with the
    reductions of one row length, or with one dot, or with two dots and the softmax between them.
    Kernels that walk one array become one, and the cost model settles the doubtful cases.
    Equal kernels are made once. Each array is allocated as late and freed as early as it can be.
    What it relies on about named sizes is added to the graph's guards.
    """

    merge: bool = True
    """If false, each op that computes gets a kernel of its own."""
    contrary: bool = False
    """Where the model is unsure, take what it ranks second."""
    reuses: bool = False
    """Let elementwise kernels overwrite the large arrays that they are the last to read."""

    def run(self, module: ir.Operation) -> None:
        body = module.regions[0].blocks[0]
        functions = {op.name.value: op for op in body.operations if isinstance(op, func.FuncOp)}
        kernels = Kernels(functions)
        for graph in [op for op in tile.kernels(module) if tile.GRAPH in op.attributes]:
            example = tile.example_of(graph)
            with example.deciding():
                self._fuse(graph, functions, kernels)
            tile.set_example(graph, example)

    def _fuse(self, graph: func.FuncOp, functions: Functions, kernels: Kernels) -> None:
        if self.merge:
            borrow_arguments(graph, functions)
            sum_one_hots(graph)
            sink_gathers(graph)
        postponed: set[ir.Value] = set()
        while True:
            places = find_places(graph, functions)
            ops = array_ops(list(graph.entry_block.operations), places)
            costs = Costs(places)
            partitioner = self._partitioner(graph, ops, places)
            groups, is_unsure = cheapest(partitioner, costs, contrary=self.contrary)
            if not (early := set(too_early(graph, groups, places)) - postponed):
                break
            postpone(graph, early, postponed)
            postponed |= early
        overwriting = set()
        for group in Timeline(places, costs).merged(graph, groups) if self.merge else groups:
            with rewriting.before(ops[group.position]):
                if not make_alias(group):
                    call = kernels.call(KernelWriter(group, places), graph)
                    overwriting |= {call} if self.reuses and may_overwrite(group) else set()
        if is_unsure:
            graph.attributes[UNSURE] = to_attribute(None)
        erase_array_ops(graph)
        if overwriting:
            overwrite_inputs(graph, functions, overwriting)
        shorten_lives(graph)

    def _partitioner(
        self, graph: func.FuncOp, ops: Mapping[int, ir.OpView], places: Mapping[ir.Value, Place]
    ) -> Partitioner:
        scalars = [argument for argument in graph.arguments if argument not in places]
        steps = {
            array: steps_of(tile.array_shape(array.type), place.strided.strides)
            for array, place in places.items()
        }
        computing = (op for op in ops.values() if len(op.results))
        origins = find_origins(scalars, computing, steps, {*filter(is_updated, places)})

        def partitioned(bare: Collection[ir.Value], apart: Collection[ir.Value]) -> list[Group]:
            partition = Partition(origins, places, apart, bare, merges=self.merge)
            for position in sorted(ops, reverse=True):
                partition.visit(ops[position], position)
            for scalar in scalars:
                partition.visit_scalar(scalar, min(ops, default=0))
            return partition.groups[::-1]

        return partitioned
