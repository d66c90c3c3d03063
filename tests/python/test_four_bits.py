"""Arrays of 4-bit elements and of e8m0, as each framework keeps them."""

import ml_dtypes
import numpy as np
import pytest
import tilec

kernels = tilec.compile("""
    kernel widen[T](x: T[m, n], y: out f32[m, n]) grid(m) {
        store(y[bid(0), :16], load(x[bid(0), :16]));
    }
    kernel narrow[T](x: f32[m, n], y: out T[m, n]) grid(m) {
        store(y[bid(0), :16], load(x[bid(0), :16]) as T);
    }
    kernel step(x: inout i4[m, n]) grid(m) {
        store(x[bid(0), :16], load(x[bid(0), :16]) + 1);
    }""")
BYTES = np.uint8([[0x21, 0xF3], [0x07, 0x58]])
CODES = np.uint8([[1, 2, 3, 15], [7, 0, 8, 5]])
DTYPES = {"i4": ml_dtypes.int4, "u4": ml_dtypes.uint4, "e2m1": ml_dtypes.float4_e2m1fn}


def values(type):
    return CODES.view(DTYPES[type]).astype(np.float32)


@pytest.mark.parametrize("type", DTYPES)
def test_numpy(type):
    x = CODES.view(DTYPES[type])
    np.testing.assert_array_equal(kernels.widen(x[::-1, 1:]), values(type)[::-1, 1:])
    np.testing.assert_array_equal(kernels.widen(BYTES, T=type), values(type))
    np.testing.assert_array_equal(kernels.widen(BYTES.T, T=type), values(type).T)
    y = kernels.narrow(values(type)[:1, :3], T=DTYPES[type])
    assert y.dtype == x.dtype and y.tobytes() == x[:1, :3].tobytes()
    given = np.zeros_like(BYTES)
    assert kernels.narrow(values(type), given, T=type) is given
    np.testing.assert_array_equal(given, BYTES)


def test_a_numpy_array_is_written_back_by_each_replay():
    x, sequence = np.zeros((3, 5), ml_dtypes.int4), tilec.Sequence()
    sequence.add(kernels.step, x[:, ::2])
    sequence(), sequence()
    assert x.astype(int).tolist() == [[2, 0, 2, 0, 2]] * 3


def test_e8m0():
    for x in BYTES, BYTES.view(ml_dtypes.float8_e8m0fnu):
        np.testing.assert_array_equal(kernels.widen(x, T="e8m0"), 2.0 ** (BYTES - 127.0))


def test_bytes_that_are_apart_are_refused():
    with pytest.raises(tilec.ArgumentError, match=r"'x' has pairs of i4 .* needs stride 1"):
        kernels.step(np.zeros((1, 8), np.uint8)[:, ::2])


@pytest.mark.parametrize("where", ["cpu", "cuda"])
def test_pytorch(where):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    if where == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    stored, expected = (torch.from_numpy(x).to(where) for x in (BYTES, values("e2m1")))
    pairs = stored.view(torch.float4_e2m1fn_x2)
    assert torch.equal(kernels.widen(pairs), expected)
    assert torch.equal(kernels.widen(pairs.T), expected.T)
    y = kernels.narrow(expected, T=torch.float4_e2m1fn_x2)
    assert y.dtype == pairs.dtype and torch.equal(y.view(torch.uint8), stored)
    assert torch.equal(kernels.narrow(kernels.widen(stored, T="u4"), T="u4"), stored)
    scales = stored.view(torch.float8_e8m0fnu)
    assert torch.equal(kernels.widen(scales), scales.float())
    assert kernels.narrow(scales.float(), T="e8m0").dtype == scales.dtype
    with pytest.raises(tilec.ArgumentError, match="cannot allocate 'y'.* whole bytes"):
        kernels.narrow(expected[:, :3], T="u4")
    with pytest.raises(tilec.ArgumentError, match="along an axis of stride 1"):
        kernels.widen(stored.repeat(1, 2).view(pairs.dtype)[:, ::2])


def test_cupy():
    cupy = pytest.importorskip("cupy", reason="CuPy is not installed")
    wide = kernels.widen(cupy.asarray(BYTES), T="i4")
    np.testing.assert_array_equal(wide.get(), values("i4"))
    np.testing.assert_array_equal(kernels.narrow(wide, T="i4").get(), BYTES)
