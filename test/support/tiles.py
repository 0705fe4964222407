"""Running a function of tiles as a kernel, to test the builder and the language."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw


def build(function, *operands, whole=False, tiles=None):
    """A kernel that stores what `function` gives for `operands`, and its arguments.

    Arrays become static tiles, or with `whole`, tiles of whole axes. `tiles` maps the size of an
    axis to that of a larger tile, which then has out-of-bounds elements. Other operands are scalar
    arguments.
    """
    tiles = tiles or {}
    lengths = {tile: size for size, tile in tiles.items()}

    def declare(name, shape, dtype):
        array = b.array(name, shape, dtype)
        return array.tile([tiles.get(n, -1) for n in shape])[(0,) * len(shape)] if tiles else array

    with tw.Builder("tiles") as b:
        values = [
            declare(f"x{n}", [f"n{n}" if whole and n != 1 else n for n in x.shape], x.dtype).load()
            if isinstance(x, np.ndarray)
            else b.scalar(f"x{n}", type(x))
            for n, x in enumerate(operands)
        ]
        results, outputs = function(*values), []
        for n, result in enumerate(results if isinstance(results, tuple | list) else [results]):
            shape = [lengths.get(size, size) for size in result.shape]
            numbers = [int(str(size).removeprefix("n")) for size in shape]
            outputs.append(np.zeros(numbers, result.dtype.numpy))
            declare(f"out{n}", shape, result.dtype).store(result)
    return b.kernel, [*operands, *outputs]


def compute(backend, function, *operands, once=False, **layout):
    """The results of `function` as a list of arrays."""
    kernel, arguments = build(function, *operands, **layout)
    (backend.run_once if once else backend.run)(kernel, *arguments)
    return arguments[len(operands) :]


def check(backend, cases, *operands, rtol=0.0, atol=0.0, **options):
    """Run all `cases`, pairs of a function of tiles and the array that it gives, as one kernel.

    A list as the expected value leaves the dtype open.
    """
    results = compute(backend, lambda *x: [case(*x) for case, _ in cases], *operands, **options)
    for number, (actual, (case, expected)) in enumerate(zip(results, cases, strict=True)):
        where = f"case {number}, line {case.__code__.co_firstlineno}"
        if isinstance(expected, np.ndarray | np.generic):
            assert actual.dtype == expected.dtype, where
        assert actual.shape == np.shape(expected), where
        if actual.dtype.kind in "biu":
            np.testing.assert_array_equal(actual, expected, where)
        else:
            actual, expected = (np.asarray(x).astype(np.float64) for x in (actual, expected))
            np.testing.assert_allclose(actual, expected, rtol, atol, err_msg=where)


@contextmanager
def refused(message, source):
    """Expect a `tw.Error` that says `message`, and whose carets stand under `source`."""
    with pytest.raises(tw.Error, match=message) as caught:
        yield
    span = caught.value.spans[0]
    line = Path(span.file).read_text().splitlines()[span.line - 1]
    assert source in line[span.column - 1 : span.end_column and span.end_column - 1]
