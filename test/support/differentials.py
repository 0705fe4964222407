"""Random whole-axis kernels with their twins in PyTorch, for comparing gradients."""

import math
import random
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch

import tilewright as tw
import tilewright.language as tl
from support.gradients import compare, device_of, normal
from tilewright.passes.differentiate import joint, staging

AXES = "mnk"
UNARY = [
    *(
        (f"tl.{name}({{0}})", f"{{0}}.{name}()")
        for name in ("tanh", "sin", "sigmoid", "erf", "abs")
    ),
    *[("tl.exp(tl.sin({0}))", "{0}.sin().exp()"), ("-{0} * 0.3",) * 2, ("{0} * {0}",) * 2],
    ("tl.rsqrt({0} * {0} + 1)", "({0} * {0} + 1).rsqrt()"),
    ("tl.log(tl.exp({0}) + 1)", "({0}.exp() + 1).log()"),
    ("tl.clamp({0}, -0.5, 1)", "{0}.clamp(-0.5, 1)"),
    ("{0} * tl.stop_gradient({0})", "{0} * {0}.detach()"),
]
BINARY = [
    *[("{0} + {1}",) * 2, ("{0} - {1}",) * 2, ("{0} * {1}",) * 2, ("{0} / (2 + {1} * {1})",) * 2],
    ("tl.maximum({0}, {1} + 0.01)", "torch.maximum({0}, {1} + 0.01)"),
    ("tl.where({0} > 0.1, {1}, 0)", "torch.where({0} > 0.1, {1}, 0)"),
    ("tl.where({1} < 0.1, {0}, {1} * 2)", "torch.where({1} < 0.1, {0}, {1} * 2)"),
]
REDUCTIONS = [
    *(
        (f"tl.{name}({{0}}, {{1}})", f"{{0}}.{name}({{1}})")
        for name in ("sum", "mean", "logsumexp")
    ),
    ("tl.max({0}, {1})", "{0}.amax({1})"),
    ("tl.min({0}, {1})", "{0}.amin({1})"),
    ("tl.var({0}, {1})", "{0}.var({1}, correction=0)"),
    ("tl.prod(tl.cos({0}), {1})", "{0}.cos().prod({1})"),
    ("tl.reduce({0} * {0} + 1, {1}, harmonic)", "1 / (1 / ({0} * {0} + 1)).sum({1})"),
]
ALONG = [
    *[("tl.softmax({0}, {1})", "{0}.softmax({1})")] * 3,
    ("tl.exp({0} - tl.max({0}, {1}, keep_dims=True))", "({0} - {0}.amax({1}, True)).exp()"),
    ("{0} - tl.mean({0}, {1}, keep_dims=True)", "{0} - {0}.mean({1}, True)"),
    ("tl.cumsum({0}, {1})", "{0}.cumsum({1})"),
    ("tl.cumsum({0}, {1}, reverse=True)", "{0}.flip({1}).cumsum({1}).flip({1})"),
    ("tl.cumprod(tl.cos({0}), {1})", "{0}.cos().cumprod({1})"),
    ("tl.flip({0}, {1})", "{0}.flip({1})"),
    ("tl.associative_scan((tl.sigmoid({0}), {0}), {1}, compose)[1]", "decayed({0}, {1})"),
]
MASKED = [
    ("tl.where({2}, {0}, 0)", "torch.where({3}, {0}, 0)"),
    ("tl.softmax(tl.where({2}, {0}, -math.inf), 1)", "torch.where({3}, {0}, -math.inf).softmax(1)"),
]
STEPS = ["unary", "masked", *["binary", "dot", "along", "reduce"] * 2]


def compose(decay, state, later_decay, drive):
    return decay * later_decay, later_decay * state + drive


def harmonic(a, b):
    return a * b / (a + b)


def decayed(x, axis):
    states = [0]
    for step in x.unbind(axis):
        states.append(step.sigmoid() * states[-1] + step)
    return torch.stack(states[1:], axis)


class Line(NamedTuple):
    axes: str
    ours: str
    theirs: str


@dataclass(frozen=True)
class Differential:
    seed: int
    sizes: dict[str, int]
    inputs: tuple[tuple[str, bool], ...]
    """The axes of each, and whether it has a batch in front."""
    lines: tuple[Line, ...]
    """Each defines the next `x`, after the inputs."""
    outputs: tuple[int, ...]
    is_wide: bool = False
    """Whether the backward is planned as for long axes, with chunks of a few elements."""

    @property
    def kind(self):
        return "gradients" + " of wide dots" * self.is_wide

    @staticmethod
    def random(seed):
        if seed % 3 == 2:
            return Differential.wide(seed)
        choose = random.Random(seed)
        sizes = {axis: choose.choice([1, 2, 3, 5, 16, 21, 35]) for axis in AXES}
        ranks = [2, *choose.choices([0, 1, 1, 2, 2, 2], k=choose.randint(0, 3))]
        inputs = tuple(("".join(choose.sample(AXES, n)), choose.random() < 0.3) for n in ranks)
        return Differential._drawn(seed, choose, sizes, inputs, [STEPS] * choose.randint(1, 8))

    @staticmethod
    def wide(seed):
        """A dot that feeds dots and reductions. Only an axis of twice another's size is cut."""
        choose = random.Random(seed)
        sizes = {"m": choose.choice([3, 7, 13]), "n": choose.choice([11, 17]), "k": 3}
        extra = choose.choices(["nk", "kn", "mk", "mn", "n", "m", ""], k=choose.randint(0, 2))
        shapes = [*extra, choose.choice(["mk", "km"]), choose.choice(["nk", "kn"])]
        inputs = tuple((axes, choose.random() < 0.1) for axes in shapes)
        middle = ["unary", "masked", "binary", "binary", "along", "along", "dot"]
        steps = [["dot"], *[middle] * choose.randint(1, 3), ["dot", "reduce"]]
        steps += [STEPS] * choose.choice([0, 0, 1, 2])
        return replace(Differential._drawn(seed, choose, sizes, inputs, steps), is_wide=True)

    @staticmethod
    def _drawn(seed, choose, sizes, inputs, steps):
        lines, shapes = [], [axes for axes, _ in inputs]
        for kinds in steps:
            # One that is given its kinds continues the latest value, so that none is dead.
            while not (line := _line(choose, shapes, kinds, is_chained=kinds is not STEPS)):
                pass
            lines.append(line)
            shapes.append(line.axes)
        outputs = len(shapes) - 1, choose.randrange(len(inputs), len(shapes))
        return Differential(seed, sizes, inputs, tuple(lines), outputs[: choose.choice([1, 1, 2])])

    @property
    def source(self):
        return self._function(lambda line: line.ours)

    @property
    def expression(self):
        shapes = [axes for axes, _ in self.inputs] + [line.axes for line in self.lines]
        outputs = [(shapes[at], self._has_batch) for at in self.outputs]

        def terms(arrays):
            return ", ".join(
                "b... " * has_batch + " ".join(f"[{axis}]" for axis in axes)
                for axes, has_batch in arrays
            )

        return f"{terms(self.inputs)} -> {terms(outputs)}"

    def __str__(self):
        return f"seed {self.seed}: {self.sizes}, {self.expression}\n{self.source}"

    def check(self, backend):
        names = {"tl": tl, "torch": torch, "math": math}
        names |= {function.__name__: function for function in (compose, harmonic, decayed)}
        exec(self._function(lambda line: line.theirs), twins := dict(names))
        with tempfile.NamedTemporaryFile("w", suffix=".py") as file, ExitStack() as stack:
            if self.is_wide:
                stack.enter_context(mock.patch.object(joint, "WIDE", 2))
                stack.enter_context(mock.patch.multiple(staging, WIDE=2, CHUNK_BYTES=1))
            Path(file.name).write_text(self.source)
            exec(compile(self.source, file.name, "exec"), names)
            self._compare(tw.kernel(self.expression)(names["body"]), twins["body"], backend)

    def _compare(self, kernel, twin, backend):
        def theirs(*arrays):
            pairs = list(zip(arrays, self.inputs, strict=True))
            rows = [twin(*(x[at] if has else x for x, (_, has) in pairs)) for at in range(2)]
            return tuple(map(torch.stack, zip(*rows, strict=True))) if self._has_batch else rows[0]

        shapes = [(2,) * has + tuple(map(self.sizes.get, axes)) for axes, has in self.inputs]
        arrays = normal(*shapes, seed=self.seed)
        if self.seed % 4 == 0:  # Ties and zeros.
            arrays = [(x * 2).round() / 2 for x in arrays]
        kernel = kernel.configure(deterministic=self.seed % 5 == 0)
        if self.seed % 2 or backend.is_gpu:
            kernel = kernel.configure(interpret="lowered")
            compare(kernel, theirs, *arrays, device=device_of(backend), tolerance=1e-7)
        else:  # A backward that is itself differentiated takes no chunks.
            for order in (1, 2) if self.is_wide else (2,):
                compare(kernel, theirs, *arrays, order=order, tolerance=1e-7)

    def smaller(self):
        for at in range(len(self.inputs), max(self.outputs) + 1):
            if (at,) != self.outputs:
                yield replace(self, lines=self.lines[: at + 1 - len(self.inputs)], outputs=(at,))

    @property
    def _has_batch(self):
        return any(has_batch for _, has_batch in self.inputs)

    def _function(self, side):
        parameters = ", ".join(f"x{at}" for at in range(len(self.inputs)))
        body = [f"x{at} = {side(line)}" for at, line in enumerate(self.lines, len(self.inputs))]
        returned = f"return ({''.join(f'x{at}, ' for at in self.outputs)})"
        return "\n    ".join([f"def body({parameters}):", *body, returned])


def _line(choose, shapes, kinds, *, is_chained):
    """The next value, mostly of the latest ones. Or `None`, if the draw does not fit them."""
    first = len(shapes) - 1 if is_chained else max(choose.choices(range(len(shapes)), k=3))
    second = choose.randrange(len(shapes))
    x, y, own, other = f"x{first}", f"x{second}", shapes[first], shapes[second]
    axis, shared = choose.randrange(len(own) or 1), [a for a in own if a in other]

    def line(axes, table, *fields):
        return Line(axes, *(template.format(*fields) for template in choose.choice(table)))

    match choose.choice(kinds):
        case "unary":
            return line(own, UNARY, x)
        case "binary" if len(axes := "".join(dict.fromkeys(own + other))) <= 3:
            return line(axes, BINARY, x + _aligned(own, axes), y + _aligned(other, axes))
        case "reduce" if own:
            return line(own.replace(own[axis], ""), REDUCTIONS, x, axis)
        case "along" if own:
            return line(own, ALONG, x, axis)
        case "masked" if len(own) == 2:
            ours = f"tl.index('{own[0]}')[:, None] >= tl.index('{own[1]}')"
            return line(own, MASKED, x, None, ours, f"torch.ones_like({x}, dtype=bool).tril()")
        case "dot" if len(own) == len(other) == 2 and len(shared) == 1:
            lhs, rhs = x + ".T" * (own[0] == shared[0]), y + ".T" * (other[1] == shared[0])
            axes = (own + other).replace(shared[0], "")
            return Line(axes, f"tl.dot({lhs}, {rhs}) / 4", f"{lhs} @ {rhs} / 4")
    return None


def _aligned(own, axes):
    order = [own.index(axis) for axis in axes if axis in own]
    turned = f".permute({order})" if order != sorted(order) else ""
    index = ", ".join(":" if axis in own else "None" for axis in axes)
    return turned + (f"[{index}]" if own and len(own) < len(axes) else "")
