"""A warp-specialised matmul runs under any interleaving, and each way to break it is reported."""

import re
import threading
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from tilewright.backends.interpreter import Program, check_writes, interleaving

MATMUL = Path(__file__).with_name("pipe_matmul.mlir").read_text()
SEEDS = range(8)


def line(name):
    """The line whose op has this location."""
    return next(text for text in MATMUL.splitlines(keepends=True) if f'loc("{name}"' in text)


def edited(*edits):
    text = MATMUL
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    return Program.parse(text)


def without(name):
    return line(name), ""


def within(name, old, new):
    return line(name), line(name).replace(old, new)


def multiply(program, seed, rows=50, depth=72, observers=()):
    rng = np.random.default_rng(seed)
    a, b = (rng.integers(-3, 4, shape).astype(np.float16) for shape in [(rows, 80), (80, 16)])
    c = np.full((rows, 16), np.nan, np.float16)
    given = max(depth, 1)
    with interleaving(seed), check_writes():
        program.run([a[:, :given], b[:given], c, -(-rows // 32), -(-depth // 16)], observers)
    return c, a[:, :depth] @ b[:depth]


@pytest.mark.parametrize("depth", [0, 16, 24, 72])
def test_every_interleaving_gives_the_product(depth):
    program = edited()
    for seed in SEEDS:
        np.testing.assert_array_equal(*multiply(program, seed, depth=depth))


def test_a_buffer_can_be_written_transposed():
    turned = '%turned = "pipe.slot"(%c1, %0) : (!staging, i32) -> !pipe.buffer<!half, 1>\n'
    write = '"pipe.write"(%turned, %result) : (!pipe.buffer<!half, 1>, !half) -> ()\n'
    found, product = multiply(edited((line("write1"), turned + write)), 0, rows=32)
    np.testing.assert_array_equal(found, np.vstack([product[:16], product[16:].T]))


def test_the_seed_and_the_position_decide_the_order():
    class Order(dict):
        def observe(self, frame, memory, kind, cells):
            self.setdefault(frame.position, []).append(frame.partition.name)

    def orders(seed):
        multiply(program, seed, rows=128, depth=16, observers=[order := Order()])
        return [tuple(names) for names in order.values()]

    program = edited()
    assert orders(1) == orders(1)
    assert len({tuple(orders(seed)) for seed in SEEDS}) > 2
    assert any(len(set(orders(seed))) > 1 for seed in SEEDS)


SPARE = "    %tile =", '%spare = "pipe.init"() {count = 1} : () -> !pipe.barriers<1>\n%tile ='
WAIT = '"pipe.wait"(%spare, %0, %0) : (!pipe.barriers<1>, i32, i32) -> () loc("spare":1:1)\n'
ARRIVE = '"pipe.arrive"(%spare, %0, %true) : (!pipe.barriers<1>, i32, i1) -> () loc("again":1:1)\n'
LOAD = """%extra = "pipe.slot"(%c0, %0) : (!staging, i32) -> !buffer
"pipe.load"(%b_box, %extra, %spare, %0, %0, %0)
    : (!box, !buffer, !pipe.barriers<1>, i32, i32, i32) -> () loc("extra":1:1)
"""
READ = '%early = "pipe.read"(%extra) : (!buffer) -> !half loc("early":1:1)\n'
BRANCH = """%done = scf.if %true -> !total { scf.yield %sum : !total }
else { scf.yield %zero : !total } loc("branch":1:1)
"""


def after(name, *texts):
    return line(name), line(name) + "".join(texts)


# For each fault: the edits, and a pattern of the message from its place on.
FAULTS = {
    "a slot that is never released": (
        [without("arrive1")],
        (
            "wait0:1:1: deadlock: a wait of partition 0 .* slot 0 of barriers 0, whose phase 1 "
            r"has 0 of 3 .* partition 1 .* partition 2 \(wait2:1:1\) is stuck at slot 0 of "
            "barriers 1, whose phase 0 has 1 of 2 arrivals"
        ),
    ),
    "a producer that waits for the wrong parity": (
        [within("wait2", "%other", "%parity")],
        "wait0:1:1: deadlock: .* partition 1 .* partition 2",
    ),
    "a consumer that waits for the wrong phase": (
        [within("wait1", "%parity", "%1")],
        "wait1:1:1: slot 0 of barriers 0 can get a whole phase ahead|read1:1:1: .* of ring 1",
    ),
    "a producer that does not wait": (
        [without("wait2")],
        "load_top:1:1: a load of partition 2 overwrites slot 0 of ring 0",
    ),
    "a dot that does not wait": (
        [without("wait0")],
        "dot0:1:1: a dot of partition 0 reads slot 0 of ring 0(, but| before anything)",
    ),
    "a read that does not wait": (
        [without("wait1")],
        "read1:1:1: a read of partition 1 reads slot 0 of ring 1(, but| before anything)",
    ),
    "a load that reports to another barrier": (
        [
            ("count = 3", "count = 2"),
            ("    %tile =", '%aside = "pipe.init"() {count = 1} : () -> !barriers\n%tile ='),
            within("load_top", "%full", "%aside"),
        ],
        "dot0:1:1: a dot .* reads slot 0 of ring 0(, but .* a load of partition 2| before)",
    ),
    "a read of a partition's own load": (
        [SPARE, after("drain0", LOAD, READ, WAIT)],
        r"early:1:1: a read of partition 0 reads slot 0 of ring 3, but .* a load .*\(extra:1:1\)",
    ),
    "a store of nothing": (
        [without("write0")],
        "store0:1:1: a store of partition 0 reads slot 0 of ring 3 before anything has filled it",
    ),
    "a release while the dot runs": (
        [within("arrive0", "%last, %has_last", "%slot, %true")],
        r"load_top:1:1: a load of partition 2 overwrites slot 0 of ring 0, .* \(dot0:1:1\)",
    ),
    "a release before the read": (
        [without("arrive1"), after("wait1", line("arrive1"))],
        r"(load_bottom|read1|dot1):1:1: .* slot . of ring [12], but .* of partition [12]",
    ),
    "a write during a store": (
        [after("store0", line("write0"))],
        r"write0:1:1: .* overwrites slot 0 of ring 3, but that is still in use by a store",
    ),
    "two consumers with one staging buffer": (
        [('"pipe.slot"(%c1', '"pipe.slot"(%c0')],
        r"write(.):1:1: a write of partition \1 overwrites slot 0 of ring 3, but .* a store",
    ),
    "a barrier that runs ahead": (
        [SPARE, after("drain0", ARRIVE, ARRIVE), after("drain1", WAIT)],
        (
            "spare:1:1: slot 0 of barriers 2 can get a whole phase ahead of a wait of partition 1, "
            r".* an arrival of partition 0 \(again:1:1\)"
        ),
    ),
    "arrivals that race for a phase": (
        [SPARE, after("drain0", ARRIVE), after("drain1", ARRIVE)],
        "again:1:1: an arrival of partition . may count in phase 0 or 1 of slot 0 of barriers 2",
    ),
    "a result that is not awaited": (
        [within("narrow0", "%done", "%sum")],
        r"narrow0:1:1: this arith.truncf uses the result of a dot of partition 0 \(dot0:1:1\)",
    ),
    "an await that leaves the dot pending": (
        [within("await0", "pending = 0", "pending = 1")],
        "narrow0:1:1: this arith.truncf uses .* in flight",
    ),
    "a use that goes round the await": (
        [("scf.yield %after#0", "scf.yield %dot")],
        "narrow1:1:1: this arith.truncf uses .* in flight",
    ),
    "a branch that gives a result in flight": (
        [(line("await0"), BRANCH)],
        "branch:1:1: this scf.if uses .* in flight",
    ),
    "a dot left pending": (
        [without("await0"), within("narrow0", "%done", "%zero")],
        "dot0:1:1: partition 0 ends with no pipe.await for a dot",
    ),
    "a store left pending": (
        [without("drain1")],
        "store1:1:1: partition 1 ends with no pipe.drain for a store",
    ),
    "a load left in flight": (
        [SPARE, after("drain0", LOAD)],
        "extra:1:1: the program can end with a load of partition 0 in flight: .* of barriers 2",
    ),
    "a slot beyond the ring": (
        [within("slot0", "%slot", "%i")],
        "slot0:1:1: partition 0 asks for slot 2 of ring 0, which has 2",
    ),
    "a barrier beyond the last": (
        [within("wait1", "%slot", "%2")],
        "wait1:1:1: partition 1 asks for slot 2 of barriers 0, which has 2",
    ),
    "a count for a parity": (
        [within("wait1", "%parity", "%lap")],
        "wait1:1:1: partition 1 waits for parity 2",
    ),
    "a wait outside the partitions": (
        [SPARE, ('    "pipe.specialize"', WAIT + '"pipe.specialize"')],
        "spare:1:1: pipe.wait must stand in a pipe.partition",
    ),
    "two programs that store to one place": (
        [within("store0", "%row0", "%0")],
        r"store0:1:1: programs \[0\] and \[1\] both write",
    ),
}


@pytest.mark.costly
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_reported_under_every_interleaving(fault):
    edits, pattern = FAULTS[fault]
    threads = threading.active_count()
    for seed in SEEDS:
        with pytest.raises(tw.Error) as raised:
            multiply(edited(*edits), seed)
        assert re.match(pattern, str(raised.value)), raised.value
    assert threading.active_count() == threads


def test_a_later_specialize_sees_what_an_earlier_one_left():
    again = """"pipe.specialize"() ({ "pipe.partition"() ({
      %out = "pipe.slot"(%c1, %0) : (!staging, i32) -> !buffer
      "pipe.store"(%c_box, %out, %row0, %0) : (!box, !buffer, i32, i32) -> ()
      "pipe.drain"() : () -> ()
    }) {warps = 1, registers = 24} : () -> () }) : () -> ()
    """
    found, product = multiply(edited(("}) : (i64) -> ()", again + "}) : (i64) -> ()")), 0, rows=32)
    np.testing.assert_array_equal(found, np.vstack([product[16:]] * 2))
