"""The key of a tuning result. Files hold it, so the text that it hashes must never change.

Nothing here follows a class's fields or `repr`. What a later release adds to a key has to be absent
by default, and to come after the rest.
"""

import hashlib
from collections.abc import Sequence

from tilewright.compiler.invocations import Invocation
from tilewright.ir.tile import ArrayFacts
from tilewright.tuning.choices import Choices, as_options

_OPTIONS = "tiles", "warps", "stages", "band", "persistent", "bulk_copies", "splits", "repack"


def tuning_key(call: Invocation, choices: Choices, gpu: str, multiprocessors: int) -> str:
    pinned = as_options(choices.pinned)
    options = {name: pinned.pop(name) for name in _OPTIONS if name in pinned}
    options |= sorted(choices.allowed.items())
    options |= sorted(pinned.items())
    parts = [
        repr(call.kernel.identity),
        repr((gpu, multiprocessors)),
        repr(call.bucket),
        _tuple([_facts(facts) for facts in call.facts]),
        repr(options),
        *filter(None, [choices.passes.key]),
    ]
    return hashlib.sha256(_tuple(parts).encode(errors="backslashreplace")).hexdigest()[:32]


def _facts(facts: ArrayFacts | None) -> str:
    if facts is None:
        return "None"
    return (
        f"ArrayFacts(alignment={facts.alignment}, offset_bits={facts.offset_bits}, "
        f"sizes={facts.sizes}, size_multiples={facts.size_multiples}, "
        f"strides={facts.strides}, stride_multiples={facts.stride_multiples})"
    )


def _tuple(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"
