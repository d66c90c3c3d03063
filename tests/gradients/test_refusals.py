"""What has no derived gradient is refused at its line, and so are calls that make no sense."""

import numpy as np
import pytest
from harness import TileError, blank, normal, place, tilec
from harness.devices import Device

HEAD = """fn four(a, b, c, d, e, f, g, h) { return a + e, b + f, c + g, d + h; }
fn slowly(a, b) { var c = a; for i in range(3) { c += b / 3; } return c; }
kernel k(x: f32[n], y: out f32[n], z: inout f32[n], ids: i32[n], s: f32 = 1) grid(n) {
    let t = load(x[:8]);
"""
REFUSED = {
    "store(y[:8], t);\nstore(z[:8], load(y[:8]));": "`y` is read where it may have been written",
    "\nfor i in range(n) { store(z[i + 1], load(z[i]) * t[0]); }": "`z` is read where",
    "\nstore(y[:8], t * atomic_add(z[:8], 1));": "the result of an atomic is used",
    "\natomic_max(z[:8], t);": "depends on other blocks",
    "\nstore(y[:8], bitcast(bitcast(t, i32) & -256, f32));": "`bitcast` has no derivative",
    "\nfor i in range(n) { store(y[:8], t * i); }": "each iteration of a loop stores",
    "\nstore(y[bid(0) * 4 +: 8], t);": "the tiles that are stored here overlap",
    "store(y[:8], t);\nstore(y[load(ids[:8])], 0);": "may store where line 5 does",
    "for i in range(n) { store(y[i], t[0]);\nstore(y[i + 1], t[1]); }": "store where line 5 does",
    "\nstore(y[:8], scan([t, t, t, t], four)[0]);": "more than 3 of the tiles",
}


@pytest.fixture
def cpu(tmp_path):
    device = Device("cpu", tmp_path)
    yield device
    device.close()


def call(kernel):
    x = normal(8, "f32")
    return kernel(x=x, d_y=x, z=x, d_z=x, ids=np.arange(8, dtype=np.int32))


@pytest.mark.parametrize("body", REFUSED, ids=REFUSED.values())
def test_a_refusal_has_its_line_and_a_remedy(cpu, body):
    with pytest.raises(TileError, match=rf"tile:6:\d+: error: no gradient .*{REFUSED[body]}") as e:
        call(cpu.kernel(f"{HEAD}{body} }}", grad=["x"]))
    assert e.value.code == "COMPILE" and "differentiable(backward=" in str(e.value)


def test_a_loop_in_a_combiner_is_refused(cpu):
    with pytest.raises(TileError, match=r"tile:2:.* has a loop"):
        call(cpu.kernel(f"{HEAD} store(y[:8], scan(t, slowly)); }}", grad=["x"]))


def test_only_what_the_gradient_passes_through_is_refused(cpu):
    source = f"{HEAD} store(y[:8], s * bitcast(bitcast(t, i32) & -256, f32)); }}"
    assert call(cpu.kernel(source, grad=["s"])) == pytest.approx(
        np.sum(normal(8, "f32") ** 2), 1e-3
    )


@pytest.mark.parametrize(
    "wanted, message",
    [
        (["y"], "`y` is not among those; it has x, s"),
        (["z"], "`z` is not among"),
        (["ids"], "`ids` is not among"),
        (["x", "x"], "named twice"),
    ],
    ids=str,
)
def test_names(cpu, wanted, message):
    with pytest.raises(TileError, match=message):
        cpu.kernel(HEAD + "}", grad=wanted)


@pytest.mark.parametrize(
    "params, message",
    [
        ("y: out i32[n]", "writes no array of floats"),
        ("d_x: f32[n], y: out f32[n]", "two parameters named `d_x`"),
        ("y: out f32[n], z: out f32[m]", "`m` is an extent only of outputs with no gradient given"),
        ("y: out f32[n], more: f32[count][n] = none", "`more` is a list"),
    ],
)
def test_signatures(cpu, params, message):
    with pytest.raises(TileError, match=message):
        x = normal(8, "f32")
        cpu.kernel(f"kernel k(x: f32[n], {params}) grid(1) {{}}", grad=["x"])(x, x)


def test_a_gradient_must_be_given(cpu):
    with pytest.raises(TileError, match="at least one float output must be given"):
        x = normal(8, "f32")
        cpu.kernel(HEAD + "}", grad=["x"])(x=x, z=x, ids=np.arange(8, dtype=np.int32))


SKIPPING = "kernel k(x: f32[n], y: out f32[4]) grid(1) { store(y, load(x[:4])); }"


def test_only_an_array_that_is_zeroed_must_be_dense(device):
    gradient, dy = device.kernel(SKIPPING, grad=["x"]), np.float32([1, 2, 3, 4])
    assert gradient(dy, dy, place(blank(4, "f32"), "strided")).tolist() == [1, 2, 3, 4]
    x = normal(6, "f32")
    assert gradient(x, dy, place(blank(6, "f32"), "reversed")).tolist() == [1, 2, 3, 4, 0, 0]
    with pytest.raises(TileError, match="`d_x` is zeroed before this launch"):
        gradient(x, dy, place(blank(6, "f32"), "strided"))
    with pytest.raises(TileError, match="`d_x` overlaps another array"):
        gradient(x, dy, x)


OUTER = """kernel k(a: f32[m], b: f32[n], y: out f32[2, 2]) grid(2, 2) {
    store(y[bid(0), bid(1)], load(a[bid(0)]) * load(b[bid(1)]));
}"""


@pytest.mark.parametrize("name", ["sim:sm_90:ptx", "sim:sm_90a:linked"])
def test_zeroing_and_a_second_launch_in_a_compiled_module_and_in_a_sequence(name, tmp_path):
    device = Device(name, tmp_path)
    a, b, dy = np.float32([1, 2, 3]), np.float32([4, 5, 6, 7]), np.float32([[1, 0], [1, 10]])
    da, db = device.kernel(OUTER, grad=["a", "b"])(a, b, dy)
    device.close()
    assert (da.tolist(), db.tolist()) == ([4, 54, 0], [3, 20, 0, 0])


def test_the_command(tmp_path):
    (tmp_path / "k.tile").write_text(SKIPPING)
    arguments = "x=random:6:f32", "d_y=random:4:f32", "--device", "cpu"
    assert "d_x: f32[6]" in tilec("run", tmp_path / "k.tile", "--grad", "x", *arguments)
    tilec(tmp_path / "k.tile", "--grad", "x", "-o", tmp_path / "k.h")
    assert "k_launch_k_grad_x(" in (tmp_path / "k.h").read_text()
    tilec(tmp_path / "k.tile", "-o", tmp_path / "k.ptx")
    with pytest.raises(TileError, match="has no gradient `k_grad_x`\ncompile it with that --grad"):
        tilec("run", tmp_path / "k.ptx", "--grad", "x", *arguments)
