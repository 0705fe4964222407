"""How the graph of a compiled model runs: natively, from the cache, and under its modes."""

import gc
import weakref

import pytest

import tilewright as tw
from tilewright.cache import store
from tilewright.compiler.compiler import Compiler
from tilewright.core.workers import Workers
from tilewright.passes.fuse import Fuse, costs
from tilewright.runtime import budgets, graphs, libraries, programs
from tilewright.tuning import tuner

pytestmark = pytest.mark.filterwarnings("error:.*a fault in Tilewright")


@pytest.fixture
def compiled(torch, monkeypatch):
    from tilewright import pytorch

    torch.manual_seed(0)
    torch.compiler.reset()
    monkeypatch.setattr(programs, "_kernels", {})
    return lambda function, **options: torch.compile(function, backend=pytorch.backend, **options)


@pytest.fixture
def views(monkeypatch):
    """Gets an entry for each view that Python makes for a program."""
    seen, viewer = [], libraries.Torch.viewer

    def counting(*place):
        view = viewer(*place)
        return lambda base: seen.append(None) or view(base)

    monkeypatch.setattr(libraries.Torch, "viewer", counting)
    return seen


def layer(x, weight, rows):
    y = (x[1:, None] @ weight.T).tanh().flatten(1)
    return y.softmax(0).index_add(0, rows, y[:2])


@pytest.mark.costly
def test_a_second_run_makes_no_view_and_misses_no_plan(device, torch, compiled, views, misses):
    weight = torch.nn.Parameter(torch.randn(4, 8, device=device))
    rows, run = torch.tensor([0, 3], device=device), compiled(layer)
    memory, counts = torch.randn(3 * 48 + 1, device=device), []
    for start in (0, 48, 97):  # The last is not aligned, and needs other plans.
        x = memory[start : start + 48].view(6, 8)
        with torch.no_grad():
            torch.testing.assert_close(run(x, weight, rows), layer(x, weight, rows))
        counts.append(len(views) + len(misses))
    assert 0 < counts[0] == counts[1] < counts[2]


@pytest.mark.costly
def test_an_assertion_of_sizes_is_made_once(device, torch, compiled, misses):
    """It has no array, and so no device. The interpreter would take longer than a whole model."""

    def function(x):
        return x[torch.arange(2, 7, device=device) % 5] * 2

    x, run = torch.randn(5, 8, device=device), compiled(function)
    run(x)
    misses.clear()
    torch.testing.assert_close(run(x), function(x))
    assert not misses


@pytest.mark.costly
def test_a_first_run_frees_its_arrays_without_the_collector(device, torch, compiled, monkeypatch):
    """PyTorch's CUDA graphs refuse a pool in which anything but the results is alive."""
    made, allocator = [], libraries.Torch.allocator

    def watched(*layout):
        allocate = allocator(*layout)
        return lambda *slots: made.append(weakref.ref(array := allocate(*slots))) or array

    monkeypatch.setattr(libraries.Torch, "allocator", watched)
    run = compiled(lambda x: (x @ x.T).softmax(0) @ x)
    gc.disable()
    try:
        run(torch.randn(5, 8, device=device))
        assert {array() for array in made} == {None}
    finally:
        gc.enable()


@pytest.mark.costly
@pytest.mark.parametrize("is_upgraded", [False, True])
def test_workers_run_the_passes_of_a_large_graph(device, torch, compiled, monkeypatch, is_upgraded):
    """Unless the files that they import are no longer those that this process has."""
    here, lower = [], Compiler.compile
    monkeypatch.setattr(Compiler, "compile", lambda *job: here.append(None) or lower(*job))
    monkeypatch.setattr(graphs, "_workers", lambda ops: Workers(1))
    monkeypatch.setattr(store, "SOURCES", store.SOURCES + "?" * is_upgraded)

    def function(x):
        return (x @ x.T).softmax(0).cumsum(1)

    x = torch.randn(5, 8, device=device)
    torch.testing.assert_close(compiled(function)(x), function(x))
    assert bool(here) == is_upgraded


@pytest.mark.costly
def test_a_graph_is_found_in_the_cache(device, torch, compiled, monkeypatch, lowerings):
    def function(x):
        return (x @ x.T).softmax(0)

    x = torch.randn(5, 8, device=device)
    compiled(function, dynamic=True)(x)
    torch.compiler.reset()
    lowerings.clear()
    monkeypatch.setattr(programs, "_kernels", {})
    monkeypatch.setattr(Fuse, "run", None)
    run = compiled(function, dynamic=True)
    torch.testing.assert_close(run(x), function(x))
    assert not lowerings
    torch.testing.assert_close(run(x := torch.randn(7, 8, device=device)), function(x))
    assert [entry.name for entry in tw.cache.entries() if entry.kind == "graph"] == ["inference"]


@pytest.mark.costly
def test_only_the_launches_that_take_the_time_are_tuned(mock, torch, compiled, monkeypatch):
    def function(x, wide, narrow):
        return x @ wide, (x @ narrow).relu()

    monkeypatch.setenv("TILEWRIGHT_TUNING", "quick")
    monkeypatch.setattr(budgets, "SHORT", 0)
    mock.run = lambda launch: None
    shapes = (2048, 1024), (1024, 8192), (1024, 64)
    compiled(function)(*(torch.zeros(shape, dtype=torch.bfloat16) for shape in shapes))
    (result,) = tw.tuning.results()
    assert (8192 in result.sizes.values(), len(result.trials)) == (True, 3)


@pytest.mark.costly
def test_a_config_that_is_compiled_serves_similar_sizes(mock, torch, compiled, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TUNING", "quick")
    monkeypatch.setattr(tuner, "NEAR", 10)
    arrays = [torch.randn(n) for n in (2**14, 2**20, 2**22)]
    mock.run = lambda launch: None
    compiled(lambda xs: [x.exp() for x in xs])(arrays)
    assert len(mock.launches) == 3
    assert len({launch.function for launch in mock.launches}) == 1


def attention(q, k, v):
    return (q @ k.mT).softmax(-1) @ v


@pytest.mark.costly
@pytest.mark.parametrize(("microseconds", "launches"), [(1, 1), (100, 3)])
def test_where_the_model_is_unsure_both_ways_are_timed(
    mock, torch, compiled, monkeypatch, microseconds, launches
):
    from tilewright import pytorch

    monkeypatch.setenv("TILEWRIGHT_TUNING", "quick")
    monkeypatch.setattr(costs, "WORTH_TIMING", 0)
    mock.microseconds = lambda launch: microseconds if "dot_max" in launch.function.name else 10
    q, k, v = torch.randn(3, 2, 16, 16)
    torch.testing.assert_close(compiled(attention)(q, k, v), attention(q, k, v))
    assert pytorch.reports()[-1].launches == launches


@pytest.mark.costly
def test_timing_both_ways_leaves_the_result_right(gpu, compiled, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TUNING", "quick")
    q, k, v = gpu.randn(3, 768, 197, 64, device="cuda") / 3
    expected = attention(q.double(), k.double(), v.double()).float()
    gpu.testing.assert_close(compiled(attention)(q, k, v), expected)
    assert any(entry.kind == "graph" for entry in tw.cache.entries())


@pytest.mark.costly
@pytest.mark.parametrize(
    ("options", "levels"),
    [({}, set()), ({"mode": "max-autotune-no-cudagraphs"}, {"full"})],
)
def test_max_autotune_asks_for_the_full_search(mock, torch, compiled, options, levels):
    x = torch.randn(40)
    torch.testing.assert_close(compiled(lambda x: x.exp(), **options)(x), x.exp())
    assert {result.level for result in tw.tuning.results()} == levels


@pytest.mark.costly
def test_reduce_overhead_replays_cuda_graphs(gpu, compiled, monkeypatch):
    def trained(wrap):
        gpu.manual_seed(0)
        layers = gpu.nn.Linear(16, 32), gpu.nn.BatchNorm1d(32), gpu.nn.GELU(), gpu.nn.Linear(32, 8)
        model = gpu.nn.Sequential(*layers).cuda()
        run, optimiser, losses = wrap(model), gpu.optim.SGD(model.parameters(), 0.1), []
        for _ in range(6):
            runs.clear()
            optimiser.zero_grad()
            loss = run(gpu.randn(24, 16, device="cuda")).square().mean()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        with gpu.no_grad():
            model.eval()
            output = run(gpu.randn(5, 16, device="cuda")).clone()
        return losses, model.state_dict(), output, len(runs)

    runs, run_program = [], programs.Program.__call__
    monkeypatch.setattr(programs.Program, "__call__", lambda *a: runs.append(0) or run_program(*a))
    *ours, count = trained(lambda model: compiled(model, mode="reduce-overhead"))
    assert count == 1  # The last step was replayed, and only the new graph of inference ran.
    gpu.testing.assert_close(ours, [*trained(lambda model: model)][:3], rtol=1e-4, atol=1e-4)


def test_reduce_overhead_says_why_it_records_nothing(torch, compiled, caplog):
    x = torch.randn(5, requires_grad=True)
    with caplog.at_level("INFO", "tilewright"):
        compiled(lambda x: x.sin().sum(), mode="reduce-overhead")(x).backward()
    torch.testing.assert_close(x.grad, x.detach().cos())
    assert "runs without a CUDA graph: its tensors are not all on one GPU" in caplog.text
