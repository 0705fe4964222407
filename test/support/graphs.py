"""Looking at what `tw.fuse` made, and random graphs with their NumPy meaning."""

import math
import re
import warnings

import numpy as np

import tilewright.language as tl
from support.stages import check_every_pass
from tilewright.runtime.libraries import Library


def launches(function, *args, **kwargs):
    """The names of what one run of a fused function calls, in order."""
    return re.findall(r"call @\"?([\w.]+)", function(*args, graph=True, **kwargs))


def programs(function):
    return [trace.program for trace in function._traces.values()]


def compile_kernels(program):
    """Each distinct launch, compiled for the default target."""
    return [each.kernel.compile(*each.stand_ins(None)) for each in dict.fromkeys(program.launches)]


def check_kernels(program, rng):
    """Run each distinct launch on noise, after every pass."""

    def noise(layout, _):
        span = 1 + sum((n - 1) * abs(s) for n, s in zip(*layout[:2], strict=True) if n)
        start = sum((1 - n) * s for n, s in zip(*layout[:2], strict=True) if n and s < 0)
        return Library(None).viewer(layout, start)(rng.random(span).astype(layout.dtype.numpy))

    for kernel, arguments, *_ in dict.fromkeys(program.launches):
        arrays = [noise(*each) if isinstance(each, tuple) else each for each in arguments]
        check_every_pass(*kernel._specialize(*arrays))


class RandomGraph:
    """Steps that read earlier values, and run on NumPy's arrays or on traced ones."""

    SIZES = (1, 2, 3, 4, 6, 6, 8, 12)

    def __init__(self, seed, length=12):
        self._rng = np.random.default_rng(seed)
        self.inputs, self._steps, self._values = [], [], []
        self._input(self._choose(self.SIZES, self._rng.integers(1, 4)))
        makers = [getattr(self, name) for name in dir(self) if name.startswith("_make_")]
        while len(self._steps) < length:
            last = len(self._values) - 1
            at = last if self._rng.random() < 0.7 else self._rng.integers(last + 1)
            if 0 < self._values[at].size < 4000 and self._values[at].ndim < 5:
                self._choose(makers)(at, self._values[at].shape)
            else:
                self._input(self._choose(self.SIZES, 2))
        computed = [at for at, (function, _) in enumerate(self._steps) if function] or [0]
        self._outputs = [*self._choose(computed, 2), computed[-1]]
        self.expected = [self._values[at] for at in self._outputs]

    def __call__(self, *inputs):
        values, pending = [], iter(inputs)
        for function, operands in self._steps:
            values.append(function(*(values[at] for at in operands)) if function else next(pending))
        return [values[at] for at in self._outputs]

    def _choose(self, options, count=None):
        if count is None:
            return options[self._rng.integers(len(options))]
        return tuple(self._choose(options) for _ in range(count))

    def _input(self, shape):
        order = self._rng.permutation(len(shape))
        array = self._rng.uniform(-1, 1, [shape[axis] for axis in order]).astype(np.float32)
        self.inputs.append(array.transpose(np.argsort(order)))
        self._steps.append((None, ()))
        self._values.append(self.inputs[-1].astype(np.float64))
        return len(self._values) - 1

    def _add(self, ours, numpys, *operands):
        self._steps.append((ours, operands))
        self._values.append(np.asarray((numpys or ours)(*(self._values[at] for at in operands))))

    def _like(self, shape):
        found = [at for at, value in enumerate(self._values) if value.shape == tuple(shape)]
        return self._choose(found) if found and self._rng.random() < 0.7 else self._input(shape)

    def _axis(self, shape):
        return int(self._rng.integers(len(shape)))

    def _make_unary(self, at, _):
        self._add(*self._choose([(tl.tanh, np.tanh), (lambda x: x * 0.5 + 1, None)]), at)

    def _make_binary(self, at, shape):
        other = [1 if self._rng.random() < 0.2 else n for n in shape[self._rng.integers(2) :]]
        function = self._choose([lambda x, y: x + y, lambda x, y: x * y, lambda x, y: y - x])
        self._add(function, None, at, self._like(other))

    def _make_reshape(self, at, shape):
        left, sizes = math.prod(shape), []
        for _ in range(self._rng.integers(3)):
            sizes.append(self._choose([n for n in range(1, 13) if left % n == 0]))
            left //= sizes[-1]
        self._add(lambda x: x.reshape((*sizes, left)), None, at)

    def _make_transpose(self, at, shape):
        if order := tuple(map(int, self._rng.permutation(len(shape)))):
            self._add(lambda x: tl.permute(x, order), lambda x: x.transpose(order), at)

    def _make_slice(self, at, shape):
        entries = [slice(None), slice(1, None), slice(None, None, 2), slice(None, None, -1), -1]
        key = (*self._choose(entries, len(shape)), *[None] * self._rng.integers(2))
        self._add(lambda x: x[key], None, at)

    def _make_reduction(self, at, shape):
        axes = tuple({self._axis(shape) for _ in range(self._rng.integers(1, 3))} if shape else ())
        name, keeps = self._choose(["mean", "max"]), bool(self._rng.integers(2))
        ours, numpys = getattr(tl, name), getattr(np, name)
        self._add(
            lambda x: ours(x, axes, keep_dims=keeps), lambda x: numpys(x, axes, keepdims=keeps), at
        )
        if keeps:
            self._add(lambda x, y: x - y, None, at, len(self._values) - 1)

    def _make_softmax(self, at, shape):
        def softmax(x):
            weights = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
            return weights / weights.sum(-1, keepdims=True)

        if shape:
            self._add(lambda x: tl.softmax(x, axis=-1), softmax, at)

    def _make_scan(self, at, shape):
        if shape:
            axis = self._axis(shape)
            self._add(lambda x: tl.cumsum(x, axis) / 4, lambda x: x.cumsum(axis) / 4, at)

    def _make_dot(self, at, shape):
        if shape:
            batch = shape[:-2] if self._rng.integers(2) else ()
            self._add(
                lambda x, y: x @ y,
                None,
                at,
                self._like([*batch, shape[-1], self._choose(self.SIZES)]),
            )

    def _make_attention(self, at, shape):
        for make in (self._make_dot, self._make_softmax, self._make_dot) if shape else ():
            make(at, self._values[at].shape)
            at = len(self._values) - 1

    def _make_concatenation(self, at, shape):
        if shape:
            axis, other = self._axis(shape), list(shape)
            other[axis] = self._choose([shape[axis], 3])
            joins = lambda x, y: tl.cat(x, y, dim=axis), lambda x, y: np.concatenate([x, y], axis)
            self._add(*joins, at, self._like(other))

    def _make_gather(self, at, shape):
        if shape:
            picks = self._rng.integers(-shape[0], shape[0], 5)
            self.inputs.append(picks)
            self._steps.append((None, ()))
            self._values.append(picks)
            self._add(lambda x, i: x[i], None, at, len(self._values) - 1)
            self._values[-2] = np.empty(0)  # No other step takes it.

    def _make_mask(self, at, shape):
        if shape:
            ours = lambda x: tl.where(tl.arange(x.shape[-1]) % 3 == 0, x, 0.25)  # noqa: E731
            self._add(ours, lambda x: np.where(np.arange(x.shape[-1]) % 3 == 0, x, 0.25), at)


class _Arrays(list):
    """One for each length. A size in their `shape` is a tuple if it differs among them."""

    @property
    def shape(self):
        sizes = zip(*(array.shape for array in self), strict=True)
        return tuple(each if len(set(each)) > 1 else each[0] for each in sizes)

    size = property(lambda self: self[0].size)
    ndim = property(lambda self: self[0].ndim)


class RandomFamily(RandomGraph):
    """A random graph in which some sizes follow a length. Its arrays are lists, by `LENGTHS`."""

    LENGTHS = (5, 7, 13, 9, 4, 1, 0)
    SIZES = (1, 2, 3, 6, LENGTHS, LENGTHS, LENGTHS)

    def __init__(self, seed, length=10):
        self.refused = set()
        """The positions of the lengths at which NumPy refuses a step."""
        super().__init__(seed, length)

    def _input(self, shape):
        order, arrays = self._rng.permutation(len(shape)), _Arrays()
        for at in range(len(self.LENGTHS)):
            sizes = [n[at] if isinstance(n, tuple) else n for n in shape]
            array = self._rng.uniform(-1, 1, [sizes[axis] for axis in order]).astype(np.float32)
            arrays.append(array.transpose(np.argsort(order)))
        self.inputs.append(arrays)
        self._steps.append((None, ()))
        self._values.append(_Arrays(array.astype(np.float64) for array in arrays))
        return len(self._values) - 1

    def _add(self, ours, numpys, *operands):
        results = _Arrays()
        for at, arrays in enumerate(zip(*(self._values[n] for n in operands), strict=True)):
            try:
                with warnings.catch_warnings(action="ignore"):
                    results.append(np.asarray((numpys or ours)(*arrays)))
            except (IndexError, ValueError):
                self.refused.add(at)
                results.append(results[0])
        self._steps.append((ours, operands))
        self._values.append(results)

    def _make_reshape(self, at, shape):
        cut, parts = self._rng.integers(len(shape) + 1), self._choose([2, 3])

        def regroup(x):
            outer, inner = math.prod(x.shape[:cut]), math.prod(x.shape[cut:])
            return x.reshape((outer, parts, inner // parts) if is_divisible else (outer, inner))

        is_divisible = any(isinstance(n, int) and n % parts == 0 for n in shape[cut:])
        self._add(regroup, None, at)

    def _make_gather(self, at, shape):
        if shape:
            picks = _Arrays([self._rng.integers(-1, 1, 5)] * len(self.LENGTHS))
            self.inputs.append(picks)
            self._steps.append((None, ()))
            self._values.append(picks)
            self._add(lambda x, i: x[i], None, at, len(self._values) - 1)
            self._values[-2] = _Arrays([np.empty(0)])  # No other step takes it.
