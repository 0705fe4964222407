"""Export to C: a header and a source that launch a kernel with only the CUDA driver."""

import math
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tilewright.backends.cuda.driver import Device
from tilewright.backends.cuda.export.files import Entry, header, source
from tilewright.compiler.backend import OutOfResources
from tilewright.compiler.kernels import Inlined
from tilewright.compiler.specialization import Specialization
from tilewright.compiler.variants import Candidate, Variant
from tilewright.core.errors import Error
from tilewright.core.sources import constant_key
from tilewright.core.targets import as_target
from tilewright.ir.tile import Config
from tilewright.runtime.calls import Call
from tilewright.runtime.tuners import tuner_for
from tilewright.tuning.choices import Choices


def check_request(path: object, examples: Sequence[object]) -> Path:
    """The path of the files, without their suffixes."""
    stem = Path(path) if isinstance(path, str | os.PathLike) else None
    if stem is None or not re.fullmatch(r"[A-Za-z]\w*", stem.name, re.ASCII):
        remedy = "give a path with no suffix, whose last part can name a C function"
        raise Error(f"cannot export to {path!r}", remedy=remedy)
    if not examples or not all(isinstance(example, tuple | list) for example in examples):
        remedy = "call it as kernel.export(path, (a, b, out), ...)"
        raise Error("export needs examples, each a tuple of arguments", remedy=remedy)
    return stem


def write(
    stem: Path, calls: Sequence[Call], choices: Choices, target: str | None
) -> tuple[Path, Path]:
    if calls[0].kernel.fixed:
        message = "cannot export IR that is compiled for some arrays only"
        raise Error(message, remedy="take it from the stage 'source'")
    if len({_interface(call) for call in calls}) > 1:
        message = "the examples differ in a dtype, a rank or a compile-time argument"
        raise Error(message, remedy="export each under a name of its own")
    calls = sorted(calls, key=lambda call: math.prod(call.bucket.values()))
    tuned = [Entry(_tuned(call, choices, target), call.shared, call.bucket) for call in calls]
    if len({entry.variant.specialization.target for entry in tuned}) > 1:
        raise Error("the examples are for different GPUs", remedy="pass target=")

    # The arguments that no example describes go to variants that assume nothing about strides.
    largest = {}
    for call, entry in zip(calls, tuned, strict=True):
        largest[call.traced.inlined] = Entry(entry.variant, (), {})
        largest[call.kernel] = entry
    general = [
        Entry(_general(kernel, entry.variant, choices), entry.shared, {})
        for kernel, entry in sorted(largest.items(), key=lambda item: not item[1].shared)
    ]

    kernel = calls[0].traced.inlined
    texts = header(stem.name, kernel), source(stem.name, kernel, tuned, general)
    paths = stem.with_suffix(".h"), stem.with_suffix(".c")
    for path, text in zip(paths, texts, strict=True):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="ascii")
        except (OSError, ValueError) as error:
            raise Error(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None
    return paths


def _interface(call: Call) -> object:
    """All that the examples must share, since the C function could not tell them apart by it."""
    parameters = call.kernel.signature.parameters
    types = tuple((p.name, p.dtype, p.shape and len(p.shape)) for p in parameters)
    return types, constant_key(call.constants)


def _tuned(call: Call, choices: Choices, target: str | None) -> Variant:
    tuner = tuner_for(call, choices, target)
    if not tuner.timer or call.device is None or any(a.owner is None for a in call.passed_arrays):
        return tuner.pick(Candidate.compile).variant
    call.allocate()
    with Device.get(call.device).current():
        return tuner.choose()[0].variant


def _general(kernel: Inlined, example: Variant, choices: Choices) -> Variant:
    target = as_target(example.specialization.target)

    def compiled(pinned: Config) -> Variant:
        # The producer warp needs TMA, which cannot take just any strides.
        config = kernel.profile.complete(
            Config() if pinned.needs_specialization else pinned, target
        )
        general = Specialization((), config, target.name, small_indices=False)
        (variant := Variant.get(example.compiler, kernel, general)).build()
        return variant

    with suppress(OutOfResources):
        return compiled(example.specialization.config.for_any_sizes())
    return compiled(choices.pinned)
