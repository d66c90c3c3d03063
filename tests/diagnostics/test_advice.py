"""A `var` that is too small for a value is told a better start, and that start compiles."""

import pytest
from harness import run_tool
from harness.devices import BUILD

PROGRAM = """const N = 16;
fn pair() {{ return 0, 0; }}
kernel k(xs: f32[16], hs: bf16[16, 16], bs: i8[32, 32], n: i64) grid(1) {{
    let x, h, b = load(xs), load(hs), load(bs);
    var s = {};
    {};
}}
"""


def errors(folder, program):
    (folder / "case.tile").write_text(program)
    return run_tool(BUILD / "tilec", "case.tile", "-o", "case.ptx", cwd=folder).stderr


@pytest.mark.parametrize(
    "start, statement, better, cast",
    [
        ("0", "s += sum(x)", "0.0", None),
        ("-1", "s = maximum(s, max(x))", "-1.0", None),
        ("1", "s /= 2", "1.0", None),
        ("0", "s = load(hs[0, 0])", "0.0", None),
        ("0x10", "s *= 0.5", "0x10 as f32", None),
        ("n", "s *= 0.5", "n as f32", None),
        ("n + 1", "s *= 0.5", "(n + 1) as f32", None),
        ("0 as i32", "s += sum(x)", "0.0", None),
        ("false", "s += n", "false as i64", None),
        ("0 as u8", "s = 300", "0", None),
        ("zeros([N], i32)", "s += x", "zeros([N], f32)", None),
        ("full([N], 1)", "s *= x", "full([N], 1, f32)", None),
        ("0", "s += x", "zeros([16], f32)", None),
        ("0.0", "s += x", "zeros([16], f32)", None),
        ("neg_inf", "s = maximum(s, x)", "full([16], neg_inf, f32)", None),
        ("x", "s += h", "broadcast(x, [16, 16])", None),
        ("0 as i32", "s += n", "0", "i32"),
        ("0 as f16", "s = 0.1", "0.0", "f16"),
        ("0.5 as f16", "s = 0 as bf16", "0.5", "f16"),
        ("zeros([N], bf16)", "s += x", "zeros([N], f32)", "bf16"),
        ("0", "s = mma(h, h, s)", "zeros([16, 16], f32)", None),
        ("zeros([N, N], i32)", "s = mma(h, h, s)", "zeros([N, N], f32)", None),
        ("zeros([32, 32])", "s = mma(b, b, s)", "zeros([32, 32], i32)", None),
    ],
)
def test_a_better_start(start, statement, better, cast, tmp_path):
    first, *rest = errors(tmp_path, PROGRAM.format(start, statement)).splitlines()
    narrow = f", or narrow the value with `as {cast}`" if cast else ""
    assert first.endswith(f"; start it as `{better}`{narrow}")
    assert "case.tile:5:13: note: it starts here" in rest
    assert "error" not in errors(tmp_path, PROGRAM.format(better, statement))


def test_a_start_from_a_list_has_no_text_to_mend(tmp_path):
    message = errors(tmp_path, PROGRAM.format(0, "var a, c = pair(); a += sum(x)"))
    assert "; give its start the type f32" in message and "as i64" not in message
