"""The program of a model's graph. It is kept on disk, and timed where the fuser is unsure."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from tilewright.backends.cuda import triton
from tilewright.backends.cuda.driver import Device, Stream
from tilewright.cache import store
from tilewright.core.layouts import Layout
from tilewright.core.mlir import ir
from tilewright.core.workers import Workers
from tilewright.ir.context import mlir_context
from tilewright.ir.printing import print_ir
from tilewright.passes.fuse import Fuse
from tilewright.runtime import budgets
from tilewright.runtime.interchange import framework_of
from tilewright.runtime.libraries import Library, describe
from tilewright.runtime.programs import External, Launch, Program
from tilewright.runtime.tuners import tuner_for
from tilewright.tuning.choices import Choices

CORES_FOR_WORKERS = 4
OPS_OF_A_WORKER = 150
"""A graph gets a process for our passes for each so many ops, which repays its start."""


def program_of(module: ir.Module, externals: Mapping[str, External], library: Library) -> Program:
    """Compiled. No gradient can be taken of it, since its kernels may overwrite what they read."""
    level = "off" if library.device is None else Choices().level
    with mlir_context(module):
        source = print_ir(module)
    key = store.digest(source, level != "off" and (level, Device.get(library.device).name))
    if entry := store.read("graph", key):
        program = Program(_parsed(entry[1][0].decode()), externals, library, None)
        program.limit(entry[0]["limits"])
        program.compile()
        return program

    def fused(module: ir.Module, *, contrary: bool) -> tuple[ir.Module, Program, list[int]]:
        program = Program(module, externals, library, Fuse(reuses=True, contrary=contrary))
        if limits := _limits(program, workers) if level == "quick" else []:
            program.limit(limits)
        program.compile(workers)
        return module, program, limits

    with _workers(0 if library.device is None else source.count("\n  ")) as workers:
        module, program, limits = fused(module, contrary=False)
        if program.is_unsure and level != "off":
            other = fused(_parsed(source), contrary=True)
            if (is_faster := _is_faster(other[1], program)) is None:
                return program
            if is_faster:
                module, program, limits = other
    with mlir_context(module):
        text = print_ir(module)
    store.write("graph", key, {"name": program.name, "limits": limits}, [text.encode()])
    return program


def _workers(ops: int) -> Workers:
    """They load while the graph is fused, as do Triton's, which need half of the cores."""
    cores = triton.MAX_WORKERS
    count = min(ops // OPS_OF_A_WORKER, cores // 2) if cores >= CORES_FOR_WORKERS else 0
    triton.prestart(2 * count)
    return Workers(count)


def _limits(program: Program, workers: Workers) -> list[int]:
    device, counts = program.library.device, Counter(program.launches)
    calls = [(each.kernel, each.kernel._call(each.passed(device))) for each in counts]
    found = budgets.limits(calls, [*counts.values()], Device.get(device).target, workers)
    return [*map(dict(zip(counts, found, strict=True)).__getitem__, program.launches)]


def _parsed(text: str) -> ir.Module:
    with mlir_context():
        return ir.Module.parse(text)


def _is_faster(first: Program, second: Program) -> bool | None:
    """Only the launches in which they differ are timed. `None` means that now is not the time."""
    library, counts, launches = first.library, Counter[Any](), {}
    for sign, program in (1, first), (-1, second):
        for launch in program.launches:
            # Its limit on tuning may differ between the two.
            counts[key := (launch.kernel._traces, launch.arguments)] += sign
            launches[key] = launch
    assert library.like is not None
    pool = framework_of(library.like.owner).pool(library.like)
    exhausted = pool.exhausted if pool else MemoryError
    try:
        with Device.get(library.device).current():
            if Stream(describe(library.like.owner).stream or 0).is_capturing():
                return None
            return sum(n * _seconds(launches[key], library) for key, n in counts.items() if n) < 0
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
