"""What `kernel.compile` gives."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import astuple
from functools import cached_property
from typing import Any

from tilewright.backends.cuda.code import CudaCode
from tilewright.compiler.variants import Variant
from tilewright.core.errors import Error
from tilewright.core.timings import Timings
from tilewright.passes.remarks import Remark
from tilewright.tuning.choices import as_options
from tilewright.tuning.tuner import Tuner


class CompiledKernel:
    """One variant of a kernel. With several grids, the figures are those of the most demanding."""

    def __init__(self, variant: Variant, sizes: Mapping[str, int], tuner: Tuner) -> None:
        self._variant, self._sizes, self._tuner = variant, sizes, tuner
        self._binaries = list(CudaCode.of(variant.build()).binaries.values())

    def __repr__(self) -> str:
        name = self._variant.kernel.signature.name
        return f"<{name} for {self.target}: {self.config}, {self.registers} registers>"

    @property
    def target(self) -> str:
        return self._variant.specialization.target

    @property
    def config(self) -> dict[str, Any]:
        """The choices that were made. `kernel.configure(**config)` pins them."""
        return as_options(self._variant.specialization.config)

    @property
    def ptx(self) -> str:
        return self._device_stage("ptx")

    @property
    def cubins(self) -> dict[str, bytes]:
        """The machine code of each grid, by the name of its function."""
        return {binary.name: binary.cubin for binary in self._binaries}

    @property
    def cubin(self) -> bytes:
        if len(self._binaries) != 1:
            raise Error(f"this kernel has {len(self._binaries)} grids", remedy="use .cubins")
        return self._binaries[0].cubin

    @property
    def registers(self) -> int:
        """For each thread."""
        return max((binary.registers for binary in self._binaries), default=0)

    @property
    def spills(self) -> int:
        """Bytes that each thread stores to local memory for want of registers."""
        return max((binary.spills for binary in self._binaries), default=0)

    @property
    def shared_memory(self) -> int:
        """Bytes for each program."""
        return max((binary.shared for binary in self._binaries), default=0)

    @property
    def timings(self) -> Timings:
        """Of the compilation that made this variant, which may have been in an earlier process."""
        device = [stage for binary in self._binaries for stage in binary.timings]
        return Timings([*self._variant.compilation.timings, *device])

    @cached_property
    def stages(self) -> Mapping[str, str]:
        """The IR in order: the source, then after each pass, then ttir, ttgir, llir and ptx."""
        # A warp-specialised grid has other first stages than the rest.
        left = {n: at for b in self._binaries for at, n in enumerate(reversed(list(b.stages)))}
        names = sorted(left, key=left.__getitem__, reverse=True)
        return self._variant.stages() | {name: self._device_stage(name) for name in names}

    @cached_property
    def remarks(self) -> tuple[Remark, ...]:
        """What the compiler did and why, for the sizes that were given."""
        remarks = self._variant.compilation.remarks
        needs_lengths = any(remark.repeats for remark in remarks)
        lengths = self._variant.kernel.profile.lengths(self._sizes) if needs_lengths else {}
        found = [remark.for_lengths(lengths) for remark in remarks]
        if not self._variant.specialization.config.warp_specialize:
            found.append(self._tuner.why_unspecialized())
        if self.spills:
            message = f"each thread spills {self.spills} bytes: the tiles outgrow its registers"
            found.append(Remark("ptxas", message, ()))
        return tuple(dict.fromkeys(filter(None, found)))

    def explain(self) -> str:
        """The config, the resources and the remarks, under the lines that they are about."""
        spills = f"{self.spills} bytes of spills" if self.spills else "no spills"
        lines = [
            f"{self._variant.kernel.signature.name} for {self.target}: {self.config}",
            f"{self.registers} registers, {spills}, {self.shared_memory} bytes of shared memory",
        ]
        places = defaultdict(list)
        for remark in self.remarks:
            places[remark.spans[:1]].append(f"  - {remark.message}")
        for spans in sorted(places, key=lambda spans: [astuple(span)[:3] for span in spans]):
            header = [line for span in spans for line in (str(span), *span.excerpt())]
            lines += ["", *header, *places[spans]]
        return "\n".join(lines)

    def _device_stage(self, name: str) -> str:
        return "\n".join(binary.stages[name] for binary in self._binaries if name in binary.stages)
