"""A fused function does to its arguments and its surroundings what the plain function does."""

import collections
import contextvars
import copy
import dataclasses
import functools
import io
import itertools
import logging
import numbers
import queue
import random
import time
import types

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.graphs import programs
from tilewright import ein

Pair = collections.namedtuple("Pair", "first second")


@pytest.fixture(params=["numpy", "cpu", "cuda"])
def array(request):
    """Makes f32 arrays of one library."""
    if request.param == "numpy":
        return lambda values: np.array(values, np.float32)
    torch = request.getfixturevalue("gpu") if request.param == "cuda" else None
    torch = torch or pytest.importorskip("torch")
    return functools.partial(torch.tensor, dtype=torch.float32, device=request.param)


def plain(value):
    """All that `value` holds, with its types, in a form that `==` compares."""
    if hasattr(type(value), "tolist"):
        return type(value), value.tolist()
    if isinstance(value, dict):
        return type(value), [(key, plain(item)) for key, item in value.items()]
    if isinstance(value, list | tuple | collections.deque):
        return type(value), [*map(plain, value)]
    return plain(vars(value)) if hasattr(value, "__dict__") else (type(value), value)


def assert_as_unfused(function, make_state, array):
    fused, ours, theirs = tw.fuse(function), make_state(), make_state()
    for step in range(4):
        x = [step, 1, 2]
        assert plain(fused(ours, array(x))) == plain(function(theirs, array(x)))
        assert plain(ours) == plain(theirs)
    return fused


def test_a_dict_argument_is_updated_with_no_new_trace(array, caplog):
    def step(state, gradient):
        state["m"] = 0.5 * state["m"] + gradient
        state["rate"] *= 0.5
        state["pair"][0], state["pair"][1] = state["pair"][1], state["pair"][0] * 2
        return state["m"] * state["rate"]

    def make_state():
        return {"m": array([0, 0, 0]), "rate": 1.0, "pair": [array([1]), array([2])]}

    with caplog.at_level(logging.INFO, "tilewright"):
        assert len(programs(assert_as_unfused(step, make_state, array))) == 1
    assert not caplog.messages


def test_containers_grow_shrink_and_stay_themselves(array):
    def step(state, x):
        state["history"].append(x * 2)
        state["alias"].pop(0)
        state["counts"][len(state["counts"])] += 1
        state.pop("once", None)
        return state["history"] is state["alias"]

    def make_state():
        history = [array([1])]
        counts = collections.defaultdict(int)
        return {"history": history, "alias": history, "counts": counts, "once": 1}

    assert_as_unfused(step, make_state, array)
    state = make_state()
    assert tw.fuse(lambda state: [state])(state)[0] is state


def count_in_an_array(self, x):
    before = x * self.count
    self.count += 1
    return before + x * self.count


def count_in_a_number(self, x):
    self.t += 1
    return x * self.t + 0.5**self.t


def rebind(self, x):
    self.m = self.m + x
    self.pair = Pair(self.pair.second, {"x": x * 2})
    self.recent.append(self.m)
    return self.m


def accumulate(self, x):
    self.m += x
    return self.m * 2


def update_each(self, x):
    for weight in self.weights:
        weight -= x
        weight *= x + 1
        weight /= x * 0 + 2
    return self.weights[0] + self.weights[1]


def write_by_a_kernel(self, x):
    held = self.m
    ein.add("a, a", x, held, out=held)
    return held * 2


@pytest.mark.costly
@pytest.mark.parametrize(
    "function",
    [count_in_an_array, count_in_a_number, rebind, accumulate, update_each, write_by_a_kernel],
)
def test_an_object_is_updated(array, function):
    def make_state():
        state = types.SimpleNamespace(count=array([1]), t=0, m=array([0, 0, 0]), pair=Pair(1, 2))
        state.weights, state.same_m = (array([1, 2, 3]), array([4, 5, 6])), state.m
        state.recent = collections.deque(maxlen=2)
        return state

    assert_as_unfused(function, make_state, array)


@pytest.mark.parametrize("symbol", ["+", "-", "*", "//", "%", "&", "|", "^", "<<", ">>"])
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_every_operator_changes_a_captured_array_in_place(library, symbol):
    make = pytest.importorskip(library).asarray
    scope = {"held": [make([7, 9])]}
    exec(f"def update(x):\n    item = held[0]\n    item {symbol}= x", scope)
    tw.fuse(scope["update"])(make([2, 3]))
    assert scope["held"][0].tolist() == [eval(f"7 {symbol} 2"), eval(f"9 {symbol} 3")]


def test_cells_globals_slots_and_classes_are_updated(monkeypatch):
    @dataclasses.dataclass(slots=True)
    class Model:
        last: object = None
        calls = 0

    total, model = 0, Model()
    monkeypatch.setitem(globals(), "LATEST", None)
    del globals()["LATEST"]

    @tw.fuse
    def inner(x):
        nonlocal total
        total = total + x

    @tw.fuse
    def outer(x):
        global LATEST
        inner(x)
        LATEST, model.last = x + 1, x + 2
        Model.calls += 1
        outer.calls += 1

    outer.calls = 0
    for step in (1, 2, 3):
        outer(np.array([step]))
    assert plain([total, LATEST, model.last]) == plain([*np.array([[6], [4], [5]])])
    assert (Model.calls, outer.calls) == (3, 3)


def test_a_modules_buffer_is_updated():
    torch = pytest.importorskip("torch")

    class Average(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", torch.zeros(3))
            self.register_buffer("steps", torch.zeros(()))

        def forward(self, x):
            self.steps.data.add_(1)
            self.mean = 0.5 * self.mean + x
            return self.mean * self.steps

    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            ours, theirs, fused = Average(), Average(), tw.fuse(Average.forward)
            for x in torch.arange(9.0).view(3, 3):
                assert torch.equal(fused(ours, x), theirs(x))
            assert plain(ours.state_dict()) == plain(theirs.state_dict())


def test_counting_steps_does_not_compile_at_each(array):
    state, fused, seen = types.SimpleNamespace(t=10), tw.fuse(count_in_a_number), []
    for step in range(11, 17):
        assert fused(state, array([2])).tolist() == [2 * step + 0.5**step]
        seen += programs(fused)
    assert len(set(seen)) == 2


def test_a_call_that_does_not_run_leaves_nothing_traced():
    state = types.SimpleNamespace(m=np.zeros(2))
    first = state.m

    @tw.fuse
    def function(x, picks):
        state.m = state.m + x[picks]
        assert len(x) > 1

    function(np.ones(2), np.array([0, 1]), graph=True)
    with pytest.raises(AssertionError):
        function(np.ones(1), np.array([0, 0]))
    with pytest.raises(tw.Error, match="out of range"):
        function(np.ones(2), np.array([0, 2]))
    assert state.m is first


def test_what_the_function_makes_is_new_at_each_call(array):
    @tw.fuse
    def function(x):
        total = array([0, 0])
        total += x
        return total, array([5]), set()

    for part in function(array([1, 2]))[:2]:
        part += 1
    function(array([1, 2]))[2].add(1)
    assert plain(function(array([1, 2]))) == plain((array([1, 2]), array([5]), set()))


def test_a_change_under_two_names_is_refused(array):
    holder = types.SimpleNamespace(state={"m": array([1])}, x=array([1]))

    def through_the_argument(state):
        state["m"] = state["m"] + holder.state["m"]

    def through_the_holder(x):
        holder.x += 1
        return x * 2

    for function, argument in (through_the_argument, holder.state), (through_the_holder, holder.x):
        with pytest.raises(tw.Error, match=r"another (way|name)") as caught:
            tw.fuse(function)(argument)
        assert caught.value.spans[0].file == __file__

    @tw.fuse
    def remedied():
        holder.state["m"] = tl.abs(holder.state["m"]) + holder.state["m"]

    remedied()
    assert holder.state["m"].tolist() == [2]


def test_pytorchs_random_numbers_are_drawn_at_each_call(backend):
    torch = pytest.importorskip("torch")
    device = "cuda" if backend.is_gpu else "cpu"
    x, generator = torch.ones(3, device=device), torch.Generator(device)

    def function(x):
        own = torch.empty(3, device=device).uniform_(generator=generator)
        return x + torch.randn(3, device=device) + own

    runs = []
    for call in (tw.fuse(function), function):
        torch.manual_seed(0), generator.manual_seed(1)
        runs.append([call(x).tolist() for _ in range(3)])
    assert runs[0] == runs[1]


GENERATOR, LEGACY, COUNTER = np.random.default_rng(0), np.random.RandomState(0), itertools.count()
SOURCES = {
    "NumPy's own generator": lambda: np.random.rand(),  # noqa: NPY002
    "a generator": lambda: GENERATOR.random(1),
    "a legacy generator": lambda: LEGACY.rand(),
    "a new generator": lambda: np.random.default_rng().random(1),
    "Python's": lambda: random.random(),
    "a clock": lambda: time.perf_counter(),
    "an iterator": lambda: next(COUNTER),
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_what_differs_at_each_call_is_read_at_each(source):
    fused = tw.fuse(lambda x: x + source())
    assert len({fused(np.zeros(1)).item() for _ in range(3)}) == 3


def test_constants_made_inside_keep_their_trace(array, caplog, capsys):
    fused = tw.fuse(lambda x: x + array(np.random.default_rng(0).random(1).tolist()) * 2)
    with caplog.at_level(logging.INFO, "tilewright"):
        fused(array([1]))
        assert not caplog.messages
        talking = tw.fuse(lambda x: print("called") or x)
        talking(array([1])), talking(array([1]))
    assert capsys.readouterr().out == "called\n" * 2
    assert "traced again at its next call, since it does input or output" in caplog.text


def test_type_tests_see_what_was_passed(array):
    kind = type(array([]))

    def function(x, scale):
        match scale:
            case float():
                x = x + 1
        tests = [
            isinstance(scale, float),
            isinstance(scale * 2, numbers.Real),
            isinstance(scale > 0, bool),
            isinstance(scale, (int, kind)),
            np.isscalar(scale),
            isinstance(x, kind),
            isinstance(x[1:] * 2, np.ndarray),
            isinstance(x, float),
        ]
        return [*map(bool, tests)], x * scale, scale * 3

    fused = tw.fuse(function)
    for scale in (0.5, 0.25):
        assert plain(fused(array([1]), scale)) == plain(function(array([1]), scale))
    assert len(programs(fused)) == 1


def test_an_exact_type_test_sees_a_float():
    def is_float(value):
        return type(value) is float

    fused = tw.fuse(lambda x, scale: x * scale if is_float(scale) else x)
    assert [fused(np.ones(1), scale).item() for scale in (2.0, 3.0, 4.0, 5)] == [2, 3, 4, 1]


class Items(list):
    pass


class Attributes(dict):
    __getattr__ = dict.__getitem__


class Namespace(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


@pytest.mark.parametrize(
    "make",
    [
        lambda x: collections.OrderedDict(b=x, a=x + 1),
        lambda x: collections.defaultdict(list, a=x),
        lambda x: Items([Pair(x, 1)]),
        lambda x: Attributes(a=x),
        lambda x: Namespace(a=x),
    ],
)
def test_containers_keep_their_types(make):
    fused = tw.fuse(lambda given, x: (isinstance(given, type(make(0))), make(x * 2)))
    for x in np.arange(4.0).reshape(2, 2):
        is_alike, made = fused(make(x), x)
        assert is_alike
        assert plain(made) == plain(make(x * 2))


def test_numpy_scalars_on_the_left_stay_numbers():
    x = np.float16([0.1, 3])
    fused = tw.fuse(lambda x: (np.float64(2) * x, np.float64(0.1) == x, np.arange(2) < x))
    assert plain(fused(x)) == plain((2 * x, x == 0.1, np.arange(2) < x))


def test_an_object_with_a_hidden_state_is_asked_at_each_call():
    waiting, text, variable = queue.SimpleQueue(), io.StringIO(), contextvars.ContextVar("step")
    functions = [
        lambda x: x + waiting.get(),
        lambda x: x + text.write("ab") * 0 + text.tell() // 2,
        lambda x: x + variable.get(),
    ]
    functions = [*map(tw.fuse, functions)]
    for step in (1, 2, 3):
        waiting.put(step), variable.set(step)
        assert [function(np.zeros(1)).item() for function in functions] == [step] * 3


def test_pytorchs_modes_are_seen():
    torch = pytest.importorskip("torch")
    fused = tw.fuse(lambda x: x * (2 if torch.is_grad_enabled() else 3))
    for is_enabled in (True, False, True):
        with torch.set_grad_enabled(is_enabled):
            assert fused(torch.ones(1)).item() == (2 if is_enabled else 3)


def test_what_pytorch_computes_inside_follows_its_modes():
    torch = pytest.importorskip("torch")
    weight, x = torch.nn.Parameter(torch.ones(2, 2)), torch.zeros(2, 2)

    def function(x):
        return x + weight @ (weight / 3)

    fused = tw.fuse(function)
    for is_enabled in (False, True, False):
        with torch.no_grad(), torch.autocast("cpu", enabled=is_enabled):
            assert fused(x).tolist() == function(x).tolist()
    torch.testing.assert_close(
        *(torch.autograd.grad(f(x).sum(), weight) for f in (fused, function))
    )


@pytest.mark.parametrize("array", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize(
    "derive",
    [
        lambda w: (1 + w)[1:].exp2().sum(),
        lambda w: w.sum().item(),
        lambda w: (w * 2).add_(1),
        lambda w: w[w > 2].sum(),
    ],
)
def test_a_write_that_moves_no_version_counter_is_seen(array, derive):
    weight = array([0, 1, 2])

    def function(x):
        return x + derive(weight)

    fused = tw.fuse(function)
    for _ in range(3):
        assert fused(array([1, 2, 3])).tolist() == function(array([1, 2, 3])).tolist()
        weight.data.add_(1)


def test_computing_with_a_captured_array_keeps_the_trace(array, monkeypatch):
    weight = array([1, 2])
    fused = tw.fuse(lambda x: x * (1 + weight))
    fused(array([1, 1]))
    monkeypatch.delattr(type(fused), "_trace_and_run")
    assert fused(array([2, 2])).tolist() == [4, 6]


def test_an_array_that_is_passed_twice_is_one(array):
    def function(q, k):
        q += 1
        return k * (2 if q is k else 3)

    fused, x = tw.fuse(function), array([1])
    assert [fused(x, other).item() for other in (x, array([1]), x)] == [4, 3, 8]


def test_a_deep_copy_keeps_the_old_contents(array):
    def function(state, x):
        old = copy.deepcopy(state)
        state["m"] += x
        return old

    assert_as_unfused(function, lambda: {"m": array([1, 2, 3])}, array)


def test_duck_typing_sees_a_float():
    fused = tw.fuse(lambda x, scale: x * (scale[0] if hasattr(scale, "shape") else scale))
    assert [fused(np.ones(1), scale).item() for scale in (2.0, 3.0, np.full(2, 4.0))] == [2, 3, 4]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, scale: x * {0.5: 2}.get(scale, 1), "cannot look up a number"),
        (lambda x, scale: x * (scale in {0.5, 1.0}), "cannot look up a number"),
        (lambda x, scale: x * hasattr(x, "nbytes"), "no attribute `nbytes`"),
        (lambda x, scale: x * getattr(x + 1, "itemsize", 1), "no attribute `itemsize`"),
    ],
)
def test_a_question_that_would_get_the_wrong_answer_is_refused(array, function, message):
    with pytest.raises(tw.Error, match=message) as caught:
        tw.fuse(function)(array([1]), 0.5)
    assert caught.value.spans[0].file == __file__


def test_a_float_shows_its_value_in_a_text():
    def label(x, scale):
        return x * scale, f"{scale} {scale:.2f} {[scale]} {scale!s} {x.shape[0]:02}"

    fused = tw.fuse(label)
    for size, scale in enumerate((0.5, 3.0, 0.5, 0.25), 2):
        assert fused(np.ones(size), scale)[1] == label(np.ones(size), scale)[1]
    with pytest.raises(tw.Error, match="format it after the call"):
        tw.fuse(lambda x, scale: f"{scale * 2}")(np.ones(2), 0.5)
