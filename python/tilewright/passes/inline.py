"""`tile-inline`. Upstream's inliner leaves alone a callee that holds ops declared in Python."""

from dataclasses import dataclass, field

from tilewright.core.errors import Error
from tilewright.core.limits import MAX_CALL_DEPTH, MAX_OPS
from tilewright.core.mlir import func, ir
from tilewright.ir.attributes import get_attribute
from tilewright.ir.locations import to_spans
from tilewright.passes.base import Pass


class Inline(Pass, name="tile-inline"):
    """Replace each call with the body of its callee, and remove the helpers.

    Every copied op is located at its own place, called from the place of the call. Nothing is
    folded or merged, because that could change which elements are out of bounds.
    """

    def run(self, module: ir.Operation) -> None:
        body = module.regions[0].blocks[0]
        functions = {op.name.value: op for op in body.operations if isinstance(op, func.FuncOp)}
        helpers = {name for name, function in functions.items() if _is_helper(function)}
        kernels = [function for name, function in functions.items() if name not in helpers]
        graph = _CallGraph(functions)
        for kernel in kernels:
            graph.measure(kernel, ())
        # Outer calls go first, so that each op is copied once, however deep it lies.
        for kernel in kernels:
            pending = _calls_in(kernel)
            while pending:
                call = pending.pop()
                pending += _inline(call, functions[call.callee.value])
        for name in helpers:
            functions[name].erase()


@dataclass(frozen=True)
class _Cost:
    ops: int
    """How many are copied to inline the function, the calls on the way included."""
    depth: int
    """The length of the longest chain of calls from it."""


@dataclass
class _CallGraph:
    """Refuses what cannot be inlined before anything is copied, visiting each function once."""

    functions: dict[str, func.FuncOp]
    costs: dict[str, _Cost] = field(default_factory=dict)

    def measure(self, function: func.FuncOp, chain: tuple[func.CallOp, ...]) -> _Cost:
        """The cost of `function`, which the calls in `chain` lead to, innermost first."""
        name = function.name.value
        if name in self.costs:
            return self.costs[name]
        ops, depth = len(ir.get_ops_of_type(function)), 0
        for call in _calls_in(function):
            cost = self._measure_call((call, *chain))
            ops, depth = ops + cost.ops, max(depth, cost.depth + 1)
            if ops > MAX_OPS:
                raise _error(
                    (call, *chain),
                    f"inlining this call takes '{name}' past {MAX_OPS:,} ops",
                    "call the helper in a loop, not once for each iteration",
                )
        return self.costs.setdefault(name, _Cost(ops, depth))

    def _measure_call(self, chain: tuple[func.CallOp, ...]) -> _Cost:
        name = chain[0].callee.value
        callee = self.functions[name]
        callers = [ir.get_parent_of_type(call, func.FuncOp).name.value for call in chain]
        if name in callers:
            cycle = " -> ".join([*callers[callers.index(name) :: -1], name])
            raise _error(chain, f"recursion cannot be inlined: {cycle}", "use a loop")
        if len(callee.body.blocks) != 1:
            problem = "has no body" if callee.is_external else "has more than one block"
            raise _error(chain, f"cannot inline '{name}', which {problem}")
        if not isinstance(callee.entry_block.operations[-1], func.ReturnOp):
            raise _error(chain, f"cannot inline '{name}', which does not end with a return")
        known_depth = self.costs[name].depth if name in self.costs else 0
        if len(chain) + known_depth > MAX_CALL_DEPTH:
            message = f"calls nest more than {MAX_CALL_DEPTH} deep"
            raise _error(chain, message, "use a loop, or fewer levels of helpers")
        return self.measure(callee, chain)


def _inline(call: func.CallOp, callee: func.FuncOp) -> list[func.CallOp]:
    """Replace `call`, and give the calls that were copied in its place."""
    # Cloning the function as a whole maps the values that its ops share.
    copy = callee.operation.clone(ip=False)
    block, site = copy.regions[0].blocks[0], call.location

    def relocate(op: ir.Operation) -> ir.WalkResult:
        op.location = ir.Location.callsite(op.location, [site])
        return ir.WalkResult.ADVANCE

    copy.walk(relocate)
    calls = _calls_in(copy)
    for parameter, argument in zip(block.arguments, call.operands, strict=True):
        parameter.replace_all_uses_with(argument)
    *ops, terminator = block.operations
    for op in ops:
        op.move_before(call)
    for result, value in zip(call.results, terminator.operands, strict=True):
        result.replace_all_uses_with(value)
    call.erase()
    copy.erase()
    return calls


def _is_helper(function: func.FuncOp) -> bool:
    return bool(get_attribute(function, "sym_visibility", "public") != "public")


def _calls_in(function: func.FuncOp) -> list[func.CallOp]:
    return list(ir.get_ops_of_type(function, func.CallOp))


def _error(chain: tuple[func.CallOp, ...], message: str, remedy: str | None = None) -> Error:
    spans = [span for call in chain for span in to_spans(call.location)]
    return Error(message, remedy=remedy, spans=spans)
