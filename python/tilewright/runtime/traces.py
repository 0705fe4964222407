"""A source's traces, inlined and analysed once for all their variants."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any, Self, TypeVar

from tilewright.analysis import accesses, aliasing
from tilewright.analysis.cost import Profile
from tilewright.cache.store import digest
from tilewright.compiler.signature import Signature
from tilewright.core.arrays import Array
from tilewright.core.dtypes import DType
from tilewright.core.mlir import func, ir
from tilewright.core.sources import Argument, ArraySpec, Binding, Source, constant_key
from tilewright.core.timings import Stage, Stopwatch
from tilewright.ir import tile
from tilewright.ir.context import mlir_context
from tilewright.ir.rewriting import remove_dead_code, walk
from tilewright.passes.canonicalize import Canonicalize
from tilewright.passes.inline import Inline
from tilewright.passes.manager import run_passes
from tilewright.passes.phases import finish_writes_first
from tilewright.runtime import unpacking
from tilewright.runtime.passed import Passed

TABLE_SIZE = 1024
"""The most traces, variants or plans that one table holds."""

_PLAIN = ArraySpec, DType, int, float, str, type(None)
"""Values that cannot change, and keep nothing alive."""

_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")


def insert(table: dict[_Key, _Value], key: _Key, value: _Value) -> _Value:
    """Add an entry to a table. A full one first loses its older half."""
    if len(table) >= TABLE_SIZE and key not in table:
        for old in list(table)[: TABLE_SIZE // 2]:
            table.pop(old, None)
    table[key] = value
    return value


def print_ir(module: ir.Module, *, locations: bool = True) -> str:
    """Of a module that is verified already. Doing so again would take longer than printing."""
    return str(module.operation.get_asm(enable_debug_info=locations, assume_verified=True))


class Inlined:
    """A kernel with no helpers, as text, and what the runtime needs to know about it."""

    def __init__(self, module: ir.Module, front_end: Stage) -> None:
        kernel = tile.only_kernel(module)
        self.front_end = front_end
        self.text = print_ir(module)
        self.signature = Signature.of(module)
        arguments = frozenset(range(len(kernel.arguments)))  # And no scratch arrays.
        self.written = arguments & accesses.written_arguments(kernel)
        self.read = arguments & accesses.read_arguments(kernel)
        self.has_block_sizes = any(walk(kernel, tile.BlockSizeOp))
        self.extent_scalars = _extent_scalars(kernel)
        """The integer arguments that decide the size of a whole axis or of a grid."""
        self.prints = '"tile.print"' in self.text
        self.identity = digest(print_ir(module, locations=False))
        """The same wherever the kernel's source lives, since it leaves out locations."""
        self.variants: dict[Hashable, Any] = {}
        self.programs: dict[Hashable, Any] = {}
        """For the interpreter."""
        self.picks: dict[str, tile.Config] = {}
        self._shared: dict[tuple[int, int], Self | None] = {}
        self._ordered: dict[tuple[int, int], Self | None] = {}

    @cached_property
    def digest(self) -> str:
        return digest(self.text)

    @cached_property
    def profile(self) -> Profile:
        with mlir_context():
            run_passes(module := ir.Module.parse(self.text), [Canonicalize()])
            return Profile.of(tile.only_kernel(module))

    @cached_property
    def needed(self) -> frozenset[int]:
        """Those of `read` whose elements something depends on."""
        with mlir_context():
            module = ir.Module.parse(self.text)
            remove_dead_code(kernel := tile.only_kernel(module))
            return self.read & accesses.read_arguments(kernel)

    def sharing(self, first: int, second: int) -> Self | None:
        """This kernel for when two arguments are the very same array, unless that needs a copy."""
        if (first, second) not in self._shared:
            with mlir_context():
                module, shared = ir.Module.parse(self.text), None
                if aliasing.can_share_memory(tile.only_kernel(module), first, second):
                    aliasing.share_memory(tile.only_kernel(module), first, second)
                    shared = type(self)(module, self.front_end)
            self._shared[first, second] = shared
        return self._shared[first, second]

    def ordering(self, output: int, source: int) -> Self | None:
        """This kernel for when it writes `output` and only then reads `source`, which overlaps."""
        if (output, source) not in self._ordered:
            with mlir_context():
                module, ordered = ir.Module.parse(self.text), None
                if finish_writes_first(tile.only_kernel(module), output, source):
                    ordered = type(self)(module, self.front_end)
            self._ordered[output, source] = ordered
        return self._ordered[output, source]


class Traced:
    def __init__(self, binding: Binding, watch: Stopwatch) -> None:
        with mlir_context():
            trace = binding.trace()
        with mlir_context(trace.module):
            self.dependencies = tuple(trace.dependencies)
            self.text = print_ir(trace.module)
            module = trace.module
            if len(module.body.operations) > 1:  # It has helpers.
                run_passes(module := ir.Module.parse(self.text), [Inline()])
            self.inlined = Inlined(module, watch.stage("front end"))

    def is_current(self) -> bool:
        return all(dependency.holds() for dependency in self.dependencies)


class Traces:
    """A source, and those of its traces that are still current."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.ragged_results: dict[Hashable, Any] = {}
        """`Binding.ragged_results`, by the form of a call."""
        self._bindings: dict[Hashable, Binding] = {}
        self._traced: dict[Hashable, Traced] = {}

    def bind(self, passed: Passed) -> tuple[Binding, Traced]:
        values = [value.spec if isinstance(value, Array) else value for value in passed.values]
        # Calls under autograd never stay native, so they come here again and again.
        key = None
        if all(isinstance(value, _PLAIN) for value in values):
            strides = tuple(getattr(value, "strides", None) for value in values)
            key = passed.keywords, constant_key(values), strides
        binding = self._bindings.get(key)
        if binding and (traced := self._traced.get(binding.key)) and traced.is_current():
            return binding, traced
        # A binding may rest on a trace, as the type of a result does, so it goes stale with it.
        bound = passed.replaced([Argument(value, slot) for slot, value in enumerate(values)])
        watch = Stopwatch()  # A source may trace while it binds.
        binding = self.source.bind(*unpacking.gathered(bound))
        if key is not None:
            insert(self._bindings, key, binding)
        traced = self._traced.get(binding.key)
        if traced is None or not traced.is_current():
            traced = insert(self._traced, binding.key, Traced(binding, watch))
        return binding, traced


def _extent_scalars(kernel: func.FuncOp) -> frozenset[int]:
    def decides_an_extent(argument: ir.BlockArgument) -> bool:
        pending, seen = [argument], set()
        while pending:
            for use in pending.pop().uses:
                if isinstance(user := use.owner.opview, tile.AxisOp | tile.GridOp):
                    return True
                if user not in seen:
                    seen.add(user)
                    pending.extend(user.results)
        return False

    scalars = [a for a in kernel.arguments if isinstance(a.type, ir.IntegerType)]
    return frozenset(scalar.arg_number for scalar in scalars if decides_an_extent(scalar))
