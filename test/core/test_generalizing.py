"""Solving the equations that a graph relies on never changes the sizes of its example."""

import itertools
import random

from tilewright.core import symbolic
from tilewright.core.generalizing import Generalizations, check_settled
from tilewright.core.guards import Example, Guard, named


def generalized(values, equation):
    """The example for which a graph that relies on `equation(*sizes) == 0` ends up built."""

    def build(example):
        if not isinstance(size := equation(*example.inputs), int):
            example.guards[Guard(size, "==")] = None
        check_settled(example)
        return example

    return Generalizations().add("graph", Example(values, [*map(named, values)]), build)


def numbers(example):
    return [symbolic.substitute(size, example.values) for size in example.inputs]


def test_a_common_factor_is_not_taken_for_zero():
    example = generalized({"a": 3, "b": 2, "c": 2}, lambda a, b, c: a * b - a * c)
    assert numbers(example) == [3, 2, 2]
    assert example.match([7, 5, 5]) is not None


def test_random_equations():
    choose, pairs = random.Random(0), list(itertools.combinations_with_replacement(range(4), 2))
    for _ in range(2000):
        sizes, terms = [choose.randint(2, 6) for _ in range(3)], choose.sample(pairs, 3)
        factors = [choose.choice([-2, -1, 1, 1]) for _ in terms]

        def equation(*sizes, terms=terms, factors=factors):
            sizes = (*sizes, 1)
            return sum(n * sizes[i] * sizes[j] for n, (i, j) in zip(factors, terms, strict=True))

        if equation(*sizes) == 0:
            assert numbers(generalized(dict(zip("abc", sizes, strict=True)), equation)) == sizes
