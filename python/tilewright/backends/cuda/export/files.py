"""The text of an exported header and source."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tilewright.backends.cuda.code import CudaCode
from tilewright.backends.cuda.export.conditions import conditions, label_values
from tilewright.backends.cuda.export.host import HostProgram
from tilewright.backends.cuda.export.syntax import (
    block,
    braces,
    c_type,
    comment,
    identifier,
    require,
    string,
)
from tilewright.backends.cuda.triton import Binary
from tilewright.compiler.kernels import Inlined
from tilewright.compiler.signature import Parameter
from tilewright.compiler.variants import Variant
from tilewright.core.mlir import ir
from tilewright.ir import tile
from tilewright.ir.context import mlir_context

_NOTICE = "/* Written by Tilewright. Export the kernel again rather than edit this file. */"
_BYTES_PER_LINE = 24


@dataclass(frozen=True)
class Entry:
    """A variant in the dispatcher's list."""

    variant: Variant
    shared: Collection[tuple[int, int]]
    """The pairs of arguments that it takes for one array."""
    bucket: Mapping[str, int]
    """The sizes for which it was chosen."""


def header(name: str, kernel: Inlined) -> str:
    guard, parameters = f"TILEWRIGHT_KERNEL_{name}", kernel.signature.parameters
    lines = [
        f" *   {c_name}: {_documented(parameter)}"
        for c_name, parameter in zip(_names(kernel), parameters, strict=True)
    ]
    about = ["/* Launch on `stream`, a CUstream or cudaStream_t of the arrays' context.", *lines]
    return _join(
        _NOTICE,
        f"#ifndef {guard}\n#define {guard}",
        _template("types.h"),
        "\n".join([*about, " */", f"TILEWRIGHT_EXTERN {_prototype(f'{name}_launch', kernel)};"]),
        _per_thread_default_stream(name, kernel),
        "#endif",
    )


def _per_thread_default_stream(name: str, kernel: Inlined) -> str:
    """What a null stream means is up to the caller's build, so it is the header that decides."""
    wrapper = f"{name}_launch_ptsz"
    arguments = ", ".join(["stream ? stream : (void *)2", *_names(kernel)])
    head = f"static inline {_prototype(wrapper, kernel)}"
    return "\n".join(
        [
            "#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM /* Then NULL means CU_STREAM_PER_THREAD. */",
            block(head, [f"return {name}_launch({arguments});"]),
            f"#define {name}_launch {wrapper}",
            "#endif",
        ]
    )


def source(name: str, kernel: Inlined, tuned: Sequence[Entry], general: Sequence[Entry]) -> str:
    entries = {entry.variant: entry for entry in (*tuned, *general)}
    functions = {variant: f"variant{number}" for number, variant in enumerate(entries)}
    fields = [
        f"{c_type(p.dtype) if p.shape is None else 'view'} a{index};"
        for index, p in enumerate(kernel.signature.parameters)
    ]
    return _join(
        _NOTICE,
        f'#include "{name}.h"\n#undef {name}_launch',
        _template("support.c"),
        block("typedef struct", ["void *stream;", *fields], "} arguments;"),
        *(_variant(functions[variant], entry, kernel) for variant, entry in entries.items()),
        block(
            "static tilewright_status dispatch(arguments call)",
            list(_dispatch(functions, tuned, general)),
        ),
        block(
            _prototype(f"{name}_launch", kernel),
            [*_read_arguments(kernel), *_dispatch_in_context(kernel, entries)],
        ),
    )


def _variant(function: str, entry: Entry, kernel: Inlined) -> str:
    variant, code = entry.variant, CudaCode.of(entry.variant.build())
    binaries = {
        name: (f"{function}_grid{number}", binary)
        for number, (name, binary) in enumerate(code.binaries.items())
    }
    with mlir_context():
        module = ir.Module.parse(code.host)
        host = list(HostProgram(binaries).statements(tile.only_kernel(module)))
    body = [
        "(void)call, (void)scratch, (void)go;",
        *conditions(variant, kernel, entry.shared),
        *host,
    ]
    head = f"static tilewright_status {function}(arguments call, arena *scratch, bool go)"
    embedded = [_embed(variable, binary) for variable, binary in binaries.values()]
    return "\n\n".join([*embedded, block(head, [*body, "return SUCCESS;"])])


def _embed(variable: str, binary: Binary) -> str:
    starts = range(0, len(binary.cubin), _BYTES_PER_LINE)
    rows = (",".join(map(str, binary.cubin[at : at + _BYTES_PER_LINE])) + "," for at in starts)
    cubin = block(f"static const _Alignas(16) unsigned char {variable}_cubin[] =", rows, "};")
    fields = f"{variable}_cubin", string(binary.name), binary.threads, binary.shared, "NULL", 0
    return f"{cubin}\nstatic device_function {variable} = {braces(fields)};"


def _read_arguments(kernel: Inlined) -> Iterator[str]:
    yield "arguments call;"
    yield "call.stream = stream;"
    parameters = kernel.signature.parameters
    for index, (name, parameter) in enumerate(zip(_names(kernel), parameters, strict=True)):
        if parameter.shape is None:
            yield f"call.a{index} = {name};"
            continue
        rank, itemsize = len(parameter.shape), parameter.dtype.itemsize
        message = f"'{parameter.name}' must be an aligned array of rank {rank}"
        yield require(f"read_array(&call.a{index}, {name}, {rank}, {itemsize})", message)
        if index in kernel.written:
            message = f"the elements of '{parameter.name}' must not overlap"
            yield require(f"has_distinct_elements(&call.a{index})", message)


def _dispatch_in_context(kernel: Inlined, variants: Collection[Variant]) -> Iterator[str]:
    yield "void *address = NULL, *borrowed;"
    for index, parameter in enumerate(kernel.signature.parameters):
        if parameter.shape is not None:
            yield f"if (!call.a{index}.is_empty) address = call.a{index}.data;"
    yield "TRY(enter_context(address, &borrowed));"
    yield "tilewright_status status = dispatch(call);"
    yield "if (borrowed) cuCtxPopCurrent_v2(&borrowed);"
    binaries = [b for variant in variants for b in CudaCode.of(variant.build()).binaries.values()]
    yield f"return explained(status, {max((b.cuda_major for b in binaries), default=0)});"


def _dispatch(
    functions: Mapping[Variant, str], tuned: Sequence[Entry], general: Sequence[Entry]
) -> Iterator[str]:
    """The smallest example that is large enough, or else the largest, or else a general variant."""
    yield "tilewright_status refusal;"
    for entry in tuned[:-1]:
        sizes = label_values(entry.variant.kernel.signature)
        fits = " && ".join(f"{sizes[label]} <= {most}" for label, most in entry.bucket.items())
        yield f"if ({fits or 'true'}) OFFER({functions[entry.variant]});"
    for variant in dict.fromkeys(entry.variant for entry in (*reversed(tuned), *general)):
        yield f"OFFER({functions[variant]});"
    yield "return refusal;"


def _prototype(function: str, kernel: Inlined) -> str:
    types = [
        c_type(p.dtype) if p.shape is None else "tilewright_array"
        for p in kernel.signature.parameters
    ]
    parameters = ["void *stream", *map(" ".join, zip(types, _names(kernel), strict=True))]
    return f"tilewright_status {function}(\n    " + ",\n    ".join(parameters) + ")"


def _names(kernel: Inlined) -> list[str]:
    """The prefixes say what the kernel does with each, and keep them clear of C's keywords."""
    names: list[str] = []
    for index, parameter in enumerate(kernel.signature.parameters):
        role = "in" if index not in kernel.written else "inout" if index in kernel.read else "out"
        name = f"{role}_{identifier(parameter.name)}"
        while name in names:
            name += "_"
        names.append(name)
    return names


def _documented(parameter: Parameter) -> str:
    if parameter.shape is None:
        return parameter.dtype.name
    return comment(f"{parameter.dtype} ({', '.join(map(str, parameter.shape))})")


def _template(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="ascii").rstrip()


def _join(*parts: str) -> str:
    return "\n\n".join(parts) + "\n"
