"""A graph of ATen ops as one of ours. An op with no rule becomes a call of PyTorch."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch.fx import Node
from torch.utils import _pytree as trees

import tilewright.builder as build
from tilewright.builder import as_value, shapes
from tilewright.core import dtypes, guards
from tilewright.core.errors import Error, Span
from tilewright.core.generalizing import check_settled
from tilewright.core.guards import Example, Values
from tilewright.core.indexing import IndexMap, Strided, row_major
from tilewright.core.mlir import ir
from tilewright.core.symbolic import product
from tilewright.frontend.graphs import arrays
from tilewright.frontend.graphs.building import Graph
from tilewright.ir import tile
from tilewright.pytorch.fx import eager
from tilewright.pytorch.fx.routines import routine_for
from tilewright.pytorch.fx.rules import BLANKS, RESHAPES, RULES, VIEWS, Result, aten, casts
from tilewright.pytorch.fx.sizes import SYMBOLIC, Fakes, numbers_in
from tilewright.pytorch.fx.tensors import Tensor, Tensors, map_tensors, tensors_in
from tilewright.pytorch.fx.tracing import Tracer
from tilewright.runtime.graphs import program_of
from tilewright.runtime.libraries import Torch

Reader = Callable[[Sequence[Any]], Any]

OUR_FAULT = "a fault in Tilewright"
"""Starts the reason for an op that has a rule, and that should not have been left to PyTorch."""

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_SIZE_QUERIES = {aten.sym_size.int, aten.sym_stride.int, aten.sym_numel.default}
_CHECKED_ALREADY = {aten._assert_tensor_metadata.default}
"""Running these on fake tensors is all that they need."""
_OTHERS = {*BLANKS, aten.as_strided.default, aten.copy_.default}
_TAKE_SCALARS = aten.add, aten.div, aten.mul, aten.sub
"""For any other op, a float that follows from sizes pins them."""
_KEEP_STRIDES = {
    *(aten.as_strided_scatter.default, aten.copy.default, aten.diagonal_scatter.default),
    *(aten.select_scatter.default, aten.slice_scatter.default),
}
"""On fake tensors these may copy even a stride of 0, which no new array can have."""


class NotLowered(Exception):  # noqa: N818
    """A whole graph must run in PyTorch, as when its shapes depend on data."""


class Stale(Exception):  # noqa: N818
    """Something that a kernel's body read has changed, since its ops joined the graph."""


def has_rule(op: Any) -> bool:
    is_view = op in RESHAPES or getattr(op, "overloadpacket", None) in VIEWS
    return is_view or op in _OTHERS or op in RULES or routine_for(op) is not None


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
        # The launcher asks each tensor for its address, and takes an error for an answer.
        with torch._functorch.config.patch(fake_tensor_allow_unsafe_data_ptr_access=False):
            self._fakes = Fakes(example)
        self._known: dict[Node, Any] = {}
        self._readers: list[Reader] = []
        """For each argument of our graph, how to get it from those of a call."""
        self._spans: Sequence[Span] = ()
        pending, sizes = enumerate(arguments), iter(example.inputs)
        with (
            Graph(name, lambda: self._spans, example) as self._graph,
            torch.inference_mode(False),  # Or else a routine's `reshape` would stay one op.
            torch.no_grad(),
        ):
            self._tensors = Tensors(self._graph, self._fakes, self._device)
            self._tracer = Tracer(self._tensors, self._apply)
            for node in module.graph.nodes:
                self._spans = _place(node)
                if node.op == "placeholder":
                    position, given = next(pending)
                    own = [*islice(sizes, len(numbers_in(given)))]
                    self._known[node] = self._argument(
                        node, given, own, operator.itemgetter(position)
                    )
                elif node.op == "get_attr":
                    self._known[node] = self._constant(node, module)
                elif node.op == "output":
                    self._finish(torch.fx.map_arg(node.args[0], self._known.__getitem__))
                else:
                    given = torch.fx.map_arg((node.args, node.kwargs), self._known.__getitem__)
                    self._known[node] = self._apply(node.target, given, node)
            self._fakes.adopt_guards()
            check_settled(example)
        self.program = program_of(self._graph.module, self._graph.externals, Torch(self._device))
        example.guards |= self.program.example.guards
        self._joined = [*self._tracer.joined]
        # It is kept for as long as its guards may hold.
        del self._graph, self._fakes, self._known, self._tensors, self._tracer

    def runner(self, values: Values) -> Callable[[list[Any]], Any]:
        program = self.program.at(values)
        readers, outputs, joined = self._readers, self._outputs, self._joined

        def run(arguments: list[Any]) -> list[Any]:
            if joined and not all(traced.is_current() for traced in joined):
                raise Stale
            slots = [read(arguments) for read in readers]
            arguments.clear()
            results = iter(program(slots))
            return [next(results) if output is Tensor else output for output in outputs]

        return run

    def _argument(self, node: Node, given: Any, sizes: Sequence[Any], read: Reader) -> Any:
        """`sizes` stand for its `numbers_in`."""
        if isinstance(given, int | float):
            return self._fakes.integer(*sizes) if sizes else given
        fake = given
        if isinstance(given, torch.Tensor):
            if given.layout is not torch.strided or given.is_conj() or given.is_neg():
                raise NotLowered(f"its argument {node.name} is not a plain dense tensor")
            fake = self._fakes.empty(sizes[: given.ndim], sizes[given.ndim :], given)
        tensor = self._tensors.new(fake)
        tensor.array = self._graph.argument(node.name, tensor.layout)
        self._readers.append(read)
        is_updated = any(user.target is aten.copy_.default for user in node.users)
        if (layout := self._tensors.as_number(tensor)) and layout.dtype.is_float and not is_updated:
            number = build.scalar(f"{node.name}.item", dtypes.float64)
            tensor.value = casts.cast(number, layout.dtype, given.device)
            self._readers.append(lambda arguments: read(arguments).item())
        return tensor

    def _constant(self, node: Node, module: torch.fx.GraphModule) -> Any:
        constant = operator.attrgetter(str(node.target))(module)
        if not isinstance(constant, torch.Tensor):
            return constant
        return self._argument(node, constant, numbers_in(constant), lambda _: constant)

    def _finish(self, outputs: Sequence[Any]) -> None:
        outputs = [*map(self._tensors.passed, outputs)]
        self._graph.results = [self._tensors.array(x) for x in outputs if isinstance(x, Tensor)]
        self._outputs = [Tensor if isinstance(x, Tensor) else x for x in outputs]

    def _apply(self, op: Any, given: Any, node: Node | None = None) -> Any:
        if op is operator.getitem:
            return operator.getitem(*given[0])
        fakes = map_tensors(lambda tensor: tensor.fake, given)
        try:
            with self._fakes.running():
                fake = op(*fakes[0], **fakes[1])
                if op in _KEEP_STRIDES and _is_broadcast(fake):
                    fake = fake.contiguous()
        except Exception as error:
            raise NotLowered(f"{op} gives what only its run can tell") from error
        results = trees.tree_map_only(torch.Tensor, self._tensors.new, fake)
        if (
            not tensors_in(results)
            and (op in _SIZE_QUERIES or not tensors_in(given))
            and fake is not None
        ):
            return results
        try:
            self._lower(op, given, results, node)
        except Error as error:
            self._call(op, given, results, error.message)
        return results

    def _lower(self, op: Any, given: Any, results: Any, node: Node | None) -> None:
        made = tensors_in(results)
        if op in _CHECKED_ALREADY:
            return
        if not has_rule(op) or op in self._refused:
            raise Error(self._refused.get(op, "there is no rule for it"))
        if node is not None and isinstance(results, tuple | list):
            indices = {user.args[1] for user in node.users if user.target is operator.getitem}
            made = tensors_in([results[index] for index in sorted(indices)])
        others = [tensor for tensor in (*tensors_in(given), *made) if tensor.layout is None]
        if others and op in RULES and self._compute_with_numbers(op, given, results, made):
            return
        for tensor in others:
            kind = f"{tensor.fake.dtype} of rank {tensor.fake.ndim} on {tensor.fake.device}"
            raise Error(f"it has a tensor of {kind}, which its kernels cannot take")
        if op in BLANKS or (op is aten.clone.default and given[0][0].is_blank):
            return
        if routine := routine_for(op):
            with suppress(Error):  # What a rule can do fuses better.
                if op in RULES:
                    self._compute(op, given, results, made)
                    return
            used = map_tensors(lambda tensor: tensor if tensor in made else None, results)
            self._tracer.run(routine, given, used, node)
        elif op in RULES:
            self._compute(op, given, results, made)
        elif op is aten.copy_.default:
            self._update(given, results)
        elif op is aten.as_strided.default:
            self._show_memory(given[0][0], results, node)
        else:
            self._view(op, given, tensors_in(results))

    def _compute_with_numbers(
        self, op: Any, given: Any, results: Any, made: Sequence[Tensor]
    ) -> bool:
        """Dynamo turns floats into tensors on the host. Our kernels can compute those too."""
        operands = tensors_in(given)
        if any(tensor.layout is None and tensor.value is None for tensor in operands):
            return False
        if all(tensor.layout for tensor in made):
            self._compute(op, given, results, made)
            return True
        # PyTorch may have to compute it as well, later, and must then find the same.
        is_repeatable = torch.Tag.nondeterministic_seeded not in op.tags
        layout = isinstance(results, Tensor) and self._tensors.as_number(results)
        if not layout or not is_repeatable or any(tensor.layout for tensor in operands):
            return False
        self._compute(op, given, number := Tensor(results.fake, layout), [number])
        results.value, results.operands = number.value, operands
        results.make = partial(self._call, op, given, results, "its result is needed on the host")
        return True

    def _compute(self, op: Any, given: Any, results: Any, made: Sequence[Tensor]) -> None:
        (args, kwargs), first = map_tensors(self._tensors.value, given), tensors_in(results)[:1]
        if op.overloadpacket in _TAKE_SCALARS and isinstance(args[1], torch.SymFloat):
            args = args[0], self._fakes.scalar(args[1]), *args[2:]
        args, kwargs = trees.tree_map_only(SYMBOLIC, self._fakes.number, (args, kwargs))
        layout = first[0].layout if first else None
        device = first[0].fake.device if first else self._device
        result = layout and Result(layout.shape, layout.dtype, device, layout.strides)
        values = RULES[op](result, *args, **kwargs)
        found = dict(zip(tensors_in(results), trees.tree_leaves(values), strict=False))
        if any(tensor not in found for tensor in made):
            raise Error("its backward needs results that only PyTorch's kernel gives")
        for tensor in made:
            assert tensor.layout is not None
            value = shapes.strong(casts.cast(as_value(found[tensor]), tensor.layout.dtype, device))
            tensor.value = shapes.broadcast_to(value, tensor.layout.shape)

    def _update(self, given: Any, result: Tensor) -> None:
        """A graph ends with one of these for each argument that it changes."""
        if (array := given[0][0].array) is None or not isinstance(array.owner, ir.Block):
            raise Error("it writes no argument of the graph")
        self._compute(aten.copy.default, given, result, [result])
        if 0 not in tile.array_shape(array.type):
            self._graph.write_back(array, self._tensors.value(result))

    def _view(self, op: Any, given: Any, results: Sequence[Tensor]) -> None:
        """PyTorch itself says what a view does, by doing it to a row-major tensor."""
        (source, *args), kwargs = given
        value = self._tensors.value(source)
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

    def _show_memory(self, source: Tensor, view: Tensor, node: Any) -> None:
        base, storage = source.base or source, node.meta["val"].untyped_storage()
        is_ours = base.array is None or isinstance(base.array.owner, tile.BufferOp)
        if not (
            is_ours and eager.are_equal(storage.nbytes(), base.fake.numel() * base.fake.itemsize)
        ):
            raise Error("only PyTorch knows the storage around its argument")
        view.base = base
        view.value = self._graph.load(self._tensors.array(view))

    def _call(self, op: Any, given: Any, results: Any, reason: str) -> None:
        self.in_pytorch.append((str(op), reason))
        given = trees.tree_map_only(SYMBOLIC, self._tensors.passed, given)
        operands, made = tensors_in(given), trees.tree_leaves(results)
        kept = [position for position, leaf in enumerate(made) if isinstance(leaf, Tensor)]
        traced = [getattr(made[position].fake, "dtype", None) for position in kept]
        bind, is_single = _binder(given), isinstance(results, Tensor)

        def call(*tensors: Any) -> Sequence[Any]:
            args, kwargs = bind(iter(tensors))
            result = op(*args, **kwargs)
            leaves = [result] if is_single else trees.tree_leaves(result)
            return [_as_traced(leaves[at], dtype) for at, dtype in zip(kept, traced, strict=True)]

        for tensor in tensors_in(results):
            tensor.value = tensor.array = tensor.base = None
        layouts = [made[position].layout for position in kept]
        taken = [*map(self._tensors.array, operands)]
        arrays = self._graph.call(str(op), call, taken, layouts, is_fresh=_is_fresh(op))
        for position, array in zip(kept, arrays, strict=True):
            made[position].array = array


def _as_traced(result: Any, dtype: Any) -> Any:
    """A shape rule can be wrong about a type, as batch norm's is of 16-bit statistics."""
    return result if getattr(result, "dtype", dtype) is dtype else result.to(dtype)


def _is_fresh(op: Any) -> bool:
    if getattr(op, "namespace", None) != "aten" or "unsafe" in op.name():
        return False
    return not any(result.alias_info for result in op._schema.returns)


def _is_broadcast(tensor: Any) -> bool:
    return any(n > 1 and step == 0 for n, step in zip(tensor.shape, tensor.stride(), strict=True))


def _binder(tree: Any) -> Callable[[Any], Any]:
    """Rebuilds `tree` with tensors from an iterator, faster than `tree_unflatten` would."""
    if isinstance(tree, Tensor):
        return next
    if not tensors_in(tree):
        return lambda _: tree
    if isinstance(tree, dict):
        named = {key: _binder(item) for key, item in tree.items()}
        return lambda tensors: {key: bind(tensors) for key, bind in named.items()}
    binders, kind = [*map(_binder, tree)], list if isinstance(tree, list) else tuple
    return lambda tensors: kind([bind(tensors) for bind in binders])


def _place(node: Node) -> Sequence[Span]:
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    return [Span(file, int(line)) for file, line in frames[-1:]]
