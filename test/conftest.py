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
        action="store_true",
        help="also compile to a cubin each kernel that `backend.run` gives the interpreter",
    )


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
        return backends.Interpreter(compiles=request.config.getoption("--compile"))
    request.getfixturevalue("gpu")
    return backends.Gpu()
