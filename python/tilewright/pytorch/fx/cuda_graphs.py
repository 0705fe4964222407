"""Replaying a graph's launches as a CUDA graph.

PyTorch's trees of CUDA graphs do the recording and share memory among them, as for Inductor. So the
same rules hold: a result lasts until the next run.
"""

import logging
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule
from torch.utils import _pytree as trees

from tilewright.pytorch.fx.stages import REASON, Boxed

_log = logging.getLogger("tilewright")


class Recordings:
    """Those of one forward graph and its backward."""

    def __init__(self) -> None:
        self._device: int | None = None
        """Where the forward is replayed, if it is."""

    @staticmethod
    def reset() -> None:
        if module := sys.modules.get("torch._inductor.cudagraph_trees"):
            module.reset_cudagraph_trees()

    def replaying(
        self, name: str, graph: GraphModule, run: Boxed, prepare: Callable[[list[Any]], Any] | None
    ) -> Boxed:
        """`prepare` compiles for some arguments. A graph that waits for the device has none."""
        from torch._inductor.utils import count_tangents, get_first_incompatible_cudagraph_node

        values = trees.tree_leaves([node.meta.get("val") for node in graph.graph.nodes])
        devices = {value.device for value in values if isinstance(value, torch.Tensor)}
        if name == "backward" and self._device is None:
            return run
        if prepare is None:
            reason = REASON
        elif [device.type for device in devices] != ["cuda"]:
            reason = "its tensors are not all on one GPU"
        elif node := get_first_incompatible_cudagraph_node(graph):
            reason = f"{node.target} cannot be captured"
        else:
            self._device = devices.pop().index
            static = range(count_tangents(graph)) if name == "backward" else _static_arguments()
            return self._recorded(name, graph, run, prepare, static)
        has_gpu = any(device.type == "cuda" for device in devices)
        level = logging.WARNING if has_gpu else logging.INFO
        _log.log(level, "the %s graph runs without a CUDA graph: %s", name, reason)
        return self._ending_the_step(run) if name == "backward" else run

    def _recorded(
        self,
        name: str,
        graph: GraphModule,
        run: Boxed,
        prepare: Callable[[list[Any]], Any],
        static: Sequence[int],
    ) -> Boxed:
        from torch._inductor.cudagraph_trees import cudagraphify_impl
        from torch._inductor.cudagraph_utils import get_placeholder_info

        arguments = graph.graph.find_nodes(op="placeholder")
        updates = graph.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
        outputs = graph.graph.output_node().args[0]
        written = tuple(arguments.index(node.args[0]) for node in updates)
        facts = {
            "device_index": self._device,
            "is_backward": name == "backward",
            "is_inference": name == "inference",
            "stack_traces": [getattr(node, "stack_trace", None) for node in outputs],
            "placeholders": tuple(get_placeholder_info(graph.graph)),
            "mutated_input_idxs": written,
        }
        replays: list[Boxed] = []

        def call(arguments: list[Any]) -> Any:
            if any(arguments[position].data_ptr() % 16 for position in written):
                return run(arguments)  # The trees would update an aligned copy.
            prepare(arguments)  # What it allocates for good must not lie in the graphs' pool.
            if not replays:
                replays.append(cudagraphify_impl(run, arguments, static, **facts))
            return replays[0](arguments)

        return call

    def _ending_the_step(self, run: Boxed) -> Boxed:
        """The trees have to know that the forward's results are spent."""
        from torch._inductor.cudagraph_trees import get_manager

        def call(arguments: list[Any]) -> Any:
            if manager := get_manager(self._device, create_if_none_exists=False):
                manager.set_to_running_backward()
            return run(arguments)

        return call


def _static_arguments() -> list[int]:
    """Parameters, buffers, and tensors that are marked as having a static address."""
    context = torch._guards.TracingContext.try_get()
    return list(context.fw_metadata.static_input_indices) if context and context.fw_metadata else []
