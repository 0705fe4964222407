import pytest


@pytest.fixture
def gpu(gpu):
    if gpu.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs an sm_90 GPU")
    return gpu
