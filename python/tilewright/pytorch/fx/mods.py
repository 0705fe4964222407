"""A `score_mod` or a `mask_mod` of `flex_attention`, as a function of tiles."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx

import tilewright.language as tl
from tilewright.builder import as_value, shapes
from tilewright.core.dtypes import as_dtype
from tilewright.core.errors import Error
from tilewright.pytorch.fx import eager
from tilewright.pytorch.fx.decompositions import decompositions
from tilewright.pytorch.fx.rules import RESHAPES, RULES, Result, aten
from tilewright.pytorch.fx.rules.table import prims

_FILLS = {
    *(aten._to_copy, aten.full, aten.full_like, aten.lift_fresh_copy, aten.new_full),
    *(aten.scalar_tensor, prims.convert_element_type),
}
"""Their rules work on tiles too, as those of pointwise ops do."""


class _Picked(NamedTuple):
    """A captured tensor, with indices for its first axes."""

    tile: Any
    indices: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Mod:
    """Equal ones share a kernel, as the layers of a model do."""

    text: str
    device: Any
    module: GraphModule = field(compare=False)
    """ATen ops, on tensors of rank 0 and on those that it captures."""

    @staticmethod
    def of(
        module: GraphModule, dtypes: Sequence[Any], captured: Sequence[Any], device: Any
    ) -> "Mod":
        """`module` is Dynamo's. It takes scalars of `dtypes`, and then what it has `captured`."""
        for node in module.graph.nodes:
            if _is_integer(node) and not all(map(_is_integer, node.all_input_nodes)):
                raise Error("it asks for a dynamic size")
            if node.op == "get_attr" or node.target is torch._C._set_grad_enabled:
                raise Error("it has control flow, or a gradient of its own")
        table = {op: f for op, f in decompositions().items() if op is not aten.detach.default}
        fakes = torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True)
        with eager.eagerly(), torch._guards.tracing(None), TransformGetItemToIndex(), fakes:
            scalars = [torch.empty((), dtype=dtype, device=device) for dtype in dtypes]
            given = [*scalars, *(_stand_in(x, device) for x in captured)]
            traced = make_fx(module, table)(*given)
        traced.graph.eliminate_dead_code()
        constants = [_constant(traced, node) for node in traced.graph.find_nodes(op="get_attr")]
        kinds = [(x.ndim, x.dtype) for x in given]
        return Mod(f"{traced.code}{constants}{kinds}", device, traced)

    def __call__(self, *arguments: Any) -> Any:
        pending, known = iter(arguments), dict[Node, Any]()
        for node in self.module.graph.nodes:
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), known.__getitem__)
            if node.op == "output":
                return args[0]
            fake = node.meta["val"]
            result = Result((), as_dtype(fake.dtype), self.device)
            if node.op == "placeholder":
                found = _Picked(next(pending)) if fake.ndim else next(pending)
            elif node.op == "get_attr":
                found = _constant(self.module, node)
            else:
                found = _apply(node.target, result, fake.ndim, args, kwargs)
            known[node] = found if fake.ndim else shapes.strong(result.cast(as_value(found)))
        raise AssertionError("a graph ends with its output")


def _apply(op: Any, result: Result, rank: int, args: Any, kwargs: Any) -> Any:
    if op is aten.index.Tensor or (op is aten.select.int and args[1] == 0):
        indices = args[1] if op is aten.index.Tensor else args[2:]
        if any(index is None or isinstance(index, _Picked) for index in indices):
            raise Error("it indexes by a slice or by a whole tensor")
        picked = _Picked(args[0].tile, (*args[0].indices, *indices))
        return picked if rank else picked.tile[picked.indices]
    takes_shape = op.overloadpacket in (aten.full, aten.new_full)
    if rank or (not takes_shape and any(isinstance(x, _Picked) for x in args)):
        raise Error(f"it applies {op} to a whole tensor")
    if op is aten.detach.default:
        return tl.stop_gradient(args[0])
    if op in RESHAPES or op is aten.expand.default:
        return args[0]
    if op not in RULES or not (torch.Tag.pointwise in op.tags or op.overloadpacket in _FILLS):
        raise Error(f"there is no rule for {op} on tiles")
    return RULES[op](result, *args, **kwargs)


def _stand_in(value: Any, device: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        is_float = isinstance(value, float | torch.SymFloat)
        return torch.empty((), dtype=torch.float64 if is_float else torch.int64, device=device)
    return torch.empty(eager.example(value).shape, dtype=value.dtype, device=device)


def _constant(module: GraphModule, node: Node) -> Any:
    tensor = operator.attrgetter(str(node.target))(module)
    if tensor.ndim:
        raise Error("it makes a tensor of its own")
    with eager.eagerly():
        real = getattr(tensor, "constant", tensor)
        return real.item()


def _is_integer(node: Node) -> bool:
    return isinstance(node.meta.get("example_value"), torch.SymInt)
