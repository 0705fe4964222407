"""What a row of the table is. Each module `*_rows.py` beside this one has a list `ROWS`."""

import fnmatch
import functools
import importlib
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch

OURS = "tilewright"
BASELINES = ("eager", "compile", "ninetoothed")


@dataclass(frozen=True)
class Row:
    """A workload. Its functions take the inputs, and return a tensor or a tuple of them.

    Making a row must not touch the GPU, because the process that lists them forks.
    """

    name: str
    target: float | None
    """The ratio to reach: the best baseline's time over ours."""
    sizes: tuple[int, ...]
    inputs: Callable
    """From the sizes, a tuple of arguments on `device()`."""
    ours: Callable
    reference: Callable
    """It gets the float inputs in `precision`."""
    baselines: Mapping[str, Callable] = field(default_factory=dict)
    """By name: one of `BASELINES`, and after a slash a variant, as in "eager/cudnn"."""
    operations: Callable | None = None
    """From the sizes, the operations that the tensor cores must do."""
    traffic: Callable | None = None
    """From the inputs, the bytes that must move. By default, all the inputs and the results."""
    backward: bool = False
    """Whether to time the gradients of the float inputs, and not the call."""
    in_place: bool = False
    """Whether its functions update their inputs, so that each check needs new ones."""
    precision: torch.dtype = torch.float64

    @property
    def has_gradients(self):
        return self.backward or self.name.startswith("train/")

    def contenders(self, groups):
        every = {OURS: self.ours, **self.baselines}
        return {name: f for name, f in every.items() if group_of(name) in groups}


def group_of(contender):
    return contender.partition("/")[0]


def device():
    return "cuda" if torch.cuda.is_available() else "cpu"


def random(*shape, dtype=torch.float16, scale=1.0):
    return (torch.randn(shape, device=device()) * scale).to(dtype)


@functools.cache
def gallery(name):
    """The module of that name in examples/gallery."""
    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    return importlib.import_module(f"gallery.{name}")


def compiled(function):
    """`function` under torch.compile, for exact sizes, from its first call on."""
    make = functools.cache(lambda: torch.compile(function, dynamic=False))
    return lambda *inputs: make()(*inputs)


def in_torch(function):
    """The two baselines that any function of PyTorch's ops gives."""
    return {"eager": function, "compile": compiled(function)}


@functools.cache
def all_rows():
    paths = sorted(Path(__file__).parent.glob("*_rows.py"))
    return {row.name: row for path in paths for row in importlib.import_module(path.stem).ROWS}


def matches(name, patterns):
    """A pattern takes the rows below it too: "matmul" takes "matmul/4096"."""
    return any(fnmatch.fnmatch(name, p) or fnmatch.fnmatch(name, f"{p}/*") for p in patterns)
