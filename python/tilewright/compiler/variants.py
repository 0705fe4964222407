"""A kernel compiled for one set of facts and one config, from memory, from disk or afresh."""

import dataclasses
from dataclasses import dataclass
from functools import partial
from typing import Any

from tilewright.cache import store
from tilewright.compiler import stages
from tilewright.compiler.backend import Code, OutOfResources, Run, SlowCode
from tilewright.compiler.compiler import Compilation, Compiler
from tilewright.compiler.invocations import Invocation
from tilewright.compiler.kernels import Inlined
from tilewright.compiler.launches import Allocation, GuardFailed, Launch
from tilewright.compiler.pipeline import SOURCE, Stage
from tilewright.compiler.specialization import Specialization
from tilewright.core import locks
from tilewright.core.errors import Span
from tilewright.core.mlir import ir
from tilewright.core.reporting import Progress
from tilewright.core.tables import insert
from tilewright.core.targets import MAX_PROGRAMS
from tilewright.core.timings import Timings, wants_native_reports
from tilewright.core.workers import Workers
from tilewright.ir import tile
from tilewright.ir.context import mlir_context
from tilewright.passes.remarks import Remark


class Variant:
    """Making one runs our passes, which is enough to plan launches. `build` does the rest."""

    def __init__(
        self, compiler: Compiler, kernel: Inlined, specialization: Specialization, builds: int
    ) -> None:
        self.compiler, self.kernel, self.specialization = compiler, kernel, specialization
        self._toolchain = compiler.backend.fingerprint()
        self.key = _key(compiler, kernel, specialization)
        self._building = locks.plain()
        self._failure: dict[str, Any] | None = None
        restored = None if wants_native_reports() else self._restore()
        self._is_built = restored is not None
        self.compilation = restored or self._lower(builds)

    @staticmethod
    def get(
        compiler: Compiler, kernel: Inlined, specialization: Specialization, builds: int = 1
    ) -> "Variant":
        """`builds` is how many variants the caller is about to build."""
        key = compiler.key, specialization
        variant: Variant | None = kernel.variants.get(key)
        if variant is None or (variant._toolchain and wants_native_reports()):
            variant = insert(
                kernel.variants, key, Variant(compiler, kernel, specialization, builds)
            )
        return variant

    @staticmethod
    def start(
        compiler: Compiler, kernel: Inlined, specialization: Specialization, workers: Workers
    ) -> None:
        """Have a worker run our passes, for a later `get`. A user's passes exist only here."""
        key, toolchain = (compiler.key, specialization), compiler.backend.fingerprint()
        if (
            key in kernel.variants
            or key in kernel.started
            or compiler.options.passes.steps
            or not toolchain
        ):
            return
        if not store.read("kernel", _key(compiler, kernel, specialization), toolchain):
            given = None if kernel.fixed else specialization
            wait = workers.start(partial(_lower_as, store.SOURCES, compiler, kernel.text, given))
            insert(kernel.started, key, wait)

    def build(self) -> Code:
        """The finished code. Several threads may build different variants at once."""
        code = self.compilation.code
        with self._building:
            if isinstance(code, SlowCode) and not self._is_built:
                self._build(code)
        if self._failure:
            spans = [Span(*span) for span in self._failure["spans"]]
            message, remedy = self._failure["message"], self._failure["remedy"]
            raise OutOfResources(message, remedy=remedy, spans=spans)
        return code

    def stages(self) -> dict[str, str]:
        """The IR before our passes and after each. They run again, since printing is slow."""

        def keep(stage: Stage) -> None:
            texts[stage.name] = stages.stage_text(module)

        with mlir_context():
            module = self._module(self.kernel.source)
            if not self.kernel.fixed:
                stages.mark_as_source(module, self.kernel.read, self.kernel.written)
            texts = {SOURCE: stages.stage_text(module)}
            self.compiler.lower(module, keep)
        return texts

    def _module(self, text: str) -> ir.Module:
        return _module(text, None if self.kernel.fixed else self.specialization)

    def _progress(self) -> Progress:
        return Progress(f"compiling {self.kernel.signature.name}")

    def _lower(self, builds: int) -> Compilation:
        self.compiler.backend.expect(builds)
        key = self.compiler.key, self.specialization
        with self._progress():
            if wait := self.kernel.started.pop(key, None):
                compilation: Compilation = wait()
            else:
                with mlir_context():
                    compilation = self.compiler.compile(self._module(self.kernel.text))
        timings = Timings([self.kernel.front_end, *compilation.timings])
        return dataclasses.replace(compilation, timings=timings)

    def _build(self, code: SlowCode) -> None:
        try:
            with self._progress():
                code.build()
        except OutOfResources as error:
            # It would fail again, so a later process need not spend the time to find out.
            spans = [dataclasses.astuple(span) for span in error.spans]
            self._failure = {"message": error.message, "remedy": error.remedy, "spans": spans}
        self._is_built = True
        own, blobs = code.to_entry()
        fields = {
            "name": self.kernel.signature.name,
            "code": own,
            "remarks": [dataclasses.asdict(remark) for remark in self.compilation.remarks],
            "timings": self.compilation.timings.to_json(),
            "failure": self._failure,
        }
        store.write("kernel", self.key, fields, blobs, toolchain=self._toolchain or "")

    def _restore(self) -> Compilation | None:
        if not (entry := self._toolchain and store.read("kernel", self.key, self._toolchain)):
            return None
        fields, blobs = entry
        self._failure = fields["failure"]
        return Compilation(
            self.compiler.backend.restore(fields["code"], blobs),
            tuple(map(Remark.from_json, fields["remarks"])),
            Timings.from_json(fields["timings"]),
        )


def _key(compiler: Compiler, kernel: Inlined, specialization: Specialization) -> str:
    # A pass may have changed since it was configured, and the disk outlasts this process.
    passes = compiler.options.passes.fingerprint()
    return store.digest(kernel.digest, specialization, compiler.key, passes)


def _module(text: str, specialization: Specialization | None) -> ir.Module:
    module = ir.Module.parse(text)
    return specialization.apply(module) if specialization else module


def _lower_as(
    sources: str, compiler: Compiler, text: str, given: Specialization | None
) -> Compilation:
    if sources != store.SOURCES:  # A worker imports the files as they are now.
        raise RuntimeError("Tilewright has changed since it was imported")
    with mlir_context():
        return compiler.compile(_module(text, given))


@dataclass(frozen=True, eq=False)
class Candidate:
    """A variant, and what it asks of the device for one call."""

    variant: Variant
    plan: list[Allocation | Launch]

    @staticmethod
    def of(
        compiler: Compiler, call: Invocation, config: tile.Config, builds: int = 1
    ) -> "Candidate":
        target, is_open = compiler.backend.target, not call.kernel.fixed
        specialization = call.specialization(config, target)
        while True:
            variant = Variant.get(compiler, call.kernel, specialization, builds)
            try:
                candidate = Candidate(variant, call.plan(variant.compilation.code, target))
                break
            except GuardFailed as guard:
                if (weaker := specialization.without(guard)) == specialization or not is_open:
                    raise
                specialization = weaker
        if is_open and not config.persistent and max(candidate._grids, default=0) > MAX_PROGRAMS:
            return Candidate.of(
                compiler, call, dataclasses.replace(config, persistent=True), builds
            )
        return candidate

    def compile(self) -> None:
        self.variant.build()

    @property
    def code(self) -> Code:
        """Built, unless this call launches none of it."""
        return self.variant.build() if self._grids else self.variant.compilation.code

    def load(self, call: Invocation) -> Run:
        return self.variant.compiler.backend.load(self.code, self.plan, call)

    @property
    def _grids(self) -> list[int]:
        return [step.programs for step in self.plan if isinstance(step, Launch)]
