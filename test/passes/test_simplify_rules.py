"""Every rule of `tile-simplify`, and of the ranges that it rests on, against brute force."""

import itertools
import random

import numpy as np
import pytest

import tilewright as tw
from support import integers
from tilewright.analysis import ranges
from tilewright.analysis.ranges import Range, Ranges
from tilewright.core.mlir import ir
from tilewright.ir import rewriting, tile
from tilewright.ir.constants import constant_value
from tilewright.ir.context import mlir_context
from tilewright.passes import simplify
from tilewright.passes.manager import run_passes

BITS = 3
FROM_FACTS = {"tile.size", "tile.stride"}
DECLARED = {"tile.assume", "tile.block_size", "tile.multiprocessors"}


def members(known):
    return np.array([n for n in range(known.low, known.high + 1) if n % known.multiple == 0], int)


def holds(known, values):
    return np.all((known.low <= values) & (values <= known.high) & (values % known.multiple == 0))


SMALL_RANGES = [
    (known, members(known))
    for low, high in itertools.combinations_with_replacement(range(-4, 4), 2)
    for known in ([Range.exactly(low)] if low == high else [Range(low, high, n) for n in (1, 2, 4)])
    if len(members(known))
]


@pytest.mark.parametrize("name", integers.BINARY)
def test_a_range_rule_on_every_pair_of_ranges(name):
    every = np.arange(2**BITS)  # A negative index finds its own number, modulo the width.
    table, is_defined = (x.tolist() for x in integers.binary(name, every[:, None], every, BITS))
    listed = [(known, values.tolist()) for known, values in SMALL_RANGES]
    for (a, lhs), (b, rhs) in itertools.product(listed, repeat=2):
        known = ranges._fit(ranges._BY_OPERANDS[name](a, b), BITS)
        for n in {table[x][y] for x in lhs for y in rhs if is_defined[x][y]}:
            assert known.low <= n <= known.high, (a, b, known, n)
            assert n % known.multiple == 0, (a, b, known, n)


def test_the_range_of_a_counter():
    steps = [Range.exactly(1), Range.exactly(2), Range(1, 3), Range(2, 4, 2)]
    for (a, starts), (b, stops), step in itertools.product(SMALL_RANGES, SMALL_RANGES[::3], steps):
        iterations = [n for s in starts for d in members(step) for n in range(s, stops[-1], d)]
        assert holds(ranges._fit(ranges._counter(a, b, step), BITS), np.array(iterations, int))


def random_range(choose):
    low = choose.choice([-128, -9, -4, -1, 0, 0, 0, 1, 1, 2, 60, 112])
    high = min(low + choose.choice([0, 3, 7, 15]), 127)
    return Range.exactly(low) if low == high else Range(low, high, choose.choice([1, 1, 2, 4]))


@pytest.fixture
def applied(monkeypatch):
    """Gets each rule that applies, with the name that it is registered under."""
    seen = set()

    def watched(name, rule):
        def apply(op, known):
            if (value := rule(op, known)) is not None:
                seen.add((name, rule.__name__))
            return value

        apply.__name__ = rule.__name__
        return apply

    rules = {name: [watched(name, r) for r in rules] for name, rules in simplify._RULES.items()}
    monkeypatch.setattr(simplify, "_RULES", rules)
    return seen


def check_function(seed, monkeypatch):
    """Ranges hold and results stay, for every input. Gives the names of the ops."""
    choose = random.Random(seed)
    text, given = str(integers.Arithmetic(choose, 12)), [random_range(choose) for _ in "ab"]
    inputs = [axis.ravel() for axis in np.meshgrid(*map(members, given))]
    module = ir.Module.parse(text)
    (function,) = module.body.operations
    names = {op.name for op in function.entry_block.operations}

    def informed():
        known = Ranges()
        known._known |= dict(zip(function.arguments, given, strict=True))
        return known

    def results(values):
        return [values[value] for value in list(function.entry_block.operations)[-1].operands]

    (values, counts), known = integers.evaluate(function, inputs), informed()
    for value, numbers in values.items():
        assert holds(known.of(value), numbers[counts]), f"{value} with {given} in\n{text}"
    before = results(values)
    monkeypatch.setattr(simplify, "Ranges", informed)
    run_passes(module, [simplify.Simplify()])
    values, still_counts = integers.evaluate(function, inputs)
    assert still_counts[counts].all(), f"a new division by zero with {given} in\n{text}"
    for position, (old, new) in enumerate(zip(before, results(values), strict=True)):
        assert (old == new)[counts].all(), f"result {position} with {given} in\n{text}"
    return names if counts.any() else set()


KNOWN = """
!x = !tile.view<f32, [[3]]>
func.func @f(%x: !x {tile.facts = {strides = [-2]}}) -> (i64, i64, tensor<1xi64>, f32)
    attributes {tile.masked} {
  %size = "tile.size"(%x) {axis = 0} : (!x) -> i64
  %stride = "tile.stride"(%x) {axis = 0} : (!x) -> i64
  %element = "tile.iota"() : () -> tensor<1xi64>
  %ones = arith.constant dense<1.0> : tensor<3xf32>
  %loaded = "tile.load"(%x) {operandSegmentSizes = array<i32: 1, 0, 0, 0>} : (!x) -> tensor<3xf32>
  %same = arith.cmpf ueq, %loaded, %loaded : tensor<3xf32>
  %terms = arith.select %same, %ones, %loaded : tensor<3xi1>, tensor<3xf32>
  %count = "tile.reduce"(%terms) {combiner = "addf", axis = 0} : (tensor<3xf32>) -> f32
  return %size, %stride, %element, %count : i64, i64, tensor<1xi64>, f32
}
"""


@pytest.mark.costly
def test_every_rule_is_exercised_and_changes_no_result(applied, monkeypatch):
    with mlir_context():
        run_passes(module := ir.Module.parse(KNOWN), [simplify.Simplify()])
        *_, returned = module.body.operations[0].entry_block.operations
        assert [constant_value(value) for value in returned.operands] == [3, -2, 0, 3]
        names = set().union(*(check_function(seed, monkeypatch) for seed in range(200)))
    rules = {(name, rule.__name__) for name, rules in simplify._RULES.items() for rule in rules}
    assert rules == applied, "teach support/integers.py the new rule's pattern"
    assert {*ranges._BY_OPERANDS, *ranges._BY_OP} - names == FROM_FACTS | DECLARED


def test_ranges_from_the_facts_of_an_array():
    with tw.Builder() as b:
        x, out = b.array("x", [None, None], tw.int8), b.array("out", [4], tw.int64)
        with b.grid(1):
            for at, value in enumerate([*x.shape, x.source.stride(0), x.source.stride(1)]):
                out[at] = value
    memory = np.zeros((64, 64), np.int8)
    keys = [np.s_[:1], np.s_[:2], np.s_[:32:2], np.s_[::-16], np.s_[1:48]]
    for array in [memory[rows, columns] for rows in keys for columns in keys[1::2]]:
        actual = {tile.SizeOp: array.shape, tile.StrideOp: array.strides}
        with mlir_context():
            module = ir.Module.parse(b.kernel._specialize(array, np.ones(4, int))[0])
            for op in rewriting.walk(module.operation):
                is_free = isinstance(op, tile.StrideOp) and array.shape[op.axis.value] == 1
                if type(op) in actual and op.operands[0].arg_number == 0 and not is_free:
                    assert holds(Ranges().of(op.result), actual[type(op)][op.axis.value])


DECLARATIONS = """
func.func @f(%x: i64) {
  %block = "tile.block_size"() {label = "B", low = 2, high = 8} : () -> i64
  %cores = "tile.multiprocessors"() : () -> i64
  %assumed = "tile.assume"(%x) {low = -3, high = 5} : (i64) -> i64
  %both = "tile.assume"(%block) {low = -3, high = 5} : (i64) -> i64
  return
}
"""


def test_declared_ranges():
    with mlir_context():
        module = ir.Module.parse(DECLARATIONS)
        *ops, _ = module.body.operations[0].entry_block.operations
        assert {op.name for op in ops} == DECLARED
        found = [Ranges().of(op.result) for op in ops]
    assert found == [Range(2, 8), Range(1, 4096), Range(-3, 5), Range(2, 5)]
