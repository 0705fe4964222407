"""A kernel on `DTensor`s: each rank runs it on its shards, and PyTorch moves what has to move."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from tilewright.core.errors import Error
from tilewright.core.indexing import row_major
from tilewright.core.sources import constant_key
from tilewright.core.tables import insert
from tilewright.gradients.outline import overwritten
from tilewright.runtime.frameworks.pytorch import wants_gradient
from tilewright.runtime.libraries import is_array
from tilewright.runtime.passed import Passed
from tilewright.transforms.sharding import Sharding, Split


def call(kernel: Any, passed: Passed) -> Any:
    key = "sharded", passed.keywords, *map(_key, passed.values)
    layout = kernel._nodes.get(key)
    if layout is None or not layout.outline.traced.is_current():
        layout = _Layout(kernel, passed)
        insert(kernel._nodes, key, layout)
    return layout.call(passed)


def _key(value: Any) -> Hashable:
    if isinstance(value, DTensor):
        return value.shape, value.dtype, value.placements, value.device_mesh
    if is_array(value):
        return tuple(value.shape), value.dtype
    return constant_key(value)


class _Layout:
    """Along each axis of the mesh, the call is either split or run whole by every rank."""

    def __init__(self, kernel: Any, passed: Passed) -> None:
        sharding = Sharding(kernel, passed)
        self.outline = outline = sharding.outline
        self.mesh = _mesh_of(outline, passed.values)
        arrays = {n: passed.values[slot] for n, slot in outline.slots.items()}
        arrays = {n: x for n, x in arrays.items() if isinstance(x, DTensor)}
        self.splits: list[Split | None] = []
        runs: dict[str, range] = {}
        for axis, rank in enumerate(self.mesh.get_coordinate()):
            self.splits.append(split := self._choose(sharding, arrays, axis))
            if split:
                run = runs.get(split.axis, range(split.size))
                length = -(-len(run) // self.mesh.size(axis))  # As `torch.chunk` has it.
                runs[split.axis] = run[rank * length : (rank + 1) * length]
        self.kernel, self.keywords = sharding.on_shard(runs)

    def _choose(self, sharding: Sharding, arrays: dict[int, Any], axis: int) -> Split | None:
        """The split that leaves the most elements where they are."""
        cuts = {n: x.placements[axis] for n, x in arrays.items()}
        dims = {n: cut.dim % arrays[n].ndim for n, cut in cuts.items() if type(cut) is Shard}

        def is_possible(split: Split) -> bool:
            earlier = (self.mesh.size(n) for n, other in enumerate(self.splits) if other is split)
            ranks = math.prod(earlier, start=self.mesh.size(axis))
            return not (split.must_be_even and split.size % ranks)

        def kept(split: Split) -> int:
            staying = (arrays[n].numel() for n, dim in dims.items() if split.dims.get(n) == dim)
            specs = self.outline.allocated.items()
            return sum(staying) - sum(math.prod(x.shape) for n, x in specs if n not in split.dims)

        splits = filter(None, (sharding.split_of(n, dim) for n, dim in dims.items()))
        return max(filter(is_possible, splits), key=kept, default=None)

    def _placements(self, argument: int, lacking: Any) -> list[Any]:
        """`lacking` is for an array that does not have the axis of a split."""
        return [
            Replicate() if s is None else Shard(s.dims[argument]) if argument in s.dims else lacking
            for s in self.splits
        ]

    def call(self, passed: Passed) -> Any:
        outline, given = self.outline, passed.values
        values, copied = self._shards(given)
        local = passed.replaced(values)
        returned = self.kernel(*local.args, **local.kwargs | self.keywords)
        sources = {id(x): given[slot] for slot, x in enumerate(values) if slot not in copied}
        results = {argument: given[slot] for argument, slot in outline.slots.items()}
        for argument, slot in outline.slots.items():
            if slot in copied and slot in outline.written:
                target = given[slot]
                contents = self._whole(argument, values[slot], target.shape, sources)
                summed = [Replicate() if p.is_partial() else p for p in target.placements]
                target.copy_(contents.redistribute(self.mesh, summed))
        torch.autograd.graph.increment_version([given[slot] for slot in outline.written])
        made = returned if isinstance(returned, tuple) else [returned]
        for argument, result in zip(outline.results, made, strict=False):
            if argument not in results:
                shape = outline.allocated[argument].shape
                results[argument] = self._whole(argument, result, shape, sources)
        return outline.binding.select(results)

    def _shards(self, given: Sequence[Any]) -> tuple[list[Any], set[int]]:
        """This rank's arguments, and the slots of those that are copies."""
        outline, values, moved = self.outline, list(given), set[int]()
        for argument, slot in outline.slots.items():
            if isinstance(array := given[slot], DTensor):
                placements = self._placements(argument, Replicate())
                if list(array.placements) != placements:
                    array = array.redistribute(self.mesh, placements)
                    moved.add(slot)
                local = array.to_local(grad_placements=self._placements(argument, Partial()))
                values[slot] = _arrived(local)
        copied = moved.intersection(outline.written)
        if outline.written and any(map(wants_gradient, given)):  # A backward may read them.
            copied = moved.union(overwritten(values, [*outline.slots.values()], outline.written))
        return [x.clone() if slot in copied else x for slot, x in enumerate(values)], copied

    def _whole(
        self, argument: int, local: Any, shape: Sequence[int], sources: Mapping[int, Any]
    ) -> Any:
        """`sources` has the array that each of the kernel's arguments is a shard of, by its id."""
        placements = self._placements(argument, Partial()), self._placements(argument, Replicate())
        saved = getattr(local.grad_fn, "saved_ids", ())
        watched = [sources[each] for each in saved if each in sources], id(local) in saved
        return _Assemble.apply(local, (self.mesh, tuple(shape), *placements), watched)


class _Assemble(torch.autograd.Function):  # type: ignore[misc]
    """`DTensor.from_local`, except that each term of a partial sum gets the whole gradient.

    To write a `DTensor` changes its version, and not that of its shard. So this saves those whose
    shards the kernel has saved, and autograd notices if one is overwritten.
    """

    @staticmethod
    def forward(context: Any, local: Any, placed: Any, watched: Any) -> Any:
        context.placed, (mesh, shape, own, _), (arguments, is_saved) = placed, placed, watched
        layout = {"shape": torch.Size(shape), "stride": row_major(shape)}
        whole = DTensor.from_local(local, mesh, own, run_check=False, **layout)
        context.save_for_backward(*arguments, *[whole] * is_saved)
        context.set_materialize_grads(False)  # Its zeros would be no `DTensor`.
        return whole

    @staticmethod
    def backward(context: Any, cotangent: Any) -> tuple[Any, ...]:
        if cotangent is None:
            return None, None, None
        (mesh, _, own, gradient), _ = context.placed, context.saved_tensors
        local = cotangent.redistribute(mesh, gradient).to_local(grad_placements=own)
        return _arrived(local), None, None


def _arrived(local: Any) -> Any:
    return local.wait() if hasattr(local, "trigger_wait") else local


def _mesh_of(outline: Any, values: Sequence[Any]) -> Any:
    meshes = {x.device_mesh for x in values if isinstance(x, DTensor)}
    for slot in outline.slots.values():
        array = values[slot]
        if not is_array(array) or isinstance(array, DTensor):
            continue
        if array.shape or slot in outline.written or getattr(array, "requires_grad", False):
            remedy = "make it one, as with DTensor.from_local(x, mesh) if all ranks have the same"
            raise Error(f"{outline.name(slot)} is no DTensor, while others are", remedy=remedy)
    if len(meshes) > 1:
        raise Error("the DTensors are on different meshes", remedy="put them on one")
    if (mesh := meshes.pop()).get_coordinate() is None:
        raise Error(
            "this rank is not in the DTensors' mesh", remedy="call it only on those that are"
        )
    return mesh
