"""How each version of Triton spells our `tt` dialect. Nothing else depends on the version.

The text is MLIR's generic form, with one op on each line. Strings are set aside while it is
rewritten, so a user's assembly, message or path is never taken for IR.
"""

import re
from collections.abc import Callable
from typing import TypeAlias

from tilewright.backends.cuda.triton.toolchain import NEWEST, OLDEST
from tilewright.ir import tt

Version: TypeAlias = tuple[int, int]
Replacement: TypeAlias = str | Callable[[re.Match[str]], str]

_OP_NAME = r'^ *(?:%[^"=\n]*= )?"[\w.]+"'
_STRING = r'"(?:[^"\\]|\\.)*"'
_STRINGS = re.compile(rf"({_OP_NAME})|(\bprefix = |\bloc\(|\()?({_STRING})", re.MULTILINE)
_PLACEHOLDER = re.compile(r"\0(\d+)\0")

_FAST_EXP2 = (
    r'"tt.elementwise_inline_asm"\1 {asm_string = "ex2.approx.ftz.f32 $0, $1;", '
    'constraints = "=f,f", packed_element = 1 : i32, pure = true}'
)
_CACHE_MODIFIERS = {str(number): name for name, number in tt.CACHE_MODIFIERS.items()}
_EVICTION_POLICIES = {str(number): name for name, number in tt.EVICTION_POLICIES.items()}


def _cache_policy(match: re.Match[str]) -> str:
    hints = dict(re.findall(r"(\w+) = (\d)", match[0]))
    modifier = _CACHE_MODIFIERS[hints.get("cache", "1")]
    eviction = _EVICTION_POLICIES[hints.get("evict", "1")]
    fields = f"cache_modifier = {modifier}, eviction_policy = {eviction}"
    return f"cachePolicy = #tt.cache_policy<{fields}>"


_RULES: list[tuple[Version, Version, str, Replacement]] = [
    # IRDL allows no dot in an op's name, and needs segments for operands of several types.
    (OLDEST, NEWEST, r'"tt\.(reduce|scan)_return"', r'"tt.\1.return"'),
    (OLDEST, NEWEST, r"(, )?\w+SegmentSizes = array<i32(?:[:,] \d+){8}>(?(1)|(?:, )?)", ""),
    # Triton's is one instruction only if all of libdevice flushes subnormals, which ours does not.
    (OLDEST, NEWEST, r'"math\.exp2"(\([^)]*\))(?: <\{[^}]*\}>)?', _FAST_EXP2),
    (OLDEST, (3, 6), r'"tt\.barrier"\(\)', '"gpu.barrier"()'),
    ((3, 7), NEWEST, r'"tt\.barrier"\(\) : \(\) -> \(\)', "ttg.barrier all"),
    ((3, 8), NEWEST, r"!tt\.tensordesc<tensor<(\w+(?:, #[^>]*>)?)>>", r"!tt.tensordesc<\1>"),
    # 3.9 takes the old attributes too, and ignores them.
    ((3, 9), NEWEST, r"\b(?:cache|evict) = \d : i32(?:, evict = \d : i32)?", _cache_policy),
]
"""The first and the last version that each rewrite is for, its pattern and its replacement."""


def barrier(version: Version) -> str:
    return "gpu.barrier" if version <= (3, 6) else "ttg.barrier local"


def respell(text: str, version: Version) -> str:
    strings: list[str] = []

    def set_aside(match: re.Match[str]) -> str:
        op_name, context, string = match.groups("")
        if op_name:
            return op_name
        strings.append(_protect(string, context))
        return f"{context}\0{len(strings) - 1}\0"

    text = _STRINGS.sub(set_aside, text)
    for first, last, pattern, replacement in _RULES:
        if first <= version <= last:
            text = re.sub(pattern, replacement, text)
    return _PLACEHOLDER.sub(lambda match: strings[int(match[1])], text)


def _protect(string: str, context: str) -> str:
    """Triton pastes a prefix into a `printf` format, and a path into comments of the PTX."""
    if context.startswith("prefix"):
        return f'" {string[1:-1].replace("%", "%%")} "'
    if context:
        return re.sub(r"\\\\|\\[01][0-9A-F]", lambda m: m[0] if m[0] == "\\\\" else "?", string)
    return string
