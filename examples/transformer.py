"""A small transformer whose attention, norm and loss are kernels, trained beside its PyTorch twin.

    python examples/transformer.py

No kernel here has a backward of its own. Without a GPU it is tiny, and runs in the interpreter.
"""

import copy
import math

import torch
from torch import nn
from torch.nn import functional

import tilewright as tw
import tilewright.language as tl


@tw.kernel("b... m [d], b... [n d], b... [n e] -> b... m [e]")
def attention(q, k, v):
    scores = tl.dot(q, tl.trans(k)) / tl.sqrt(tl.size("d").to(tl.float32))
    scores = tl.where(tl.index("m")[:, None] >= tl.index("n"), scores, -math.inf)
    return tl.dot(tl.softmax(scores, axis=-1).to(v.dtype), v)


@tw.kernel("b... [d], [d] -> b... [d]")
def norm(x, gain):
    return x * tl.rsqrt(tl.mean(x * x) + 1e-5) * gain


@tw.kernel("t [d], [v d], t -> t")
def loss(x, embedding, label):
    logits = tl.dot(x, tl.trans(embedding))
    return tl.logsumexp(logits, 1) - tl.sum(tl.where(tl.index("v") == label[:, None], logits, 0), 1)


OURS = attention, norm, loss
TWIN = (
    lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=True),
    lambda x, gain: functional.rms_norm(x, gain.shape, gain, 1e-5),
    lambda x, embedding, label: functional.cross_entropy(x @ embedding.T, label, reduction="none"),
)


class Transformer(nn.Module):
    def __init__(self, words, width, heads, depth):
        super().__init__()
        self.heads, self.embedding = heads, nn.Parameter(torch.randn(words, width) / width)
        self.gains = nn.Parameter(torch.ones(depth + 1, 2, width))
        sizes = (width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)
        self.layers = nn.ModuleList(
            nn.ModuleList(nn.Linear(*size) for size in sizes) for _ in range(depth)
        )

    def forward(self, tokens, attention, norm, loss):
        x = self.embedding[tokens[:, :-1]]
        for (split, join, up, down), gains in zip(self.layers, self.gains, strict=False):
            q, k, v = (
                split(norm(x, gains[0])).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
            )
            x = x + join(attention(q, k, v).transpose(1, 2).flatten(2))
            x = x + down(functional.gelu(up(norm(x, gains[1]))))
        x = norm(x, self.gains[-1, 0]).flatten(0, 1)
        return loss(x, self.embedding, tokens[:, 1:].flatten()).mean()


def train(model, functions, tokens, steps):
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []
    for _ in range(steps):
        optimizer.zero_grad()
        (value := model(tokens, *functions)).backward()
        optimizer.step()
        losses.append(value.item())
    return losses


if __name__ == "__main__":
    torch.manual_seed(0)
    has_gpu = torch.cuda.is_available()
    words, width, heads, length, steps = (2000, 384, 6, 257, 30) if has_gpu else (11, 8, 2, 10, 5)
    device = "cuda" if has_gpu else "cpu"
    model = Transformer(words, width, heads, depth=2).to(device)
    tokens = (torch.arange(length) * torch.arange(1, 5)[:, None] % words).to(device)  # Counting.
    ours, twin = (train(copy.deepcopy(model), own, tokens, steps) for own in (OURS, TWIN))
    print(f"the loss went from {ours[0]:.4f} to {ours[-1]:.4f}, and the twin's to {twin[-1]:.4f}")
    assert ours[-1] < ours[0]
    torch.testing.assert_close(ours, twin, rtol=1e-3, atol=0)
