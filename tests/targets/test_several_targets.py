"""One module with code for several targets, of which each GPU gets the best."""

import os
import re
import shutil

import pytest
from harness import KERNELS, run_tool
from harness.devices import BUILD

PRODUCT = [KERNELS / "matmul_nt.tile", "-DT=bf16", "-DBM=64", "-DBK=32"]
OPERANDS = ["a=random:64x96:bf16", "b=random:40x96:bf16"]
DOUBLE = "kernel double[N in {32, 64}](x: f32[N], y: out f32[N]) grid(1) { store(y, 2 * load(x)); }"


def command(*args, card="sm_90", status=0, **machine):
    """Its output and its messages, on a simulated card."""
    environment = {k: v for k, v in os.environ.items() if k not in ("LD_PRELOAD", "ASAN_OPTIONS")}
    environment |= {f"SIMCUDA_{name.upper()}": str(value) for name, value in machine.items()}
    environment |= {"TILE_CUDA_DRIVER": str(BUILD / "libsimcuda.so"), "SIMCUDA_ARCH": card}
    result = run_tool(BUILD / "tilec", *args, env=environment)
    assert result.returncode == status, result.stderr
    return result.stdout + result.stderr


def target_taken(*args, **machine):
    return re.search(r"for (sm_\w+) on GPU", command("run", *args, "-v", **machine))[1]


@pytest.fixture(scope="module")
def product(tmp_path_factory):
    folder = tmp_path_factory.mktemp("several")
    command(*PRODUCT, "--arch", "sm_120,sm_90a,sm_80,sm_100f,sm_89", "-o", folder / "k.ptx")
    command("run", PRODUCT[0], *OPERANDS, "--device", "cpu", "-o", folder / "c.safetensors")
    return [folder / "k.ptx", *OPERANDS, "--expect", folder / "c.safetensors"]


@pytest.fixture
def double(tmp_path):
    def compile(arch, name="k.ptx", *flags):
        (tmp_path / "k.tile").write_text(DOUBLE)
        command(tmp_path / "k.tile", "--arch", arch, *flags, "-o", tmp_path / name)
        return tmp_path / name

    return compile


@pytest.mark.parametrize(
    "card, machine, target",
    [
        ("sm_80", {}, "sm_80"),
        ("sm_86", {}, "sm_80"),
        ("sm_89", {}, "sm_89"),
        ("sm_90", {}, "sm_90a"),
        ("sm_100", {}, "sm_100f"),
        ("sm_100", {"capability": 103}, "sm_100f"),
        ("sm_100", {"capability": 110}, "sm_89"),
        ("sm_100", {"driver_version": 12080, "ptx_version": 87}, "sm_89"),
        ("sm_120", {}, "sm_120"),
    ],
)
def test_each_card_takes_its_best_part(product, card, machine, target):
    assert target_taken(*product, card=card, **machine) == target


@pytest.mark.parametrize(
    "card, machine, target",
    [
        ("sm_80", {}, "sm_80"),
        ("sm_86", {"capability": 87}, "sm_86"),
        ("sm_89", {}, "sm_89"),
        ("sm_100", {"capability": 103}, "sm_100f"),
        ("sm_100", {"driver_version": 12080}, "sm_100"),
    ],
)
def test_source_takes_the_best_target(card, machine, target):
    text = command("info", card=card, **machine)
    assert f"best with --arch {target}\n" in text and ("tcgen05" in text) == (card == "sm_100")


def test_arch_names_the_part_to_run(product):
    assert target_taken(*product, "--arch", "sm_80") == "sm_80"


def test_tuning_races_the_part_that_the_card_runs(product, tmp_path):
    tuning = tmp_path / "k.tuning"
    command("tune", *product[:3], "-o", tuning, card="sm_120", execute=0)
    assert "tuned: " in command("run", *product, "--tuning", tuning, "-v", card="sm_120")


def test_info_lists_the_parts(product):
    text = command("info", product[0])
    assert "PTX for sm_80, sm_89, sm_90a, sm_100f, sm_120\n" in text and "tcgen05" in text
    assert re.findall(r"kernel matmul_nt for (\w+)", text)[::2] == ["sm_80", "sm_90a", "sm_120"]


def test_a_card_that_has_no_part_is_told_them_all(double):
    text = command("run", double("sm_89,sm_120"), "x=random:32:f32", card="sm_86", status=1)
    assert "is for sm_89, sm_120, and GPU 0 is sm_86" in text and "--arch sm_86" in text


def test_the_parts_are_the_single_modules(double):
    singles = [double(arch, f"{arch}.ptx").read_bytes() for arch in ("sm_80", "sm_90a")]
    assert double("sm_90a, sm_80,sm_80").read_bytes() == b"".join(singles)


def test_line_ends_and_a_byte_order_mark_change_nothing(double):
    path = double("sm_80,sm_90a")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    for card, target in ("sm_80", "sm_80"), ("sm_90", "sm_90a"):
        assert target_taken(path, "x=random:64:f32", "-DN=64", card=card) == target


@pytest.mark.parametrize("name", ["k.ptx", "k.cubin"])
def test_a_damaged_part_is_refused(double, name):
    if name == "k.cubin" and not shutil.which("ptxas"):
        pytest.skip("ptxas is not installed")
    path = double("sm_80,sm_90a,sm_120", name)
    assert re.search(r"for sm_80, sm_90a?, sm_120\n", command("info", path))
    whole = path.read_bytes()
    path.write_bytes(whole[:-100])
    assert "cut short" in command("info", path, status=1)
    path.write_bytes(whole + double("sm_89", "other" + name, "--reproducible").read_bytes())
    assert "sm_80 and sm_89 differ" in command("info", path, status=1)
    path.write_bytes(whole * 6)
    assert "more than 15 targets" in command("info", path, status=1)


def test_a_value_must_be_in_every_part(double):
    path = double("sm_80")
    path.write_bytes(path.read_bytes() + double("sm_90", "other.ptx", "-DN=32").read_bytes())
    assert "compiled for 32\n" in command("run", path, "x=random:64:f32", "-DN=64", status=1)


def test_a_header_has_every_part(double):
    numbers = re.search(r"k_ptx\[\] = \{(.*?)\}", double("sm_80,sm_90a", "k.h").read_text(), re.S)
    text = bytes(map(int, re.findall(r"\d+", numbers[1])))
    assert text == double("sm_80,sm_90a").read_bytes() + b"\0"


@pytest.mark.parametrize("arch", ["sm_80,", ",", "sm_80,sm_75", "sm_80 sm_90"])
def test_a_wrong_list_is_refused(arch):
    assert "no architecture" in command(*PRODUCT, "--arch", arch, "-o", "-", status=2)


def test_source_is_run_for_one_target():
    text = command("run", *PRODUCT, *OPERANDS, "--arch", "sm_80,sm_90", status=2)
    assert "only compiling to a file takes several" in text
