"""The fixtures that all tests share."""

import ctypes
import functools
import gc
import zlib

import numpy as np
import pytest

pytest.register_assert_rewrite("support")


def pytest_addoption(parser):
    parser.addoption(
        "--compile",
        nargs="?",
        const=1.0,
        default=0.0,
        type=float,
        metavar="SHARE",
        help="compile to a cubin the kernels that the tests interpret, or those of a share of them",
    )
    parser.addoption("--quick", action="store_true", help="run a quarter of the costly tests")
    parser.addoption("--seed", default="", help="picks the tests of that share and that quarter")


def pytest_collection_modifyitems(config, items):
    """The quarter takes every fourth, so a costly function with four cases is always seen."""
    if config.getoption("--quick"):
        costly = [item for item in items if item.get_closest_marker("costly")]
        costly = [item for item in costly if "gpu" not in item.name]  # Those alternate, and skip.
        start = zlib.crc32(config.getoption("--seed").encode()) % 4
        left_out = set(costly) - set(costly[start::4])
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]


def pytest_collection_finish():
    """Spare the garbage collector what has been imported, which is most of its work."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def _private_settings(tmp_path_factory):
    """No test reads or writes the user's cache, and none tunes unless it asks to."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TILEWRIGHT_TUNING", "off")
        yield


@pytest.fixture(autouse=True)
def _compile_what_is_interpreted(request):
    from support import compiling

    share, seed = map(request.config.getoption, ("--compile", "--seed"))
    is_exempt = request.node.get_closest_marker("uncompiled")
    if is_exempt or not compiling.is_in_share(request.node.nodeid, share, seed):
        yield
        return
    with compiling.compiling_afterwards(None if share == 1 else compiling.MOST_KERNELS):
        yield


@pytest.fixture
def rng(request):
    """A generator that is seeded by the test's function, so both back ends get the same data."""
    return np.random.default_rng(zlib.crc32(request.node.originalname.encode()))


@functools.cache
def _has_driver():
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


@pytest.fixture
def gpu():
    """PyTorch, if it has a GPU. Otherwise the test is skipped."""
    # Asking the driver first saves the seconds that importing PyTorch takes.
    if not _has_driver() or not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")
    return pytest.importorskip("torch")


@pytest.fixture(params=["interpreter", "gpu"])
def backend(request):
    """Where to run: see `support.backends`."""
    from support import backends

    if request.param == "interpreter":
        return backends.Interpreter()
    request.getfixturevalue("gpu")
    return backends.Gpu()
