"""Griffin's RG-LRU. It starts from a state, and also returns the state that it ends with."""

import numpy as np

import tilewright as tw
import tilewright.language as tl


def compose(decay, state, later_decay, later_drive):
    return decay * later_decay, later_decay * state + later_drive


@tw.kernel("b... [t] d, b... [t] d, b... [t] d, d, b... d -> b... [t] d, b... d")
def rg_lru(x, recurrence_gate, input_gate, rate, initial):
    log_decay = -8 * rate * tl.sigmoid(recurrence_gate.to(tl.float32))
    drive = tl.sqrt(1 - tl.exp(2 * log_decay)) * tl.sigmoid(input_gate.to(tl.float32)) * x
    decay, states = tl.associative_scan((tl.exp(log_decay), drive), 0, compose)
    states += decay * initial
    return states.to(x.dtype), states[-1]


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x, recurrence_gate, input_gate = rng.standard_normal((3, 2, 37, 5), np.float32)
    rate, initial = rng.random(5, np.float32), rng.random((2, 5), np.float32)
    decay = np.exp(-8 * rate / (1 + np.exp(-recurrence_gate)))
    drive = np.sqrt(1 - decay**2) * x / (1 + np.exp(-input_gate))
    state, expected = initial, np.zeros_like(x)
    for t in range(37):
        state = expected[:, t] = decay[:, t] * state + drive[:, t]
    for kernel in (rg_lru, rg_lru.configure(interpret="lowered", t=8, splits=2)):
        states, final = kernel(x, recurrence_gate, input_gate, rate, initial)
        np.testing.assert_allclose(states, expected, atol=1e-5)
        np.testing.assert_allclose(final, state, atol=1e-5)
    print("rg_lru matches NumPy")
