"""A kernel from the text of its IR: `from_ir`."""

from tilewright.cache.store import digest
from tilewright.compiler import stages
from tilewright.compiler.pipeline import SOURCE, stage_of
from tilewright.compiler.signature import ModuleSource
from tilewright.compiler.specialization import Specialization
from tilewright.core.errors import Error
from tilewright.core.mlir import ir
from tilewright.core.reporting import for_the_user
from tilewright.ir.context import mlir_context
from tilewright.ir.locations import to_spans
from tilewright.ir.parsing import Source
from tilewright.runtime.kernel import Kernel
from tilewright.tuning.choices import Choices


@for_the_user()
def from_ir(text: str) -> Kernel:
    """A kernel from a module with one public function, such as an entry of `compiled.stages`.

    A call passes every argument of the function in order, outputs too. The stage "source" takes
    any arrays. A later one takes those that meet the facts that it was compiled for.
    """
    if not isinstance(text, str):
        remedy = "pass the text itself, as path.read_text() gives it"
        raise Error(f"IR is a string, not {type(text).__name__}", remedy=remedy)
    with mlir_context():
        module = _parse(text.encode(errors="replace").decode())
        carried, is_source = Specialization.carried_by(module), stage_of(module) == SOURCE
        stages.unmark_source(module)
        kernel = Kernel(ModuleSource(module, gathers_jagged=False))
    if carried:
        choices = Choices(target=carried.target)
        kernel._start_afresh(choices.following(carried.config) if is_source else choices)
    return kernel


def _parse(text: str) -> ir.Module:
    source = Source.named(f"<IR {digest(text)[:8]}>", text)
    try:
        return source.parse()
    except ir.MLIRError as error:
        first = error.error_diagnostics[0]
        raise Error(first.message, spans=to_spans(source.relocate(first.location))) from None
