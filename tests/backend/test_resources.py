"""Kernels at the limits of shared memory and registers."""

import shutil

import numpy as np
import pytest
from harness import aligned_entry, assert_same_bits, narrow, normal, run_tool, small, tilec, wide


def test_64_kib_can_be_rearranged_again_and_again(device):
    kernel = device.kernel("""
        kernel k(x: f32[16384], y: out f32[16384]) grid(1) {
            let a = load(x)[::-1] + 1;
            let b = a[::-1] * 2;
            store(y, b[::-1]);
        }""")
    x = normal(16384, "f32")
    assert_same_bits(kernel(x), (x[::-1] + 1) * 2)


def test_64_kib_can_be_sorted(device):
    kernel = device.kernel("""
        kernel k(x: f32[16384], y: out f32[16384]) grid(1) { store(y, sort(load(x))); }""")
    x = normal(16384, "f32")
    assert_same_bits(kernel(x), np.sort(x))


@pytest.mark.parametrize("arch, length", [("sm_90", 50000), ("sm_120", 24576)])
def test_a_sort_fits_if_its_elements_do(tmp_path, arch, length):
    array = f"f32[{length}]"
    source = f"kernel k(x: {array}, y: out {array}) grid(1) {{ store(y, sort(load(x))); }}"
    (tmp_path / "k.tile").write_text(source)
    assert ".entry" in tilec(tmp_path / "k.tile", "--arch", arch, "-o", "-")


@pytest.mark.parametrize("shape", [(24, 2, 256), (110, 2, 8)], ids=str)
def test_many_tiles_of_few_rows_fit(device, shape):
    loads = "".join(f"let a{i} = load(x[{i}]);" for i in range(shape[0]))
    stores = "".join(f"store(y[{i}], a{i}[:, ::-1]);" for i in range(shape[0]))
    array = f"f32{list(shape)}"
    kernel = device.kernel(f"kernel k(x: {array}, y: out {array}) grid(1) {{ {loads} {stores} }}")
    x = normal(shape, "f32")
    assert_same_bits(kernel(x), x[..., ::-1])


def product(type, m, n, warps):
    return f"""
        kernel k(a: {type}[{m}, k], b: {type}[{n}, k], c: out f32[{m}, {n}])
            grid(1) hint(warps = {warps})
        {{
            var acc = zeros([{m}, {n}]);
            for p in range(0, k, 32) {{
                acc = mma(load(a[:, p +: 32]), transpose(load(b[:, p +: 32])), acc);
            }}
            store(c, acc);
        }}"""


# In each, a thread has too few registers for one wgmma as wide as its rows.
CROWDED = [("f16", 192, 256, 12), ("f16", 64, 200, 16), ("e4m3", 64, 136, 28)]


@pytest.mark.parametrize(("type", "m", "n", "warps"), CROWDED)
def test_a_wide_product_among_many_warps(device, type, m, n, warps):
    a, b = (small((rows, 64), type, seed=rows) for rows in (m, n))
    got = device.kernel(product(type, m, n, warps))(a, b)
    assert_same_bits(got, narrow(wide(a) @ wide(b).T, "f32"))


@pytest.mark.parametrize("warps", [8, 12, 16, 20, 28])
def test_a_narrow_product_among_many_warps(device, warps):
    """Several such blocks share an SM, which leaves a thread very few registers."""
    a, b = (small((rows, 64), "bf16", seed=rows) for rows in (64, 32))
    source = product("bf16", 64, 32, warps).replace("grid(1)", "grid(num_sms * 4)")
    got = device.kernel(source)(a, b)
    assert_same_bits(got, narrow(wide(a) @ wide(b).T, "f32"))


def assemble_first_entry(source, arch, folder):
    if not shutil.which("ptxas"):
        pytest.skip("ptxas is not installed")
    (folder / "k.tile").write_text(source)
    tilec(folder / "k.tile", "--arch", arch, "-o", folder / "k.ptx")
    return run_tool("ptxas", "-v", "-arch", arch, "--entry", "k_0", "k.ptx", cwd=folder)


@pytest.mark.parametrize("case", CROWDED, ids=str)
def test_a_wide_product_among_many_warps_assembles(case, tmp_path):
    result = assemble_first_entry(product(*case), "sm_90a", tmp_path)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(("type", "result"), [("f16", "f32"), ("e4m3", "f32"), ("i8", "i32")])
def test_an_outer_product_fits_though_tensor_cores_would_pad_it(device, type, result):
    kernel = device.kernel(f"""
        kernel k(a: {type}[4096, 1], b: {type}[1, 2], c: out {result}[4096, 2]) grid(1) {{
            store(c, mma(load(a), load(b)));
        }}""")
    a, b = np.random.default_rng(0).integers(-8, 0, (4096, 1)), np.array([[3, -5]])
    assert_same_bits(kernel(narrow(a, type), narrow(b, type)), narrow(a @ b, result))


def test_many_products_share_one_copy_of_an_operand(device):
    kernel = device.kernel("""
        kernel k(a: f16[16, 16, 64], b: f16[64, 64], c: out f32[16, 16, 64]) grid(1) {
            let right = load(b);
            for i in static_range(16) { store(c[i], mma(load(a[i]), right)); }
        }""")
    a, b = small((16, 16, 64), "f16"), small((64, 64), "f16", seed=1)
    assert_same_bits(kernel(a, b), narrow(wide(a) @ wide(b), "f32"))


# Four blocks share an SM, which leaves a thread 56 registers.
NARROW = """
kernel k(a: f16[m, 16], b: f16[16, n], c: out f32[m, 16]) grid(cdiv(m, 128)) {
    let left = load(a[bid(0) * 128 +: 128]);
    var acc = zeros([128, 16]);
    for p in range(0, n, 16) { acc = mma(left, load(b[:, p +: 16]), acc); }
    store(c[bid(0) * 128 +: 128], acc);
}"""


def test_a_narrow_product_in_many_blocks(device):
    a, b = small((2200, 16), "f16"), small((16, 32), "f16", seed=1)
    want = narrow(wide(a) @ wide(b[:, :16] + b[:, 16:]), "f32")
    assert_same_bits(device.kernel(NARROW)(a, b), want)


def test_a_narrow_product_in_many_blocks_keeps_its_pipeline(tmp_path):
    assert "cp.async.bulk.tensor" in aligned_entry(NARROW, tmp_path)


def test_a_tile_carried_beside_a_pipeline_is_left_enough_registers(tmp_path):
    source = """
        kernel k(x: bf16[m, 4096], g: bf16[m, 4096], y: out f16[m, 4096], total: inout f32[4096])
            grid(4 * num_sms) hint(stages = 2)
        {
            var sums = zeros([4096]);
            for i in range(bid(0), m, num_blocks(0)) {
                let a, b = load(x[i]), load(g[i]);
                let normal = a * rsqrt(sum(a * a));
                sums += b * normal;
                store(y[i], b - normal * sum(b * normal));
            }
            atomic_add(total, sums);
        }"""
    assert "mbarrier" in aligned_entry(source, tmp_path)
    assert " 0 bytes spill stores" in assemble_first_entry(source, "sm_90", tmp_path).stderr
