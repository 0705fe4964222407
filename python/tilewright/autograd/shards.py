"""A kernel on `DTensor`s: each rank runs it on its shards, and PyTorch moves what has to move."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from tilewright.core.errors import Error
from tilewright.core.indexing import row_major
from tilewright.core.sources import constant_key
from tilewright.core.tables import insert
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
        outline, values, copied = self.outline, list(passed.values), []
        is_recorded = any(map(wants_gradient, values))
        for argument, slot in outline.slots.items():
            if isinstance(array := passed.values[slot], DTensor):
                placements = self._placements(argument, Replicate())
                is_in_place = list(array.placements) == placements
                array = array if is_in_place else array.redistribute(self.mesh, placements)
                local = array.to_local(grad_placements=self._placements(argument, Partial()))
                values[slot] = _arrived(local)
                if slot in outline.written and (is_recorded or not is_in_place):
                    values[slot] = values[slot].clone()
                    copied.append(argument)
        local = passed.replaced(values)
        returned = self.kernel(*local.args, **local.kwargs | self.keywords)
        for argument in copied:
            target = passed.values[slot := outline.slots[argument]]
            contents = self._whole(argument, values[slot], target.shape)
            summed = [Replicate() if p.is_partial() else p for p in target.placements]
            target.copy_(contents.redistribute(self.mesh, summed))
        torch.autograd.graph.increment_version([passed.values[slot] for slot in outline.written])
        results = {argument: passed.values[slot] for argument, slot in outline.slots.items()}
        made = returned if isinstance(returned, tuple) else [returned]
        for argument, result in zip(outline.results, made, strict=False):
            if argument not in results:
                results[argument] = self._whole(argument, result, outline.allocated[argument].shape)
        return outline.binding.select(results)

    def _whole(self, argument: int, local: Any, shape: Sequence[int]) -> Any:
        placements = self._placements(argument, Partial()), self._placements(argument, Replicate())
        return _Assemble.apply(local, self.mesh, tuple(shape), *placements)


class _Assemble(torch.autograd.Function):  # type: ignore[misc]
    """`DTensor.from_local`, except that each term of a partial sum gets the whole gradient."""

    @staticmethod
    def forward(context: Any, local: Any, mesh: Any, shape: Any, own: Any, gradient: Any) -> Any:
        context.placed = mesh, own, gradient
        context.set_materialize_grads(False)  # Its zeros would be no `DTensor`.
        layout = {"shape": torch.Size(shape), "stride": row_major(shape)}
        return DTensor.from_local(local, mesh, own, run_check=False, **layout)

    @staticmethod
    def backward(context: Any, cotangent: Any) -> tuple[Any, ...]:
        if cotangent is None:
            return (None,) * 5
        mesh, own, gradient = context.placed
        local = cotangent.redistribute(mesh, gradient).to_local(grad_placements=own)
        return _arrived(local), None, None, None, None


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
