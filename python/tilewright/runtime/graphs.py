"""The program of a model's graph. It is kept on disk, and timed where the fuser is unsure."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from tilewright.backends.cuda.driver import Device, Stream
from tilewright.cache import store
from tilewright.core.layouts import Layout
from tilewright.core.mlir import ir
from tilewright.ir.context import mlir_context
from tilewright.ir.printing import print_ir
from tilewright.passes.fuse import Fuse
from tilewright.runtime.interchange import framework_of
from tilewright.runtime.libraries import Library, describe
from tilewright.runtime.programs import External, Launch, Program
from tilewright.runtime.tuners import tuner_for
from tilewright.tuning.choices import Choices


def program_of(module: ir.Module, externals: Mapping[str, External], library: Library) -> Program:
    """No gradient can be taken of it, since its kernels may overwrite what they read."""
    is_timed = library.device is not None and Choices().level != "off"
    with mlir_context(module):
        source = print_ir(module)
    key = store.digest(source, is_timed and Device.get(library.device).name)
    if entry := store.read("graph", key):
        return Program(_parsed(entry[1][0].decode()), externals, library, None)
    program = Program(module, externals, library, Fuse(reuses=True))
    if program.is_unsure and is_timed:
        fuse = Fuse(reuses=True, contrary=True)
        other = Program(second := _parsed(source), externals, library, fuse)
        if (is_faster := _is_faster(other, program)) is None:
            return program
        if is_faster:
            program, module = other, second
    with mlir_context(module):
        store.write("graph", key, {"name": program.name}, [print_ir(module).encode()])
    return program


def _parsed(text: str) -> ir.Module:
    with mlir_context():
        return ir.Module.parse(text)


def _is_faster(first: Program, second: Program) -> bool | None:
    """Only the launches in which they differ are timed. `None` means that now is not the time."""
    library, counts = first.library, Counter(first.launches)
    counts.subtract(second.launches)
    assert library.like is not None
    pool = framework_of(library.like.owner).pool(library.like)
    exhausted = pool.exhausted if pool else MemoryError
    try:
        with Device.get(library.device).current():
            if Stream(describe(library.like.owner).stream or 0).is_capturing():
                return None
            return sum(n * _seconds(launch, library) for launch, n in counts.items() if n) < 0
    except (MemoryError, exhausted):
        return None


def _seconds(launch: Launch, library: Library) -> float:
    """On zeros, which any index may be."""
    arguments = [_zeros(*x, library) if isinstance(x, tuple) else x for x in launch.arguments]
    call = launch.kernel._call(launch.passing(arguments))
    if '"tile.assert"' in call.kernel.text:  # Zeros might fail it.
        return 0
    call.allocate()
    tuner = tuner_for(call, launch.kernel._choices)
    candidate, _ = tuner.choose()
    assert tuner.timer is not None
    with tuner.timer.bench(call) as bench:
        return bench.time([candidate.load(call)])[0]


def _zeros(layout: Layout, offset: int, library: Library) -> Any:
    reach = sum((size - 1) * step for size, step in zip(*layout[:2], strict=True) if step > 0)
    memory = library.allocator(Layout.packed((max(offset + reach, 0) + 1,), layout.dtype))()
    array = describe(memory)
    Stream(array.stream or 0).clear(array.span)
    return library.viewer(layout, offset)(memory)
