"""Several ranks, each a process, against the result of one. `support/ranks.py` has the checks."""

import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from support import runtime_kernels as kernels
from support.mock_cuda import CudaArray
from tilewright.cache import store


def run_ranks(folder, commands):
    """Each command's output. If one rank fails, the others would wait for it."""
    paths = [str(Path(__file__).parents[1]), *sys.path]
    settings = {"PYTHONPATH": os.pathsep.join(paths), "OMP_NUM_THREADS": "1"}
    settings |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    logs, processes = [folder / f"rank{rank}.log" for rank in range(len(commands))], []
    with ExitStack() as stack:
        for command, log in zip(commands, logs, strict=True):
            output = stack.enter_context(log.open("w"))
            options = {"env": os.environ | settings, "stdout": output, "stderr": output}
            process = stack.enter_context(subprocess.Popen([sys.executable, *command], **options))
            stack.callback(process.kill)
            processes.append(process)
        while None in (codes := [process.poll() for process in processes]) and not any(codes):
            time.sleep(0.1)
    assert not any(codes), "".join(log.read_text() for log in logs)
    return [log.read_text() for log in logs]


@pytest.mark.costly
@pytest.mark.parametrize(
    ("ranks", "place", "parts"),
    [
        (2, "cpu", "kernels"),
        (2, "cpu", "backend"),
        (4, "cpu", "kernels two-axes"),
        (1, "gpu", "kernels backend"),
    ],
)
def test_ranks_agree_with_one_process(torch, request, tmp_path, ranks, place, parts):
    device = "cpu" if place == "cpu" else request.getfixturevalue("gpu") and "cuda"
    rest = [str(ranks), device, *parts.split()]
    store_file = str(tmp_path / "store")
    run_ranks(tmp_path, [["-m", "support.ranks", store_file, str(n), *rest] for n in range(ranks)])


TUNING_RANK = """
import pathlib, sys, time
import numpy as np
from support import mock_cuda, runtime_kernels

mock, folder = mock_cuda.install(sys.argv[1]), pathlib.Path(sys.argv[2])
kernel = runtime_kernels.increment(block=1024, max_num_configs=3).configure(tuning="full")

def wait_for_the_other(stream):  # Both have now found that there is no result.
    (folder / f"ready{sys.argv[3]}").touch()
    while len(list(folder.glob("ready*"))) < 2:
        time.sleep(0.01)

mock.cuStreamSynchronize = wait_for_the_other
mock.microseconds = lambda launch: 100 - launch.function.warps
kernel(x := mock_cuda.CudaArray(np.ones(1000, np.float32)))
print((x.host == 2).all(), len(mock.launches) > 1, mock.launches[-1].function.warps)
"""


@pytest.mark.costly
def test_one_of_two_ranks_tunes_for_both(mock_library, tmp_path, cache_folder):
    commands = [["-c", TUNING_RANK, str(mock_library), str(tmp_path), rank] for rank in "01"]
    waiter, tuner = sorted(output.split() for output in run_ranks(tmp_path, commands))
    assert (waiter[:2], tuner[:2]) == (["True", "False"], ["True", "True"])
    assert waiter[2] == tuner[2]
    assert not list(cache_folder.glob("*.lock"))


def test_a_turn_waits_for_the_last_but_not_for_ever(monkeypatch):
    order = []

    def take():
        with store.turn("tuning", "key"):
            order.append("second")

    with store.turn("tuning", "key"):
        (thread := threading.Thread(target=take)).start()
        thread.join(0.1)
        order.append("first")
    thread.join()
    assert order == ["first", "second"]
    monkeypatch.setattr(store, "_PATIENCE_SECONDS", 0)
    with store.turn("tuning", "key"):
        take()
        assert tw.cache.entries() == []


def test_tuning_needs_no_folder_to_lock(mock, cache_folder):
    cache_folder.write_text("a file")
    kernel = kernels.increment(block=1024, max_num_configs=2).configure(tuning="full")
    kernel(x := CudaArray(np.ones(1000, np.float32)))
    assert (x.host == 2).all()
    assert len(tw.tuning.results()) == 1
