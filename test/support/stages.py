"""Running a kernel after every pass, and comparing the results."""

import contextlib
import functools
import io
import re

import numpy as np

from support.arrays import clone
from tilewright.backends.cuda.backend import Cuda
from tilewright.backends.interpreter import Program
from tilewright.backends.interpreter.backend import Interpreter
from tilewright.compiler.compiler import Compiler, Options
from tilewright.compiler.launches import GuardFailed
from tilewright.compiler.specialization import Specialization
from tilewright.core.dtypes import as_dtype
from tilewright.core.errors import Error
from tilewright.core.mlir import ir
from tilewright.ir.context import mlir_context
from tilewright.ir.printing import print_ir
from tilewright.passes.manager import run_passes
from tilewright.runtime.passed import Passed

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


@functools.lru_cache(maxsize=8)
def stages(text, reparses=True):
    """The name and the program of the input, and of each stage that changes the module.

    With `reparses`, each pass gets the parsed text of the one before, locations included.
    """
    compiler = Compiler(Interpreter(Cuda()))
    with mlir_context():
        module = ir.Module.parse(text)
        if not reparses:
            run_passes(module, ["strip-debuginfo"])
            text = print_ir(module, locations=False)
        found = [("the front end", Program(module))]
        for stage in compiler.pipeline.remaining(module):
            compiler.run(module, stage)
            previous, text = text, print_ir(module, locations=reparses)
            if text != previous:
                module = ir.Module.parse(text) if reparses else module
                found.append((stage.name, Program(module)))
    return found


def lowered(kernel, /, *args, until, **kwargs):
    """The text of a call's module after a stage, and the remarks so far. It makes no cubin."""
    text, _ = kernel._specialize(*args, **kwargs)
    with mlir_context():
        module = ir.Module.parse(text)
        remarks = Compiler(Interpreter(Cuda()), Options(until=until)).lower(module)
        return print_ir(module, locations=False), [remark.message for remark in remarks]


def passes_over(axis, kernel, /, *args, **kwargs):
    """How many loops walk a whole axis."""
    _, remarks = lowered(kernel, *args, until="tile-tiling", **kwargs)
    return sum(int(r.split()[3]) for r in remarks if r.startswith(f"axis {axis} takes "))


def in_loops(text):
    """The lines of the loops that carry something."""
    return "".join(m[0] for m in re.finditer(r"(?ms)^( +)%[^\n]* = scf.for .*?^\1}", text))


def tile_of_range(kernel, args, size, **kwargs):
    """`kernel`, with this tile for the axis of a `tl.arange` whose end is loaded."""
    names = kernel._call(Passed.of(args, kwargs)).kernel.profile.tile_names
    return kernel.configure(**{name: size for name in names if "%" in name})


def check_every_pass(text, arguments, reparses=True):
    """Assert that no pass changes what the module `text` does to copies of `arguments`."""
    types = [name for name in ("bf16", "f16", "tf32", "f32") if re.search(rf'[x<" ]{name}\b', text)]
    tolerance = TOLERANCES[types[0] if types else "f64"]
    while True:
        try:
            return _check(stages(text, reparses), arguments, tolerance)
        except GuardFailed as guard:
            with mlir_context():
                assumed = Specialization.carried_by(module := ir.Module.parse(text))
                if not assumed or assumed.without(guard) == assumed:
                    raise
                text = print_ir(assumed.without(guard).apply(module))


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
