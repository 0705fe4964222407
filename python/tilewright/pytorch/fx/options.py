"""The `mode` and `options` of `torch.compile`. They are Inductor's, and none applies here."""

import logging
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from torch._inductor import list_mode_options, list_options

from tilewright.core.errors import Error

_log = logging.getLogger("tilewright")


def accept(mode: str | None, options: Mapping[str, Any]) -> None:
    """Whatever Inductor does, so that a program need change only its backend."""
    if mode is not None:
        if mode not in (modes := list_mode_options()):
            raise Error(f"torch.compile has no mode {mode!r}", remedy=f"use {', '.join(modes)}")
        _log.info("mode=%r is Inductor's, and has no effect on this backend", mode)
    for name in options:
        if name.replace("-", "_") not in (known := list_options()):
            close = get_close_matches(name, known, 1)
            remedy = f"did you mean {close[0]!r}?" if close else "leave it out"
            raise Error(f"torch.compile has no option {name!r}", remedy=remedy)
        _log.info("the option %r is Inductor's, and has no effect on this backend", name)
