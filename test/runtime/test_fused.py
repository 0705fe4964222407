"""A fused function on a device: its kernels compile ahead, and once."""

import tilewright as tw
import tilewright.language as tl
from tilewright._fusion import programs
from tilewright._runtime.kernel import Kernel


def test_launches_find_their_kernels_compiled(device, torch, lowerings, monkeypatch):
    @tw.fuse
    def layers(x, weight):
        for _ in range(3):
            x = tl.softmax(x[:, ::-1][1:] @ weight, axis=0)
        return x

    misses, run = [], Kernel._run
    monkeypatch.setattr(programs, "_kernels", {})
    monkeypatch.setattr(Kernel, "_run", lambda *call: misses.append(len(lowerings)) or run(*call))
    x, weight = torch.randn(20, 8, device=device), torch.randn(8, 8, device=device)
    expected = x
    for _ in range(3):
        expected = (expected.flip(1)[1:] @ weight).softmax(0)
    torch.testing.assert_close(layers(x, weight), expected)
    assert set(misses) == {len(lowerings)} != {0}

    misses.clear()
    torch.testing.assert_close(layers(x, weight), expected)
    assert not misses
