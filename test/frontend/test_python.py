"""Python means Python: each function gives in a kernel what it gives when Python runs it."""

import collections
import dataclasses
import enum
import functools
import heapq
import itertools
import math
import operator
import types
from typing import NamedTuple

import numpy as np
import pytest

import tilewright as tw
from support.arranged import tiled

FUNCTIONS = []


def case(function):
    FUNCTIONS.append(function)
    return function


@case
def branches(a, b):
    if a < 0:
        result = 1
    elif a == b:
        result = 2
    elif b > 2:
        result = a * b
    else:
        result = -b
    return result + (10 if a > b else 20 if a < b else 30)


@case
def boolean_operators(a, b):
    flags = (a > 0 and b > 0) + 2 * (a > 0 or b > 0) + 4 * (not a) + 8 * (-3 < a <= b < 7)
    return flags + 16 * (a and b) + 256 * (a or b or 5) + 4096 * (b != 0 and a // b > 0)


@case
def membership(a, b):
    flags = (a in (1, b, 7)) + 2 * (b not in [0, 2]) + 4 * (a in range(7, -8, -7))
    return flags + 8 * ((a, b) == (2, 2)) + 16 * ((a, 1) != (b, 1)) + 32 * (a is None)


@case
def flooring(a, b):
    return 0 if b == 0 else 100 * (a // b) + a % b + sum(divmod(a, b))


@case
def builtins(a, b):
    flags = all(x > 0 for x in (a, b)) + 2 * any([a == 2, b == 2]) + 4 * bool(a)
    return max(a, b, 1) * 1000 + min((a, b)) * 100 + abs(a) + int(float(b) * 1.5) * 7 + flags


@case
def math_on_scalars(a, b):
    return math.floor(a / 2) + 10 * round(b / 4) + 100 * math.ceil(math.sqrt(math.prod((a, a, 2))))


@case
def ranges(a, b):
    total = 0
    for i in reversed(range(b, a, 2)):
        total = total * 2 + i
    for i in range(a):
        total += i
    for i in range(a, b, -2):
        total = total * 3 + i
    for i in range(b, a, b or 1):
        total ^= i
    return total


@case
def nested_loops(a, b):
    low, high = 0, 1
    for i in range(a):
        for j in range(i, b):
            low, high = high, low + high + j
    return low - 3 * high


@case
def collatz(a, b):
    n, steps = abs(a * b) + 1, 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@case
def break_and_continue(a, b):
    total = 0
    for i in range(20):
        if i % 3 == 1:
            continue
        if i > a + b:
            break
        total += i
    else:
        total = -total
    return total


@case
def while_with_else(a, b):
    while a < 6:
        a += 1
        if a == b:
            break
    else:
        a *= 100
    return a


@case
def return_from_nested_loops(a, b):
    for i in range(abs(a)):
        for j in range(5):
            if j > i:
                break
            if i * j == b:
                return 10 * i + j
    return -1


@case
def variable_that_dies_in_an_inner_loop(a, b):
    for i in range(a):
        for _ in range(b):
            b = i
        return 2
    return b


@case
def endless_loop(a, b):
    while True:
        a = a * 2 + 9
        if a > b + 40 or a < -50:
            return a


@case
def jumps_in_an_unrolled_loop(a, b):
    total = 0
    for weight, limit in ((1, 0), (10, 2), (100, 5)):
        if a == limit:
            continue
        if b < limit:
            break
        total += weight
    return total


@case
def partial_returns(a, b):
    if a > 0:
        if b > 0:
            return 1
        a += 10
    scaled = a * 3
    if b == 2:
        return scaled
    return scaled + b


@case
def counter_as_a_constant(a, b):
    weights, terms = (3, 5, 7), []
    for i in range(3):
        terms.append(weights[i] * a + b)
    width = 1
    while width < 4:
        a += weights[width]
        width *= 2
    return terms[0] - terms[2] * terms[1] + a + i


def clamp(x, low=-2, *, high=4):
    if x < low:
        return low, True
    if x > high:
        return high, True
    return x, False


@case
def helpers_anywhere(a, b):
    total, was_clamped = clamp(a, high=b)
    return clamp(a)[0] + 1 + 10 * clamp(high=3, x=clamp(b, 0)[0])[0] + 100 * total + was_clamped


def weigh(first, *others, **weights):
    return first + sum(x * weights.get(f"w{i}", 1) for i, x in enumerate(others))


@case
def starred_arguments(a, b):
    head, *tail = a, b, a - b
    return weigh(head, *tail, w1=50)


def power(x, n):
    return 1 if n == 0 else x * power(x, n - 1)


@case
def compile_time_recursion(a, b):
    return power(a, 3) + b


@case
def closures(a, b):
    def shifted(x, by=a):
        return x * scale + by

    scale = b
    first = shifted(1)
    scale = 100
    twice = functools.partial(lambda f, x: f(f(x)), shifted)
    return first + twice(b) + functools.reduce(operator.mul, map(shifted, (1, 2)))


def shadows(x):
    total = x * 1000
    x += 1
    return total + x


@case
def helper_locals(a, b):
    total = b
    result = shadows(a)
    return total + result + a


class Mode(enum.Enum):
    ADD = enum.auto()
    MULTIPLY = enum.auto()


class Pair(NamedTuple):
    low: int
    high: int


@dataclasses.dataclass(frozen=True)
class Affine:
    scale: int
    mode: Mode

    def __call__(self, x):
        return self.apply(x)

    def apply(self, x):
        return x + self.scale if self.mode is Mode.ADD else x * self.scale


STEPS = [Affine(3, Mode.ADD), Affine(math.factorial(3), Mode.MULTIPLY)]


@case
def objects(a, b):
    pair = Pair(a, b) if a < b else Pair(b, a)
    values = {name: step(pair.low) for name, step in zip("xy", STEPS, strict=True)}
    values["x"] += pair.high
    return values["x"] * 100 + values["y"]


@case
def augmented_assignments(a, b):
    a -= b
    a *= 5
    a <<= 2
    a |= 3
    a //= 7
    a %= 11
    a **= 2
    if (gap := a - b) > 5:
        return gap
    return a


doubled = 1000  # The function below has a variable of this name.


@case
def assignment_in_a_filter(a, b):
    return sum([doubled * a for k in (1, 2, 3) if (doubled := 2 * k) > 2]) + doubled * b


@case
def generators_are_lazy(a, b):
    factor, seen = a, []
    multiples = (factor * k for k in (1, 2))
    if b > 0:
        factor = b
    any(seen.append(k) or k > 1 for k in range(5))
    all(seen.append(k) or k < 1 for k in range(5))
    return sum(multiples) + 100 * len(seen) + 1000 * next(k for k in itertools.count() if k > 3)


@case
def changes_by_native_code(a, b):
    queue, heap, holder = collections.deque(), [], types.SimpleNamespace(count=[0])
    table = alias = np.zeros(2, int)
    table += 1
    for k in range(4):
        queue.append(k)
        a += b
    for k in range(3):
        heapq.heappush(heap, 1)
        a += k
    for _ in range(2):
        holder.count[0] += 1
        a += b
    return a + 100 * len(queue) + 1000 * len(heap) + 10000 * holder.count[0] + alias[0]


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_a_function_means_what_it_does_in_python(backend, function):
    def application(a, b, out):
        out = function(a + 0, b + 0)

    pairs = list(itertools.product([-7, 0, 1, 2, 7], [-2, 0, 2, 6]))
    (a, b), out = np.array(pairs).T, np.zeros(len(pairs), np.int64)
    kernel = tw.make(lambda *tensors: tensors, application, [tw.Tensor(1) for _ in range(3)])
    has_loops = function in (ranges, break_and_continue, return_from_nested_loops)
    (backend.run if has_loops else backend.run_once)(kernel, a, b, out)
    assert out.tolist() == [function(*pair) for pair in pairs]


def test_the_condition_of_a_loop_runs_once_per_iteration(backend):
    def application(counter, out):
        def ticket():
            return tw.language.atomic_add(counter, 1)

        iterations = 0
        while ticket() < 5:
            iterations += 1
        out = iterations

    counter, out = np.array([0, 4, 5], np.int32), np.zeros(3, np.int32)
    backend.run(tiled(application, (counter, out), 1), counter, out)
    assert (counter.tolist(), out.tolist()) == ([6, 6, 6], [5, 1, 0])


def test_boolean_operators_work_element_by_element(backend):
    def application(x, out):
        out = (x < 1 or x > 5) + 2 * (1 <= x < 4) + 4 * (not x) + 8 * (x % 2 and x)

    x, out = np.arange(8), np.zeros(8, np.int64)
    backend.run(tiled(application, (x, out), 4), x, out)
    assert out.tolist() == [5, 10, 2, 26, 0, 40, 1, 57]


def test_min_and_max_keep_the_first_of_a_nan(backend):
    def application(x, y, out):
        out = max(x, y)

    x, y, out = np.array([np.nan, 1, 2]), np.array([1, np.nan, 3]), np.zeros(3)
    backend.run(tiled(application, (x, y, out), 4), x, y, out)
    np.testing.assert_array_equal(out, [max(*pair) for pair in zip(x, y, strict=True)])


def test_print_shows_run_time_values(capsys):
    def application(x, n):
        print("tile", x, f"and n={n + 1}")

    x = np.array([11, 12], np.int32)
    tiled(application, (x, 0), 2)(x, 41)
    first, second = capsys.readouterr().out.splitlines()
    assert all(word in first for word in ("tile", "11", "12"))
    assert "and n=" in second
    assert "42" in second


def test_helpers_become_functions():
    def application(x, out):
        out = shadows(x + 1) + 1

    x = tw.spec((8,), tw.int32)
    stages = tiled(application, (np.empty(8),) * 2, 4).compile(x, x).stages
    traced, *_, final = (text for text in stages.values() if "func.func" in text)
    assert "call @shadows(" in traced
    assert "@shadows" not in final
