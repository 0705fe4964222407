"""Starting a loop's TMA loads earlier than Triton does. The worker loads this file by its path.

Triton refills a buffer at the end of an iteration, when the next iteration is about to wait for it.
In a loop with several dots, as in attention, the buffer is free as soon as the iteration has waited
for its first dot. The rewrite is on Triton's TritonGPU text, and leaves any loop that it does not
fully know.
"""

import re

_LOOP = re.compile(r"( *)(?:%\S+ = )?scf\.for ")
_OP = re.compile(r' *(?:(%\w+)(?::\d+)? = )?"?([\w.]+)')
_VALUE = re.compile(r"%\w+")
_COPY = "ttng.async_tma_copy_global_to_local"
_DOT, _WAIT = "ttng.warp_group_dot", "ttng.warp_group_dot_wait"
_REFILLING = ("arith.", "ttg.memdesc_index", "ttng.barrier_expect", _COPY)


def prefetch_early(text: str, stages: int, barrier: str) -> str:
    lines = text.split("\n")
    for start, line in enumerate(lines):
        if loop := _LOOP.match(line):
            end = next(
                n for n in range(start + 1, len(lines)) if lines[n].startswith(loop[1] + "}")
            )
            lines[start + 1 : end] = _reordered(lines[start + 1 : end], stages, barrier)
    return "\n".join(lines)


def _reordered(body: list[str], stages: int, barrier: str) -> list[str]:
    ops = [_OP.match(line) for line in body]
    names = [op[2] if op else "" for op in ops]
    has_control_flow = any(name.startswith(("scf.", "cf.")) for name in names[:-1])
    if names.count(_DOT) < 2 or _WAIT not in names or names[-1] != "scf.yield" or has_control_flow:
        return body
    wait, first = names.index(_WAIT), len(body) - 1
    while names[first - 1].startswith(_REFILLING) and " : tensor<" not in body[first - 1]:
        first -= 1
    refill = body[first:-1]
    passed = {op[1] for op in ops[wait:first] if op and op[1]}
    # With a buffer for each stage, the one to refill was last read in the iteration before.
    buffers = [line for line in refill if "ttg.memdesc_index" in line]
    is_safe = (
        0 < names[first:].count(_COPY) == names.count(_COPY)
        and "pendings = 0" in body[wait]
        and all(f"!ttg.memdesc<{stages}x" in line.partition("->")[0] for line in buffers)
        and passed.isdisjoint(_VALUE.findall("\n".join(refill)))
    )
    if not is_safe:
        return body
    # The wait is a warp's own, so the barrier makes sure that the others have finished too.
    body[wait] += f"\n{barrier}"
    return [*body[: wait + 1], *refill, *body[wait + 1 : first], body[-1]]
