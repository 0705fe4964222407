from __future__ import annotations

import os
from typing import Literal

from tilewright.passes import Pass, error_at, ir


class Label(Pass, name="label"):
    """Write the options on each kernel."""

    text: str
    count: int = 3
    loud: bool = False
    side: Literal["left", "right"] = "left"
    tile_sizes: tuple[int, ...] = ()

    def run_on_kernel(self, kernel):
        options = f"{self.text} {self.count} {self.loud} {self.side} {self.tile_sizes}"
        kernel.attributes["label"] = ir.StringAttr.get(options)


class Refuse(Pass, name="refuse"):
    def run_on_kernel(self, kernel):
        raise error_at(kernel, "this kernel will not do", "write another")


class Buggy(Pass, name="buggy"):
    def run(self, module):
        module.no_such_method()


class Corrupt(Pass, name="corrupt"):
    def run_on_kernel(self, kernel):
        kernel.entry_block.operations[-1].erase()


class Abort(Pass, name="abort"):
    def run(self, module):
        os.abort()
