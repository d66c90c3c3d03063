"""Compiling: the forms of output, what happens to them on failure, and ptxas."""

import os
import re
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest


def test_default_output_is_beside_the_source(tilec):
    Path("a.b").mkdir()
    shutil.copy("scale.tile", "a.b/données v1.2.tile")
    done = tilec("--lineinfo", "a.b/données v1.2.tile")
    assert done.stdout == done.stderr == ""
    ptx = Path("a.b/données v1.2.ptx").read_text(encoding="ascii")
    assert ".target sm_90\n" in ptx and ".loc" in ptx


def test_kernel_and_defines_select(tilec):
    tilec("several.tile --kernel count -D N=64,256 -o some.ptx")
    described = tilec("info some.ptx").stdout
    assert "256" in described and "N=32" not in described and "fill" not in described
    tilec.fails("several.tile --kernel absent", "absent", "count")
    tilec.fails("copy.tile", "-D")
    tilec.fails("some.ptx", "compiled already")


def test_emit_ir(tilec):
    ir = tilec("scale.tile --emit ir").stdout
    assert "load" in ir and ".target" not in ir and not Path("scale.ptx").exists()
    tilec("scale.tile --emit ir -o scale.ir")
    assert Path("scale.ir").read_text() == ir


@pytest.mark.parametrize(
    "change",
    [
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"# A comment.\r" + text.replace(b"\n", b"\r"),
        lambda text: text.replace(b"    ", b"\t"),
        lambda text: text.rstrip(),
        lambda text: text + "# größer */ ≥\n".encode(),
    ],
    ids=["bom", "crlf", "cr", "tabs", "no last newline", "accents"],
)
def test_source_as_editors_save_it(tilec, change):
    clean = tilec("scale.tile -o -").stdout
    Path("scale.tile").write_bytes(change(Path("scale.tile").read_bytes()))
    assert tilec("scale.tile -o -").stdout == clean


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf16_source_is_refused(tilec, encoding):
    Path("wide.tile").write_text(Path("scale.tile").read_text(), encoding=encoding)
    tilec.fails("wide.tile", "wide.tile", "UTF-16")


def test_a_pasted_no_break_space_is_named(tilec):
    Path("pasted.tile").write_text(Path("scale.tile").read_text().replace(" ", "\xa0", 1))
    tilec.fails("pasted.tile", "pasted.tile:1:7", "no-break space")


@pytest.mark.parametrize("out", ["old.ptx", "old.cubin", "old.h"])
def test_an_error_leaves_the_old_output(tilec, out):
    Path("bad.tile").write_text("kernel k(x: f32) grid(1) {\n    let y = z;\n}\n")
    Path(out).write_text("old")
    assert tilec.fails(f"bad.tile -o {out}", "let y = z;", "^").startswith("bad.tile:2:13: error: ")
    assert Path(out).read_text() == "old"


@pytest.mark.parametrize(
    "line", ["scale.tile -o old.ptx", "run scale.tile x=random:9x64:f32 -o old.npy"]
)
def test_a_write_that_fails_halfway_leaves_no_trace(tilec, line):
    out = Path(line.split()[-1])
    out.write_text("old")
    before = sorted(os.listdir())
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    tilec.fails(line, str(out), "File too large", preexec_fn=limit)
    assert out.read_text() == "old" and sorted(os.listdir()) == before


def test_links_and_modes_are_kept(tilec):
    Path("link.ptx").symlink_to("real.ptx")
    tilec("scale.tile -o link.ptx")
    Path("real.ptx").chmod(0o640)
    tilec("scale.tile -o link.ptx")
    assert Path("link.ptx").is_symlink() and Path("real.ptx").stat().st_mode & 0o777 == 0o640


def test_paths_that_cannot_be_used(tilec):
    Path("folder.ptx").mkdir()
    Path("self.ptx").symlink_to("scale.tile")
    tilec.fails("absent.tile", "absent.tile", "No such file")
    tilec.fails("scale.tile -o folder.ptx", "folder.ptx", "directory")
    tilec.fails("scale.tile -o absent/a.ptx", "absent/a.ptx", "No such file")
    tilec.fails("scale.tile -o self.ptx", "replace the source", status=2)


def test_cubin(tilec, ptxas):
    tilec("scale.tile --arch sm_120 -o scale.cubin")
    assert Path("scale.cubin").read_bytes().startswith(b"\x7fELF")
    assert "sm_120" in tilec("info scale.cubin").stdout
    assert not list(Path().glob("tilec-*"))


def test_verbose_reports_each_entry(tilec, ptxas):
    done = tilec("scale.tile -v -o -")
    entries = done.stdout.count(".entry ")
    assert len(re.findall(r"[1-9]\d* registers, 0 bytes spill", done.stderr)) == entries > 0
    assert "block: " in tilec("scale.tile -v", env={"PATH": ""}).stderr


BLAME_FILL = (
    'echo "ptxas $5, line $(grep -n "entry.*fill" "$5" | head -1 | cut -d: -f1); error : no"'
)


@pytest.mark.parametrize(
    "script, phrases",
    [
        (None, ["not found", "several.tile:1:", "`count`"]),
        ("kill -SEGV $$", ["signal 11", "SIGSEGV", "several.tile:1:", "several.tile:10:"]),
        ('echo cut > "$4"; kill -KILL $$', ["signal 9", "SIGKILL", "`count`"]),
        (f"{BLAME_FILL}; exit 255", ["error : no", "several.tile:10: note: in kernel `fill`"]),
        ("exit 0", ["no cubin"]),
    ],
    ids=["missing", "crashes", "killed", "rejects", "writes nothing"],
)
def test_ptxas_fails(tilec, script, phrases):
    if script:
        Path("ptxas").write_text(f"#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n")
        Path("ptxas").chmod(0o755)
    Path("old.cubin").write_text("old")
    message = tilec.fails("several.tile -o old.cubin", *phrases, env={"PATH": os.getcwd()})
    kept = Path(re.search(r"kept in (.*)", message)[1])
    assert kept.read_text() == tilec("several.tile -o -").stdout
    assert Path("old.cubin").read_text() == "old"


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_interrupting_ptxas_leaves_nothing_behind(tilec, name):
    script = f'echo part > "$4"; echo $$ > pid; kill -{name[3:]} $PPID; exec sleep 60'
    Path("ptxas").write_text(f"#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n")
    Path("ptxas").chmod(0o755)
    number = getattr(signal, name)
    tilec(
        "scale.tile -o scale.cubin",
        status=-number,
        env={"PATH": os.getcwd()},
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    assert not list(Path().glob("*tilec-*")) and not Path("scale.cubin").exists()
    assert not Path("/proc", Path("pid").read_text().strip()).exists()


PRODUCT = """kernel k(a: bf16[64, 64], c: out f32[64, 64]) grid(1) {
    store(c, mma(load(a), load(a)));
}"""


def test_products_for_the_default_arch_get_a_note(tilec):
    Path("k.tile").write_text(PRODUCT)
    done = tilec("k.tile -o -")
    assert "--arch sm_90a" in done.stderr and "note" not in done.stdout
    for line in ["k.tile --arch sm_90", "k.tile --arch sm_90a", "k.tile --emit ir", "scale.tile"]:
        assert tilec(line).stderr == ""
    Path("k.tile").write_text(PRODUCT.replace("bf16", "f32"))
    assert tilec("k.tile").stderr == ""


WIDE_SCAN = """kernel k(x: f32[m, n], y: out f32[m, n]) grid(m) {
    store(y[bid(0), :524288], cumsum(load(x[bid(0), :524288])));
}"""

LATENT_ATTENTION = """kernel k(q: bf16[16, 512], c: bf16[n, 512], z: out f32[16, 512]) grid(1) {
    var acc = zeros([16, 512]);
    for j in range(0, n, 64) {
        let t = load(c[j +: 64]);
        acc = mma(mma(load(q), transpose(t)) as bf16, t, acc);
    }
    store(z, acc);
}"""


def test_a_tile_that_fits_only_if_arrays_are_apart(simulated):
    Path("k.tile").write_text(WIDE_SCAN)
    warning = simulated("k.tile --arch sm_90a").stderr
    assert "k.tile:1: warning: `k` will refuse some calls" in warning
    assert "x: noalias; y: noalias" in warning and "bytes of shared memory" in warning
    assert "error" not in warning
    simulated("run k.tile x=random:1x524288:f32 --device cpu -o y.npy")
    simulated("run k.ptx x=random:1x524288:f32 --expect y.npy --atol 0.01")


def test_an_entry_that_does_not_fit_is_left_out(simulated):
    Path("k.tile").write_text(LATENT_ATTENTION)
    simulated.env["SIMCUDA_ARCH"] = "sm_120"
    simulated("k.tile --arch sm_120")
    arguments = "q=random:16x512:bf16 c=random:64x512:bf16"
    simulated(f"run k.tile {arguments} -o z.npy")
    simulated(f"run k.ptx {arguments} --expect z.npy")


def test_a_variant_with_no_entry_is_an_error(tilec):
    Path("k.tile").write_text(WIDE_SCAN.replace("cumsum", "sort"))
    tilec.fails("k.tile", "does not fit")
    assert not Path("k.ptx").exists()


def test_too_many_instructions_are_refused(tilec):
    Path("k.tile").write_text("""kernel k(x: f32, y: out f32[]) grid(1) {
        var v = x;
        for i in static_range(40000) { v = pow(v, x); }
        store(y, v);
    }""")
    limit = re.search(r"more than (\d+) instructions", tilec.fails("k.tile"))[1]
    assert f"| {int(limit):,};" in (tilec.root / "docs/language.md").read_text()


AWKWARD = """
kernel int(class: f32[n], NULL: out f32[n], module: u8, error: bf16, args: bool, errno: i64 = 1,
           double: f64 = 0.1, short: i4 = 1)
    require(n < 9, "*/ \\" ??/ é")
    grid(1)
{
    store(NULL[:8], load(class[:8]) + module + error + args + errno);
}
kernel open_module[T in {f32, i32}](stream: T, linux: out T[], tile_int: f32[2] = none) grid(1) {}
"""


@pytest.mark.parametrize("type, version", [("f32", 1), ("f64", 2), ("e8m0", 2)])
def test_a_new_type_raises_the_format(tilec, type, version):
    """So that an older tilec calls the module too new, and not damaged."""
    Path("k.tile").write_text(f"kernel k(x: {type}, y: out f32[]) grid(1) {{ store(y, x); }}")
    tilec("k.tile -o k.ptx")
    numbers = re.search(r"\.b8 \w+\[\d+\] = \{([^}]*)", Path("k.ptx").read_text())[1].split(",")
    assert int(numbers[8]) == version


@pytest.mark.parametrize("compiler", ["cc -x c -std=c99", "cc -x c", "c++ -x c++ -std=c++11"])
def test_header_compiles_whatever_the_names(tilec, compiler):
    Path("é*.tile").write_text(AWKWARD)
    tilec("é*.tile --lineinfo -o 2-é.h")
    tilec("scale.tile -o tile.h")
    assert Path("2-é.h").read_bytes().isascii()
    Path("user.c").write_text("""
        #include <errno.h>
        #include "2-é.h"
        #include "2-é.h"
        #include "tile.h"
        TileStatus (*typed)(TileModule *, TileArg, TileArg, uint8_t, float, bool, int64_t, double,
                            int8_t, void *, TileError *) = module_2____launch_int;
    """)
    flags = "-Wall -Wextra -Wshadow -Wconversion -pedantic -Werror -fsyntax-only user.c -I"
    subprocess.run([*compiler.split(), *flags.split(), tilec.root / "runtime"], check=True)
