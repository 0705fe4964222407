"""The text of a stage, which carries all that is needed to compile it and to call it."""

from tilewright.analysis import accesses
from tilewright.compiler.pipeline import SOURCE, STAGE, set_stage, stage_of
from tilewright.compiler.specialization import CONFIG, Specialization
from tilewright.core.mlir import ir
from tilewright.ir import tile
from tilewright.ir.locations import error_at
from tilewright.ir.printing import print_ir
from tilewright.ir.rewriting import walk

ACCESS = "tile.access"
"""What a kernel does with an array. Once views are lowered, its ops no longer show that."""

_ACCESSES = "none", "read", "write", "read write"


def mark_as_source(module: ir.Module, read: frozenset[int], written: frozenset[int]) -> None:
    """From here on, the compiler keeps the module's stage up to date."""
    set_stage(module, SOURCE)
    for index, argument in enumerate(tile.only_kernel(module).arguments):
        if isinstance(argument.type, tile.ViewType):
            access = _ACCESSES[(index in read) + 2 * (index in written)]
            tile.set_argument_attribute(argument, ACCESS, access)


def unmark_source(module: ir.Module) -> None:
    """Make the text of the stage "source" what the front end had written."""
    if stage_of(module) == SOURCE:
        Specialization.erase(module)
        tile.remove_argument_attribute(tile.only_kernel(module), ACCESS)
        del module.operation.attributes[STAGE]


def fixed_specialization(module: ir.Module) -> Specialization | None:
    """What the module carries, if passes may have relied on it. Then no other can replace it."""
    kernel = tile.only_kernel(module)
    is_tiled = CONFIG in kernel.attributes and walk(kernel, tile.GridOp)
    if is_tiled or tile.MASKED in kernel.attributes or stage_of(module) not in (None, SOURCE):
        return Specialization.carried_by(module)
    return None


def accessed_arguments(module: ir.Module) -> tuple[frozenset[int], frozenset[int]]:
    """Those that a kernel with no helpers reads, and those that it writes."""
    kernel = tile.only_kernel(module)
    if tile.MASKED not in kernel.attributes:
        arguments = frozenset(range(len(kernel.arguments)))  # And no scratch arrays.
        read, written = accesses.read_arguments(kernel), accesses.written_arguments(kernel)
        return arguments & read, arguments & written
    if stage_of(module) is None:
        message = f"this kernel is partly lowered, and no {STAGE} says how far"
        raise error_at(kernel, message, "take its text from `compiled.stages`")
    found = {}
    for index, argument in enumerate(kernel.arguments):
        if isinstance(argument.type, tile.ViewType):
            found[index] = tile.argument_attributes(argument).get(ACCESS)
            if found[index] not in _ACCESSES:
                remedy = f"give it one of {', '.join(map(repr, _ACCESSES))}"
                raise error_at(kernel, f"argument {index} of lowered IR needs a {ACCESS}", remedy)
    read, written = ({i for i in found if word in str(found[i])} for word in ("read", "write"))
    return frozenset(read), frozenset(written)


def stage_text(module: ir.Module) -> str:
    """With no locations, and with each distinct set of facts written once, under an alias."""
    text, aliases = print_ir(module, locations=False), []
    for kind, records in _records(module).items():
        for number, record in enumerate(records):
            aliases.append(f"{(name := f'#{kind}{number or str()}')} = {record}\n")
            text = text.replace(f"tile.{kind} = {record}", f"tile.{kind} = {name}")
    return "".join(aliases) + text


def _records(module: ir.Module) -> dict[str, dict[str, None]]:
    """MLIR's bindings cannot give an attribute an alias."""
    kernels = list(tile.kernels(module.operation))
    holders = {
        "facts": [entry for k in kernels if "arg_attrs" in k.attributes for entry in k.arg_attrs],
        "config": [kernel.attributes for kernel in kernels],
    }
    return {
        kind: dict.fromkeys(str(h[f"tile.{kind}"]) for h in own if f"tile.{kind}" in h)
        for kind, own in holders.items()
    }
