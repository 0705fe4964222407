"""Kernels and fused functions by name, and users' names that are also ours."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch

import tilewright as tw
import tilewright.language as tl
from tilewright import ops
from tilewright.runtime.passed import Passed

BAND, WARPS = (tw.Symbol(name, meta=True) for name in ("band", "warps"))
X, SPEC = np.arange(4, dtype=np.float32), tw.spec(4, "float32")


@tw.kernel("band -> band")
def whole(x):
    """Twice `x`."""
    return 2 * x


@tw.jit
def arranged(x: tw.Tensor(1).tile((BAND,)), target: tw.Tensor(1).tile((BAND,))):
    """Twice `x`."""
    target = 2 * x


@tw.fuse
def fused(x):
    """Twice `x`."""
    return 2 * x


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.factor = function, 2

    def scaled(self, x):
        return self.factor * x


@pytest.mark.parametrize("name", ["whole", "arranged", "fused"])
def test_a_decorated_function_keeps_its_name_and_is_saved_by_it(name):
    made = globals()[name]
    assert (made.__name__, made.__qualname__, made.__module__) == (name, name, __name__)
    assert made.__doc__ == "Twice `x`."
    torch.save(Model(made), file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue()), weights_only=False).function is made


@pytest.mark.parametrize(
    "made",
    [
        whole.configure(warps=2),
        tw.kernel("n -> n")(lambda x: x),
        tw.make(lambda x: x, lambda x: print(x), [tw.Tensor(1)]),
        tw.fuse(lambda x: x),
        fused.unfused,
    ],
)
def test_what_no_name_leads_to_can_be_copied_but_not_pickled(made):
    assert copy.copy(made) is copy.deepcopy(made) is made
    with pytest.raises(tw.Error, match=r"(?s)cannot pickle.*top of a module"):
        pickle.dumps(made)


def test_a_profile_tells_kernels_with_no_name_apart(mock, torch):
    square = tw.kernel("n -> n")(lambda x: x * x)
    square(torch.ones(4, requires_grad=True)).backward(torch.ones(4))
    stem = f"test_names_{square._traces.source.body.__code__.co_firstlineno}_lambda"
    names = [launch.function.name for launch in mock.launches]
    assert names == [f"{stem}_grid0", f"{stem}_backward_grid0"]


def test_an_op_has_its_own_name_in_a_profile_and_its_bodys_identity(mock, torch):
    ops.silu(torch.ones(4, requires_grad=True)).backward(torch.ones(4))
    assert [launch.function.name for launch in mock.launches] == [
        "silu_grid0",
        "silu_backward_grid0",
    ]
    kernels = (
        ops._elementwise.ACTIVATING["silu"],
        tw.kernel("... -> ...")(ops._elementwise.activate),
    )
    calls = (kernel._call(Passed.of([X], {"kind": "silu"})) for kernel in kernels)
    assert len({call.kernel.identity for call in calls}) == 1


def test_a_fused_method_follows_a_copy_of_its_object():
    model = Model(None)
    model.function = tw.fuse(model.scaled)
    twin = copy.deepcopy(model)
    twin.factor = 3
    np.testing.assert_array_equal([model.function(X), twin.function(X)], [2 * X, 3 * X])


def test_a_kernel_takes_no_grid():
    with pytest.raises(tw.Error, match=r"(?s)no grid.*leave the brackets out") as caught:
        whole[(1,)](X)
    assert caught.value.spans[0].file == __file__


@pytest.mark.parametrize(("kernel", "count"), [(whole, 1), (arranged, 2)])
def test_an_option_with_the_name_of_a_tile_needs_tiles(kernel, count):
    with pytest.raises(tw.Error, match=r"tiles=\{'band'"):
        kernel.configure(band=2)(*np.zeros((count, 4), np.float32))
    with pytest.raises(tw.Error, match=r"tiles=\{'band'"):
        kernel.configure(band=2).configure(warps=1).compile(*[SPEC] * count)
    config = kernel.configure(tiles={"band": 32}, band=2).compile(*[SPEC] * count).config
    assert (config["tiles"]["band"], config["band"]) == (32, 2)
    assert kernel.configure(**config).compile(*[SPEC] * count).config == config


def test_num_warps_is_never_taken_for_a_tile():
    @tw.jit(num_warps=2)
    def root(x: tw.Tensor(1).tile((WARPS,))):
        x = tl.sqrt(x)

    root(x := X * X)
    np.testing.assert_array_equal(x, X)


def test_a_parameter_named_target_gets_a_remedy(tmp_path):
    with pytest.raises(tw.Error, match="pass yours by position"):
        arranged.compile(SPEC, target=SPEC)
    with pytest.raises(tw.Error, match="pass yours by position"):
        arranged.export(tmp_path / "twice", (SPEC,), target=SPEC)
    with pytest.raises(tw.Error, match="pass yours by position"):
        tw.kernel("n, n -> n")(lambda x, target: x - target).compile(SPEC, target=SPEC)
