"""How one kind of call gets its gradient: from the kernel's own backward, or by derivation."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from tilewright.core.errors import Error
from tilewright.gradients.derived import Derived
from tilewright.gradients.outline import Outline
from tilewright.gradients.registered import Registered
from tilewright.runtime.frameworks import pytorch
from tilewright.runtime.passed import Passed


class Rule(Protocol):
    """It holds no array, as its caller keeps those."""

    fills_in_cotangents: bool
    """Whether an output that is not used needs zeros."""
    saved_slots: list[int]
    """The arrays that the backward needs as they were passed."""

    def forward(
        self, kernel: Any, passed: Passed, copies: Mapping[int, Any]
    ) -> tuple[dict[int, Any], list[Any], Any]:
        """The kernel's arguments after the call, the arrays to save, and whatever else to keep."""

    def backward(self, gradients: Sequence[Any], saved: Sequence[Any], rest: Any) -> dict[int, Any]:
        """The gradients, by slot."""


def rule_for(kernel: Any, outline: Outline, wanted: Sequence[int]) -> Rule:
    if kernel._backward is not None:
        return Registered(kernel._backward, outline, wanted)
    if not getattr(kernel._traces.source, "is_differentiable", False):
        message = f"{outline.name(wanted[0])} requires a gradient, but the kernel has no backward"
        remedy = (
            "only a whole-axis kernel gets one derived: "
            "register one with kernel.backward, detach it, or use torch.no_grad()"
        )
        raise Error(message, remedy=remedy)
    if any(map(pytorch.is_symbolic, outline.passed.values)):
        from tilewright.pytorch.derived import Traced

        return Traced(kernel, outline, wanted)
    return Derived(kernel, outline, wanted)
