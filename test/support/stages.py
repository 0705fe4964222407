"""Running a kernel after every pass, and comparing the results."""

import contextlib
import functools
import io
import re

import numpy as np

from support.arrays import clone
from tilewright.backends.interpreter import GuardFailed, Program
from tilewright.compiler.pipeline import PIPELINE
from tilewright.core.dtypes import as_dtype
from tilewright.core.errors import Error
from tilewright.core.mlir import ir
from tilewright.ir import tile
from tilewright.ir.attributes import to_attribute
from tilewright.ir.context import mlir_context
from tilewright.passes.manager import run_passes, step_name

EXACT_PASSES = {"tile-simplify"}
"""These never change a float. The others may reorder a sum or fold a function."""

TOLERANCES = {
    "f8E5M2": 0.26,
    "f8E4M3FN": 0.13,
    "bf16": 2e-2,
    "f16": 3e-3,
    "tf32": 3e-3,
    "f32": 2e-5,
    "f64": 1e-12,
}
"""A few roundings of each type, relative to the values."""


def print_ir(module, locations=True):
    return module.operation.get_asm(enable_debug_info=locations, assume_verified=True)


@functools.lru_cache(maxsize=8)
def stages(text, reparses=True, small_indices=True, refuted=()):
    """The name and the program of the input, and of each step that changes the module.

    With `reparses`, each pass gets the parsed text of the one before, locations included.
    """
    with mlir_context():
        module = ir.Module.parse(text)
        if not reparses:
            run_passes(module, ["strip-debuginfo"])
            text = print_ir(module, reparses)
        attributes = next(tile.kernels(module.operation)).attributes
        if not small_indices and tile.SMALL_INDICES in attributes:
            del attributes[tile.SMALL_INDICES]
        if refuted:
            attributes[tile.REFUTED] = to_attribute(refuted)
        found = [("the front end", Program(module))]
        for step in PIPELINE:
            run_passes(module, [step])
            previous, text = text, print_ir(module, reparses)
            if text != previous:
                module = ir.Module.parse(text) if reparses else module
                found.append((step_name(step), Program(module)))
    return found


def check_every_pass(text, arguments, reparses=True):
    """Assert that no pass changes what the module `text` does to copies of `arguments`."""
    types = [name for name in ("bf16", "f16", "tf32", "f32") if re.search(rf'[x<" ]{name}\b', text)]
    tolerance = TOLERANCES[types[0] if types else "f64"]
    refuted = ()
    while True:
        try:
            return _check(stages(text, reparses, refuted=refuted), arguments, tolerance)
        except GuardFailed as guard:
            if guard.claim is None:
                return _check(stages(text, reparses, small_indices=False), arguments, tolerance)
            refuted += (guard.claim,)


def _check(programs, arguments, tolerance):
    previous = None
    for name, program in programs:
        results = clone(arguments)
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                program.run(results)
        except GuardFailed:
            raise
        except Error as error:
            raise AssertionError(f"after {name}: {error}") from error
        if previous is not None:
            assert_same(results, previous, 0 if name in EXACT_PASSES else tolerance, name)
        previous = results


def assert_same(actual, expected, tolerance, culprit):
    """Compare the arrays in two lists: integers exactly, and floats within `tolerance`."""
    arrays = {i: array for i, array in enumerate(expected) if isinstance(array, np.ndarray)}
    floats = {i: _wide(array) for i, array in arrays.items() if as_dtype(array.dtype).is_float}
    # A sum that cancels keeps the error of its terms, which it accumulates in at least 32 bits.
    floor = min(tolerance, TOLERANCES["f32"]) * max(map(_scale, floats.values()), default=0)
    for index, array in arrays.items():
        message = f"{culprit} changed argument {index}"
        if index not in floats:
            np.testing.assert_array_equal(actual[index], array, message)
        elif actual[index].tobytes() != array.tobytes():
            relative = tolerance and max(tolerance, TOLERANCES[as_dtype(array.dtype).spelling])
            absolute = relative * _scale(floats[index]) + floor
            np.testing.assert_allclose(
                _wide(actual[index]), floats[index], relative, absolute, err_msg=message
            )


def _wide(array):
    with np.errstate(invalid="ignore"):
        return array.astype(np.float64)


def _scale(values):
    """A typical magnitude, which a few huge values do not move."""
    finite = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.quantile(finite, 0.75, method="lower")) if finite.size else 0.0
