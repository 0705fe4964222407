"""One of PyTorch's op samples, or a model, through our backend and through eager."""

import math
import random
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import product
from typing import NamedTuple

import torch
from torch.testing._internal import common_methods_invocations as op_samples
from torch.utils import _pytree as trees

from support import torch_models
from tilewright import pytorch
from tilewright.pytorch.fx.lowering import OUR_FAULT

OPS = {op.full_name: op for op in op_samples.op_db if not op.name.startswith("jiterator")}
"""Those compile CUDA source of their own, and never reach a backend."""
MODELS = {f"model.{make.__name__}": make for make in torch_models.MODELS}
UNINITIALISED = {
    *("empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"),
    *("resize_", "resize_as_"),
}
TOLERANCES = {torch.bfloat16: 2e-2, torch.float16: 3e-3, torch.float32: 3e-5, torch.float64: 1e-7}
"""Relative to the largest finite magnitude in a result, or to 1."""
DTYPES = (*TOLERANCES, torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool)

warnings.simplefilter("ignore")
# Dynamo cannot trace this wrapper, which would also hide that an op draws random numbers.
op_samples.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)


class Case(NamedTuple):
    function: Callable
    tensors: list
    dtype: torch.dtype
    description: str


def names():
    return [*MODELS, *OPS]


def is_spoiled():
    """Whether this process can do no more, as after an assertion on the device."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False


def check(name, number, options):
    """What became of a sample and the details, or `None` if the op has no more."""
    torch.manual_seed(options.seed + number)
    case = (_model if name in MODELS else _sample)(name, number, options.device, options.seed)
    if case is None:
        return None
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        outcome, details = _judge(case, name not in UNINITIALISED, options)
    return outcome, f"sample {number}, {case.description}{details}"


def _model(name, number, device, _):
    variants = [*product((False, True), (torch.float32, torch.bfloat16, torch.float16))]
    if number >= len(variants):
        return None
    (is_strided, dtype), (model, x) = variants[number], MODELS[name]()
    model = model.to(device, dtype).eval()
    x = x.to(device, dtype if x.is_floating_point() else None)
    if is_strided:
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    weights = dict(model.named_parameters()) | dict(model.named_buffers())
    learns = is_strided and dtype == torch.float32

    def function(x, *values):
        return torch.func.functional_call(model, dict(zip(weights, values, strict=True)), x)

    tensors = [
        x,
        *(w.detach().requires_grad_(learns and w.requires_grad) for w in weights.values()),
    ]
    return Case(function, tensors, dtype, f"{dtype}, strides {x.stride()}")


@cache
def _variants(name, device, seed):
    """Dtypes and layouts, in the order in which an op meets them. f32 comes early and often."""
    rng, supported = random.Random(f"{name} {seed}"), OPS[name].supported_dtypes(device)
    dtypes = [dtype for dtype in DTYPES if dtype in supported]
    rng.shuffle(dtypes)
    if torch.float32 in dtypes:
        dtypes.insert(rng.randrange(2), torch.float32)
    flip = rng.randrange(2)
    return [(d, (n + shift + flip) % 2) for shift in (0, 1) for n, d in enumerate(dtypes)]


def _sample(name, number, device, seed):
    op, rng = OPS[name], random.Random(f"{name} {seed} {number}")
    if not (variants := _variants(name, device, seed)):
        return None
    dtype, is_strided = variants[number % len(variants)]
    learns = op.supports_autograd and dtype in op.supported_backward_dtypes(device)
    learns = learns and dtype.is_floating_point and rng.random() < 0.75
    if not (samples := list(op.sample_inputs(device, dtype, requires_grad=learns))):
        return None
    sample = rng.choice(samples)
    leaves, structure = trees.tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [n for n, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    tensors = [leaves[n] for n in places]
    if name == "topk":  # Which of equal elements it picks is not specified.
        tensors = [*map(_without_ties, tensors)]
    if name == "__rmod__" and not dtype.is_floating_point:
        # PyTorch 2.11 leaves zeros in this divisor, and on a GPU their remainder is unspecified.
        tensors[0] = tensors[0].masked_fill(tensors[0] == 0, 1)
    # What `as_strided` gives depends on the memory around its argument, and eager's
    # `native_group_norm` ignores the strides of its weights.
    if is_strided and "as_strided" not in name and name != "native_group_norm":
        tensors = [_scattered(tensor, rng) for tensor in tensors]
    call = op.op

    def filled(tensors):
        given = list(leaves)
        for place, tensor in zip(places, tensors, strict=True):
            given[place] = tensor
        return trees.tree_unflatten(given, structure)

    def function(*tensors):
        first, args, kwargs = filled(tensors)
        return call(first, *args, **kwargs)

    shown = [f"{t.dtype}{list(t.shape)}/{t.layout != torch.strided or t.stride()}" for t in tensors]
    return Case(function, tensors, dtype, f"{'with gradients, ' * learns}{filled(shown)}"[:500])


def _without_ties(tensor):
    """Up to 256 elements differ in any dtype."""
    distinct = torch.randperm(tensor.numel()).view(tensor.shape).to(tensor.detach())
    return distinct.requires_grad_(tensor.requires_grad)


def _scattered(tensor, rng):
    """The same values, with the axes in another order in memory, or with gaps, or both."""
    if tensor.layout != torch.strided or not tensor.ndim:
        return tensor
    order = rng.sample(range(tensor.ndim), tensor.ndim)
    if tensor.ndim == 4 and rng.random() < 0.5:
        order = [0, 2, 3, 1]
    step = 2 if order == sorted(order) else rng.choice((1, 2))
    dense = torch.empty_permuted(tensor.shape, order, device="meta")
    result = tensor.new_empty_strided(tensor.shape, [step * n for n in dense.stride()])
    return result.copy_(tensor.detach()).requires_grad_(tensor.requires_grad)


def _copy(tensor, is_exact):
    """With the same strides and offset. An exact one is in f64."""
    source = tensor.detach()
    dtype = torch.float64 if is_exact and source.is_floating_point() else source.dtype
    if source.layout != torch.strided or source.is_conj():
        copy = source.to(dtype, copy=True)
    else:
        memory = source.new_empty(0).set_(source.untyped_storage()).to(dtype, copy=True)
        copy = memory.as_strided(source.shape, source.stride(), source.storage_offset()).detach()
    return copy.requires_grad_(tensor.requires_grad)


def _run(function, tensors, *, is_exact=False):
    """The results, the arguments after the call, and the gradients."""
    tensors = [_copy(tensor, is_exact) for tensor in tensors]
    results = trees.tree_leaves(function(*tensors))
    outputs = [y for y in results if isinstance(y, torch.Tensor) and y.requires_grad]
    inputs, gradients = [x for x in tensors if x.requires_grad], ()
    if inputs and outputs and all(y.layout == torch.strided for y in outputs):
        # Small multiples of a quarter are the same in every dtype.
        rng = torch.Generator().manual_seed(0)
        weights = [(torch.randint(-4, 5, y.shape, generator=rng) / 4).to(y) for y in outputs]
        gradients = torch.autograd.grad(outputs, inputs, weights, allow_unused=True)
        pairs = zip(inputs, gradients, strict=True)
        gradients = [torch.zeros_like(x) if g is None else g for x, g in pairs]
    groups = {"result": results, "argument": tensors, "gradient": gradients}
    return {f"{kind} {n}": x for kind, group in groups.items() for n, x in enumerate(group)}


def _generators():
    states = [torch.get_rng_state()]
    states += [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []
    return torch.cat(states)


def _judge(case, has_values, options):
    before = _generators()
    try:
        expected = _run(case.function, case.tensors)
    except Exception as error:
        return "skipped, as eager refuses it", f"\n  {error!r:.200}"
    is_random = not torch.equal(before, _generators())

    def fault(backend):
        torch.compiler.reset()
        try:
            function = torch.compile(
                case.function, backend=backend, dynamic=options.dynamic or None
            )
            found = _run(function, case.tensors)
            _compare(found, expected, case, has_values and not is_random)
        except Exception as error:
            return error
        return None

    earlier = {id(report): report for report in pytorch.reports()}
    error = fault("tilewright")
    reports = [report for report in pytorch.reports() if id(report) not in earlier]
    error = error or (_compile(reports) if options.compile else None)
    shown = "".join(f"\n{report}" for report in reports)
    if error is not None:
        if not is_spoiled() and _symptom(fault("aot_eager")) == _symptom(error):
            return "skipped, as aot_eager fails in the same way", f"\n  {error!r:.300}"
        depth = 0 if isinstance(error, Mismatch) else -3
        return "failed", f"{shown}\n{''.join(traceback.format_exception(error, limit=depth)):.1500}"
    if any(why.startswith(OUR_FAULT) for report in reports for _, why in report.in_pytorch):
        return "failed", shown
    if is_random or not has_values:
        return "skipped but for shapes, as it is random or uninitialised", shown
    return _place(reports), shown


def _compile(reports):
    launches = (launch for r in reports if r._program for launch in r._program.launches)
    try:
        for launch in launches:
            launch.passed(None).to(launch.kernel.compile)
    except Exception as error:
        return error
    return None


def _place(reports):
    has_fallback = any(report.in_pytorch for report in reports)
    if any(report.launches for report in reports):
        return f"agreed, {'partly' if has_fallback else 'wholly'} in our kernels"
    return (
        "agreed, in PyTorch" if has_fallback or not reports else "agreed, with nothing to compute"
    )


class Mismatch(Exception):  # noqa: N818
    """Its arguments are what differs, and how."""

    def __str__(self):
        return ": ".join(self.args)


def _symptom(error):
    return error.args[0] if isinstance(error, Mismatch) else type(error)


def _compare(found, expected, case, has_values):
    if found.keys() != expected.keys():
        raise Mismatch("the results", f"{[*found]} for {[*expected]}")
    for key, wanted in expected.items():
        if _form(found[key]) != _form(wanted):
            raise Mismatch(f"the form of {key}", f"{_form(found[key])} for {_form(wanted)}")
    for key, wanted in expected.items() if has_values else ():
        if (difference := _difference(found[key], wanted, case.dtype)) is None:
            continue
        # Eager rounds more often than a fused kernel, so the exact result is as good as eager's.
        with suppress(Exception):
            exact = _run(case.function, case.tensors, is_exact=True)[key].to(wanted.dtype)
            if _difference(found[key], exact, case.dtype) is None:
                continue
            # Where terms cancel, eager's result is only noise too.
            ours, eagers = ((x.double() - exact.double()).abs().max() for x in (found[key], wanted))
            if wanted.is_floating_point() and ours <= eagers < math.inf:
                continue
        raise Mismatch(f"the values of {key}", difference)
    for key, wanted in expected.items():
        # Where eager leaves gaps in a new tensor, the same order without them is as good.
        strides = key.startswith("result") and _strides(wanted)
        if strides and _strides(found[key]) not in (strides, _strides(torch.empty_like(wanted))):
            raise Mismatch(f"the strides of {key}", f"{_strides(found[key])} for {strides}")


def _form(value):
    is_tensor = isinstance(value, torch.Tensor)
    return (value.dtype, value.device, value.layout, value.shape) if is_tensor else type(value)


def _strides(value):
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided or not value.numel():
        return []
    return [step for size, step in zip(value.shape, value.stride(), strict=True) if size > 1]


def _difference(found, expected, dtype):
    tolerance, scale = 0, 1
    if isinstance(expected, torch.Tensor):
        found, expected = found.detach().to_dense(), expected.detach().to_dense()
        if expected.is_floating_point() or expected.is_complex():
            tolerance = max(TOLERANCES.get(expected.real.dtype, 0), TOLERANCES.get(dtype, 0))
            magnitudes = expected.to(torch.complex128).abs().nan_to_num(0, 0, 0)
            scale = max(magnitudes.max().item(), 1) if magnitudes.numel() else 1
    try:
        torch.testing.assert_close(found, expected, rtol=0, atol=tolerance * scale, equal_nan=True)
    except AssertionError as error:
        return f"{' '.join(str(error).split())}\n  found {found!s:.300}\n  eager {expected!s:.300}"
    return None
