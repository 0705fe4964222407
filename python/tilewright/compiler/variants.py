"""A kernel compiled for one set of facts and one config, from memory, from disk or afresh."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tilewright.backends.cuda import triton
from tilewright.backends.cuda.triton import Binary, OutOfResources
from tilewright.backends.interpreter import Allocation, GuardFailed, Launch, Program, host_text
from tilewright.cache import store
from tilewright.compiler.facts import gather_facts
from tilewright.compiler.pipeline import PIPELINE
from tilewright.core import locks
from tilewright.core.errors import Span
from tilewright.core.limits import SMALL_INDEX
from tilewright.core.mlir import ir
from tilewright.core.targets import MAX_PROGRAMS, Target, as_target
from tilewright.core.timings import Stopwatch, Timings, wants_native_reports
from tilewright.ir import tile
from tilewright.ir.attributes import to_attribute
from tilewright.ir.context import mlir_context
from tilewright.passes.manager import run_passes
from tilewright.runtime.calls import Call
from tilewright.runtime.traces import Inlined, insert


@dataclass(frozen=True)
class Specialization:
    """All that the passes are told about a launch."""

    facts: tuple[tile.ArrayFacts | None, ...]
    config: tile.Config
    target: str
    small_indices: bool
    refuted: tuple[str, ...] = ()

    @staticmethod
    def of(call: Call, config: tile.Config, target: Target) -> "Specialization":
        facts = gather_facts(call.kernel.signature.parameters, call.arguments)
        is_small = all(n <= SMALL_INDEX for array in call.arrays.values() for n in array.shape)
        config = dataclasses.replace(config, tiles=dict(sorted(config.tiles.items())))
        return Specialization(facts, config, target.name, is_small)

    def apply(self, kernel: Inlined) -> ir.Module:
        """A new module that carries this in its attributes. The caller holds the MLIR lock."""
        module = ir.Module.parse(kernel.text)
        function = tile.only_kernel(module)
        for argument, facts in zip(function.arguments, self.facts, strict=False):
            if facts is not None:
                tile.set_argument_attribute(argument, "tile.facts", facts.to_attribute())
        function.attributes["tile.config"] = self.config.to_attribute()
        function.attributes["tile.target"] = to_attribute(self.target)
        if self.small_indices:
            function.attributes[tile.SMALL_INDICES] = to_attribute(None)
        if self.refuted:
            function.attributes[tile.REFUTED] = to_attribute(self.refuted)
        return module

    def without(self, guard: GuardFailed) -> "Specialization":
        if guard.claim is None:
            return dataclasses.replace(self, small_indices=False)
        return dataclasses.replace(self, refuted=(*self.refuted, guard.claim))

    def lower(self, kernel: Inlined, after: Callable[[str, ir.Module], None]) -> ir.Module:
        module = self.apply(kernel)
        run_passes(module, PIPELINE, after=after)
        return module


class Variant:
    """A host program and its device functions.

    Making one runs our passes, which is enough to plan launches. `binaries` then runs Triton's.
    """

    def __init__(self, kernel: Inlined, specialization: Specialization, workers: int) -> None:
        self.kernel, self.specialization = kernel, specialization
        self._key = store.digest(kernel.digest, specialization)
        self._compiling = locks.plain()
        self._binaries: dict[str, Binary] | None = None
        self._failure: dict[str, Any] | None = None
        if wants_native_reports() or not self._restore():
            triton.prestart(workers)
            self._lower()
        self.program = Program.parse(self.host)

    @staticmethod
    def get(kernel: Inlined, specialization: Specialization, workers: int) -> "Variant":
        """`workers` is how many variants the caller is about to compile."""
        variant: Variant | None = kernel.variants.get(specialization)
        if variant is None or wants_native_reports():
            variant = Variant(kernel, specialization, workers)
            insert(kernel.variants, specialization, variant)
        return variant

    def binaries(self) -> dict[str, Binary]:
        """The device functions by name. Several threads may compile different variants at once."""
        with self._compiling:
            if self._binaries is None:
                self._compile()
        if self._failure:
            spans = [Span(*span) for span in self._failure["spans"]]
            message, remedy = self._failure["message"], self._failure["remedy"]
            raise OutOfResources(message, remedy=remedy, spans=spans)
        assert self._binaries is not None
        return self._binaries

    def _lower(self) -> None:
        with mlir_context():
            watch = Stopwatch()
            module = self.specialization.lower(self.kernel, lambda name, _: watch.lap(name))
            self.host, self._sources = host_text(module), triton.device_sources(module)
        self.timings = Timings([self.kernel.front_end, watch.stage("Tilewright passes")])

    def _compile(self) -> None:
        target = as_target(self.specialization.target)
        try:
            binaries = [triton.compile_device(source, target) for source in self._sources]
        except OutOfResources as error:
            # It would fail again, so a later process need not spend the time to find out.
            spans, binaries = [dataclasses.astuple(span) for span in error.spans], []
            self._failure = {"message": error.message, "remedy": error.remedy, "spans": spans}
        self._binaries, self._sources = {binary.name: binary for binary in binaries}, []
        fields = {
            "name": self.kernel.signature.name,
            "host": self.host,
            "timings": self.timings.to_json(),
            "binaries": [binary.to_json() for binary in binaries],
            "failure": self._failure,
        }
        store.write("kernel", self._key, fields, [binary.cubin for binary in binaries])

    def _restore(self) -> bool:
        if not (entry := store.read("kernel", self._key)):
            return False
        fields, cubins = entry
        binaries = map(Binary.from_json, fields["binaries"], cubins)
        self._binaries = {binary.name: binary for binary in binaries}
        self.host, self._failure = fields["host"], fields["failure"]
        self.timings = Timings.from_json(fields["timings"])
        return True


@dataclass(frozen=True, eq=False)
class Candidate:
    """A variant, and what it launches for one call."""

    variant: Variant
    allocations: list[Allocation]
    launches: list[Launch]

    @staticmethod
    def of(call: Call, config: tile.Config, target: Target, workers: int = 1) -> "Candidate":
        def planned(specialization: Specialization) -> Candidate:
            variant = Variant.get(call.kernel, specialization, workers)
            try:
                steps = variant.program.launches(call.arguments, target.multiprocessors)
            except GuardFailed as guard:
                if (weaker := specialization.without(guard)) == specialization:
                    raise
                return planned(weaker)
            allocations = [step for step in steps if isinstance(step, Allocation)]
            return Candidate(variant, allocations, [s for s in steps if isinstance(s, Launch)])

        candidate = planned(Specialization.of(call, config, target))
        if not config.persistent and any(n.programs > MAX_PROGRAMS for n in candidate.launches):
            return Candidate.of(call, dataclasses.replace(config, persistent=True), target, workers)
        return candidate

    def compile(self) -> None:
        self.variant.binaries()
