"""A script as a primitive of JAX. Each rule binds the primitive again, with another script."""

from collections.abc import Sequence
from typing import Any, NoReturn

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from tilewright.core.errors import Error
from tilewright.core.reporting import for_the_user
from tilewright.jax import lowering, types
from tilewright.transforms.batching import batched
from tilewright.transforms.derivatives import Derivative, derivative, pull_back_by_hand
from tilewright.transforms.scripts import Script

run_p = Primitive("tilewright")
tangents_p = Primitive("tilewright_tangents")
"""From residuals and the tangents of inputs to those of outputs. It can only be transposed."""
run_p.multiple_results = tangents_p.multiple_results = True


def apply(script: Script, arrays: Sequence[Any]) -> Sequence[Any]:
    return run_p.bind(*arrays, script=script)  # type: ignore[no-any-return]


_jitted = jax.jit(apply, static_argnums=0)


@run_p.def_impl  # type: ignore[untyped-decorator]
def _run(*arrays: Any, script: Script) -> Any:
    with jax.disable_jit(False):
        return _jitted(script, arrays)


@run_p.def_abstract_eval  # type: ignore[untyped-decorator]
def _types(like: Any, *_: Any, script: Script) -> list[Any]:
    """Under `shard_map`, all inputs vary over the same devices, and so do the outputs."""
    whole = like.sharding.update(spec=jax.sharding.PartitionSpec())
    structs = (types.struct_of(script.buffers[buffer]) for buffer in script.outputs)
    return [
        like.update(shape=x.shape, dtype=x.dtype, weak_type=False, sharding=whole) for x in structs
    ]


@for_the_user()
def _batch(arrays: Sequence[Any], axes: Sequence[int | None], *, script: Script) -> Any:
    pairs = list(zip(arrays, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    found = batched(script, [axis is not None for axis in axes], size)
    moved = [x if axis is None else jax.numpy.moveaxis(x, axis, 0) for x, axis in pairs]
    outputs = apply(found.script, [*map(gathered, moved)])
    return outputs, [0 if is_batched else None for is_batched in found.outputs]


def gathered(array: Any) -> Any:
    """Whole, if its type says that it is sharded. Outside `shard_map` a kernel sees it all."""
    sharding = jax.typeof(array).sharding
    whole = sharding.update(spec=jax.sharding.PartitionSpec())
    return jax.sharding.reshard(array, whole) if any(sharding.spec) else array


@for_the_user()
def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, script: Script) -> Any:
    wanted = [n for n, x in enumerate(tangents) if not _is_zero(x)]
    floats = [n for n, buffer in enumerate(script.outputs) if script.buffers[buffer].dtype.is_float]
    if wanted and floats:
        forward = (found := derivative(script, wanted)).forward
        for buffer in forward.outputs:
            types.check_can_leave(forward.buffers[buffer])
        residuals = found.residuals(primals, outputs := apply(forward, primals))
        avals = tuple(jax.typeof(outputs[n]) for n in floats)
        options = {"derivative": found, "floats": tuple(floats), "avals": avals}
        made = tangents_p.bind(*residuals, *(tangents[n] for n in wanted), **options)
    else:
        outputs, floats, made = apply(script, primals), [], []
    outputs, known = outputs[: len(script.outputs)], dict(zip(floats, made, strict=True))
    zeros = (ad.Zero(jax.typeof(output).to_tangent_aval()) for output in outputs)
    return outputs, [known.get(n, zero) for n, zero in enumerate(zeros)]


def _is_zero(tangent: Any) -> bool:
    is_symbolic = type(tangent) in (ad.Zero, jax.custom_derivatives.SymbolicZero)
    return is_symbolic or tangent.dtype == jax.dtypes.float0


@for_the_user()
def _transpose(
    cotangents: Sequence[Any],
    *operands: Any,
    derivative: Derivative,
    floats: Sequence[int],
    **_: Any,
) -> list[Any]:
    residuals, tangents = operands[: -len(derivative.wanted)], operands[-len(derivative.wanted) :]
    given = {n: x for n, x in zip(floats, cotangents, strict=True) if not _is_zero(x)}
    if not given:
        return [None] * len(operands)
    gradients = apply(derivative.backward(list(given)), [*residuals, *given.values()])
    pairs = zip(tangents, gradients, strict=True)
    return [None] * len(residuals) + [y if ad.is_undefined_primal(x) else None for x, y in pairs]


@for_the_user()
def _refuse_forward_mode(*_: Any, **__: Any) -> NoReturn:
    remedy = "use jax.grad, jax.vjp or jax.jacrev, and for a Hessian jacrev(jacrev(f))"
    raise Error("kernels have no forward-mode gradients", remedy=remedy)


def apply_by_hand(script: Script, arrays: Sequence[Any]) -> Sequence[Any]:
    """For a script of one kernel with a backward of its own, which JAX traces like any function."""
    function = jax.custom_vjp(lambda *inputs: apply(script, inputs))

    def forward(*primals: Any) -> Any:
        inputs = [primal.value for primal in primals]
        outputs = function(*inputs)
        return outputs, (inputs, outputs, {n: None for n, x in enumerate(primals) if x.perturbed})

    @for_the_user()
    def backward(residuals: Any, cotangents: Sequence[Any]) -> tuple[Any, ...]:
        inputs, outputs, wanted = residuals
        specs = [script.buffers[buffer] for buffer in script.outputs]
        inputs = [*map(types.left, inputs, script.buffers)]
        outputs = [*map(types.left, outputs, specs)]
        given = [
            jax.numpy.zeros_like(y) if _is_zero(dy) else dy
            for y, dy in zip(outputs, cotangents, strict=True)
        ]
        found = zip(pull_back_by_hand(script, wanted, inputs, outputs, given), inputs, strict=True)
        return tuple(dx if dx is None else dx.astype(x.dtype) for dx, x in found)

    function.defvjp(forward, backward, symbolic_zeros=True)
    return function(*arrays)  # type: ignore[no-any-return]


batching.primitive_batchers[run_p] = _batch
ad.primitive_jvps[run_p] = _jvp
mlir.register_lowering(run_p, mlir.lower_fun(lowering.interpreted), platform="cpu")
mlir.register_lowering(run_p, mlir.lower_fun(lowering.launched), platform="cuda")

tangents_p.def_abstract_eval(lambda *_, avals, **__: avals)
ad.primitive_transposes[tangents_p] = _transpose
tangents_p.def_impl(_refuse_forward_mode)
mlir.register_lowering(tangents_p, _refuse_forward_mode)
batching.primitive_batchers[tangents_p] = ad.primitive_jvps[tangents_p] = _refuse_forward_mode
