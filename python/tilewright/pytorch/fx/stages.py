"""A graph in which some size or number depends on data is cut where that becomes known.

The ops at a cut run in PyTorch, which waits for the device. What they find is an ordinary dynamic
size to the stage after them.
"""

import operator
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_symbols, free_unbacked_symbols
from torch.utils import _pytree as trees

REASON = "a size or a number depends on data, and the host has to wait for it"

Boxed = Callable[[list[Any]], Any]
"""Takes its arguments in a list, and empties that."""


class _Stage(NamedTuple):
    run: Boxed
    inputs: Sequence[Node]
    outputs: Sequence[Node]
    spent: Sequence[Node]
    """The inputs that no later stage needs."""


def cuts_in(module: GraphModule) -> list[Node]:
    """The nodes that have to run in PyTorch."""
    cuts: dict[Node, None] = {}
    for node in module.graph.nodes:
        if node.op != "call_function":
            continue
        operands = [*map(_value, node.all_input_nodes)]
        reveals = not _unknowns(_value(node)) <= _unknowns(operands)
        # A stage would be lowered again for each value of a float.
        takes_float = any(isinstance(x, torch.SymFloat) and _unknowns(x) for x in operands)
        is_part = node.target is operator.getitem and node.args[0] in cuts
        if reveals or takes_float or is_part or (node.prev in cuts and not _has_tensors(node)):
            cuts[node] = None
    return list(cuts)


def takes_tensors(node: Node) -> bool:
    """Whether it does any work, beyond arithmetic on sizes."""
    is_query = node.target in (operator.getitem, torch.ops.aten.sym_size.int)
    return not is_query and any(map(_has_tensors, (node, *node.all_input_nodes)))


def _has_tensors(node: Node) -> bool:
    return any(isinstance(x, torch.Tensor) for x in trees.tree_leaves(_value(node)))


def in_stages(
    module: GraphModule, cuts: Sequence[Node], compile: Callable[[GraphModule], Boxed]
) -> Boxed:
    nodes, in_pytorch = list(module.graph.nodes), set(cuts)
    parameters, (end,) = (module.graph.find_nodes(op=op) for op in ("placeholder", "output"))
    calls = (node for node in nodes if node.op == "call_function")
    needed, stages = set(end.all_input_nodes), list[_Stage]()
    runs = [(is_cut, [*run]) for is_cut, run in groupby(calls, in_pytorch.__contains__)]
    for is_cut, run in reversed(runs):
        inputs = _inputs(run, nodes[: nodes.index(run[0])])
        outputs = [node for node in run if node in needed]
        part = _extracted(module, run, inputs, outputs)
        spent = [node for node in inputs if node not in needed]
        stages.insert(
            0, _Stage(_eagerly(part) if is_cut else compile(part), inputs, outputs, spent)
        )
        needed.update(inputs)
    constants = {n: operator.attrgetter(n.target)(module) for n in needed if n.op == "get_attr"}

    def call(arguments: list[Any]) -> Any:
        values = constants | dict(zip(parameters, arguments, strict=True))
        arguments.clear()
        for stage in stages:
            arguments += [values[node] for node in stage.inputs]
            for node in stage.spent:
                del values[node]
            values.update(zip(stage.outputs, stage.run(arguments), strict=True))
        return [*torch.fx.map_arg(end.args[0], values.__getitem__)]

    call._boxed_call = True  # type: ignore[attr-defined]
    return call


def _inputs(run: Sequence[Node], earlier: Sequence[Node]) -> list[Node]:
    """With the integers that their sizes are made of, so that those can have names."""
    used = {x: None for node in run for x in node.all_input_nodes if x.op != "get_attr"}
    inputs = [node for node in earlier if node in used]
    missing = set(free_symbols([*filter(_is_symbolic, map(_value, inputs))]))
    for node in earlier:
        if isinstance(value := _value(node), torch.SymInt) and value.node.expr in missing:
            missing.remove(value.node.expr)
            inputs += [node] * (node not in used)
    return inputs


def _extracted(
    module: GraphModule, run: Sequence[Node], inputs: Sequence[Node], outputs: Sequence[Node]
) -> GraphModule:
    graph, copies = torch.fx.Graph(), {}
    for node in inputs:
        copies[node] = graph.placeholder(node.name)
        copies[node].meta = dict(node.meta)

    def copy(node: Node) -> Node:
        if node not in copies:
            copies[node] = graph.node_copy(node, copy)
        return copies[node]

    for node in run:
        copy(node)
    graph.output([copies[node] for node in outputs])
    return GraphModule(module, graph)


def _eagerly(module: GraphModule) -> Boxed:
    def run(arguments: list[Any]) -> Any:
        results = module(*arguments)
        arguments.clear()
        return results

    return run


def _value(node: Node) -> Any:
    return node.meta.get("val")


def _is_symbolic(value: Any) -> bool:
    return isinstance(value, torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool)


def _unknowns(values: Any) -> set[Any]:
    return set(free_unbacked_symbols([*filter(_is_symbolic, trees.tree_leaves(values))]))
