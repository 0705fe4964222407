"""Attention, spelled in many ways. The benchmarks time these too."""

import math

import tilewright.language as tl

LOG2E = math.log2(math.e)


def scores(q, k):
    return tl.dot(q, tl.trans(k))


def readme(q, k, v, *, scale):
    return tl.dot(tl.softmax(scores(q, k) * scale, axis=-1).to(v.dtype), v)


def divided_last(q, k, v, *, scale):
    s = scale * scores(q, k)
    p = tl.exp(s - tl.max(s, 1)[:, None])
    return tl.dot(p.to(v.dtype), v) / tl.sum(p, 1)[:, None]


def base_2(q, k, v, *, scale):
    s = scores(q, k) * (scale * LOG2E)
    p = tl.exp2(s - tl.max(s, 1, keep_dims=True))
    return tl.dot((p / tl.sum(p, 1, keep_dims=True)).to(v.dtype), v)


def power(q, k, v, *, scale):
    s = scores(q, k) * scale * LOG2E
    p = 2 ** (s - s.max(1)[:, None])
    return tl.dot(p.to(v.dtype), v) / p.sum(1)[:, None]


def scaled_after_the_shift(q, k, v, *, scale):
    s = scores(q, k)
    p = tl.exp2((s - tl.max(s, 1)[:, None]) * (scale * LOG2E))
    return tl.dot(p.to(v.dtype), v) / tl.sum(p, 1)[:, None]


def both_scaled(q, k, v, *, scale):
    s = scores(q, k)
    p = tl.exp(s * scale - (tl.max(s, 1) * scale)[:, None])
    return tl.dot(p.to(v.dtype), v) / tl.sum(p, 1)[:, None]


def divided_scale(q, k, v, *, scale):
    s = scores(q, k) / (1 / scale)
    p = tl.exp(-tl.max(s, 1)[:, None] + s)
    return tl.dot(p.to(v.dtype), v) / tl.sum(p, 1)[:, None]


def reciprocal(q, k, v, *, scale):
    s = scores(q, k) * scale
    p = tl.exp(s - tl.max(s, 1, keep_dims=True))
    return tl.dot(((1 / tl.sum(p, 1, keep_dims=True)) * p).to(v.dtype), v)


def log_sum_exp(q, k, v, *, scale):
    s = scores(q, k) * scale
    return tl.dot(tl.exp(s - tl.logsumexp(s, 1)[:, None]).to(v.dtype), v)


def log_softmax(q, k, v, *, scale):
    s = scores(q, k) * scale
    s = s - tl.max(s, 1)[:, None]
    return tl.dot(tl.exp(s - tl.log(tl.sum(tl.exp(s), 1))[:, None]).to(v.dtype), v)


def written_twice(q, k, v, *, scale):
    def weights():
        return tl.exp(scores(q, k) * scale - tl.max(scale * scores(q, k), 1)[:, None])

    return tl.dot((weights() / weights().sum(1)[:, None]).to(v.dtype), v)


def energies(q, k, v, *, scale):
    e = -scores(q, k) * scale
    p = tl.exp(tl.min(e, 1)[:, None] - e)
    return tl.dot(p.to(v.dtype), v) / tl.sum(p, 1)[:, None]


def guarded(q, k, v, *, scale):
    s = scores(q, k) * scale
    top = tl.max(s, 1)[:, None]
    p = tl.exp(s - tl.where(top == -math.inf, 0, top))
    total = tl.sum(p, 1)[:, None]
    return tl.dot(tl.where(total == 0, 0, p / total).to(v.dtype), v)


def transposed(q, k, v, *, scale):
    return tl.dot(tl.trans(tl.softmax(scores(k, q) * scale, axis=0)).to(v.dtype), v)


def all_transposed(q, k, v, *, scale):
    s = scores(k, q) * scale
    p = tl.exp(s - tl.max(s, 0))
    return tl.trans(tl.dot(tl.trans(v), p.to(v.dtype)) / tl.sum(p, 0))


def plus_one(q, k, v, *, scale):
    s = scores(q, k) * scale
    top = tl.max(s, 1)[:, None]
    p = tl.exp(s - top)
    return tl.dot((p / (tl.sum(p, 1)[:, None] + tl.exp(-top))).to(v.dtype), v)


def sink(q, k, v, *, scale):
    s = scores(q, k) * scale
    top = tl.maximum(tl.max(s, 1), 0.0)[:, None]
    p = tl.exp(s - top)
    return tl.dot((p / (tl.exp(0.0 - top) + tl.sum(p, 1)[:, None])).to(v.dtype), v)


PLAIN = [
    *(readme, divided_last, base_2, power, scaled_after_the_shift, both_scaled, divided_scale),
    *(reciprocal, log_sum_exp, log_softmax, written_twice, energies, guarded),
    *(transposed, all_transposed),
]
WITH_A_SINK = [plus_one, sink]
"""Their denominator has one more term, for a score of 0."""
