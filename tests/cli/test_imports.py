"""Where imports are found, and the shipped kernels by name."""

from pathlib import Path

import pytest

STORE = "kernel k(y: out f32[1]) grid(1) {{ store(y, {}); }}"


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def test_the_importer_s_folder_comes_first_and_then_each_of_the_others(tilec):
    write({
        "src/k.tile": 'import "a.tile"; import "b.tile";' + STORE.format("A + B + C"),
        "src/a.tile": "const A = 100;",
        "one/a.tile": "const A = 200;",
        "one/b.tile": 'import "c.tile"; const B = 10;',
        "two/b.tile": 'import "c.tile"; const B = 20;',
        "two/c.tile": "const C = 3;",
    })  # fmt: skip
    assert "[113]" in tilec("run src/k.tile -I missing -I one/ -Itwo").stdout
    assert "[123]" in tilec("run src/k.tile -I two -I one").stdout
    tilec.fails("run src/k.tile -I one", "one/b.tile:1:", "one/c.tile", "nor is it in one")
    assert "no name" in tilec("info src/k.tile -I", "", status=2).stderr


def test_shipped_files_can_be_imported_from_anywhere(tilec):
    imports = 'import "tilec/activations.tile"; import "tilec/linear.tile";'
    write({"k.tile": imports + STORE.format("relu(-2.0) + SILU")})
    assert "[3]" in tilec("run k.tile").stdout
    write({"k.tile": 'import "tilec/filox.tile";'})
    tilec.fails("info k.tile", "k.tile:1:8", "tilec/philox.tile")


@pytest.mark.parametrize("order", [1, -1])
def test_a_copy_of_a_shipped_file_is_that_file(tilec, order):
    paths = ["tilec/activations.tile", tilec.root / "kernels/lib/activations.tile"][::order]
    write({"k.tile": "".join(f'import "{path}";' for path in paths) + STORE.format("relu(2.0)")})
    assert "[2]" in tilec("run k.tile").stdout


def test_a_user_s_files_hide_the_shipped_ones_but_not_from_each_other(tilec):
    write({
        "tilec/activations.tile": "fn relu(x) { return 7; }",
        "tilec/lib/activations.tile": "not tile source",
        "lib/activations.tile": "not tile source",
        "softmax": 'import "tilec/activations.tile";' + STORE.format("relu(2.0)"),
    })  # fmt: skip
    assert "[7]" in tilec("run softmax").stdout
    assert "y: f32[1, 2]" in tilec("run gelu x=random:1x2:f32").stdout


def test_a_shipped_kernel_by_name(tilec):
    arrays = "x=random:2x8:f32 residual=random:2x8:f32 weight=random:8:f32"
    Path("add_rms_norm").mkdir()
    write({"norms.tile": (tilec.root / "kernels/rms_norm.tile").read_text()})
    by_file = tilec(f"run norms.tile --kernel add_rms_norm {arrays} -I", tilec.root / "kernels")
    assert tilec(f"run add_rms_norm {arrays}").stdout == by_file.stdout
    tilec("add_rms_norm -D T=f32 -D TS=8")
    assert "kernel rms_norm" not in tilec("info add_rms_norm.ptx").stdout
    assert " add_rms_norm " in tilec("info").stdout
    tilec.fails("run sofmax", "no shipped kernel is named `sofmax`", "softmax")
