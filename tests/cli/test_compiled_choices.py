"""What a compiled module carries for `auto` values, what a launch picks, and what tuning races."""

import re
import statistics
from pathlib import Path

import numpy as np
import pytest
from test_tuning_files import fnv

PRODUCT = """
kernel k[BM = auto, BN = auto, BK = auto](a: bf16[m, k], b: bf16[n, k], c: out f32[m, n])
    grid(cdiv(m, BM), cdiv(n, BN))
{
    let i, j = bid(0) * BM, bid(1) * BN;
    var acc = zeros([BM, BN]);
    for p in range(0, k, BK) {
        acc = mma(load(a[i +: BM, p +: BK]), transpose(load(b[j +: BN, p +: BK])), acc);
    }
    store(c[i +: BM, j +: BN], acc);
}"""
IDLE_H100 = {"SIMCUDA_SMS": "132", "SIMCUDA_EXECUTE": "0"}
SHAPES = [(1, 4096, 4096), (32, 256, 8192), (700, 2048, 1024), (4096, 4096, 512)]


@pytest.fixture(autouse=True)
def product(simulated):
    Path("k.tile").write_text(PRODUCT)
    simulated("k.tile --arch sm_90a -o k.ptx")


def arrays(m, n, k):
    return f"a=random:{m}x{k}:bf16 b=random:{n}x{k}:bf16"


def plan(tilec, file, words, env=IDLE_H100):
    done = tilec(f"run {file} {words} -v -o out.safetensors", env=env)
    return re.search(r"(?ms)^k \[.*", done.stderr)[0]


def values(plan):
    return re.search(r"\[(.*?)\]", plan)[1]


def microseconds(plan):
    return float(re.search(r"estimate: ([\d.]+)", plan)[1])


def test_a_few_entries_come_close_to_the_best_for_any_shape(simulated):
    assert 4 <= Path("k.ptx").read_text().count("// tilec entry") <= 16
    compiled, source = (
        [plan(simulated, file, arrays(*shape)) for shape in SHAPES] for file in ("k.ptx", "k.tile")
    )
    assert len({values(each) for each in compiled}) >= 3
    ratios = [microseconds(a) / microseconds(b) for a, b in zip(compiled, source)]
    assert statistics.geometric_mean(ratios) < 1.2, ratios


def test_a_module_prices_a_choice_as_its_source_does(simulated):
    compiled = plan(simulated, "k.ptx", arrays(4096, 4096, 512))
    bm, bn, bk = re.findall(r"=(\d+)", values(compiled))
    Path("one.tile").write_text(PRODUCT.replace("BK = auto", f"BK = auto({bk})"))
    source = plan(simulated, f"one.tile -D BM={bm} -D BN={bn}", arrays(4096, 4096, 512))
    assert microseconds(compiled) == microseconds(source)


def test_a_cubin_carries_what_its_ptx_does(simulated, ptxas):
    simulated("k.tile --arch sm_90a -o k.cubin")
    listed = [simulated(f"info {file}").stdout.split("\n", 1) for file in ("k.ptx", "k.cubin")]
    assert listed[0][1] == listed[1][1]


@pytest.mark.parametrize("shape", [(1, 40, 2048), (70, 136, 64), (300, 520, 72), (33, 17, 99)])
@pytest.mark.parametrize("sms", ["2", "132"])
def test_every_pick_is_right(simulated, shape, sms):
    simulated(f"run k.ptx {arrays(*shape)} -o got.npy", env={"SIMCUDA_SMS": sms})
    simulated(f"run k.tile {arrays(*shape)} --device cpu -o wanted.npy")
    np.testing.assert_allclose(np.load("got.npy"), np.load("wanted.npy"), atol=1e-3)


def test_a_card_with_less_shared_memory_gets_a_choice_that_fits(simulated):
    ladders = "BM = auto(16, 256), BN = auto(32, 128), BK = 128"
    Path("k.tile").write_text(PRODUCT.replace("BM = auto, BN = auto, BK = auto", ladders))
    simulated("k.tile -o portable.ptx")
    sizes = re.findall(r"(\d+) bytes of shared", simulated("info portable.ptx").stdout)
    assert max(map(int, sizes)) > 101376
    for shape in SHAPES:
        said = plan(
            simulated, "portable.ptx", arrays(*shape), IDLE_H100 | {"SIMCUDA_ARCH": "sm_120"}
        )
        assert "estimate" in said and "note" not in said


ROWS = """
kernel k[{}](x: f32[m, n], y: out i64[m]) require({}) grid(m) {{
    store(y[bid(0)], TS + ((sum(load(x[bid(0), :TS])) * 0) as i64));
}}"""


@pytest.mark.parametrize(
    "statics, condition, widths",
    [
        ("TS = auto", "n <= TS", {1: 8, 65: 80, 5000: 5120}),
        ("TS = auto", "n == TS", {48: 48, 1280: 1280}),
        ("W = auto(8, 24, 40), TS = 2 * W", "n <= TS", {9: 16, 17: 48, 80: 80}),
    ],
)
def test_a_value_that_decides_the_calls_is_carried_whole(simulated, statics, condition, widths):
    Path("rows.tile").write_text(ROWS.format(statics, condition))
    simulated("rows.tile")
    for n, width in widths.items():
        simulated(f"run rows.ptx x=random:1x{n}:f32 -o y.npy")
        assert np.load("y.npy")[0] == width


def test_a_listed_value_keeps_its_meaning_beside_auto_ones(simulated):
    source = PRODUCT.replace("k[", "k[SIGN in {1, -1}, ").replace(
        "], acc);\n}", "], acc * SIGN);\n}"
    )
    Path("signed.tile").write_text(source)
    simulated("signed.tile --arch sm_90a")
    for shape in SHAPES:
        assert "SIGN=1 " in plan(simulated, "signed.ptx", arrays(*shape))
        assert "SIGN=-1 " in plan(simulated, "signed.ptx -D SIGN=-1", arrays(*shape))


def test_info_on_source_lists_what_a_module_would_carry(simulated):
    simulated("k.tile -o portable.ptx")
    source, compiled = (simulated(f"info {file}").stdout for file in ("k.tile", "portable.ptx"))
    assert "BM, BN, BK" in source
    assert re.findall("BM=.*", source) == re.findall("BM=.*", compiled) != []


def trials(said):
    return re.findall(r"(?m)^\d+/\d+ \[(.*)\] [\d.]+ us", said)


def test_tuning_races_the_best_few_with_the_models_choice_first(simulated):
    words = arrays(128, 512, 256)
    raced = trials(simulated(f"tune k.tile {words} -o k.tuning", env=IDLE_H100).stderr)
    assert len(set(raced)) == len(raced) and len({each.split(" split")[0] for each in raced}) == 8
    assert raced[0].startswith(values(plan(simulated, "k.tile", words)))
    winner = Path("k.tuning").read_text().splitlines()[-1].split(" | ")[3]
    assert winner in raced
    simulated("k.tile --arch sm_90a --tuning k.tuning -o tuned.ptx")
    for file in "k.tile --tuning k.tuning", "tuned.ptx":
        said = plan(simulated, file, words)
        assert "tuned" in said and winner.startswith(values(said))


def test_tuning_goes_on_past_a_first_variant_that_does_not_fit(simulated):
    line = f"tune k.tile {arrays(8, 8, 64)} -D BM=1024,64 -D BN=256 -D BK=64"
    done = simulated(line, env=IDLE_H100)
    assert "BM=1024 BN=256 BK=64] skipped" in done.stderr and "-D BM=64 " in done.stdout


def test_an_auto_value_that_the_module_lacks_is_chosen_afresh(simulated):
    words = arrays(700, 2048, 1024)
    said = plan(simulated, "k.ptx -D BM=40 -D BK=64", words)
    assert values(said) == values(plan(simulated, "k.ptx", words))
    assert said.count("note: k: k.ptx has no entry for this call with BM=40 BK=64, so other") == 1


def test_an_auto_value_that_the_module_has_wins_where_it_has_an_entry(simulated):
    general, *_, other = re.findall("BM=.*", simulated("info k.ptx").stdout)
    file = "k.ptx" + "".join(f" -D {word}" for word in other.split())
    aligned, ragged = (plan(simulated, file, arrays(8, 8, k)) for k in (64, 63))
    assert values(aligned) == other and "note" not in aligned
    assert values(ragged) == general and f"no entry for this call with {other}," in ragged


def test_a_width_is_kept_if_it_is_carried_and_only_auto_values_are_excused(simulated):
    Path("rows.tile").write_text(ROWS.format("UNUSED = 1, TS = auto(8, 64, 256)", "n <= TS"))
    simulated("rows.tile")
    for given, width in (256, 256), (100, 64):
        simulated(f"run rows.ptx -D TS={given} x=random:1x9:f32 -o y.npy")
        assert np.load("y.npy")[0] == width
    simulated.fails("run rows.ptx -D TS=8 x=random:1x9:f32", "n <= TS")
    simulated.fails("run rows.ptx -D UNUSED=2 x=random:1x9:f32", "no such variant")


def shares(plan):
    """Of the entry that runs, which is one cluster for each block of the grid."""
    found = re.search(r"launch: .*clusters of (\d+)", plan)
    return int(found[1]) if found else 1


def test_a_module_splits_a_long_loop_of_a_small_grid(simulated):
    assert shares(plan(simulated, "k.ptx", arrays(32, 64, 65536))) > 2
    assert shares(plan(simulated, "k.ptx", arrays(32, 64, 64))) == 1


def test_a_split_is_raced_saved_and_followed(simulated):
    flags, words = "-D BM=64 -D BN=64 -D BK=64", arrays(64, 64, 4096)
    raced = trials(simulated(f"tune k.tile {flags} {words} -o k.tuning", env=IDLE_H100).stderr)
    assert len(raced) == 4 and "BM=64 BN=64 BK=64" in raced
    head, _, last = Path("k.tuning").read_text().rstrip().rpartition("\n")
    fields = last.split(" | ")[:-1]
    assert fields[3] in raced
    text = " | ".join([*fields[:3], "BM=64 BN=64 BK=64 split:5", *fields[4:]])
    Path("k.tuning").write_text(f"{head}\n{text} | {fnv(text.encode())}\n")
    simulated("k.tile --arch sm_90a --tuning k.tuning -o tuned.ptx")
    simulated(f"run k.tile {words} --device cpu -o wanted.npy")
    for file in "k.tile --tuning k.tuning", "tuned.ptx":
        said = simulated(f"run {file} {words} -v -o got.npy", env={"SIMCUDA_SMS": "132"}).stderr
        assert "tuned" in said and shares(said) == 5
        np.testing.assert_allclose(np.load("got.npy"), np.load("wanted.npy"), atol=1e-3)
