"""Jagged arrays for tests, and what a loop over their rows gives."""

import numpy as np

import tilewright as tw
from support.stages import check_every_pass


def skewed(rng, batch, longest, dtype=np.int64):
    """Offsets of rows that are mostly short or empty, and of one that is `longest` long."""
    lengths = (longest * rng.random(batch) ** 4).astype(dtype)
    lengths[rng.integers(batch)] = longest
    return np.concatenate([[0], lengths.cumsum()]).astype(dtype)


def random_jagged(rng, offsets, *shape, dtype=np.float32):
    return tw.Jagged(rng.standard_normal((offsets[-1], *shape)).astype(dtype), offsets)


def with_gaps(rng, x):
    """The same rows, with NaN before, between and after them."""
    lengths = np.diff(x.offsets)
    starts = x.offsets[:-1] + rng.integers(1, 4, len(x)).cumsum().astype(lengths.dtype)
    values = np.full((starts[-1] + lengths[-1] + 5, *x.values.shape[1:]), np.nan, x.dtype)
    for start, row in zip(starts, rows_of(x), strict=True):
        values[start : start + len(row)] = row
    return tw.Jagged(values, starts, lengths)


def rows_of(x):
    """Each row, by plain slicing. It works on tensors too."""
    starts = x.offsets.tolist()
    lengths = np.diff(starts).tolist() if x.lengths is None else x.lengths.tolist()
    lead = (slice(None),) * (x.dim - 1)
    return [x.values[*lead, a : a + n] for a, n in zip(starts, lengths, strict=False)]


def assert_rows(x, expected, tolerance=1e-5):
    for found, wanted in zip(rows_of(x), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance)


def call(backend, function, /, *args, **kwargs):
    """`backend.call`, with jagged arrays among the arguments and in the result."""
    arrays = {}
    _map(lambda array: arrays.setdefault(id(array), array), (args, kwargs))
    shape = []

    def run(*moved):
        places = dict(zip(arrays, moved, strict=True))
        own_args, own_kwargs = _map(lambda array: places[id(array)], (args, kwargs))
        shape.append(function(*own_args, **own_kwargs))
        parts = []
        _map(parts.append, shape[0], leaf=lambda value: hasattr(value, "dtype"))
        return parts

    parts = iter(backend.call(run, *arrays.values()))
    return _map(lambda _: next(parts), shape[0], leaf=lambda value: hasattr(value, "dtype"))


def run(backend, kernel, /, *args, **kwargs):
    """`backend.run`, likewise."""
    if not backend.is_gpu:
        copies = {}
        spare = _map(lambda array: copies.setdefault(id(array), array.copy()), (args, kwargs))
        check_every_pass(*kernel._specialize(*spare[0], **spare[1]))
    return call(backend, kernel, *args, **kwargs)


def _map(function, tree, leaf=lambda value: isinstance(value, np.ndarray)):
    if isinstance(tree, tw.Jagged):
        return tw.Jagged._trusted(
            *_map(function, (tree.values, tree.offsets, tree.lengths), leaf), tree.dim
        )
    if isinstance(tree, dict):
        return {key: _map(function, item, leaf) for key, item in tree.items()}
    if isinstance(tree, tuple | list):
        return type(tree)(_map(function, item, leaf) for item in tree)
    return function(tree) if leaf(tree) else tree
