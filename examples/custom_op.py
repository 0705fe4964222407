"""An op of your own: the variance of a row of any length, in one pass over it."""

import numpy as np

import tilewright as tw
import tilewright.language as tl
from tilewright.passes import ReductionOp


class Variance(ReductionOp):
    """The state is a count, a mean, and the sum of the squared distances from that mean."""

    correction: int = 0

    def init(self):
        return 0.0, 0.0, 0.0

    def step(self, state, x):
        count = tl.sum(x * 0 + 1)  # Unlike `ones_like(x)`, this ends where `x` does.
        mean = tl.sum(x) / tl.maximum(count, 1)
        return self.merge(state, (count, mean, tl.sum((x - mean) * (x - mean))))

    def merge(self, a, b):
        count, gap = a[0] + b[0], b[1] - a[1]
        share = b[0] / tl.maximum(count, 1)
        return count, a[1] + gap * share, a[2] + b[2] + gap * gap * a[0] * share

    def finish(self, state):
        return state[2] / (state[0] - self.correction)

    def evaluate(self, x):
        return x.var(ddof=self.correction)


@tw.kernel("... [n] -> ...")
def deviation(x):
    return tl.sqrt(Variance(correction=1)(x.to(tl.float32)))


if __name__ == "__main__":
    x = np.random.default_rng(0).normal(1000, 2, (7, 5001)).astype(np.float32)
    np.testing.assert_allclose(deviation(x), x.std(-1, np.float64, ddof=1), rtol=1e-4)
    print("the deviations match NumPy")
