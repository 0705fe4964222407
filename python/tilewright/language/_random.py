"""Counter-based random numbers: Philox 4x32 (Salmon and others, 2011).

A number depends only on its seed and its offset, so it is the same for any tiling, on any device.
"""

import math

from tilewright.builder import Value, as_value, shapes
from tilewright.builder.arranging import as_integer
from tilewright.builder.values import ValueLike
from tilewright.core.dtypes import float32, int32, uint32, uint64
from tilewright.core.errors import Error
from tilewright.language._elementwise import MATH, maximum

_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def _integers(operand: ValueLike, what: str) -> Value:
    value = as_value(operand)
    if not value.dtype.is_integer:
        raise Error(f"{what} must be an integer, not {value.dtype}")
    return value


def _halves(wide: Value) -> tuple[Value, Value]:
    return wide.to(uint32), (wide >> 32).to(uint32)


def philox(
    seed: ValueLike, c0: ValueLike, c1: ValueLike, c2: ValueLike, c3: ValueLike, n_rounds: int = 10
) -> tuple[Value, ...]:
    """Four random uint32 words for a 64-bit seed and a counter of four 32-bit words."""
    keys = list(_halves(_integers(seed, "a seed").to(uint64)))
    words = [_integers(word, "a counter").to(uint32) for word in (c0, c1, c2, c3)]
    for _ in range(as_integer(n_rounds, "n_rounds")):
        low0, high0 = _halves(words[0].to(uint64) * _MULTIPLIERS[0])
        low2, high2 = _halves(words[2].to(uint64) * _MULTIPLIERS[1])
        words = [high2 ^ words[1] ^ keys[0], low2, high0 ^ words[3] ^ keys[1], low0]
        keys = [key + step for key, step in zip(keys, _KEY_STEPS, strict=True)]
    return tuple(shapes.broadcast(*words))


def randint4x(seed: ValueLike, offset: ValueLike, n_rounds: int = 10) -> tuple[Value, ...]:
    """Four random uint32 words for each offset."""
    counter = _integers(offset, "an offset")
    low, high = _halves(counter.to(uint64)) if counter.dtype.bits == 64 else (counter, 0)
    return philox(seed, low, high, 0, 0, n_rounds)


def randint(seed: ValueLike, offset: ValueLike, n_rounds: int = 10) -> Value:
    """A random uint32 for each offset."""
    return randint4x(seed, offset, n_rounds)[0]


def _uniform(word: Value) -> Value:
    """31 of the bits, scaled so that the largest stays below 1 once it is rounded."""
    signed = word.to(int32)
    return (signed ^ signed >> 31).to(float32) * (2**-31 * (1 - 2**-24))


def rand4x(seed: ValueLike, offsets: ValueLike, n_rounds: int = 10) -> tuple[Value, ...]:
    """Four random f32 numbers in [0, 1) for each offset."""
    return tuple(map(_uniform, randint4x(seed, offsets, n_rounds)))


def rand(seed: ValueLike, offset: ValueLike, n_rounds: int = 10) -> Value:
    """A random f32 in [0, 1) for each offset."""
    return _uniform(randint(seed, offset, n_rounds))


def _box_muller(first: Value, second: Value) -> tuple[Value, Value]:
    radius = MATH["sqrt"](-2 * MATH["log"](maximum(first, 1e-7)))
    return radius * MATH["cos"](math.tau * second), radius * MATH["sin"](math.tau * second)


def randn4x(seed: ValueLike, offset: ValueLike, n_rounds: int = 10) -> tuple[Value, ...]:
    """Four f32 numbers from the standard normal distribution for each offset."""
    uniform = rand4x(seed, offset, n_rounds)
    return (*_box_muller(*uniform[:2]), *_box_muller(*uniform[2:]))


def randn(seed: ValueLike, offset: ValueLike, n_rounds: int = 10) -> Value:
    """An f32 from the standard normal distribution for each offset."""
    return _box_muller(*map(_uniform, randint4x(seed, offset, n_rounds)[:2]))[0]
