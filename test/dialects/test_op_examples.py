"""Every op, from the examples that it declares."""

import re

import numpy as np
import pytest

from support.op_examples import SIZES, Example
from tilewright.core.errors import Error
from tilewright.core.references import register_reference
from tilewright.ir import interface, tile
from tilewright.ir.context import mlir_context
from tilewright.ir.tile.dialect import MachineOp

register_reference(np.negative)


def computes(op, rules):
    """Whether it is more than an access or a piece of the launch, and can run."""
    if not issubclass(op, tile.TileOp):
        return rules.evaluate is not None
    is_for_graphs = op.__module__.endswith(".graph")
    return op.EFFECTS == interface.Effect.NONE and not (issubclass(op, MachineOp) or is_for_graphs)


OPS = {op.OPERATION_NAME: rules for op, rules in interface.RULES.items() if computes(op, rules)}
every_op = pytest.mark.parametrize("name", OPS)


@pytest.fixture(autouse=True)
def _context():
    with mlir_context():
        yield


def examples(name):
    assert OPS[name].examples, f"{name} declares no example"
    return [Example(name, text) for text in OPS[name].examples]


@every_op
def test_tiles_and_batches_give_what_the_whole_gives(name, rng):
    for example in examples(name):
        operands = example.draw(rng)
        whole = example.run(operands)
        for tiled, expected in zip(example.run(operands, tiled=True), whole, strict=True):
            np.testing.assert_allclose(tiled, expected, rtol=1e-12)
        if operands and (batched := example.batched(2)):
            others = example.draw(rng)
            both = batched.run([*map(np.stack, zip(operands, others, strict=True))])
            for found, *expected in zip(both, whole, example.run(others), strict=True):
                np.testing.assert_allclose(found, expected, rtol=1e-12)


@every_op
def test_the_derivative_agrees_with_finite_differences(name, rng):
    for example in examples(name):
        operands = example.draw(rng)
        results = example.run(operands)
        seeds = [rng.normal(size=y.shape).astype(y.dtype) for y in results]
        if OPS[name].vjp is None:
            with pytest.raises(Error, match=re.escape(f"{name} has no derivative")):
                example.vjp(operands, seeds)
        elif any(y.dtype.kind == "f" for y in results):
            step = 1e-3 if "f32" in example.text else 1e-6
            for position, found in example.vjp(operands, seeds, tiled=True).items():
                direction = rng.normal(size=found.shape)
                sides = []
                for sign in (1, -1):
                    moved = (operands[position] + sign * step * direction).astype(found.dtype)
                    ys = example.run([*operands[:position], moved, *operands[position + 1 :]])
                    sides.append(sum(np.sum(y * dy, dtype=float) for y, dy in zip(ys, seeds)))  # noqa: B905
                slope = (sides[0] - sides[1]) / (2 * step)
                assert np.sum(found * direction) == pytest.approx(slope, step * 10, step), example


EDGES = [-2.5, -1.0, 0.0, 0.5, 1.0, 3.0]
PAIRS = [
    np.resize(side.ravel(), (SIZES["m"] + 1, SIZES["n"])) for side in np.meshgrid(EDGES, EDGES)
]
ROWS = [np.array([[2.0, 2, -1, -1, 2], [3, 0, 2, 1, 1], [2, 0, 3, 0, 2], [0, 0, 0, 0, 0]])]
REDUCE = '{{combiner = "{}", axis = 1}} : (f64[m, n]) -> f64[m]'.format
SCAN = '{{combiner = "{}", axis = 1}} : (f64[m, n]) -> f64[m, n]'.format
LIKE_PYTORCH = {
    "maximum": ("arith.maximumf", None),
    "minimum": ("arith.minimumf", None),
    "fmax": ("arith.maxnumf", None),
    "fmin": ("arith.minnumf", None),
    "div": ("arith.divf", None),
    "abs": ("math.absf", None),
    "pow": ("math.powf", None),
    **{name: (f"math.{name}", None) for name in ("sqrt", "rsqrt", "log", "atan2", "copysign")},
    "lgamma": ("tile.libdevice", '{function = "lgamma"} : (f64[m, n]) -> f64[m, n]'),
    "amax": ("tile.reduce", REDUCE("maximumf")),
    "amin": ("tile.reduce", REDUCE("minimumf")),
    "prod": ("tile.reduce", REDUCE("mulf")),
    "cumprod": ("tile.scan", SCAN("mulf")),
    "cummax": ("tile.scan", SCAN("maximumf")),
    "cummin": ("tile.scan", SCAN("minimumf")),
}


@pytest.mark.parametrize("function", LIKE_PYTORCH)
def test_derivatives_at_ties_and_at_zero_are_those_of_pytorch(function, rng):
    torch = pytest.importorskip("torch")
    name, text = LIKE_PYTORCH[function]
    example, is_along = Example(name, text or OPS[name].examples[0]), "axis" in (text or "")
    operands = ROWS if is_along else PAIRS[: len(example.operands)]
    tensors = [torch.tensor(x, requires_grad=True) for x in operands]
    y = getattr(torch, function)(*tensors, *[1] * is_along)
    y = y if isinstance(y, torch.Tensor) else y.values
    y.backward(torch.tensor(seed := rng.normal(size=y.shape)))
    for position, found in example.vjp(operands, [seed]).items():
        np.testing.assert_allclose(found, tensors[position].grad, rtol=1e-12, atol=1e-14)
