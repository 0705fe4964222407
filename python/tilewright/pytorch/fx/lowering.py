"""A graph of ATen ops as one of ours. An op with no rule becomes a call of PyTorch."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch.fx import Node
from torch.utils import _pytree as trees

from tilewright.builder import Value, as_value, shapes
from tilewright.core import dtypes, guards
from tilewright.core.errors import Error, Span
from tilewright.core.generalizing import check_settled
from tilewright.core.guards import Example, Values
from tilewright.core.indexing import IndexMap, Strided, row_major
from tilewright.core.layouts import Layout
from tilewright.core.lengths import Length
from tilewright.core.limits import MAX_RANK
from tilewright.core.mlir import ir
from tilewright.core.symbolic import product
from tilewright.frontend.graphs import arrays
from tilewright.frontend.graphs.building import Graph
from tilewright.pytorch.fx.rules import RESHAPES, RULES, VIEWS, Result, aten, casts
from tilewright.pytorch.fx.sizes import SYMBOLIC, Fakes, numbers_in
from tilewright.runtime.libraries import Torch
from tilewright.runtime.programs import Program

OUR_FAULT = "a fault in Tilewright"
"""Starts the reason for an op that has a rule, and that should not have been left to PyTorch."""

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_SIZE_QUERIES = {aten.sym_size.int, aten.sym_stride.int, aten.sym_numel.default}
_CHECKED_ALREADY = {aten._assert_tensor_metadata.default}
"""Running these on fake tensors is all that they need."""
_KEEP_STRIDES = {
    *(aten.as_strided_scatter.default, aten.copy.default, aten.diagonal_scatter.default),
    *(aten.select_scatter.default, aten.slice_scatter.default),
}
"""On fake tensors these may copy even a stride of 0, which no new array can have."""


class NotLowered(Exception):  # noqa: N818
    """A whole graph must run in PyTorch, as when its shapes depend on data."""


@dataclass(eq=False)
class _Tensor:
    """What is known about a tensor, or about some object that only PyTorch looks at."""

    fake: Any
    layout: Layout | None
    """The one that PyTorch would give it, unless kernels cannot take it."""
    value: Value | None = None
    array: ir.Value | None = None
    base: "_Tensor | None" = None
    """The tensor whose memory it shares, if it is a view."""


def has_rule(op: Any) -> bool:
    return op in RULES or op in RESHAPES or getattr(op, "overloadpacket", None) in VIEWS


class Lowering:
    def __init__(
        self,
        name: str,
        module: torch.fx.GraphModule,
        arguments: Sequence[Any],
        example: Example,
        refused: Mapping[Any, str],
    ) -> None:
        """`refused` has ops to leave to PyTorch though they have a rule, and the reasons."""
        self._refused = refused
        self.in_pytorch: list[tuple[str, str]] = []
        """Each op that runs there, and why."""
        devices = [value.device for value in arguments if isinstance(value, torch.Tensor)]
        self._device = next((d for d in devices if d.type == "cuda"), torch.device("cpu"))
        self._fakes = Fakes(example)
        self._known: dict[Node, Any] = {}
        self._taken = [n for n, value in enumerate(arguments) if not isinstance(value, int | float)]
        self._constants: list[Any] = []
        self._spans: Sequence[Span] = ()
        pending, sizes = iter(arguments), iter(example.inputs)
        with Graph(name, lambda: self._spans, example) as self._graph, torch.no_grad():
            for node in module.graph.nodes:
                self._spans = _place(node)
                if node.op == "placeholder":
                    given = next(pending)
                    own = [*islice(sizes, len(numbers_in(given)))]
                    self._known[node] = self._argument(node, given, own)
                elif node.op == "get_attr":
                    self._known[node] = self._constant(node, module)
                elif node.op == "output":
                    self._finish(torch.fx.map_arg(node.args[0], self._known.__getitem__))
                else:
                    self._known[node] = self._apply(node)
            self._fakes.adopt_guards()
            check_settled(example)
        self.program = Program(self._graph.module, self._graph.externals, Torch(self._device))
        example.guards |= self.program.example.guards
        self.program.compile()
        del self._graph, self._fakes, self._known  # It is kept for as long as its guards may hold.

    def runner(self, values: Values) -> Callable[[list[Any]], Any]:
        program, taken = self.program.at(values), self._taken
        constants, outputs = self._constants, self._outputs

        def run(arguments: list[Any]) -> list[Any]:
            slots = [arguments[position] for position in taken] + constants
            arguments.clear()
            results = iter(program(slots))
            return [next(results) if output is _Tensor else output for output in outputs]

        return run

    def _argument(self, node: Node, given: Any, sizes: Sequence[Any]) -> Any:
        """`sizes` stand for its `numbers_in`."""
        if isinstance(given, int | float):
            return self._fakes.integer(*sizes) if sizes else given
        fake = given
        if isinstance(given, torch.Tensor):
            if given.layout is not torch.strided or given.is_conj() or given.is_neg():
                raise NotLowered(f"its argument {node.name} is not a plain dense tensor")
            fake = self._fakes.empty(sizes[: given.ndim], sizes[given.ndim :], given)
        tensor = _Tensor(fake, self._layout(fake))
        tensor.array = self._graph.argument(node.name, tensor.layout)
        return tensor

    def _constant(self, node: Node, module: torch.fx.GraphModule) -> Any:
        constant = operator.attrgetter(str(node.target))(module)
        if not isinstance(constant, torch.Tensor):
            return constant
        self._constants.append(constant)
        return self._argument(node, constant, numbers_in(constant))

    def _finish(self, outputs: Sequence[Any]) -> None:
        outputs = [*map(self._passed, outputs)]
        self._graph.results = [self._array(x) for x in outputs if isinstance(x, _Tensor)]
        self._outputs = [_Tensor if isinstance(x, _Tensor) else x for x in outputs]

    def _apply(self, node: Node) -> Any:
        op, given = node.target, torch.fx.map_arg((node.args, node.kwargs), self._known.__getitem__)
        if op is operator.getitem:
            return operator.getitem(*given[0])
        fakes = _map(lambda tensor: tensor.fake, given)
        try:
            with self._fakes.running():
                fake = op(*fakes[0], **fakes[1])
                if op in _KEEP_STRIDES and _is_broadcast(fake):
                    fake = fake.contiguous()
        except Exception as error:
            raise NotLowered(f"{op} gives what only its run can tell") from error
        results = trees.tree_map_only(torch.Tensor, lambda t: _Tensor(t, self._layout(t)), fake)
        if (
            not _tensors(results)
            and (op in _SIZE_QUERIES or not _tensors(given))
            and fake is not None
        ):
            return results
        try:
            self._lower(node, given, results)
        except Error as error:
            self.in_pytorch.append((str(op), error.message))
            self._call(op, given, results)
        return results

    def _lower(self, node: Node, given: Any, results: Any) -> None:
        op, made = node.target, _tensors(results)
        if op in _CHECKED_ALREADY:
            return
        if not has_rule(op) or op in self._refused:
            raise Error(self._refused.get(op, "there is no rule for it"))
        if isinstance(results, tuple | list):
            used = {user.args[1] for user in node.users if user.target is operator.getitem}
            made = _tensors([results[index] for index in sorted(used)])
        for tensor in (*_tensors(given), *made):
            if tensor.layout is None:
                kind = f"{tensor.fake.dtype} of rank {tensor.fake.ndim} on {tensor.fake.device}"
                raise Error(f"it has a tensor of {kind}, which its kernels cannot take")
        if op not in RULES:
            self._view(op, given, _tensors(results))
            return
        (args, kwargs), first = _map(self._value, given), _tensors(results)[:1]
        args, kwargs = trees.tree_map_only(SYMBOLIC, self._fakes.number, (args, kwargs))
        layout = first[0].layout if first else None
        result = layout and Result(layout.shape, layout.dtype, self._device)
        values = RULES[op](result, *args, **kwargs)
        found = dict(zip(_tensors(results), trees.tree_leaves(values), strict=False))
        if any(tensor not in found for tensor in made):
            raise Error("its backward needs results that only PyTorch's kernel gives")
        for tensor in made:
            assert tensor.layout is not None
            value = shapes.strong(casts.cast(found[tensor], tensor.layout.dtype, self._device))
            tensor.value = shapes.broadcast_to(value, tensor.layout.shape)

    def _view(self, op: Any, given: Any, results: Sequence[_Tensor]) -> None:
        """PyTorch itself says what a view does, by doing it to a row-major tensor."""
        (source, *args), kwargs = given
        value = self._value(source)
        for tensor in results:
            tensor.base = source.base or source
        if op in RESHAPES:
            results[0].value = shapes.reshape(value, self._fakes.sizes(results[0].fake.shape))
            return
        packed = self._fakes.empty(value.sizes, row_major(value.sizes), source.fake)
        with self._fakes.running():
            views = op(packed, *args, **kwargs)
        for tensor, view in zip(results, trees.tree_leaves(views), strict=True):
            shape = tuple(map(guards.extent, self._fakes.sizes(view.shape)))
            offset, *strides = self._fakes.sizes([view.storage_offset(), *view.stride()])
            picks = IndexMap.restriding(shape, product(value.sizes), Strided((*strides,), offset))
            tensor.value = arrays.restride(value, picks)

    def _call(self, op: Any, given: Any, results: Any) -> None:
        given = trees.tree_map_only(SYMBOLIC, self._passed, given)
        operands, made = _tensors(given), trees.tree_leaves(results)
        kept = [position for position, leaf in enumerate(made) if isinstance(leaf, _Tensor)]
        traced = [getattr(made[position].fake, "dtype", None) for position in kept]
        bind, is_single = _binder(given), isinstance(results, _Tensor)

        def call(*tensors: Any) -> Sequence[Any]:
            args, kwargs = bind(iter(tensors))
            result = op(*args, **kwargs)
            leaves = [result] if is_single else trees.tree_leaves(result)
            return [_as_traced(leaves[at], dtype) for at, dtype in zip(kept, traced, strict=True)]

        for tensor in _tensors(results):
            tensor.value = tensor.base = None
        layouts = [made[position].layout for position in kept]
        arrays = self._graph.call(str(op), call, [*map(self._array, operands)], layouts)
        for position, array in zip(kept, arrays, strict=True):
            made[position].array = array

    def _passed(self, value: Any) -> Any:
        """As a call or the graph's caller gets it. A symbolic integer is a run-time value."""
        number = self._fakes.number(value)
        if not isinstance(number, Length):
            return number
        return _Tensor(None, None, array=as_value(number).handle)

    def _value(self, tensor: _Tensor) -> Value:
        if tensor.value is None:
            tensor.value = self._graph.load(tensor.array)
        return tensor.value

    def _array(self, tensor: _Tensor) -> ir.Value:
        """In memory, with the strides and the aliasing that PyTorch would give it."""
        if tensor.base is not None and tensor.layout is not None:
            own, base = self._fakes.sizes([t.fake.storage_offset() for t in (tensor, tensor.base)])
            return self._graph.window(self._array(tensor.base), tensor.layout, own - base)
        if tensor.array is None:
            strides = self._fakes.sizes(tensor.fake.stride())
            tensor.array = self._graph.stored(self._value(tensor), strides)
        return tensor.array

    def _layout(self, fake: Any) -> Layout | None:
        if not isinstance(fake, torch.Tensor) or fake.layout is not torch.strided:
            return None
        dtype = dtypes.BY_NAME.get(str(fake.dtype).removeprefix("torch."))
        is_plain = fake.ndim <= MAX_RANK // 2 and not (fake.is_neg() or fake.is_conj())
        if dtype is None or fake.device != self._device or not is_plain:
            return None
        shape, strides = self._fakes.sizes(fake.shape), self._fakes.sizes(fake.stride())
        return Layout(tuple(map(guards.extent, shape)), strides, dtype)


def _as_traced(result: Any, dtype: Any) -> Any:
    """A shape rule can be wrong about a type, as batch norm's is of 16-bit statistics."""
    return result if getattr(result, "dtype", dtype) is dtype else result.to(dtype)


def _is_broadcast(tensor: Any) -> bool:
    return any(n > 1 and step == 0 for n, step in zip(tensor.shape, tensor.stride(), strict=True))


def _tensors(tree: Any) -> list[_Tensor]:
    return [leaf for leaf in trees.tree_leaves(tree) if isinstance(leaf, _Tensor)]


def _map(function: Callable[[_Tensor], Any], tree: Any) -> Any:
    return trees.tree_map_only(_Tensor, function, tree)


def _binder(tree: Any) -> Callable[[Any], Any]:
    """Rebuilds `tree` with tensors from an iterator, faster than `tree_unflatten` would."""
    if isinstance(tree, _Tensor):
        return next
    if not _tensors(tree):
        return lambda _: tree
    if isinstance(tree, dict):
        named = {key: _binder(item) for key, item in tree.items()}
        return lambda tensors: {key: bind(tensors) for key, bind in named.items()}
    binders, kind = [*map(_binder, tree)], list if isinstance(tree, list) else tuple
    return lambda tensors: kind([bind(tensors) for bind in binders])


def _place(node: Node) -> Sequence[Span]:
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    return [Span(file, int(line)) for file, line in frames[-1:]]
