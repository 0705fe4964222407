"""From Dynamo's graph to a forward and a backward graph of ATen ops, and from each to a program."""

import contextvars
import logging
from collections import Counter, deque
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from tilewright.backends.cuda import _launcher
from tilewright.core.generalizing import Generalizations
from tilewright.core.guards import Example
from tilewright.core.reporting import for_the_user
from tilewright.core.tables import insert
from tilewright.pytorch.fx import stages
from tilewright.pytorch.fx.attention import attention_in_our_kernels
from tilewright.pytorch.fx.cuda_graphs import Recordings
from tilewright.pytorch.fx.flex import substitute_flex_attention
from tilewright.pytorch.fx.lowering import Lowering, NotLowered, Stale, has_rule
from tilewright.pytorch.fx.options import Settings, accept
from tilewright.pytorch.fx.recovery import lower_what_can_be
from tilewright.pytorch.fx.saving import training_decompositions
from tilewright.pytorch.fx.sizes import example_of, numbers_in
from tilewright.pytorch.fx.strides import correct_strides
from tilewright.runtime.programs import Program
from tilewright.tuning.choices import ASKED_LEVEL

MAX_REPORTS = 256

_log = logging.getLogger("tilewright")


@dataclass(frozen=True)
class Report:
    """What became of one graph, for the sizes that its guards admit."""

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


def backend(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """Compile a graph for `torch.compile`."""
    with for_the_user():
        settings = accept(mode, options or {})
    correct_strides(graph)
    substitute_flex_attention(graph)
    compiler = partial(_compile, settings, Recordings() if settings.uses_cuda_graphs else None)
    compile = aot_autograd(
        fw_compiler=partial(compiler, "forward"),
        bw_compiler=partial(compiler, "backward"),
        inference_compiler=partial(compiler, "inference"),
        partition_fn=min_cut_rematerialization_partition,
        decompositions=training_decompositions(),
        keep_inference_input_mutations=True,
    )
    with attention_in_our_kernels():
        return compile(graph, example_inputs)


backend.reset = Recordings.reset  # type: ignore[attr-defined]


def _compile(
    settings: Settings,
    recordings: Recordings | None,
    name: str,
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
) -> Any:
    compiled = _Compiled(name, graph, settings)
    run: stages.Boxed = compiled.__call__
    if cuts := stages.cuts_in(graph):
        ops = (node.target for node in cuts if stages.takes_tensors(node))
        _report(Report(name, 0, 0, Counter((str(op), stages.REASON) for op in ops)))
        # A stage cannot know which of its arguments are views of one that it would update.
        cuts += graph.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
        run = stages.in_stages(graph, cuts, lambda part: _Compiled(name, part, settings))
    if recordings is not None:
        run = recordings.replaying(name, graph, run, None if cuts else compiled.prepare)

    def call(arguments: list[Any]) -> Any:
        return run(arguments)

    # It takes its arguments in a list, which the program empties as it goes.
    call._boxed_call = True  # type: ignore[attr-defined]
    return call


class _Compiled:
    """A graph of ATen ops. It is lowered once for its dynamic sizes, and again if a guard fails."""

    def __init__(self, name: str, graph: torch.fx.GraphModule, settings: Settings) -> None:
        self._name, self._graph, self._level = name, graph, settings.tuning
        self._runners: dict[Hashable, stages.Boxed] = {}
        self._lowerings: dict[Hashable, Generalizations[Lowering]] = {}

    def __call__(self, arguments: list[Any]) -> Any:
        run, asked = self.prepare(arguments), ASKED_LEVEL.set(self._level)
        try:
            with for_the_user():
                try:
                    return run(arguments)
                except Stale:
                    self._runners, self._lowerings = {}, {}
        finally:
            ASKED_LEVEL.reset(asked)
        return self(arguments)

    def prepare(self, arguments: list[Any]) -> stages.Boxed:
        key = _launcher.layouts(arguments) or tuple(map(_signature, arguments))
        if (run := self._runners.get(key)) is None:
            (context := contextvars.copy_context()).run(ASKED_LEVEL.set, self._level)
            with for_the_user():
                run = insert(self._runners, key, context.run(self._runner, arguments))
        return run

    def _runner(self, arguments: Sequence[Any]) -> stages.Boxed:
        key = tuple(len(numbers_in(value)) or _signature(value) for value in arguments)
        lowerings = self._lowerings.get(key) or insert(self._lowerings, key, Generalizations())
        if found := lowerings.find([n for value in arguments for n in numbers_in(value)]):
            return Lowering.runner(*found)
        example = example_of(self._graph, arguments)
        try:
            lowering = lowerings.add(self._name, example, partial(self._lower, arguments))
        except NotLowered as error:
            _report(Report(self._name, 0, 0, {("the whole graph", str(error)): 1}))
            return lambda arguments: self._graph(*arguments)
        program = lowering.program
        kernels = {launch.kernel._traces for launch in program.launches}
        in_pytorch = dict(Counter(lowering.in_pytorch))
        _report(Report(self._name, len(program.launches), len(kernels), in_pytorch, program))
        return lowering.runner(program.example.values)

    def _lower(self, arguments: Sequence[Any], example: Example) -> Lowering:
        lower = partial(Lowering, self._name, self._graph, arguments, example)
        if example.values:  # What fails with named sizes may still work with plain ones.
            return lower({})
        ops = dict.fromkeys(node.target for node in self._graph.graph.nodes)
        return lower_what_can_be(lower, [*filter(has_rule, ops)])


def _report(report: Report) -> None:
    _reports.append(report)
    _log.info("%s", report)


def _signature(value: Any) -> Hashable:
    if not isinstance(value, torch.Tensor):
        return repr(value) if isinstance(value, int | float) else None
    return value.shape, value.stride() if value.layout is torch.strided else None
