"""The back end for NVIDIA's GPUs."""

from collections.abc import Mapping, Sequence
from typing import Any

from tilewright.backends.cuda import triton
from tilewright.backends.cuda.code import CudaCode
from tilewright.backends.cuda.divisors import InvertDivisors
from tilewright.backends.cuda.hopper import SpecializeWarps
from tilewright.backends.cuda.plans import direct_plan
from tilewright.backends.cuda.triton.convert import ConvertToTriton
from tilewright.backends.interpreter import host_text
from tilewright.compiler.backend import Backend, Code, Run
from tilewright.compiler.invocations import Invocation
from tilewright.compiler.launches import Allocation, Launch
from tilewright.core.mlir import ir
from tilewright.core.targets import DEFAULT_TARGET, TARGETS, Target


class Cuda(Backend):
    """Only `load` needs a GPU."""

    name = "cuda"
    passes = SpecializeWarps(), InvertDivisors(), ConvertToTriton()

    def __init__(self, target: Target = TARGETS[DEFAULT_TARGET]) -> None:
        self.target = target

    def emit(self, module: ir.Module) -> CudaCode:
        return CudaCode(host_text(module), triton.device_sources(module), self.target)

    def load(self, code: Code, plan: Sequence[Allocation | Launch], call: Invocation) -> Run:
        return direct_plan(CudaCode.of(code), plan, call)

    def fingerprint(self) -> str:
        return triton.toolchain_fingerprint()

    def restore(self, fields: Mapping[str, Any], blobs: Sequence[bytes]) -> CudaCode:
        return CudaCode.from_entry(fields, blobs, self.target)

    def expect(self, builds: int) -> None:
        triton.prestart(builds)
