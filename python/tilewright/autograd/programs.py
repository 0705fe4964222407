"""A fused program as one of PyTorch's autograd functions."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from tilewright.core.errors import Error
from tilewright.core.layouts import Layout
from tilewright.core.reporting import for_the_user
from tilewright.gradients.tapes import Tape
from tilewright.runtime.frameworks.pytorch import is_mapped, wants_gradient
from tilewright.runtime.libraries import Torch
from tilewright.runtime.programs import Program

is_old_batch = torch._C._functorch.is_legacy_batchedtensor
"""As `is_grads_batched` and `vectorize` make them. No rule of ours can be registered for those."""


def call(program: Program, inputs: Sequence[Any], written: Collection[int]) -> list[Any]:
    for tensor in (inputs[slot] for slot in written):
        check_writable(tensor, "the function writes an argument")
    # Autograd takes the first input for the one that is written, if that is a view.
    slots = list(dict.fromkeys([*written, *range(len(inputs))]))
    outputs = _Run.apply(*(inputs[slot] for slot in slots), (program, slots, len(written)))
    return list(outputs[len(written) :])


def check_writable(tensor: Any, what: str) -> None:
    base = tensor if tensor._base is None else tensor._base
    if base.is_leaf and base.requires_grad:
        message = f"{what}, which is a leaf that requires a gradient"
        raise Error(message, remedy="write to a clone, or use torch.no_grad()")


def refuse_batches(cotangents: Sequence[Any], is_batch: Callable[[Any], bool], what: str) -> None:
    if any(x is not None and is_batch(x) for x in cotangents):
        remedy = "use torch.func.jacrev, or torch.func.vmap over the pullback of torch.func.vjp"
        raise Error(f"torch.autograd cannot batch the backward of {what}", remedy=remedy)


def as_variable(tensor: Any) -> Any:
    """An alias, whose gradient has no part of any other's."""
    return tensor.view_as(tensor) if wants_gradient(tensor) else tensor.detach().requires_grad_()


def pull_back(results: Sequence[Any], variables: Sequence[Any], cotangents: Sequence[Any]) -> Any:
    pairs = zip(results, cotangents, strict=True)
    if not (given := [(y, dy) for y, dy in pairs if dy is not None and y.requires_grad]):
        return [*map(torch.zeros_like, variables)]
    ys, dys = zip(*given, strict=True)
    options = {"create_graph": torch.is_grad_enabled(), "materialize_grads": True}
    return torch.autograd.grad(ys, variables, dys, retain_graph=True, **options)


class _Run(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, *given: Any) -> tuple[Any, ...]:
        program, slots, count = given[-1]
        inputs = [given[slots.index(slot)] for slot in range(len(slots))]
        wanted = [at for at in range(len(slots)) if context.needs_input_grad[at]]
        tape = Tape([given[at] for at in wanted])
        results = tape.run(program, inputs, slots[:count])
        outputs = *given[:count], *results
        context.mark_dirty(*given[:count])
        context.save_for_backward(*tape.kept)
        context.set_materialize_grads(False)
        versions = [_version(x) for x in given[:-1]]
        context.run = tape, wanted, [*map(tape.position_of, outputs)]
        context.again = None if count else (program, inputs, versions)
        tape.forget_arrays()
        return outputs

    @staticmethod
    @for_the_user()
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        tape, wanted, positions = context.run
        refuse_batches(cotangents, lambda x: is_mapped(x) or is_old_batch(x), "a fused function")
        if torch.is_grad_enabled():
            found = _recorded(context.again, wanted, cotangents)
        else:
            found = tape.pull(context.saved_tensors, zip(positions, cotangents, strict=True))
        gradients = dict(zip(wanted, found, strict=True))
        return tuple(map(gradients.get, range(len(context.needs_input_grad))))


def _recorded(again: Any, wanted: Sequence[int], cotangents: Sequence[Any]) -> Any:
    """For second gradients the program runs again, and autograd sees each of its launches."""
    if again is None or [*map(_version, again[1])] != again[2]:
        message = "a fused function has no second gradients once its arguments are written"
        raise Error(message, remedy="write to a clone")
    program, inputs, _ = again
    inputs = [as_variable(x) if slot in wanted else x for slot, x in enumerate(inputs)]
    library = _Recording(inputs[wanted[0]].device)
    results = program.run_with(list(inputs), lambda call, _: call.make(), library)
    return pull_back(results, [inputs[slot] for slot in wanted], cotangents)


def _version(value: Any) -> int | None:
    return value._version if isinstance(value, torch.Tensor) and not value.is_inference() else None


class _Recording(Torch):
    def viewer(self, layout: Layout, offset: int) -> Callable[[Any], Any]:
        shape, strides, _ = layout
        backwards = [axis for axis, stride in enumerate(strides) if stride < 0]
        offset += sum((shape[axis] - 1) * strides[axis] for axis in backwards)

        def view(base: Any) -> Any:
            found = base.as_strided(shape, [*map(abs, strides)], base.storage_offset() + offset)
            return found.flip(backwards) if backwards else found

        return view
