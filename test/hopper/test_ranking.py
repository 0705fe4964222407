"""The cost model against timings from an H200, of sizes that it was not fitted to.

They are the tuner's trials in `benchmarks/run.py sweep`: a problem, and then each config with its
microseconds.
"""

import re
import statistics
from pathlib import Path

import pytest

import tilewright as tw
import tilewright.language as tl
from support import attentions
from tilewright.core.targets import TARGETS
from tilewright.runtime.kernel import Passed
from tilewright.tuning.choices import Choices

ATTENTION = tw.kernel("b... m [d], b... [n d], b... [n e] -> b... m [e]")(attentions.readme)
PRODUCTS = {
    "a@b": tw.kernel("m [k], [k] n -> m n")(lambda a, b: tl.dot(a, b)),
    "a@b.T": tw.kernel("m [k], n [k] -> m n")(lambda a, b: tl.dot(a, tl.trans(b))),
    "a.T@b": tw.kernel("[k] m, [k] n -> m n")(lambda a, b: tl.dot(tl.trans(a), b)),
}
OFF = {"persistent": False, "splits": 1, "repack": False, "warp_specialize": False}


def call_of(kind, *sizes):
    if kind == "attention":
        return ATTENTION._example(Passed.of([tw.spec(sizes, tw.float16)] * 3, {"scale": 0.1}))
    m, n, k = sizes
    shapes = (k, m) if "a.T" in kind else (m, k), (n, k) if "b.T" in kind else (k, n)
    return PRODUCTS[kind]._example(Passed.of([tw.spec(s, tw.float16) for s in shapes], {}))


def cycles(call, words):
    options = {name: int(n) if n else True for name, _, n in (w.partition("=") for w in words)}
    pinned = Choices().updated(OFF | {"stream_k": False} | options).pinned
    strides = {index: array.strides for index, array in call.arrays.items()}
    return call.kernel.profile.cycles(call.sizes, TARGETS["sm_90"], pinned, strides)


@pytest.fixture(scope="module")
def problems():
    """For each, its configs' microseconds, in the model's order."""
    found, text = [], Path(__file__).with_name("h200_timings.txt").read_text()
    for problem in re.split(r"\n(?=\S)", text.strip()):
        (kind, *sizes), *trials = map(str.split, problem.splitlines())
        call = call_of(kind, *map(int, sizes))
        trials.sort(key=lambda trial, call=call: cycles(call, trial[1:]))
        found.append([float(trial[0]) for trial in trials])
    return found


@pytest.mark.costly
@pytest.mark.parametrize(("count", "mean", "worst"), [(1, 0.94, 0.7), (3, 0.975, 0.85)])
def test_the_first_picks_are_near_the_fastest(problems, count, mean, worst):
    speeds = [min(times) / min(times[:count]) for times in problems]
    assert statistics.geometric_mean(speeds) >= mean
    assert min(speeds) >= worst
