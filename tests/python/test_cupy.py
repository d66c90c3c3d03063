"""CuPy arrays, alone and beside PyTorch's."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
import tilec
from numpy.testing import assert_array_equal
from samples import SOURCE

cupy = pytest.importorskip("cupy", reason="CuPy is not installed")
pytestmark = pytest.mark.skipif(not cupy.is_available(), reason="there is no GPU")
kernels = tilec.compile(SOURCE)


@pytest.mark.parametrize(
    "dtype",
    [np.int8, np.float32, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2],
)
def test_types_and_strides(dtype):
    bits = f"u{np.dtype(dtype).itemsize}"
    host = np.arange(120).reshape(10, 12).astype(bits)
    x = cupy.asarray(host).view(dtype)
    for view in np.s_[:], np.s_[::-1, 1::3]:
        y = kernels.copy(x[view])
        assert type(y) is cupy.ndarray and y.dtype == dtype
        assert_array_equal(y.view(bits).get(), host[view])


def test_the_launch_is_on_the_current_stream():
    """A capture of that stream takes it, so it runs only when the graph does."""
    x, y = cupy.asarray(np.ones(9, "f4")), cupy.zeros(9, "f4")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        kernels.axpy(x, y)
        graph = stream.end_capture()
        assert not y.get().any()
        graph.launch()
        assert y.get().tolist() == [2] * 9


def test_the_cuda_array_interface():
    x, y = cupy.asarray(np.arange(12, dtype="f4"))[::-2], cupy.zeros(6, "f4")
    kernels.axpy(
        *(SimpleNamespace(__cuda_array_interface__=a.__cuda_array_interface__) for a in (x, y))
    )
    assert y.get().tolist() == [22, 18, 14, 10, 6, 2]


def test_another_framework_waits_for_what_the_kernel_writes():
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    x, y = torch.ones(9, device="cuda"), cupy.zeros(9, "f4")
    kernels.axpy(x, y, a=0)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        torch.cuda._sleep(50_000_000)
        assert kernels.axpy(x, y).get().tolist() == [2] * 9


def test_a_tensor_of_another_framework_is_waited_for():
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    x, b = cupy.asarray(np.ones(9, "f4")), torch.zeros(9, device="cuda")
    kernels.axpy(x, b=b)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        assert kernels.axpy(x, b=b.fill_(5)).get().tolist() == [7] * 9
