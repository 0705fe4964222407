"""A failure of Triton, LLVM or `ptxas` as an error at the user's line."""

import re
import signal
from collections.abc import Callable

from tilewright.backends.cuda.triton.pool import Outcome
from tilewright.backends.cuda.triton.records import DeviceSource
from tilewright.compiler.backend import OutOfResources, OutOfTime
from tilewright.core.errors import Error, Span
from tilewright.core.limits import MAX_COMPILE_SECONDS
from tilewright.core.mlir import ir
from tilewright.core.targets import Target
from tilewright.ir import tt
from tilewright.ir.context import mlir_context
from tilewright.ir.locations import to_spans
from tilewright.ir.rewriting import walk

_PTXAS = re.compile(r"^ptxas.*?(?:line (\d+); )?(?:error|fatal) *: (.+)", re.MULTILINE)
_PTX_PLACE = re.compile(r"^\s*\.loc\s+\d+ (\d+) (\d+)", re.MULTILINE)
_DIAGNOSTIC = re.compile(r":(\d+):(\d+)(?: to [\d:]+)?\)*: error: (.+)")
_LLVM_ERROR = re.compile(r"^error: (.+)", re.MULTILINE)
_ASSERTION = re.compile(r"Assertion .+ failed")
_ABORT = re.compile(r"(?:LLVM ERROR|error): (.+)")
_LONGEST_REASON = 300

_SMALLER = "use smaller tiles or more warps"
_CHECK_ASSEMBLY = "check its instructions, operands and constraints against the PTX manual"
_REPORT = "other tile sizes, warps or stages may compile; please report this kernel to Tilewright"


def kernel_spans(source: DeviceSource) -> tuple[Span, ...]:
    return _find(source, lambda op: isinstance(op, tt.FuncOp))


def has_failed(outcome: Outcome) -> bool:
    return "cubin" not in outcome.stages or _ignored_error(outcome) is not None


def _ignored_error(outcome: Outcome) -> re.Match[str] | None:
    """From 3.8, Triton lets LLVM print an error, leave the faulty instruction out, and go on."""
    return _LLVM_ERROR.search(outcome.stages["ptx"]["log"]) if "ptx" in outcome.stages else None


def explain(outcome: Outcome, source: DeviceSource, target: Target) -> Error:
    if not outcome.accepted:
        reason = outcome.log.strip().rpartition("\n")[2] or f"exit status {outcome.status}"
        return Error(f"cannot load Triton: {reason}", remedy="install Triton again")
    if outcome.status == -signal.SIGALRM:
        message = f"compiling this kernel took more than {MAX_COMPILE_SECONDS} seconds"
        return OutOfTime(message, remedy=_SMALLER, spans=kernel_spans(source))

    reason, place = _diagnose(outcome)
    if re.search("Register allocation failed|Insufficient registers", reason):
        message = f"this kernel needs more registers than {target.name} has"
        return OutOfResources(message, remedy="use smaller tiles", spans=kernel_spans(source))

    def is_there(op: ir.OpView) -> bool:
        return any((span.line, span.column) == place for span in to_spans(op.location)[:1])

    def is_faulty_assembly(op: ir.OpView) -> bool:
        is_suspect = is_there(op) if place else bool(re.search("asm|constraint", reason))
        return isinstance(op, tt.InlineAsmOp) and is_suspect

    if spans := _find(source, is_faulty_assembly):
        message = f"this assembly is not valid for {target.name}: {reason}"
        return Error(message, remedy=_CHECK_ASSEMBLY, spans=spans)
    spans = _find(source, is_there) or kernel_spans(source)
    return Error(f"cannot compile this for {target.name}: {reason}", remedy=_REPORT, spans=spans)


def _diagnose(outcome: Outcome) -> tuple[str, tuple[int, int] | None]:
    """One line on what went wrong, and the line and column of the user's code if they are known."""
    place = None
    if match := _ignored_error(outcome):
        reason = match[1]
    elif "ptx" in outcome.stages and (match := _PTXAS.search(outcome.failure or "")):
        reason, earlier = (
            match[2],
            outcome.stages["ptx"]["output"].split("\n")[: int(match[1] or 0)],
        )
        for line, column in _PTX_PLACE.findall("\n".join(earlier)):
            place = (int(line), int(column)) if int(line) else place
    elif match := _ASSERTION.search(outcome.log):
        reason = match[0]
    elif match := _DIAGNOSTIC.search(outcome.log):
        reason, place = match[3], (int(match[1]), int(match[2]))
    elif match := _ABORT.search(outcome.log):
        reason = match[1]
    elif outcome.failure:
        reason = outcome.failure.partition("\n")[0]
    else:
        status = outcome.status or 0
        ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        reason = f"Triton's back end stopped ({ending})"
    return reason.strip()[:_LONGEST_REASON], place


def _find(source: DeviceSource, matches: Callable[[ir.OpView], bool]) -> tuple[Span, ...]:
    """The place of the first op that matches, with the calls that led there."""
    with mlir_context():
        module = ir.Module.parse(source.text)
        return next((to_spans(op.location) for op in walk(module.operation) if matches(op)), ())
