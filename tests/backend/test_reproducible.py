"""What --reproducible promises, on the shipped kernels, and what it refuses.

tests/random_programs holds the promise against generated kernels.
"""

import ctypes
import re

import numpy as np
import pytest
from harness import KERNELS, TileError, assert_same_bits, blank, normal, place, tilec, wide
from harness.arrays import Buffer
from harness.devices import Device
from harness.kernel import describe_all
from harness.library import REPRODUCIBLE, Options

WIDE_SUM = """
kernel total(x: f32[m, n], y: out f32[m, n]) grid(m) {
    let row = load(x[bid(0), :65536]);
    store(y[bid(0), :65536], row / sum(row));
}"""


@pytest.mark.parametrize("width, size", [(4099, 5120), (32768, 32768), (50257, 51200)])
def test_a_softmax_row_is_the_same_alone_and_among_others(device, width, size):
    softmax = device.kernel(KERNELS / "softmax.tile", reproducible=True, T="f32", TS=size)
    x = normal((140 if device.kind == "gpu" else 6, width), "f32")
    together = softmax(x)
    powers = np.exp(wide(x))
    # The interpreter adds one term at a time, which loses the most.
    np.testing.assert_allclose(together, powers / powers.sum(1, keepdims=True), rtol=1e-4)
    for row, layout in (1, "dense"), (2, "offset"), (5, "strided"):
        assert_same_bits(softmax(place(x[row : row + 1], layout))[0], together[row])


def test_facts_do_not_fold_an_approximate_function(tmp_path):
    """Its first entry knows which way the `where` goes. The host would round otherwise, and so
    would ptxas, unless the constant is multiplied by a 1 that it does not know."""
    (tmp_path / "k.tile").write_text("""
        kernel k(y: out f32[n]) grid(1) {
            store(y[:64], full([64], 1.0) * sin(where(n % 4 == 0, 0.7, 0.9)));
        }""")
    entries = tilec(tmp_path / "k.tile", "--reproducible", "-o", "-").split("// tilec entry")[1:]
    assert len(entries) > 1 and all("sin.approx" in entry for entry in entries)
    assert "%nctaid.y" in entries[0]


@pytest.mark.parametrize(
    "function", ["exp(c)", "log(c)", "rsqrt(c)", "sqrt(c)", "sigmoid(c)", "tanh(c)", "sin(c) / c"]
)
def test_a_constant_that_one_entry_knows_rounds_as_in_the_others(device, function):
    """ptxas folds constants too, so this means most on a GPU."""
    lines = [
        f"{{ let c = full([4], where(n % 4 == 0, {0.1 + i * 0.0913}, 1.0)); "
        f"store(y[{4 * i} +: 4], {function} * 3); }}"
        for i in range(64)
    ]
    source = "kernel k(y: out f32[n]) grid(1) { if true " + " if true ".join(lines) + " }"
    kernel = device.kernel(source, reproducible=True)
    assert_same_bits(kernel(place(blank(256, "f32"), "offset")), kernel(blank(256, "f32")))


@pytest.mark.parametrize(
    "body, why",
    [
        ("atomic_add(y[0], sum(load(x[bid(0) * 64 +: 64])));", "atomics add floats"),
        (
            "var t = 0.0; for i in range(bid(0), n, num_blocks(0)) { t += load(x[i]); }"
            "store(y[bid(0)], t);",
            "its range depends on the number of SMs",
        ),
    ],
)
def test_a_kernel_that_cannot_keep_the_promise_is_refused(tmp_path, body, why):
    path = tmp_path / "k.tile"
    path.write_text(f"kernel k(x: f32[n], y: inout f32[m]) grid(2 * num_sms) {{\n{body}\n}}")
    tilec(path, "-o", "-")
    with pytest.raises(TileError, match=f"k.tile:2:.*`k` cannot be reproducible: .*{why}"):
        tilec(path, "--reproducible", "-o", "-")


def test_a_compiled_module_records_the_flag(tmp_path):
    (tmp_path / "k.tile").write_text(WIDE_SUM)
    tilec(tmp_path / "k.tile", "-o", tmp_path / "plain.ptx")
    tilec(tmp_path / "k.tile", "--reproducible", "-o", tmp_path / "same.ptx")
    assert "for sm_90, reproducible\n" in tilec("info", tmp_path / "same.ptx")
    assert "for sm_90\n" in tilec("info", tmp_path / "plain.ptx")

    library, options = Device("cpu", tmp_path).library, Options(ctypes.sizeof(Options))
    options.flags = REPRODUCIBLE
    library.module_close(library.module_open(bytes(tmp_path / "same.ptx"), options))
    with pytest.raises(TileError, match="compile it again from its source, with --reproducible"):
        library.module_open(bytes(tmp_path / "plain.ptx"), options)


def test_a_smaller_gpu_gives_the_same_bits_or_none(tmp_path):
    x = normal((2, 60000), "f32")

    def run(reproducible=True, **machine):
        device = Device("sim:sm_90a", tmp_path, **machine)
        try:
            return device.kernel(WIDE_SUM, reproducible=reproducible)(x)
        finally:
            device.close()

    assert_same_bits(run(sms=132, max_cluster=8, shared_per_block=48 << 10), run(sms=1))
    run(reproducible=False, max_cluster=4)
    with pytest.raises(TileError, match="cannot be reproducible here.*8 blocks"):
        run(max_cluster=4)


def test_auto_values_are_the_same_from_source_and_compiled(tmp_path):
    """Each row reports them. `T` is open, and `bias` doubles the variants."""
    source = """
        kernel k[T, R = auto(1, 2, 4, 8), TS = auto, BK = auto(64, 128, 256, 512)](
            x: T[m, n], y: out i32[m, 3], z: out f32[m], bias: f32[m] = none,
        ) require(n <= TS) grid(cdiv(m, R)) {
            let i = bid(0) * R;
            var t = sum(load(x[i +: R, :TS]), axis = 1);
            for j in range(0, n, BK) { t += sum(load(x[i +: R, j +: BK]), axis = 1); }
            if bias != none { t += load(bias[i +: R]); }
            store(z[i +: R], t);
            store(y[i +: R, 0], R); store(y[i +: R, 1], TS); store(y[i +: R, 2], BK);
        }"""
    devices = [Device("sim:sm_90a", tmp_path, sms=sms) for sms in (1, 132)]
    kernels = [device.kernel(source, reproducible=True) for device in devices]
    devices.append(Device("sim:sm_90a:ptx", tmp_path))
    kernels.append(devices[-1].kernel(source, reproducible=True, T="bf16"))
    for width, size in (1000, 1024), (60, 64), (1024, 1024):
        calls = [(kernel, normal((rows, width), "bf16")) for kernel in kernels for rows in (1, 300)]
        for has_bias in False, True:
            chosen = {
                tuple(kernel(x, bias=normal(len(x), "f32") if has_bias else None)[0][0])
                for kernel, x in calls
            }
            assert len(chosen) == 1 and chosen.pop()[1] == size
    for device in devices:
        device.close()


def test_a_sum_that_aligned_rows_never_reach(device):
    kernel = device.kernel(
        """
        kernel k(x: f32[m, n], y: out f32[m]) grid(m) {
            var t = load(x[bid(0), 0]);
            if n % 4 != 0 { t = sum(load(x[bid(0), :2048])); }
            store(y[bid(0)], t);
        }""",
        reproducible=True,
    )
    x = normal((4, 2001), "f32")
    np.testing.assert_allclose(kernel(x), wide(x).sum(1), atol=1e-3)
    assert_same_bits(kernel(place(x, "strided")), kernel(x))


@pytest.mark.parametrize("width", [7, 100, 3001, 20000, 140001])
def test_the_shipped_softmax_is_the_same_from_source_and_compiled(device, width):
    if not device.ahead_of_time or device.is_rewritten:
        pytest.skip("it needs a compiled module whose source runs on the device too")
    from_source = Device(f"{device.kind}:{device.arch}", device.scratch)
    x = normal((3, width), "f32")
    compiled, source = (
        each.kernel(KERNELS / "softmax.tile", reproducible=True, T="f32")
        for each in (device, from_source)
    )
    assert_same_bits(compiled(x)[1], source(x[1:2].copy())[0])
    from_source.close()


@pytest.mark.parametrize("rows, is_pipelined", [(1, True), (64, False)])
def test_a_first_launch_is_planned_for_its_own_grid(tmp_path, monkeypatch, rows, is_pipelined):
    """Only a grid that leaves SMs idle gets a pipeline."""
    monkeypatch.setenv("SIMCUDA_KEEP_PTX", str(tmp_path / "loaded.ptx"))
    device = Device("sim:sm_90a", tmp_path)
    kernel = device.kernel(
        """
        kernel k[TS = auto(1024)](x: f32[m, n], y: out f32[m]) grid(m) {
            var t = 0.0;
            for j in range(0, n, TS) { t += sum(load(x[bid(0), j +: TS])); }
            store(y[bid(0)], t);
        }""",
        reproducible=True,
    )
    arrays = normal((rows, 2048), "f32"), blank(rows, "f32")
    buffers = {(i, None): Buffer(array) for i, array in enumerate(arrays)}
    kernel.launch(describe_all(arrays), buffers, set(), tune=False, repeats=0)  # with no inference
    device.close()
    assert ("mbarrier" in (tmp_path / "loaded.ptx").read_text()) == is_pipelined


def test_a_row_of_the_shipped_product_is_the_same_for_every_m(device):
    path, b = KERNELS / "matmul_nt.tile", normal((72, 1000), "bf16", seed=1)
    a = normal((150, 1000), "bf16")
    product = device.kernel(path, reproducible=True, T="bf16")
    together = product(a, b)
    assert_same_bits(product(a[77:78].copy(), b), together[77:78])
    assert_same_bits(product(place(a[130:], "offset"), place(b, "padded")), together[130:])


def test_the_one_choice_of_tiles_suits_large_calls(tmp_path):
    ptx = tmp_path / "product.ptx"
    tilec(KERNELS / "matmul_nt.tile", "-DT=bf16", "--arch", "sm_90a", "--reproducible", "-o", ptx)
    [(rows, columns)] = re.findall(r"BM=(\d+) BN=(\d+)", tilec("info", ptx))
    assert int(rows) * int(columns) >= 128 * 128
