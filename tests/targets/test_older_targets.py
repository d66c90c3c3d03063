"""What stands in for the instructions that sm_80, sm_86 and sm_89 lack."""

import re
import shutil

import numpy as np
import pytest
from harness import KERNELS, TileError, assert_close, narrow, normal, run_tool, small, tilec, wide
from harness.devices import OTHER_ARCHES, Device

LONG_SUM = """
kernel total[FAST in {false, true}](a: e4m3[16, k], b: e4m3[8, k], c: out f32[16, 8]) grid(1) {
    var acc = zeros([16, 8]);
    for p in range(0, k, 128) {
        acc = mma(load(a[:, p +: 128]), transpose(load(b[:, p +: 128])), acc, fast = FAST);
    }
    store(c, acc);
}"""

TALLY = """
kernel tally[T in {bf16, f16, f32}](x: T[m, 64], sums: inout T[64], singly: inout T[64]) grid(m) {
    let row = load(x[bid(0)]);
    atomic_add(sums, row);
    atomic_add(singly[arange(64) // 2], row);
}"""

EVERYTHING = f"""{LONG_SUM}{TALLY}
kernel narrowed[T in {{e4m3, e5m2}}](x: f32[16, 16], y: out T[16, 16], z: out bf16[16, 16])
    grid(1)
{{
    let t = load(x) as tf32;
    store(y, mma(t, t));
    store(z, load(y));
}}"""


def error_of_long_sum(device, fast):
    a, b = (narrow(np.random.default_rng(n).uniform(1, 2, (n, 8192)), "e4m3") for n in (16, 8))
    exact = wide(a) @ wide(b).T
    return np.max(np.abs(device.kernel(LONG_SUM, FAST=fast)(a, b) / exact - 1))


def test_fp8_sums_are_kept_in_f32(device):
    assert error_of_long_sum(device, False) < 1e-3


def test_sm_89_loses_bits_of_a_sum_that_is_not_promoted(tmp_path):
    device = Device("sim:sm_89", tmp_path)
    assert error_of_long_sum(device, True) > 1e-2
    device.close()


@pytest.mark.parametrize("type", ["bf16", "f16", "f32"])
def test_atomic_adds_that_meet_all_count(device, type):
    x = small((200 if device.kind == "gpu" else 12, 64), type)
    x = narrow(np.sign(wide(x)), type)  # so that every sum is exact, in any order
    sums, singly = device.kernel(TALLY, T=type)(x, np.zeros(64, x.dtype), np.zeros(64, x.dtype))
    np.testing.assert_array_equal(wide(sums), wide(x).sum(0))
    np.testing.assert_array_equal(wide(singly)[:32], wide(x).reshape(-1, 32, 2).sum((0, 2)))


def test_a_sequence_runs_without_early_launches(tmp_path):
    device, x = Device("sim:sm_80:linked", tmp_path), small((4, 64), "f32")
    sums, _ = device.kernel(TALLY, T="f32")(x, np.zeros(64, "f4"), np.zeros(64, "f4"))
    np.testing.assert_array_equal(sums, x.sum(0))
    device.close()


@pytest.mark.parametrize("arch", OTHER_ARCHES)
def test_ptxas_has_every_instruction_that_stands_in(arch, tmp_path):
    if not shutil.which("ptxas"):
        pytest.skip("ptxas is not installed")
    (tmp_path / "k.tile").write_text(EVERYTHING)
    tilec(tmp_path / "k.tile", "--arch", arch, "--disable", "packing", "-o", tmp_path / "k.ptx")
    result = run_tool("ptxas", "-arch", arch, "k.ptx", cwd=tmp_path)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("type, width", [("bf16", 151936), ("e4m3", 200001)])
def test_a_row_too_wide_for_one_block_is_rewritten_in_place(device, type, width):
    softmax = device.kernel(KERNELS / "softmax.tile", "softmax", T=type, TS=204800, LOOPED=False)
    x = normal((1, width), type)
    x[0, ::50000] = 12
    apart = softmax(x)
    assert wide(apart).sum() > 0.5
    assert_close(softmax(x, x), wide(apart))


@pytest.mark.parametrize(
    "old, new", [(r"wait_group 2", "wait_group 3"), (r"(wait_group 2;)\s*bar\.sync.*", r"\1")]
)
def test_a_stage_that_is_read_too_soon_is_reported(old, new, tmp_path, capfd):
    statics = ["-DT=bf16", "-DBM=128", "-DBN=128", "-DBK=32"]
    ptx = tilec(KERNELS / "matmul_nt.tile", "--arch", "sm_80", *statics, "-o", "-")
    (tmp_path / "k.ptx").write_text(re.sub(old, new, ptx))
    device, x = Device("sim:sm_80", tmp_path), small((128, 256), "bf16")
    with pytest.raises(TileError):
        device.kernel(tmp_path / "k.ptx")(x, x)
    device.close()
    assert re.search("race|nothing has written", capfd.readouterr().err)
