"""From a lowered module to binaries."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tilewright.backends.cuda.hopper import tritongpu
from tilewright.backends.cuda.triton.demands import check_demands
from tilewright.backends.cuda.triton.failures import explain, has_failed, kernel_spans
from tilewright.backends.cuda.triton.pool import run_in_worker
from tilewright.backends.cuda.triton.records import Binary, DeviceSource, TensorMap
from tilewright.backends.cuda.triton.spelling import respell
from tilewright.backends.cuda.triton.tables import is_shared, read_from_table
from tilewright.backends.cuda.triton.toolchain import NEWER_PTXAS, can_assemble, triton_version
from tilewright.compiler.backend import OutOfResources
from tilewright.compiler.specialization import TABLE_ROWS
from tilewright.core.errors import Error
from tilewright.core.limits import MAX_COMPILE_SECONDS
from tilewright.core.mlir import func, ir, scf
from tilewright.core.targets import WARP_SIZE, Target
from tilewright.core.timings import Record, Stage, Timings, wants_native_reports
from tilewright.ir import pipe, tile, tt
from tilewright.ir.attributes import get_attribute
from tilewright.ir.locations import error_at
from tilewright.ir.rewriting import walk

TENSOR_MEMORY_COLUMNS = 512
_REGISTER_STEP = 8
_QUARTER_FULL = 128
"""With more registers than this, a multiprocessor has room for 12 warps instead of 16."""

_STAGE_NAMES = {
    "ttir": "Triton IR passes",
    "ttgir": "Triton GPU passes",
    "llir": "LLVM lowering and optimisation",
    "ptx": "LLVM code generation",
    "cubin": "ptxas",
}


def device_sources(module: ir.Module) -> list[DeviceSource]:
    """The device function of each launch in a lowered module. The caller holds the MLIR lock."""
    functions = {
        get_attribute(op, "sym_name"): op
        for op in module.body.operations
        if isinstance(op, tt.FuncOp)
    }
    sources = {}
    for launch in walk(module.operation, tile.LaunchOp):
        name, warps, stages = (get_attribute(launch, key) for key in ("kernel", "warps", "stages"))
        if name not in functions:
            raise error_at(launch, f"the module has no device function {name}")
        function = functions[name]
        is_laid_out = bool(ir.get_ops_of_type(function, pipe.SpecializeOp))
        if not is_laid_out:
            target = tile.target_of(ir.get_parent_of_type(launch, func.FuncOp).opview)
            check_demands(function, warps * WARP_SIZE, target)
        text, spelled = _printed(function), _spelled(function, launch, is_laid_out=is_laid_out)
        has_dots = is_laid_out or bool(ir.get_ops_of_type(function, tt.DotOp))
        streams = not has_dots and bool(ir.get_ops_of_type(function, scf.ForOp))
        sources[name] = DeviceSource(name, text, warps, stages, spelled, is_laid_out, streams)
    return list(sources.values())


def _printed(function: tt.FuncOp, attributes: str = "") -> str:
    options = {"enable_debug_info": True, "use_local_scope": True, "assume_verified": True}
    text = function.operation.get_asm(print_generic_op_form=True, **options)
    return f"module {attributes}{{\n{text}\n}}\n"


def _spelled(function: tt.FuncOp, launch: tile.LaunchOp, *, is_laid_out: bool) -> str:
    version, context = triton_version(), function.context
    copy, attributes = function.operation.clone(False).opview, ""
    was_allowed, context.allow_unregistered_dialects = context.allow_unregistered_dialects, True
    try:
        if is_laid_out:
            tritongpu.lower(copy, version)
            attributes = f"attributes {tritongpu.MODULE_ATTRIBUTES} "
        if rows := get_attribute(ir.get_parent_of_type(launch, func.FuncOp), TABLE_ROWS):
            read_from_table(
                copy, rows, [is_shared(bound.owner.source) for bound in launch.arguments]
            )
        respell(copy, version)
        return _printed(copy, attributes)
    finally:
        context.allow_unregistered_dialects = was_allowed
        copy.erase()


def compile_device(source: DeviceSource, target: Target) -> Binary:
    """Compile in a worker process. Any number of threads may call this at once."""
    if not can_assemble(target):
        raise Error(f"the ptxas of this Triton does not know {target.name}", remedy=NEWER_PTXAS)
    binary, hardware = _compile(source, target), target.hardware
    # `ptxas` may take a few more registers than it needs, which leave room for fewer threads.
    full = hardware.registers // min(hardware.threads, hardware.programs * binary.threads)
    for limit, excess in (full, _REGISTER_STEP), (_QUARTER_FULL, _QUARTER_FULL // 4):
        if source.streams and limit < binary.registers <= limit + excess:
            capped = _compile(source, target, maxnreg=limit)
            return binary if capped.spills else capped
    return binary


def _compile(source: DeviceSource, target: Target, **options: int) -> Binary:
    request = {
        "text": source.spelled,
        "is_laid_out": source.is_laid_out,
        "capability": target.capability,
        "options": {"num_warps": source.warps, "num_stages": source.stages, **options},
        "shared_memory": target.shared_memory,
        "seconds": MAX_COMPILE_SECONDS,
    }
    is_timed = wants_native_reports()
    outcome = run_in_worker(request, timed=is_timed)
    if "llir" in outcome.stages:
        _check_resources(outcome.stages["llir"]["metadata"], source, target)
    if has_failed(outcome):
        raise explain(outcome, source, target)
    answers = [(name, answer) for name, answer in outcome.stages.items() if name != "cubin"]
    assembled = outcome.stages["cubin"]
    metadata = assembled["metadata"]
    return Binary(
        name=source.name,
        stages={"ttir": source.text} | {name: a["output"] for name, a in answers},
        cubin=bytes.fromhex(assembled["output"]),
        shared=metadata["shared"],
        threads=metadata["num_warps"] * WARP_SIZE,
        registers=max(map(int, re.findall(r"Used (\d+) registers", assembled["log"]))),
        spills=sum(map(int, re.findall(r"(\d+) bytes spill stores", assembled["log"]))),
        descriptors=tuple(
            TensorMap(tuple(entry["block_size"]), entry["swizzle"])
            for entry in metadata["tensordesc_meta"] or ()
        ),
        timings=Timings(_timed_stages(outcome.stages, with_reports=is_timed)),
    )


def _check_resources(metadata: Mapping[str, Any], source: DeviceSource, target: Target) -> None:
    needs = {
        "bytes of shared memory": (metadata["shared"], target.shared_memory),
        "columns of tensor memory": (metadata["tmem_size"] or 0, TENSOR_MEMORY_COLUMNS),
    }
    for resource, (needed, available) in needs.items():
        if needed > available:
            raise OutOfResources(
                f"this kernel needs {needed} {resource}, and {target.name} has {available}",
                remedy="use smaller tiles or fewer stages",
                spans=kernel_spans(source),
            )
    if metadata["global_scratch_size"]:
        message = "Triton wants scratch memory for this kernel, and a launch gives it none"
        raise Error(message, spans=kernel_spans(source))


def _timed_stages(answers: Mapping[str, Any], *, with_reports: bool) -> Iterator[Stage]:
    for key, name in _STAGE_NAMES.items():
        if key not in answers:
            continue
        user, system, wall = answers[key]["seconds"]
        if key == "cubin":
            yield Stage(name, user, system, wall, (Record(name, user, system, wall),))
        else:
            yield Stage(name, user, system, wall, (), answers[key]["log"] if with_reports else "")
