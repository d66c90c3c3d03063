"""A test that takes `device` runs once on each device that --devices names (see harness/)."""

import os

import pytest

# The references are small, and idle BLAS threads spin on the cores that other tests need.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# JAX would take most of a GPU that PyTorch needs too.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_addoption(parser):
    parser.addoption(
        "--devices",
        default="cpu,sim",
        help="where kernels run, with commas: cpu; sim or gpu, for the main targets from source "
        "and ahead of time; sim-others or gpu-others, for the rest; or one of those, such as "
        "sim:sm_90a or gpu:sm_120:ptx",
    )


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        from harness.devices import expand

        metafunc.parametrize("device", expand(metafunc.config.option.devices), indirect=True)


@pytest.fixture
def device(request, tmp_path_factory):
    from harness.devices import Device, Unavailable

    try:
        device = Device(request.param, tmp_path_factory.getbasetemp())
    except Unavailable as reason:
        pytest.skip(str(reason))
    yield device
    device.close()
