"""A rewrite of TritonGPU text. Like the worker that runs it, it imports nothing of Tilewright."""

import re

_ALLOCATION = re.compile(r" *(%\w+) = ttg\.local_alloc (%\S+) : \((tensor<\w+xi1, .*>)\) -> .*\n")


def keep_out_of_shared_memory(text: str) -> str:
    """Triton may put the mask of a dot's operand in a buffer, which it cannot lower for bools."""
    for allocation in list(_ALLOCATION.finditer(text)):
        buffer, mask, type = allocation.groups()
        before, _, after = text.partition(allocation[0])
        load = re.compile(rf"ttg\.local_load {buffer} : !ttg\.memdesc<.*?> -> ")
        if found := load.search(after):
            conversion = f"ttg.convert_layout {mask} : {type} -> "
            text = before + after[: found.start()] + conversion + after[found.end() :]
    return text
