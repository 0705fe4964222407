import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest

import tilewright as tw
from support import runtime_kernels as kernels
from support.mock_cuda import CudaArray
from tilewright.backends.cuda import triton
from tilewright.cache import store
from tilewright.tools.command import main


def increments_once():
    x = np.zeros(8, np.float32)
    kernels.increment(block=8)(CudaArray(x))
    return (x == 1).all()


def test_a_variant_is_compiled_once(mock, lowerings):
    assert increments_once()
    assert increments_once()
    assert len(lowerings) == 1


def test_another_toolchain_compiles_again(mock, lowerings, monkeypatch):
    assert increments_once()
    monkeypatch.setattr(triton, "toolchain_fingerprint", lambda: "another")
    assert increments_once()
    assert len(lowerings) == 2


@pytest.mark.costly
def test_each_setting_of_the_tools_has_its_own_entries(mock, lowerings, monkeypatch, tmp_path):
    def compiles(**tools):
        before = len(lowerings)
        with monkeypatch.context() as patch:
            for name, file in tools.items():
                patch.setenv(f"TRITON_{name}_PATH", str(tmp_path / file))
            assert increments_once()
        return len(lowerings) > before

    for name in "ab":
        (tmp_path / name).write_text(name)
    settings = [
        {},
        {"PTXAS": "a"},
        {"PTXAS": "b"},
        {"PTXAS_BLACKWELL": "a"},
        {"LIBDEVICE": "a"},
        {"PTXAS": "a", "PTXAS_BLACKWELL": "b"},
        {"PTXAS": "b", "PTXAS_BLACKWELL": "a"},
    ]
    assert all(compiles(**tools) for tools in settings)
    assert not any(compiles(**tools) for tools in settings)
    os.utime(tmp_path / "a", (0, 0))  # As if another had been installed in its place.
    assert compiles(PTXAS="a")


def test_a_damaged_entry_is_a_miss(mock, lowerings):
    assert increments_once()
    (entry,) = [entry for entry in tw.cache.entries() if entry.kind == "kernel"]
    data = entry.path.read_bytes()
    damaged = [b"", data[: len(data) // 2], data[:-2] + b"?" + data[-1:]]
    for contents in damaged:
        entry.path.write_bytes(contents)
        assert increments_once()
    assert len(lowerings) == 1 + len(damaged)
    assert {entry.name for entry in tw.cache.entries()} == {"increment"}


def test_an_entry_of_another_format_is_a_miss(mock, lowerings, monkeypatch, capsys):
    with monkeypatch.context() as later:
        later.setattr(store, "_FORMAT", b"tilewright-cache 2")
        assert increments_once()
    assert main(["cache", "list"]) == 0
    assert "kernel  (damaged, or of another format)" in capsys.readouterr().out
    assert increments_once()
    assert len(lowerings) == 2


def test_the_umask_decides_who_can_read_an_entry():
    before = os.umask(0o027)
    try:
        store.write("kernel", "key", {"name": "shared"})
    finally:
        os.umask(before)
    assert [entry.path.stat().st_mode & 0o777 for entry in tw.cache.entries()] == [0o640]


def test_a_folder_that_cannot_be_written(mock, cache_folder):
    cache_folder.write_text("a file is in the way, which stops even root")
    assert increments_once()
    assert tw.cache.entries() == []


def test_a_full_disk_leaves_nothing_behind(mock, cache_folder, monkeypatch):
    def full(path, body):  # It is called once the file is open.
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(store, "_header", full)
    assert increments_once()
    assert not list(cache_folder.iterdir())


def test_the_least_recently_used_entries_go_first(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_MB", "1")
    for age, key in enumerate("abc"):
        store.write("kernel", key, {"name": key}, [bytes(300_000)])
        os.utime(store._path("kernel", key), (age, age))
    assert store.read("kernel", "a")
    store.write("kernel", "d", {"name": "d"}, [bytes(300_000)])
    assert {entry.name for entry in tw.cache.entries()} == {"a", "c", "d"}


def test_the_command_lists_and_clears_only_entries(cache_folder, capsys):
    store.write("kernel", "key", {"name": "soft\x1bmax"})
    (cache_folder / "notes.txt").write_text("mine")
    assert main(["cache", "list"]) == main(["cache", "directory"]) == main(["cache", "clear"]) == 0
    printed = capsys.readouterr().out
    assert "kernel  soft?max\n1 entries" in printed
    assert printed.endswith(f"\n{cache_folder}\ndeleted 1 entries\n")
    assert [path.name for path in cache_folder.iterdir()] == ["notes.txt"]


def test_the_command_reports_an_error_in_one_line(tmp_path, capsys):
    assert main(["tuning", "save", str(tmp_path / "missing" / "file")]) == 1
    assert capsys.readouterr().err.startswith("tilewright: error: cannot write")


@pytest.mark.costly
def test_eight_threads(torch, device):
    shared, barrier = (
        kernels.scale(block=64, max_num_configs=2).configure(tuning="full"),
        Barrier(8),
    )

    def work(number):
        def add_own(x):
            x += number

        x = torch.ones(64, device=device)
        barrier.wait()
        for _ in range(2):
            shared(x, x, number)
        kernels.elementwise(add_own, 1, block=64)(x)
        return set(x.tolist())

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [{n * n + n} for n in range(8)]


SCRIPT = """
    import sys
    import numpy as np
    from support import mock_cuda, runtime_kernels
    from helpers import combine

    number, library = int(sys.argv[1]), sys.argv[2]

    def application(x):
        x = combine(x, number)

    x = np.full(8, 2, np.float32)
    if library:
        driver = mock_cuda.install(library)
        array = mock_cuda.CudaArray(x)
    else:
        import torch
        x = array = torch.from_numpy(x).cuda()
    runtime_kernels.increment(block=8)(array)  # Every process writes this entry,
    runtime_kernels.elementwise(application, 1, block=8)(array)  # and its own.
    print(int(x[0]))
"""


@pytest.fixture(params=["mock", "gpu"])
def in_processes(request, tmp_path):
    """Runs a process for each number, which combines it with 3 through a helper."""
    library = request.getfixturevalue("mock_library" if request.param == "mock" else "gpu")
    (tmp_path / "script.py").write_text(textwrap.dedent(SCRIPT))

    def run(operator, numbers):
        (tmp_path / "helpers.py").write_text(f"def combine(x, y):\n    return x {operator} y\n")
        command = [sys.executable, "-B", tmp_path / "script.py"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        processes = [
            subprocess.Popen(
                [*command, str(number), library if request.param == "mock" else ""],
                stdout=subprocess.PIPE,
                env=environment,
            )
            for number in numbers
        ]
        return [int(process.communicate()[0]) for process in processes]

    return run


@pytest.mark.costly
def test_eight_processes_and_then_an_edited_helper(in_processes):
    assert in_processes("*", range(8)) == [3 * number for number in range(8)]
    assert in_processes("+", [2]) == [5]
