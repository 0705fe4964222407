"""Tracing a routine: host code that makes views of tensors, allocates, and calls kernels.

It runs once, on fake tensors. Those know where each view lies, so a call of a kernel becomes a
launch on windows of the graph's arrays. Or the kernel's ops join the graph.
"""

import itertools
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch.fx import Node
from torch.utils import _pytree as trees
from torch.utils._python_dispatch import TorchDispatchMode

from tilewright.api.fused.launches import Bound, Launch, stand_in
from tilewright.builder import Value, shapes
from tilewright.core import dtypes
from tilewright.core.indexing import IndexMap
from tilewright.core.layouts import Layout
from tilewright.core.lengths import Length
from tilewright.core.mlir import ir
from tilewright.core.sources import ArraySpec, constant_key
from tilewright.core.symbolic import product
from tilewright.frontend.graphs import arrays
from tilewright.gradients import plain
from tilewright.gradients.outline import Outline, specialized
from tilewright.pytorch import operators
from tilewright.pytorch.fx.routines import Call
from tilewright.pytorch.fx.rules import RESHAPES, aten, casts
from tilewright.pytorch.fx.tensors import Tensor, Tensors, map_tensors, tensors_in
from tilewright.runtime.passed import Passed
from tilewright.runtime.programs import QUICK_CANDIDATES
from tilewright.runtime.traces import Traced
from tilewright.tuning.choices import Choices

Apply = Callable[[Any, Any], Any]
"""Lowers an ATen op, given its `(args, kwargs)`."""

_ALLOCATING = {
    *(aten.empty, aten.empty_like, aten.empty_permuted, aten.empty_strided),
    *(aten.new_empty, aten.new_empty_strided),
}


class Tracer(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, tensors: Tensors, apply: Apply) -> None:
        super().__init__()
        self._tensors, self._graph, self._apply = tensors, tensors.graph, apply
        self.joined: dict[Traced, None] = {}
        """The traces of the kernels whose ops, or whose gradient's, are in the graph."""
        self._bound: dict[Hashable, Bound] = {}
        self._owners: dict[int, tuple[Any, Tensor]] = {}
        """By storage, the fake that starts it and what that holds."""
        self._borrowed: set[Tensor] = set()
        """The routine's arguments, which it must neither write nor return."""
        self._loaded: set[Tensor] = set()
        """Those whose arrays a fused kernel may read, however late it runs."""
        self._is_users = False
        """Whether the calls are those that Dynamo has traced, and not a routine's own."""
        self._seed: Tensor | None = None
        self._streams = itertools.count()

    def run(self, routine: Callable[..., Any], given: Any, results: Any, node: Node | None) -> None:
        """Fill in the `results` of an op, which has `None` for those that are not used."""
        outer = self._owners, self._borrowed  # One routine may use the op of another.
        self._owners, self._borrowed = {}, set(tensors_in(given))
        call = Call(map_tensors(lambda tensor: tensor.fake, results), node, self._draw)
        args, kwargs = map_tensors(self._stand_in, given)
        try:
            with self._tensors.fakes.running(), self, operators.traced_by(self):
                found = trees.tree_leaves(routine(call, *args, **kwargs))
            for result, fake in zip(trees.tree_leaves(results), found, strict=False):
                if isinstance(result, Tensor) and fake is not None:
                    self._deliver(fake, result)
        finally:
            self._owners, self._borrowed = outer

    def _draw(self) -> tuple[Any, int]:
        if self._seed is None:
            draw = partial(torch.randint, 2**63 - 1, (), device=self._tensors.device)
            layout = Layout((), (), dtypes.int64)
            fake = torch.empty((), dtype=torch.int64, device=self._tensors.device)
            (array,) = self._graph.call("seed", lambda: [draw()], [], [layout])
            self._seed = Tensor(fake, layout, array=array)
        return self._stand_in(self._seed), next(self._streams)

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op in operators.FUNCTIONS:
            return self._call_operator(op, args, kwargs)
        if op is aten.zero_.default:
            with self:
                return plain.clear(args[0])
        gives_tensors = any("Tensor" in str(result.type) for result in op._schema.returns)
        if op.is_view or op in RESHAPES or not gives_tensors:
            return op(*args, **kwargs)
        if op.overloadpacket in _ALLOCATING:
            return self._own(self._tensors.new(op(*args, **kwargs)))
        assert not op._schema.is_mutable, f"a routine cannot call {op}"
        given = trees.tree_map_only(torch.Tensor, self._tensor, (args, kwargs))
        return map_tensors(self._own, self._apply(op, given))

    def _call_operator(self, op: Any, args: Any, kwargs: Any) -> Any:
        named = [kwargs[argument.name] for argument in op._schema.arguments[len(args) :]]
        self._is_users = True
        try:
            with self:
                return operators.FUNCTIONS[op](*args, *named)
        finally:
            self._is_users = False

    # Where a fake tensor lies.

    def _stand_in(self, tensor: Tensor) -> Any:
        """With a storage of its own, since the graph may hold two aliases apart."""
        assert tensor.layout is not None
        fake = self._tensors.fakes.empty(tensor.layout.shape, tensor.layout.strides, tensor.fake)
        self._owners[_storage(fake)] = fake, tensor
        return fake

    def _own(self, tensor: Tensor) -> Any:
        self._owners[_storage(tensor.fake)] = tensor.fake, tensor
        return tensor.fake

    def _owner(self, fake: Any) -> Tensor:
        return self._owners[_storage(fake)][1]

    def _layout(self, fake: Any) -> Layout:
        layout = self._tensors.new(fake).layout
        assert layout is not None
        return layout

    def _is_whole(self, fake: Any) -> bool:
        """Whether it has all its owner's elements, in their row-major order."""
        own, whole = self._layout(fake), self._layout(self._owners[_storage(fake)][0])
        is_reshape = (
            own.is_packed and whole.is_packed and product(own.shape) == product(whole.shape)
        )
        return self._offset(fake) == 0 and (is_reshape or own.is_like(whole))

    def _offset(self, fake: Any) -> Any:
        return self._tensors.fakes.sizes([fake.storage_offset()])[0]

    def _window(self, fake: Any) -> ir.Value:
        array = self._tensors.array(self._owner(fake))
        return self._graph.window(array, self._layout(fake), self._offset(fake))

    def _tensor(self, fake: Any) -> Tensor:
        self._loaded.add(owner := self._owner(fake))
        tensor = self._tensors.new(fake)
        assert tensor.layout is not None
        assert owner.layout is not None
        if not self._is_whole(fake):
            tensor.array = self._window(fake)
        elif tensor.layout.shape == owner.layout.shape:
            return owner
        else:
            tensor.value = shapes.reshape(self._tensors.value(owner), tensor.layout.shape)
        return tensor

    def _deliver(self, fake: Any, result: Tensor) -> None:
        owner, layout = self._owner(fake), result.layout
        assert layout is not None
        is_ready = owner.array is not None and owner not in self._borrowed
        if is_ready and self._layout(fake).is_like(layout):
            result.array = self._graph.window(owner.array, layout, self._offset(fake))
        elif not owner.is_blank:
            value = self._tensors.value(self._tensor(fake))
            result.value = casts.cast(value, layout.dtype, self._tensors.device)

    def _make_writable(self, owner: Tensor) -> None:
        """Give it an array that nothing else will read."""
        assert owner not in self._borrowed, "a routine cannot write its arguments"
        assert owner.layout is not None
        if owner.is_blank:
            owner.array = self._graph.buffer(owner.layout)
        elif owner.array is None or owner in self._loaded:
            owner.array = self._graph.stored(
                _apart(self._tensors.value(owner)), owner.layout.strides
            )
        owner.value = None
        self._loaded.discard(owner)

    # Calls of kernels.

    def rely_on(self, traced: Traced) -> None:
        self.joined[traced] = None

    def launch(self, kernel: Any, passed: Passed) -> Any:
        outline = Outline.of(kernel._traces, passed)
        indices = operators.fresh(outline)
        made = dict(zip(indices, operators.allocate(outline, indices), strict=True))
        passed = passed.replaced([*map(self._argument, passed.values)])
        fakes = {index: passed.values[slot] for index, slot in outline.slots.items()} | made
        if not (self._is_users and self._join(kernel, passed, outline, fakes)):
            self._launch_apart(kernel, passed, outline, made)
        return outline.binding.select(fakes)

    def _argument(self, value: Any) -> Any:
        return self._tensors.fakes.number(specialized(value) if type(value) is tuple else value)

    def _join(self, kernel: Any, passed: Passed, outline: Outline, fakes: dict[int, Any]) -> bool:
        written = [fakes[index] for index in outline.kernel.written]
        if outline.overwritten or not all(map(self._is_whole, written)):
            return False
        stand_ins = passed.replaced([*map(self._spec, passed.values)])
        if (key := (kernel, constant_key(tuple(stand_ins)))) not in self._bound:
            self._bound[key] = Bound(kernel, stand_ins)
        call, lifted = self._bound[key].call, self._bound[key].lifted
        if lifted is None or not lifted.fuses_well:
            return False
        arguments = list(call.arguments)
        for index, given in fakes.items():
            is_tensor = isinstance(given, torch.Tensor)
            arguments[index] = self._tensors.value(self._tensor(given)) if is_tensor else given
        for index, value in lifted(arguments).items():
            owner = self._owner(fakes[index])
            assert owner.layout is not None
            owner.value, owner.array = shapes.reshape(value, owner.layout.shape), None
        self.rely_on(call.traced)
        return True

    def _spec(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return stand_in(value)
        layout = self._layout(value)
        return ArraySpec(layout.shape, layout.dtype)

    def _launch_apart(
        self, kernel: Any, passed: Passed, outline: Outline, made: dict[int, Any]
    ) -> None:
        values = passed.values
        for slot in outline.written:
            self._make_writable(self._owner(values[slot]))
        slots = [s for s, value in enumerate(values) if isinstance(value, torch.Tensor | Length)]
        constants = passed.replaced([None if s in slots else v for s, v in enumerate(values)])
        kept = tuple(map(outline.results.index, made))
        kernel = kernel if self._is_users else _tuned_as_fused(kernel, outline)
        run = Launch(kernel, constants, tuple((slot, False) for slot in slots), kept)
        operands = [self._operand(values[slot]) for slot in slots]
        results: Sequence[Tensor] = [*map(self._owner, made.values())]
        layouts = [result.layout for result in results]
        found = self._graph.call(
            outline.kernel.signature.name, run, operands, layouts, is_fresh=True
        )
        for result, array in zip(results, found, strict=True):
            result.array = array

    def _operand(self, value: Any) -> ir.Value:
        if isinstance(value, Length):
            return self._tensors.passed(value).array
        return self._window(value)


def _tuned_as_fused(kernel: Any, outline: Outline) -> Any:
    """A copy that times as few candidates as the graph's other kernels do."""
    if Choices().level == "full":
        return kernel
    return _limited(kernel, QUICK_CANDIDATES if '"tile.dot"' in outline.kernel.text else 1)


@cache
def _limited(kernel: Any, candidates: int) -> Any:
    copy = kernel.configure()
    copy._start_afresh(Choices(max_candidates=candidates))
    return copy


def _storage(fake: Any) -> int:
    return int(fake.untyped_storage()._cdata)


def _apart(value: Value) -> Value:
    """A value of its own. The fuser may read any other from the array that it is stored to."""
    return arrays.restride(value, IndexMap.restriding(value.sizes, product(value.sizes)))
