"""Symbolic sizes against the same arithmetic on NumPy arrays, at every point of a small domain."""

import operator
import random

import numpy as np
import pytest

from tilewright.core import symbolic

RANGES = {"a": (0, 9), "b": (1, 6), "c": (-5, 5), "d": (0, 3)}
POINTS = dict(
    zip(
        RANGES,
        np.meshgrid(*(np.arange(low, high + 1) for low, high in RANGES.values())),
        strict=True,
    )
)
VARIABLES = {name: symbolic.variable(name, *bounds) for name, bounds in RANGES.items()}

OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (symbolic.minimum, np.minimum),
    (symbolic.maximum, np.maximum),
]
DIVISIONS = [
    (symbolic.floor_div, lambda lhs, rhs: lhs // rhs),
    (symbolic.ceil_div, lambda lhs, rhs: -(-lhs // rhs)),
    (lambda lhs, rhs: symbolic.divide(lhs, rhs)[1], lambda lhs, rhs: lhs % rhs),
]


def expression(choose, depth, points=POINTS):
    """A random size, and its value at each of `points`."""
    if depth == 0 or choose.random() < 0.15:
        leaf = choose.choice([*RANGES, *RANGES, -3, 0, 1, 2, 4, 6])
        return VARIABLES.get(leaf, leaf), points.get(leaf, leaf)
    lhs, left = expression(choose, depth - 1, points)
    rhs, right = expression(choose, depth - 1, points)
    if symbolic.interval(rhs)[0] >= 0 and choose.random() < 0.5:
        ours, numpys = choose.choice(DIVISIONS)
        return ours(lhs, rhs), numpys(left, np.maximum(right, 1))
    ours, numpys = choose.choice(OPERATIONS)
    return ours(lhs, rhs), numpys(left, right)


def value(size):
    return symbolic.evaluate(size, lambda variable: POINTS[variable.name])


def expressions(seed, count=150, depth=3):
    choose = random.Random(seed)
    return [expression(choose, depth) for _ in range(count)]


@pytest.mark.parametrize("seed", range(4))
def test_the_normal_form_keeps_the_value(seed):
    for size, expected in expressions(seed):
        assert np.all(value(size) == expected), size


@pytest.mark.parametrize("seed", range(4))
def test_the_interval_holds_every_value(seed):
    for size, expected in expressions(seed):
        low, high = symbolic.interval(size)
        assert low <= np.min(expected), size
        assert np.max(expected) <= high, size


def test_is_at_most_claims_only_what_always_holds():
    pairs = zip(expressions(0, 400, 2), expressions(1, 400, 2), strict=True)
    claimed = [(lhs, rhs) for lhs, rhs in pairs if symbolic.is_at_most(lhs[0], rhs[0])]
    assert len(claimed) > 20
    for (lhs, left), (rhs, right) in claimed:
        assert np.all(left <= right), (lhs, rhs)


def test_polynomials_that_are_equal_compare_equal():
    for (x, _), (y, _), (z, _) in zip(*(expressions(s, 60, 2) for s in range(3)), strict=True):
        assert x * (y + z) == z * x + y * x
        assert hash(x + y) == hash(y + x)
        assert type(x - x) is int


def test_substitution_keeps_the_value():
    replacement = 2 * VARIABLES["d"] + 1
    moved = POINTS | {"a": 2 * POINTS["d"] + 1}
    for seed in range(200):
        size, expected = expression(random.Random(seed), 3, moved)
        substituted = symbolic.substitute(size, {"a": replacement})
        assert "a" not in symbolic.variables(substituted)
        assert np.all(value(substituted) == expected), size


def has_zero_divisor(size):
    atoms = [atom for atom in symbolic.atoms_in(size) if getattr(atom, "function", "") == "mod"]
    return sum(value(atom.rhs) == 0 for atom in atoms) > 0


def test_recombining_keeps_the_value():
    for (index, at), (other, _) in zip(expressions(5, 80, 2), expressions(6, 80, 1), strict=True):
        for divisor in (4, VARIABLES["b"], VARIABLES["a"] + 1):
            quotient, remainder = symbolic.divide(index, divisor)
            size = quotient * divisor + remainder + other
            # It is meant for offsets, where a divisor of zero means that there is no element.
            is_empty = has_zero_divisor(size)
            assert np.all(is_empty | (value(symbolic.recombine(size)) == at + value(other))), size


def test_flattening_a_packed_array_leaves_no_division():
    index, width = symbolic.variable("i"), symbolic.variable("n", low=1)
    row, column = symbolic.divide(index, width)
    assert symbolic.recombine(row * width + column) == index
