"""Where a kernel's text comes from, and that a stale kernel never runs."""

import array
import collections
import importlib
import linecache
import os
import subprocess
import sys
import types

import numpy as np
import pytest

import tilewright as tw
from support.arranged import tiled

OFFSET = 1

KERNEL = """
import tilewright as tw

def combine(a, b):
    return a * b

def application(x, y):
    x = combine(x, y)

kernel = tw.make(lambda x, y: (x.tile((4,)), y.tile((4,))), application, [tw.Tensor(1)] * 2)
"""


def on_two_and_three(backend, kernel):
    x = np.array([2])
    backend.run_once(kernel, x, np.array([3]))
    return x.item()


def result_of(backend, kernel):
    out = np.zeros(1)
    backend.run_once(kernel, out)
    return out.item()


@pytest.fixture
def module_file(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path / "edited.py"
    sys.modules.pop("edited", None)


def test_an_edited_helper_is_seen_in_the_same_process(backend, module_file):
    module_file.write_text(KERNEL)
    module = importlib.import_module("edited")
    kernel = module.kernel
    assert on_two_and_three(backend, kernel) == 6
    module_file.write_text(KERNEL.replace("a * b", "a + b"))
    assert on_two_and_three(backend, kernel) == 6  # As in Python, until it is reloaded.
    importlib.reload(module)
    assert on_two_and_three(backend, kernel) == on_two_and_three(backend, module.kernel) == 5


@pytest.mark.costly
def test_an_edited_helper_is_seen_by_the_next_process(backend, module_file):
    maker = "torch.tensor([{}]).cuda()" if backend.is_gpu else "numpy.array([{}])"
    main = f"import {maker.partition('.')[0]}\nx = {maker.format(2)}\n"
    main += f"kernel(x, {maker.format(3)})\nprint(x.item())"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    for operator, expected in (("*", 6), ("+", 5)):
        module_file.write_text(KERNEL.replace("a * b", f"a {operator} b") + main)
        output = subprocess.check_output([sys.executable, module_file], env=environment)
        assert int(output) == expected


def test_text_that_is_not_what_python_ran_is_refused(module_file):
    module_file.write_text(KERNEL)
    kernel = importlib.import_module("edited").kernel
    module_file.write_text(KERNEL.replace("a * b", "a + b"))
    linecache.clearcache()
    with pytest.raises(tw.Error, match=r"(?s)has changed since `combine`.*reload"):
        kernel(np.ones(1), np.ones(1))


def test_a_notebook_cell(backend, monkeypatch):
    name, scope = "<cell 1>", {"__name__": "__main__"}
    monkeypatch.setitem(linecache.cache, name, (len(KERNEL), None, KERNEL.splitlines(True), name))
    exec(compile(KERNEL, name, "exec"), scope)
    assert on_two_and_three(backend, scope["kernel"]) == 6


def test_exec_gives_the_remedy_and_the_remedy_works(backend, tmp_path):
    with pytest.raises(tw.Error, match=r"(?s)is not available.*write the text to a file"):
        exec(KERNEL, {})
    (file := tmp_path / "kernel.py").write_text(KERNEL)
    exec(compile(KERNEL, file, "exec"), scope := {})
    assert on_two_and_three(backend, scope["kernel"]) == 6


def test_changed_globals_cells_items_attributes_and_defaults_are_seen(backend, monkeypatch):
    captured, table, settings = 10, {"terms": [100]}, types.SimpleNamespace(term=1000)

    def helper(term=10000):
        return term

    def application(out):
        out = OFFSET + captured + sum(table["terms"]) + settings.term + helper()

    kernel = tiled(application, [np.zeros(1)], 1)
    assert result_of(backend, kernel) == 11111
    monkeypatch.setitem(globals(), "OFFSET", 2)
    assert result_of(backend, kernel) == 11112
    captured = 20
    assert result_of(backend, kernel) == 11122
    table["terms"].append(100)
    assert result_of(backend, kernel) == 11222
    settings.term = 2000
    assert result_of(backend, kernel) == 12222
    helper.__defaults__ = (20000,)
    assert result_of(backend, kernel) == 22222


def test_changes_behind_code_that_python_runs_are_seen(backend):
    captured, flags = 1, types.SimpleNamespace()

    class Settings:
        tens = 10

        def __init__(self):
            self.units = captured

    def application(out):
        settings = Settings()
        out = settings.units + settings.tens + getattr(flags, "hundreds", 0)

    kernel = tiled(application, [np.zeros(1)], 1)
    assert result_of(backend, kernel) == 11
    captured = 2
    assert result_of(backend, kernel) == 12
    Settings.tens = 20
    assert result_of(backend, kernel) == 22
    flags.hundreds = 300
    assert result_of(backend, kernel) == 322


def test_a_captured_tensor_is_refused_only_if_it_is_used():
    class Tensor:
        def __dlpack__(self):
            raise NotImplementedError

    table = {"number": 3, "tensor": Tensor()}

    def application(out, key):
        out = table[key]

    kernel, out = tiled(application, (np.zeros(1), None), 1), np.zeros(1)
    kernel(out, "number")
    assert out == 3
    with pytest.raises(tw.Error, match="cannot capture an array"):
        kernel(out, "tensor")


def test_equal_constants_of_different_kinds_get_their_own_kernels(backend):
    def code(value):
        return len(repr(value))

    def application(out, constant):
        out = 10 * code(captured) + code(constant)

    kernel, out = tiled(application, (np.zeros(1), None), 1), np.zeros(1)
    for captured in (1, 1.0, True, 0.0, -0.0):
        for constant in (0.0, -0.0, 0):
            backend.run_once(kernel, out, constant)
            assert out.item() == 10 * len(repr(captured)) + len(repr(constant))


@pytest.mark.parametrize("make", [collections.deque, bytearray, lambda x: array.array("i", x)])
def test_a_changed_item_of_another_kind_of_sequence_is_seen(make):
    terms = make([1, 2])

    def application(out):
        out = sum(terms)

    kernel = tiled(application, [out := np.zeros(1)])
    for terms[0] in (1, 5):
        kernel(out)
        assert out == terms[0] + 2


def test_a_changed_slot_that_only_python_reads_is_seen():
    class Factor:
        __slots__ = ("unset", "value")

        def __mul__(self, other):
            return self.value * other

    factor = Factor()

    def application(out):
        out = factor * 2

    kernel = tiled(application, [out := np.zeros(1)])
    for factor.value in (1, 5):
        kernel(out)
        assert out == 2 * factor.value


def test_lambdas_in_a_conditional_on_one_line():
    factor, each = 3, tw.kernel("n -> n")
    made = (lambda yes: each(lambda x: x * factor if factor else x) if yes else lambda x: x)(True)
    assert made(np.ones(2)).tolist() == [3, 3]
