"""Our spellings of what users know from NumPy, PyTorch and Triton."""

import inspect
import re

import tilewright.language as tl

_CASTS = {"float": "float32", "double": "float64", "half": "float16", "bfloat16": "bfloat16"}
_CASTS |= {"int": "int32", "long": "int64", "bool": "int1"}

ATTRIBUTES = {name: f"use `.to(tl.{dtype})`" for name, dtype in _CASTS.items()} | {
    "astype": "use `.to(dtype)`",
    "type_as": "use `.to(other.dtype)`",
    "transpose": "use `.trans()` or `.permute(...)`",
}
"""A remedy for each attribute that a value lacks."""

_SYNONYMS = ({"axis", "axes", "dim", "dims"}, {"keep_dims", "keepdim", "keepdims"})


def for_keyword(error: Exception) -> str | None:
    """A remedy, if `error` says that a function of the language has no such keyword."""
    found = re.match(r"(\w+)\(\) got an unexpected keyword argument '(\w+)'", str(error))
    if not (isinstance(error, TypeError) and found and hasattr(tl, found[1])):
        return None
    signature = inspect.signature(getattr(tl, found[1]))
    synonyms = {name for names in _SYNONYMS if found[2] in names for name in names}
    for name, parameter in signature.parameters.items():
        if name in synonyms and parameter.kind is not parameter.VAR_POSITIONAL:
            return f"write `{name}=`"
    return f"tl.{found[1]} takes ({', '.join(signature.parameters)})"
