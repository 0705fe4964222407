"""Mamba's selective scan. A loop over time carries a matrix of states for a tile of channels."""

import numpy as np

import tilewright as tw
import tilewright.language as tl


def compose(decay, state, later_decay, later_drive):
    return decay * later_decay, later_decay * state + later_drive


@tw.kernel("b... [t] d, b... [t] d, d [n], b... [t n], b... [t n] -> b... [t] d")
def selective_scan(x, step, rates, into, out_of):
    step = step.to(tl.float32)
    decay = tl.exp(step[:, :, None] * rates)
    drive = (step * x)[:, :, None] * into[:, None, :]
    _, states = tl.associative_scan((decay, drive), 0, compose)
    return tl.sum(states * out_of[:, None, :], 2).to(x.dtype)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x, step = rng.random((2, 2, 70, 5), np.float32)
    rates, (into, out_of) = -rng.random((5, 3), np.float32), rng.random((2, 2, 70, 3), np.float32)
    state, expected = 0, np.zeros_like(x)
    for t in range(70):
        drive = (step * x)[:, t, :, None] * into[:, t, None]
        state = np.exp(step[:, t, :, None] * rates) * state + drive
        expected[:, t] = (state * out_of[:, t, None]).sum(-1)
    for kernel in (selective_scan, selective_scan.configure(interpret="lowered", t=8)):
        np.testing.assert_allclose(kernel(x, step, rates, into, out_of), expected, rtol=1e-5)
    print("selective_scan matches NumPy")
