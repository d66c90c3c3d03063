"""Tuning files, written by the command and by this test's own reading of docs/tuning.md."""

import os
import re
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

KEPT = Path(__file__).parents[1] / "runtime/kept"
CARD = "Simulated sm_90, 4 SMs, sm_90a"
TUNE = "tune mark.tile -o t.tuning x=random:"
IDLE = {"SIMCUDA_EXECUTE": "0"}


def fnv(data):
    value = 2166136261
    for byte in data:
        value = (value ^ byte) * 16777619 % 2**32
    return f"{value:08x}"


@pytest.fixture
def record(simulated):
    """Makes a line for mark.tile, whose kernel returns the N that it ran with."""
    shutil.copy(KEPT / "version1_tuned.tile", "mark.tile")
    release = simulated("--version").stdout.strip()

    def make(choice="N=3", call="x=5:f32 y=1:i32 twice=0", card=CARD, ns=100, tilec=release):
        source = fnv(b"".join(Path("mark.tile").read_bytes().split()))
        text = f"mark | {card} | {call} | {choice} | {ns} ns | {tilec} | source {source}"
        return f"{text} | {fnv(text.encode())}\n"

    return make


def save(*lines):
    Path("t.tuning").write_text("tilec tuning 1\n" + "".join(lines))


def records():
    lines = Path("t.tuning").read_text().splitlines()
    return [line.split(" | ") for line in lines if line.startswith("mark")]


def ran(tilec, words="x=random:5:f32", file="mark.tile --tuning t.tuning", **options):
    """What the kernel returned, and what the command said."""
    done = tilec(f"run {file} {words} -o y.npy", **options)
    return int(np.load("y.npy")[0]), re.sub("tilec: running on .*\n", "", done.stderr)


def test_a_record_is_for_its_own_call(simulated, record):
    save(record(), record("N=2", "x=5:f32 y=1:i32 twice=1"))
    assert ran(simulated) == (3, "")
    assert ran(simulated, "x=random:5:f32 twice=1") == (4, "")
    assert ran(simulated, "x=random:6:f32") == (1, "")
    assert "tuned: this choice was the fastest, at 100 ns" in ran(simulated, "x=random:5:f32 -v")[1]


def test_the_fastest_record_that_the_call_could_get_wins(simulated, record):
    save(record("N=2", ns=90), record("N=7", ns=10), record("N=3", ns=50), record("N=1", ns=70))
    assert ran(simulated) == (3, "")
    assert ran(simulated, "x=random:5:f32 -D N=2") == (2, "")
    assert ran(simulated, "x=random:5:f32 -D N=1,7") == (7, "")


def test_the_kept_file_is_still_read(simulated, record):
    shutil.copy(KEPT / "version1.tuning", "t.tuning")
    assert records()[0][3] == "N=3"
    assert " | ".join(records()[0]) in (simulated.root / "docs/tuning.md").read_text()
    result, said = ran(simulated)
    if records()[0][5] == simulated("--version").stdout.strip():
        assert (result, said) == (3, "")
    else:
        assert result == 1 and "stale" in said and "damaged" not in said


SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "no last newline": lambda text: text.rstrip(),
    "spaces": lambda text: text.replace("\n", " \t\n\n  ").replace(" | ", "\t|  "),
    "comments": lambda text: "# für H100\n" + text + "  # the end",
    "sorted": lambda text: "".join(sorted(text.splitlines(True))),
    "joined": lambda text: 2 * ("\ufeff" + text),
}


@pytest.mark.parametrize("how", SAVED)
def test_it_stays_right_however_it_is_saved(simulated, record, how):
    Path("t.tuning").write_bytes(SAVED[how]("tilec tuning 1\n" + record()).encode())
    assert ran(simulated) == (3, "")
    simulated(TUNE + "6:f32", env=IDLE)
    assert ran(simulated) == (3, "")


def test_a_source_saved_on_windows_is_the_same_source(simulated, record):
    save(record())
    source = Path("mark.tile")
    source.write_bytes(b"\xef\xbb\xbf" + source.read_bytes().replace(b"\n", b"\r\n"))
    assert ran(simulated) == (3, "")


def test_every_cut_and_every_changed_byte_is_reported(simulated, record):
    good = ("tilec tuning 1\n" + record()).encode()
    for at in range(len(good) - 1):
        for bad in good[:at], good[:at] + bytes([good[at] ^ 0x41]) + good[at + 1 :]:
            Path("t.tuning").write_bytes(bad)
            result, said = ran(simulated)
            assert result == 1 and "t.tuning" in said, bad


@pytest.mark.parametrize(
    "spoil, phrase",
    [
        (lambda text: (text + "mark | torn\n").encode(), "t.tuning:3: this line is damaged"),
        (lambda text: text.replace("tuning 1", "tuning 2").encode(), "from a newer tilec"),
        (lambda text: text.encode("utf-16"), "as UTF-8 text"),
        (lambda text: text.encode() + b"#" * 2**22, "over the limit of 4 MB"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_not_used(simulated, record, spoil, phrase):
    Path("t.tuning").write_bytes(spoil("tilec tuning 1\n" + record()))
    result, said = ran(simulated)
    assert result == 1 and phrase in said


def test_what_is_stale_is_reported_and_not_used(simulated, record):
    def expect(phrase, **options):
        result, said = ran(simulated, **options)
        assert result == 1 and phrase in said

    expect("cannot read t.tuning")
    save(record(tilec="tilec 0.0.1"))
    expect("t.tuning:2: this tuning of `mark` is stale, and is not used: it is from tilec 0.0.1")
    save(record())
    expect(f"that is for {CARD}, and this is Simulated sm_90, 8 SMs", env={"SIMCUDA_SMS": "8"})
    expect("is reproducible", words="x=random:5:f32 --reproducible")
    simulated.fails(TUNE + "5:f32 --reproducible", "cannot be tuned")
    Path("mark.tile").write_text(Path("mark.tile").read_text().replace("2, 1)", "4, 1)"))
    expect("another source than mark.tile")


def test_imports_and_constants_are_part_of_the_source(simulated, record):
    Path("lib.tile").write_text("const C = 1;")
    Path("mark.tile").write_text('import "lib.tile";' + Path("mark.tile").read_text())
    simulated(TUNE + "5:f32 -D C=2", env=IDLE)
    assert ran(simulated, "x=random:5:f32 -D C=2")[1] == ""
    assert "another source" in ran(simulated, "x=random:5:f32 -D C=3")[1]
    Path("lib.tile").write_text("const C = 4;")
    assert "another source" in ran(simulated, "x=random:5:f32 -D C=2")[1]


def test_saving_merges(simulated, record):
    others = [record(card="another"), record(call="x=9:f32 y=1:i32 twice=0"), "# mine\n"]
    save(record(ns=1), record(tilec="tilec 0.0.1"), "torn\n", *others)
    Path("t.tuning").rename("real")
    Path("real").chmod(0o640)
    Path("t.tuning").symlink_to("real")
    flags = simulated(TUNE + "5:f32", env=IDLE).stdout
    assert Path("real").read_text().splitlines(True)[1:-1] == others
    assert Path("real").stat().st_mode & 0o777 == 0o640
    assert records()[-1][1:4] == [CARD, "x=5:f32 y=1:i32 twice=0", flags.split()[1]]
    assert ran(simulated) == (int(flags.split("=")[1]), "")


def test_values_that_did_not_race_have_records_of_their_own(simulated, record):
    for n in 7, 8, 7:
        simulated(TUNE + f"5:f32 -D N={n}", env=IDLE)
    assert [fields[3] for fields in records()] == ["N=8", "N=7"]


def test_processes_that_save_at_once_lose_nothing(simulated, record):
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda n: simulated(TUNE + f"{n}:f32 -D N=1", env=IDLE), range(1, 25)))
    assert len({fields[2] for fields in records()}) == 24


def test_a_save_that_fails_leaves_all_as_it_was(simulated, record):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))

    save(record())
    before = Path("t.tuning").read_text(), set(os.listdir())
    simulated.fails(TUNE + "6:f32", "cannot write t.tuning", env=IDLE, preexec_fn=limit)
    assert (Path("t.tuning").read_text(), set(os.listdir())) == before
    for path, phrase in ("mark.tile", "left as it is"), (".", "plain file"), ("no/t", "No such"):
        simulated.fails(f"tune mark.tile x=random:5:f32 -o {path}", phrase, env=IDLE)
    assert Path("mark.tile").read_text() == (KEPT / "version1_tuned.tile").read_text()


@pytest.mark.parametrize("output", ["m.ptx", "m.h"])
def test_a_compiled_module_carries_its_records(simulated, record, output):
    save(record())
    said = simulated(f"mark.tile --tuning t.tuning -o {output}").stderr
    assert f"is not used: that is for {CARD}, and this is for sm_90\n" in said
    assert simulated(f"mark.tile --arch sm_90a --tuning t.tuning -o {output}").stderr == ""
    if output == "m.h":
        numbers = re.search(r"_ptx\[\] = {(.*?)0,\n}", Path("m.h").read_text(), re.S)[1]
        Path("m.ptx").write_bytes(bytes(map(int, re.findall(r"\d+", numbers))))
    assert ran(simulated, file="m.ptx") == (3, "")
    assert ran(simulated, "x=random:6:f32", file="m.ptx") == (1, "")


def test_a_compiled_module_can_be_tuned(simulated, record):
    simulated("mark.tile -o m.ptx")
    flags = simulated("tune m.ptx x=random:5:f32 -o t.tuning", env=IDLE).stdout
    result, said = ran(simulated, "x=random:5:f32 -v", file="m.ptx --tuning t.tuning")
    assert result == int(flags.split("=")[1]) and "tuned" in said


def test_a_cubin_carries_its_records(simulated, record, ptxas):
    """A cubin does not say whether it is for sm_90a, so its records must name no target."""
    save(record())
    simulated("mark.tile --arch sm_90a --tuning t.tuning -o m.cubin")
    cubin = Path("m.cubin").read_bytes()
    assert b"Simulated sm_90, 4 SMs" in cubin and CARD.encode() not in cubin
