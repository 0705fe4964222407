import pytest

import tilewright as tw
from support import mock_cuda
from tilewright.backends.cuda.driver import Device
from tilewright.compiler import variants
from tilewright.runtime import handles, protocols
from tilewright.tuning import records


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    """Each test starts cold, and what the mock compiles reaches no other."""
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(records, "_tuned", {})
    monkeypatch.setattr(records, "_loaded", {})
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def mock_library(tmp_path_factory):
    return mock_cuda.build(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def mock(mock_library, monkeypatch):
    """The mock driver. While it is there, PyTorch's CPU tensors count as being on its GPU."""
    monkeypatch.setattr(protocols, "_HOST_MEMORY", ())
    monkeypatch.setattr(protocols, "_DEVICE_MEMORY", (1, 2))
    driver = mock_cuda.install(mock_library, monkeypatch.setattr)
    yield driver
    # Kernels are shared, and a later test's CPU tensors must not find plans that call this driver.
    for kernel in list(handles.KERNELS.values()):
        if isinstance(kernel, tw.Kernel):
            kernel._masks, kernel._plans = (), {}
    if driver.faults:
        raise driver.faults[0]
    assert driver.contexts == [0]
    assert not driver.allocations


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Other tests share the GPU.
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "4")
    monkeypatch.setenv("JAX_DEFAULT_MATMUL_PRECISION", "highest")
    return pytest.importorskip("jax")


@pytest.fixture(params=["mock", "gpu"])
def device(request, torch):
    """PyTorch's name for a device on which kernels are launched, rather than interpreted."""
    request.getfixturevalue(request.param)
    return "cuda" if request.param == "gpu" else "cpu"


@pytest.fixture
def hopper(device):
    """Skips a test of warp specialisation on other GPUs."""
    if Device.get(0).target.name != "sm_90":
        pytest.skip("needs an sm_90 GPU")


@pytest.fixture
def misses(monkeypatch):
    """Gets an entry for each call that the native launcher hands to Python."""
    seen, run = [], tw.Kernel._run
    monkeypatch.setattr(tw.Kernel, "_run", lambda *call: seen.append(None) or run(*call))
    return seen


@pytest.fixture
def lowerings(monkeypatch):
    """Gets the specialisation of each variant that is compiled, and not found in a cache."""
    seen, lower = [], variants.Variant._lower

    def recording(variant, builds):
        if variant.compiler.backend.name == "cuda":
            seen.append(variant.specialization)
        return lower(variant, builds)

    monkeypatch.setattr(variants.Variant, "_lower", recording)
    return seen
