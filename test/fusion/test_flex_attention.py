"""`flex_attention` under `torch.compile`, against its formula."""

import math

import pytest
import torch
from torch.nn.attention import flex_attention as flex

from support.torch_backend import check, check_gradients, compiled, fresh_device

pytestmark = pytest.mark.costly
CLOSE = {"atol": 2e-4, "rtol": 2e-4}


@pytest.fixture
def device(backend, monkeypatch):
    monkeypatch.setattr(flex, "_validate_device", lambda *_: None)  # It refuses gradients on a CPU.
    return fresh_device(backend)


def tensors(device, heads=2, rows=24, columns=40):
    shapes = (2, heads, rows, 16), (2, 2, columns, 16), (2, 2, columns, 16)
    return [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]


def formula(q, k, v, score_mod=None, mask_mod=None):
    """The result, and the log-sum-exp."""
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    at = torch.meshgrid(*(torch.arange(n, device=q.device) for n in scores.shape), indexing="ij")
    scores = score_mod(scores, *at) if score_mod else scores
    scores = scores.masked_fill(~mask_mod(*at), -math.inf) if mask_mod else scores
    return torch._safe_softmax(scores, -1) @ v, scores.logsumexp(-1)


def test_a_score_mod_with_tensors_that_learn(device):
    slopes, bias = (torch.randn(n, device=device, requires_grad=True) for n in (4, 64))

    def mod(slopes, bias):
        return lambda s, b, h, m, n: 5 * (s / 5).tanh() + slopes[h] * (n - m) / 9 + bias[m - n] * b

    reports = check_gradients(
        lambda q, k, v, *own: flex.flex_attention(q, k, v, mod(*own), enable_gqa=True),
        *tensors(device, heads=4),
        slopes,
        bias,
        reference=lambda q, k, v, *own: formula(q, k, v, mod(*own))[0],
        atol=1e-3,
        rtol=1e-3,
    )
    assert [report.in_pytorch for report in reports] == [{}, {}]
    assert reports[0].graph.count("call @flex_attention") == 1


def test_documents_with_rows_that_see_nothing(device):
    documents = torch.stack([torch.arange(40) // 7, torch.arange(40) // 19]).to(device)

    def mask_mod(b, h, m, n):
        return (m > n) & (documents[b, m] == documents[b, n])

    blocks = flex.create_block_mask(mask_mod, 2, None, 24, 40, device, BLOCK_SIZE=16)
    reports = check_gradients(
        lambda q, k, v: flex.flex_attention(q, k, v, block_mask=blocks),
        *tensors(device),
        reference=lambda q, k, v: formula(q, k, v, mask_mod=mask_mod)[0],
        **CLOSE,
    )
    assert [report.in_pytorch for report in reports] == [{}, {}]


def test_blocks_that_are_not_listed_are_hidden(device):
    counts = torch.tensor([[[2, 1]]], dtype=torch.int32, device=device)
    columns = torch.tensor([[[[2, 0, 1], [1, 0, 2]]]], dtype=torch.int32, device=device)
    blocks = flex.BlockMask.from_kv_blocks(counts, columns, BLOCK_SIZE=16, seq_lengths=(24, 40))
    q, k, v = (x.detach() for x in tensors(device))
    found = compiled(lambda: flex.flex_attention(q, k, v, block_mask=blocks))()
    expected, _ = formula(q, k, v, mask_mod=lambda b, h, m, n: (n // 16 == 1) == (m >= 16))
    torch.testing.assert_close(found, expected, **CLOSE)


def test_the_log_sum_exp_has_a_gradient(device):
    def joined(result, total):
        return result * total[..., None]

    def function(q, k, v):
        result, more = flex.flex_attention(q, k, v, return_aux=flex.AuxRequest(lse=True))
        return joined(result, more.lse)

    check_gradients(function, *tensors(device), reference=lambda *x: joined(*formula(*x)), **CLOSE)


def test_what_a_score_mod_detaches_gets_no_gradient(device):
    def mod(score, *_):
        return score * score.detach().sigmoid()

    check_gradients(
        lambda q, k, v: flex.flex_attention(q, k, v, mod),
        *tensors(device),
        reference=lambda q, k, v: formula(q, k, v, mod)[0],
        **CLOSE,
    )


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_a_score_mod_that_reduces_runs_in_pytorch(device):
    (q, k, v), table = (x.detach() for x in tensors(device)), torch.randn(2, 3, device=device)
    report = check(
        lambda: flex.flex_attention(q, k, v, lambda s, b, *_: s * table[b].sum()), **CLOSE
    )
    assert [op for op, _ in report.in_pytorch] == ["flex_attention"]
