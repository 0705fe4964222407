"""Jagged arrays through the launcher."""

import tilewright as tw
import tilewright.language as tl
from support.jagged_rows import rows_of


def test_later_calls_stay_native_and_follow_their_own_offsets(device, torch, monkeypatch):
    @tw.kernel("b [n] d -> b [n] d, b d")
    def centre(x):
        total = tl.sum(x, axis=1, keep_dims=True)
        return x - total, total

    for number, offsets in enumerate(([0, 2, 2, 9], [0, 7, 8, 9])):
        x = tw.Jagged(torch.randn(9, 4, device=device), torch.tensor(offsets, device=device))
        if number:
            monkeypatch.setattr(tw.Kernel, "_run", None)
        centred, totals = centre(x)
        assert centred.offsets is x.offsets
        torch.testing.assert_close(totals, torch.stack([row.sum(0) for row in rows_of(x)]))
        torch.testing.assert_close(rows_of(centred), [row - row.sum(0) for row in rows_of(x)])
