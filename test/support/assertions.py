"""A device assertion ruins its process's CUDA context, so a test of one needs a process."""

import subprocess
import sys
import textwrap


def on_a_fresh_gpu(code):
    """All that `code` prints. It must return, and then fail when the host waits for the GPU."""
    script = f"""import torch, tilewright as tw
{textwrap.dedent(code)}
print("returned", flush=True)
torch.cuda.set_sync_debug_mode("default")
torch.cuda.synchronize()
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=200
    )
    output = done.stdout + done.stderr
    assert "returned" in done.stdout, output
    assert done.returncode, output
    return output
