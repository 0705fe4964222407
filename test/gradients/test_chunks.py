"""Backwards that go through scratch in chunks, with the thresholds lowered to a few elements."""

import pytest

import tilewright as tw
import tilewright.language as tl
from support.gradients import compare, derivative_of, normal
from tilewright.passes.differentiate import joint, staging
from tilewright.passes.differentiate.plans import Chunks


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(joint, "WIDE", 2)
    monkeypatch.setattr(staging, "WIDE", 2)
    monkeypatch.setattr(staging, "CHUNK_BYTES", 1)


@pytest.mark.costly
def test_a_recorded_backward_leaves_what_was_saved_alone():
    @tw.kernel("[n k], [k m], [n k] -> [m k]")
    def attend(v, q, k):
        return tl.dot(tl.softmax(tl.dot(k, q), 0).T, v)

    arrays = normal((17, 3), (3, 7), (17, 3))
    compare(attend, lambda v, q, k: (k @ q).softmax(0).T @ v, *arrays, order=2)


def test_the_bounds_of_a_deterministic_sum_read_no_chunk():
    kernel = tw.kernel("b... [k m], [n k] -> b... [n k]")(
        lambda x, w: tl.sin(tl.dot(tl.sin(tl.dot(w, x)), x.T))
    ).configure(deterministic=True)
    compare(kernel, lambda x, w: ((w @ x).sin() @ x.mT).sin(), *normal((2, 3, 3), (11, 3)))
    assert any(isinstance(step, Chunks) for step in derivative_of(kernel).backward)


@pytest.mark.costly
def test_a_total_that_a_chunk_needs_is_not_added_up_again():
    @tw.kernel("[k m], [n k] -> [k]")
    def body(x, w):
        y = tl.dot(tl.dot(w, x).T, w)
        y = y - tl.mean(y, 1, keep_dims=True)
        return tl.reduce(y * y + 1, 0, lambda a, b: a * b / (a + b))

    def theirs(x, w):
        y = (w @ x).T @ w
        return 1 / (1 / ((y - y.mean(1, True)) ** 2 + 1)).sum(0)

    compare(body, theirs, *normal((3, 3), (11, 3)), order=2)


def test_a_reduction_that_would_see_only_a_chunk_is_caught(monkeypatch):
    monkeypatch.setattr("tilewright.passes.differentiate.saving._combines", lambda op: False)
    monkeypatch.setattr(staging, "_allows", lambda scheduler, use, label: label == "v")
    kernel = tw.kernel("t [d], [v d] -> t")(lambda x, w: tl.max(tl.dot(x, w.T), 1))
    with pytest.raises(AssertionError, match="a chunk of v is combined"):
        kernel(*(x.requires_grad_() for x in normal((3, 3), (11, 3))))
