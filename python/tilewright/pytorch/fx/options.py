"""The `mode` and `options` of `torch.compile`. They are Inductor's, and two of them apply here."""

import logging
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

from torch._inductor import list_mode_options, list_options

from tilewright.core.errors import Error

_CUDA_GRAPHS, _FULL_SEARCH = "triton.cudagraphs", "max_autotune"

_log = logging.getLogger("tilewright")


class Settings(NamedTuple):
    uses_cuda_graphs: bool
    tuning: str | None


def accept(mode: str | None, options: Mapping[str, Any]) -> Settings:
    """Whatever Inductor does, so that a program need change only its backend."""
    if mode is not None and mode not in (modes := list_mode_options()):
        raise Error(f"torch.compile has no mode {mode!r}", remedy=f"use {', '.join(modes)}")
    chosen = dict(list_mode_options(mode or "default"))
    for name, value in options.items():
        if (spelled := name.replace("-", "_")) not in (known := list_options()):
            close = get_close_matches(name, known, 1)
            remedy = f"did you mean {close[0]!r}?" if close else "leave it out"
            raise Error(f"torch.compile has no option {name!r}", remedy=remedy)
        if spelled not in (_CUDA_GRAPHS, _FULL_SEARCH):
            _log.info("the option %r is Inductor's, and has no effect on this backend", name)
        chosen[spelled] = value
    return Settings(bool(chosen.get(_CUDA_GRAPHS)), "full" if chosen.get(_FULL_SEARCH) else None)
