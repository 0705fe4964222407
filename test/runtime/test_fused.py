"""Calls to a fused function: when it is traced and compiled, and what it takes and returns."""

import functools
import types

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from tilewright.runtime import programs
from tilewright.runtime.kernel import Kernel


@pytest.mark.costly
def test_launches_find_their_kernels_compiled(device, torch, lowerings, monkeypatch):
    @tw.fuse
    def layers(x, weight):
        for _ in range(3):
            x = tl.softmax(x[:, ::-1][1:] @ weight, axis=0)
        return x

    misses, run = [], Kernel._run
    monkeypatch.setattr(programs, "_kernels", {})
    monkeypatch.setattr(Kernel, "_run", lambda *call: misses.append(len(lowerings)) or run(*call))
    x, weight = torch.randn(20, 8, device=device), torch.randn(8, 8, device=device)
    expected = x
    for _ in range(3):
        expected = (expected.flip(1)[1:] @ weight).softmax(0)
    torch.testing.assert_close(layers(x, weight), expected)
    assert set(misses) == {len(lowerings)} != {0}

    misses.clear()
    torch.testing.assert_close(layers(x, weight), expected)
    assert not misses


@pytest.mark.costly
def test_a_new_class_of_sizes_is_compiled_ahead_too(device, torch, lowerings, monkeypatch):
    fused = tw.fuse(lambda x, weight: tl.softmax(x @ weight, axis=0))
    misses, run = [], Kernel._run
    monkeypatch.setattr(programs, "_kernels", {})
    monkeypatch.setattr(Kernel, "_run", lambda *call: misses.append(len(lowerings)) or run(*call))
    weight = torch.randn(8, 8, device=device)
    for length in (5, 7, 40_000):  # The last needs a loop, and so another variant.
        misses.clear()
        x, before = torch.randn(length, 8, device=device), len(lowerings)
        torch.testing.assert_close(fused(x, weight), (x @ weight).double().softmax(0).float())
    assert set(misses) == {len(lowerings)} != {before}


class Model:
    _scale = 2.0

    def __init__(self, settings):
        self.settings = settings

    def scaled(self, x):
        return x * self.settings.scale

    def scaled_by_its_class(self, x):
        return x * self._scale


def times(x, settings):
    return x * settings.scale


@pytest.mark.parametrize("kind", [types.SimpleNamespace, lambda: types.ModuleType("settings")])
@pytest.mark.parametrize("route", ["method", "partial", "default", "package"])
def test_a_change_is_seen_by_every_route(kind, route):
    package = types.ModuleType("package")
    package.settings = settings = kind()
    function = {
        "method": Model(settings).scaled,
        "partial": functools.partial(times, settings=settings),
        "default": lambda x, held=settings: x * held.scale,
        "package": lambda x: x * package.settings.scale,
    }[route]
    fused, x = tw.fuse(function), np.arange(3.0)
    for settings.scale in (2.0, 3.0):
        np.testing.assert_array_equal(fused(x), x * settings.scale)


def test_a_private_attribute_of_a_class_is_seen(monkeypatch):
    fused, x = tw.fuse(Model(None).scaled_by_its_class), np.arange(3.0)
    np.testing.assert_array_equal(fused(x), 2 * x)
    monkeypatch.setattr(Model, "_scale", 3.0)
    np.testing.assert_array_equal(fused(x), 3 * x)


def test_a_parameter_named_graph_gets_its_argument():
    x = np.arange(3.0)
    np.testing.assert_array_equal(tw.fuse(lambda x, graph: x * graph)(x, graph=x), x * x)


def test_arrays_cannot_leave_in_an_object():
    with pytest.raises(tw.Error, match="cannot return arrays in a SimpleNamespace"):
        tw.fuse(lambda x: types.SimpleNamespace(doubled=2 * x))(np.ones(3))
