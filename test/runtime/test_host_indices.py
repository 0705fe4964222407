"""Fused functions on a GPU whose indices are on the host. To the mock, only NumPy's arrays are."""

import numpy as np
import pytest

import tilewright as tw


@pytest.mark.costly
def test_indices_may_be_on_the_host(torch, device):
    kept = np.array([1, 0, 2])

    def pick(x, picks):
        return x[picks], x[:, picks - 1], x[kept], x[[2, 0], [[1], [-1]]], x[np.array([2])], x[[]]

    fused, x = tw.fuse(pick), torch.arange(15.0, device=device).reshape(3, 5)
    for picks in (np.array([2, 0]), np.array([1, -1]), torch.tensor([2, 2]), np.arange(4)[::2]):
        for found, expected in zip(fused(x, picks), pick(x, picks), strict=True):
            torch.testing.assert_close(found, expected)
        kept[:] = np.roll(kept, 1)


def test_indices_may_run_backwards(torch, device):
    x, pick = torch.arange(5.0, device=device), tw.fuse(lambda p, x: (x[p], x[p[::-2]]))
    assert [y.tolist() for y in pick(np.arange(3)[::-1], x)] == [[2, 1, 0], [0, 2]]


def test_an_array_of_rank_0_may_be_on_the_host(torch, device):
    scaled, x = tw.fuse(lambda x, s: x * s), torch.ones(2, device=device)
    assert [scaled(x, np.array(s, np.float32)).tolist() for s in (2, 3)] == [[2, 2], [3, 3]]


def test_other_arrays_may_not(torch, device):
    def advance(x, picks):
        picks += 1
        return x[picks]

    for function in (lambda x, y: x + y, advance):
        with pytest.raises(tw.Error, match="the arrays are on cuda:0 and cpu"):
            tw.fuse(function)(torch.ones(2, device=device), np.array([0, 0]))


def test_a_cuda_graph_cannot_capture_the_copy(torch, mock):
    mock.graph = []
    with pytest.raises(tw.Error, match="cannot capture the copy"):
        tw.fuse(lambda x: x[[1, 0]])(torch.ones(2))


@pytest.mark.parametrize("indices", [[0.5], [[0], [0, 1]], [True, False]])
def test_a_list_must_hold_integers(indices):
    with pytest.raises(tw.Error, match="integers"):
        tw.fuse(lambda x: x[indices])(np.ones(2))
