"""From Dynamo's graph to a forward and a backward graph of ATen ops, and from each to a program."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from tilewright._fusion.programs import Program
from tilewright._fusion.pytorch.lowering import Lowering, ShapesUnknown
from tilewright._fusion.pytorch.rules import RULES, aten
from tilewright._runtime.reporting import for_the_user
from tilewright._runtime.traces import insert

MAX_REPORTS = 256

_DECOMPOSED = (
    aten._native_batch_norm_legit_functional,
    aten._native_batch_norm_legit_no_training,
    aten.elu,
    aten.gelu,
    aten.hardtanh,
    aten.leaky_relu,
    aten.native_group_norm,
    aten.native_layer_norm,
)
"""Besides what PyTorch decomposes on the way to its core ops."""
_KEPT = (aten.embedding_dense_backward.default,)
"""PyTorch's own kernel for these is better than what they decompose into."""

_log = logging.getLogger("tilewright")


@dataclass(frozen=True)
class Report:
    """What became of one graph, for one set of sizes."""

    name: str
    """Either "forward", "backward" or "inference"."""
    launches: int
    """How many times one run calls a kernel of ours."""
    kernels: int
    """How many of those kernels differ."""
    in_pytorch: Mapping[tuple[str, str], int]
    """How often each op runs in PyTorch, by its name and the reason."""
    _program: Program | None = field(default=None, repr=False)

    @property
    def graph(self) -> str:
        """The kernels and their calls, as text."""
        return self._program.text if self._program else ""

    def __str__(self) -> str:
        lines = [f"{self.name}: {self.launches} launches of {self.kernels} kernels"]
        lines += (f"  {n} x {op} in PyTorch: {why}" for (op, why), n in self.in_pytorch.items())
        return "\n".join(lines)


_reports: deque[Report] = deque(maxlen=MAX_REPORTS)


def reports() -> list[Report]:
    """One for each of the last 256 graphs that were compiled, oldest first."""
    return list(_reports)


def backend(graph: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> Any:
    """Compile a graph for `torch.compile`."""
    compile = aot_autograd(
        fw_compiler=partial(_Compiled, "forward"),
        bw_compiler=_compile_backward,
        inference_compiler=partial(_Compiled, "inference"),
        partition_fn=min_cut_rematerialization_partition,
        decompositions=_decompositions(),
    )
    return compile(graph, example_inputs)


def _compile_backward(graph: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> Any:
    return _Compiled("backward", graph, example_inputs).boxed()


@cache
def _decompositions() -> dict[Any, Any]:
    table = dict(core_aten_decompositions()) | get_decompositions(_DECOMPOSED)
    return {op: function for op, function in table.items() if op not in RULES and op not in _KEPT}


class _Compiled:
    """A graph of ATen ops. It is lowered when it meets new sizes, and its kernels are reused."""

    _boxed_call = True
    """Asks for the arguments in a list, which the program empties as it goes."""

    def __init__(self, name: str, graph: torch.fx.GraphModule, _: Sequence[Any]) -> None:
        self._name, self._graph = name, graph
        self._runners: dict[Hashable, Callable[[list[Any]], Any]] = {}

    def __call__(self, arguments: list[Any]) -> Any:
        key = tuple(map(_signature, arguments))
        with for_the_user():
            if (run := self._runners.get(key)) is None:
                run = insert(self._runners, key, self._lower(arguments))
            return run(arguments)

    def boxed(self) -> Callable[[list[Any]], Any]:
        """As a plain function, since Dynamo wraps a backward in a way that needs one."""

        def call(arguments: list[Any]) -> Any:
            return self(arguments)

        call._boxed_call = True  # type: ignore[attr-defined]
        return call

    def _lower(self, arguments: Sequence[Any]) -> Callable[[list[Any]], Any]:
        try:
            lowering = Lowering(self._name, self._graph, arguments)
        except ShapesUnknown as error:
            _report(Report(self._name, 0, 0, {("the whole graph", str(error)): 1}))
            return lambda arguments: self._graph(*arguments)
        program = lowering.program
        kernels = {launch.kernel for launch in program.launches}
        in_pytorch = dict(Counter(lowering.in_pytorch))
        _report(Report(self._name, len(program.launches), len(kernels), in_pytorch, program))
        return lowering.runner()


def _report(report: Report) -> None:
    _reports.append(report)
    _log.info("%s", report)


def _signature(value: Any) -> Hashable:
    if not isinstance(value, torch.Tensor):
        return repr(value) if isinstance(value, int | float) else None
    return value.shape, value.stride() if value.layout is torch.strided else None
