"""Values as C text. Whatever a user wrote passes through `string`, `identifier` or `comment`."""

import math
import re
import textwrap
from collections.abc import Iterable

from tilewright.core import dtypes
from tilewright.core.dtypes import DType

_PLAIN = re.compile(rb"[\w !#$%&'()*+,./:;<=>@\[\]^{|}~-]")
_TYPES = {dtypes.bool_: "bool", dtypes.float32: "float", dtypes.float64: "double"}


def c_type(dtype: DType) -> str:
    """C has no narrow floats, so one of those is its bits."""
    return _TYPES.get(dtype) or f"{'' if dtype.kind == 'int' else 'u'}int{dtype.bits}_t"


def string(text: str) -> str:
    def escaped(byte: int) -> str:
        return chr(byte) if _PLAIN.match(bytes([byte])) else f"\\{byte:03o}"

    return f'"{"".join(map(escaped, text.encode(errors="backslashreplace")))}"'


def identifier(text: str) -> str:
    return re.sub(r"\W", "_", text, flags=re.ASCII)


def comment(text: str) -> str:
    return re.sub(r"[^\w .,:()\[\]+-]", "_", text, flags=re.ASCII)


def number(value: int | float) -> str:
    if isinstance(value, int):
        return "INT64_MIN" if value == -(2**63) else str(int(value))
    if math.isfinite(value):
        return value.hex()
    return "NAN" if math.isnan(value) else f"{'-' if value < 0 else ''}INFINITY"


def braces(items: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, items))}}}"


def require(condition: str, message: str) -> str:
    return f"REQUIRE({condition}, {string(message)});"


def block(head: str, lines: Iterable[str], end: str = "}") -> str:
    return "\n".join([f"{head} {{", *(textwrap.indent(line, "  ") for line in lines), end])
