"""The process that runs Triton's back end. It is a script, and imports nothing of Tilewright.

It reads a request from each line of its input, and answers with one line of JSON for each stage.
Whatever native code prints goes to standard error, which is a file that the parent reads.
"""

import json
import os
import resource
import select
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

IDLE_SECONDS = 120
"""A worker that gets no request for this long ends, and gives its memory back."""

_OPTIONS = {"enable_fp_fusion": True, "enable_reflect_ftz": False}
_METADATA = ("shared", "num_warps", "tmem_size", "tensordesc_meta", "global_scratch_size")

_HOPPER, _BLACKWELL = 90, 100
_PTXAS = "TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"
_NOT_GIVEN = [name for name in _PTXAS if name not in os.environ]

_latest: dict[str, str] = {}


def _clock() -> list[float]:
    """User, system and wall seconds. `ptxas` is a child process."""
    usages = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    return [sum(u.ru_utime for u in usages), sum(u.ru_stime for u in usages), time.perf_counter()]


def _choose_ptxas(capability: int) -> None:
    """Of Triton's two, the older needs an older driver. But 12.8 miscompiles Hopper's dots."""
    from triton import knobs

    for name in _NOT_GIVEN:
        os.environ.pop(name, None)
    if capability < _BLACKWELL:
        tool = knobs.nvidia.ptxas
        if capability == _HOPPER and tool.version == "12.8" and _PTXAS[0] in _NOT_GIVEN:
            tool = knobs.nvidia.ptxas_blackwell
        os.environ.update(dict.fromkeys(_NOT_GIVEN, tool.path))


def _backend(capability: int) -> Any:
    from triton.backends.compiler import GPUTarget
    from triton.backends.nvidia.compiler import CUDABackend

    return CUDABackend(GPUTarget("cuda", capability, 32))


def _parse(text: str, backend: Any) -> Any:
    from triton._C.libtriton import ir

    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    path = Path(tempfile.gettempdir(), "kernel.ttir")
    path.write_text(text, encoding="utf-8")
    module = ir.parse_mlir_module(str(path), context)
    module.context = context
    return module


def _keep_masks_in_registers(module: Any) -> None:
    """Triton 3.6 may give the mask of a dot's operand a buffer, which it cannot lower for bools.

    That depends on the layouts that it picks, so it cannot be foreseen in our own IR.
    """
    from triton._C.libtriton import gluon_ir, ir, passes

    masks, loads = {}, []

    def visit(op: Any) -> None:
        if op.get_name() == "ttg.local_alloc" and op.get_num_operands():
            if "xi1," in str(op.get_operand(0).get_type()):
                masks[op.get_result(0).id()] = op.get_operand(0)
        elif op.get_name() == "ttg.local_load" and op.get_operand(0).id() in masks:
            loads.append(op)

    module.walk(visit)
    if not loads:
        return
    builder = gluon_ir.GluonOpBuilder(module.context)
    for load in loads:
        mask, loaded = masks[load.get_operand(0).id()], load.get_result(0)
        builder.set_insertion_point_after(load)
        builder.set_loc(loaded.get_loc())
        loaded.replace_all_uses_with(builder.create_convert_layout(loaded.get_type(), mask))
    cleanup = ir.pass_manager(module.context)
    passes.common.add_canonicalizer(cleanup)  # The bindings have no other way to erase an op.
    cleanup.run(module, "cleanup")


def _compile(request: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Run the stages one by one. `triton.compile` would skip the first."""
    from triton.backends.compiler import Language

    start = _clock()
    _choose_ptxas(request["capability"])
    backend = _backend(request["capability"])
    options = backend.parse_options(request["options"] | _OPTIONS)
    stages: dict[str, Any] = {}
    # Gluon's stages take TritonGPU as it is: they neither choose layouts nor pipeline.
    backend.add_stages(
        stages, options, Language.GLUON if request["is_laid_out"] else Language.TRITON
    )
    module, metadata = _parse(request["text"], backend), dict(vars(options))
    for name, stage in stages.items():
        module = stage(module, metadata)
        if name == "ttgir" and not request["is_laid_out"]:
            _keep_masks_in_registers(module)
        if name == "ptx":
            # `ptxas` refuses anything but ASCII, even a path in a comment.
            module = module.encode("ascii", "backslashreplace").decode()
        sys.stdout.flush()
        yield {
            "stage": name,
            "output": module.hex() if isinstance(module, bytes) else str(module),
            "metadata": {key: metadata.get(key) for key in _METADATA},
            "seconds": [now - then for now, then in zip(_clock(), start, strict=True)],
            "printed": os.lseek(2, 0, os.SEEK_END),
        }
        if (metadata.get("shared") or 0) > request["shared_memory"]:
            return
        start = _clock()


def _answers(request: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield {"accepted": True}
    signal.alarm(request["seconds"])
    failure = None
    tempfile.tempdir = _latest["folder"] = request["folder"]
    try:
        yield from _compile(request)
    except Exception as error:
        failure = "".join(traceback.format_exception_only(error))
    signal.alarm(0)
    sys.stdout.flush()
    yield {"done": True, "failure": failure}


def _end_with_parent() -> None:
    """A parent that is killed cannot stop us, nor a `ptxas` that may run for minutes."""
    hangups = select.poll()
    hangups.register(sys.stdin, select.POLLHUP)
    hangups.poll()
    if "folder" in _latest:
        shutil.rmtree(_latest["folder"], ignore_errors=True)
    os.killpg(os.getpid(), signal.SIGKILL)


def main() -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    from triton import knobs

    knobs.nvidia.dump_ptxas_log = True
    while select.select([sys.stdin], [], [], IDLE_SECONDS)[0] and (line := sys.stdin.readline()):
        for answer in _answers(json.loads(line)):
            print(json.dumps(answer), file=answers, flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
