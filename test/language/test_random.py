"""Counter-based random numbers."""

import numpy as np

import tilewright.language as tl
from support.tiles import check, compute


def test_philox_gives_the_published_answers(backend):
    """The known answers of Philox 4x32-10: for all zeros, all ones, and the digits of pi."""
    pi = [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344]
    counters = np.array([[0] * 4, [2**32 - 1] * 4, pi], np.uint32).T.copy()
    seeds = np.array([0, 2**64 - 1, 0x299F31D0_A4093822], np.uint64)
    answers = [
        [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8],
        [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ]
    words = compute(backend, tl.philox, seeds, *counters)
    assert np.transpose(words).tolist() == answers


def test_a_number_depends_on_its_seed_and_on_all_of_its_offset(backend):
    offsets = np.array([0, 1, 2**32])

    def draw(seed, at):
        return tl.randint(seed, at), tl.randint(seed + 1, at), tl.randint(seed, at.to(tl.int32))

    first, second, narrow = compute(backend, draw, 0, offsets, once=True)
    assert first[0] == 0x6627E8D5
    assert len({*first, *second}) == 6
    assert narrow.tolist() == [first[0], first[1], first[0]]


def test_distributions(backend):
    def draw(seed, at):
        return [tl.rand(seed, at), *tl.randn4x(seed, at)]

    uniform, *normal = compute(backend, draw, 7, np.arange(20_000), whole=True, once=True)
    assert 0 <= uniform.min() <= uniform.max() < 1
    np.testing.assert_allclose(np.histogram(uniform, 10, (0, 1))[0], 2000, rtol=0.1)
    np.testing.assert_allclose(np.mean(normal, 1), 0, atol=0.03)
    np.testing.assert_allclose(np.cov(normal), np.eye(4), atol=0.04)
    np.testing.assert_allclose(np.mean(np.abs(normal) < 1, 1), 0.6827, atol=0.015)


def test_a_uniform_number_stays_below_one(backend):
    """With no rounds, the word is the offset itself."""
    offsets = np.array([0, 2**31 - 1, 2**31, 2**32 - 1], np.uint32)
    expected = np.float32([0, 1 - 2**-24, 1 - 2**-24, 0])
    check(backend, [(lambda at: tl.rand(0, at, n_rounds=0), expected)], offsets, once=True)
