"""`ptx(...)`: the interpreter runs the meaning and a GPU the instructions, so each test of a right
pair checks both."""

import itertools
import re
import shutil

import numpy as np
import pytest
from harness import KERNELS, TYPES, assert_same_bits, narrow, normal, run_tool, tilec

RANDOM = np.random.default_rng(0)
WORDS = RANDOM.integers(0, 2**32, (3, 5, 40), np.uint32)
SAME = "fn same(x) { return x; }"


def test_operands_broadcast_and_follow_the_results(check):
    a, b, c = WORDS[0], WORDS[1, 0], WORDS[2, :, :1]
    check(
        {
            'ptx("lop3.b32 $0, $1, $2, $3, 0xca;", mix, a, b, c)': a & b | ~a & c,
            'ptx("lop3.b32 $0, $1, $2, $3, 202", mix, 0xff as u32, a, 0 as u32)': a & 0xFF,
            'ptx("lop3.b32 $0, $1, $2, $2, 0xca;", second, a[0, 0], b[1])': b[1],
        },
        top="fn mix(a, b, c) { return a & b | ~a & c; } fn second(a, b) { return b; }",
        a=a,
        b=b,
        c=c,
    )


def test_several_results_registers_and_guards(check):
    x, y = normal((3, 70), "f32"), normal((3, 70), "f32", 1)
    check(
        {"low": np.minimum(x, y), "high": np.maximum(x, y), "swapped": y < x},
        top="""
        const ORDER = [
            "{ .reg .f32 t, u;",
            "  setp.lt.f32 $2, $4, $3; mov.f32 t, $3; mov.f32 u, $4;",
            "  @$2 mov.b32 $0, u; @!$2 mov.b32 $0, t;",
            "  selp.b32 $1, t, u, $2; }",
        ];
        fn order(x, y) { return minimum(x, y), maximum(x, y), y < x; }""",
        before="let low, high, swapped = ptx(ORDER, order, x, y);",
        x=x,
        y=y,
    )


@pytest.mark.parametrize("type", TYPES)
def test_each_type_has_its_register(check, type):
    x = narrow(RANDOM.integers(-100, 100, 50) % (2 if type == "bool" else 1000) - 1, type)
    register = "pred" if type == "bool" else f"b{max(8 * x.itemsize, 16)}"
    check({f'ptx("mov.{register} $0, $1;", same, x)': x}, top=SAME, x=x)


def test_bytes_are_extended_and_halves_are_paired(check):
    i, h = WORDS[0].view(np.int8), normal((2, 64), "f16")
    check(
        {
            'ptx("mov.b16 $0, $1;", longer, i)': i.astype(np.int16),
            'ptx("mov.b16 $0, $1;", longer, i as u8)': i.view(np.uint8).astype(np.int16),
            'ptx("mov.b16 $0, $1;", code, bitcast(i, e2m1)[:, ::2])': (i & 15).astype(np.int16),
            "even": h[0] * h[0],
            "odd": h[1] * h[1],
            'ptx("mov.b64 {_, $0}, $1;", upper, arange(9) - 4)': np.int32([-1] * 4 + [0] * 5),
        },
        top="""
        fn longer(x) { return x as i16; }
        fn code(x) { return bitcast(x, u4) as i16; }
        fn upper(x) { return (x >> 32) as i32; }
        fn squares(a, b) { return (a * a) as f16, (b * b) as f16; }""",
        before="""let even, odd = ptx(
            ".reg .b32 t; mov.b32 t, {$2, $3}; mul.rn.f16x2 t, t, t; mov.b32 {$0, $1}, t;",
            squares, h[0], h[1]);""",
        i=i,
        h=h,
    )


def test_a_meaning_may_loop_and_a_reduction_may_use_ptx(check):
    x = WORDS[0]
    mirrored = np.vectorize(lambda word: int(f"{word:032b}"[::-1], 2))(x).astype(np.uint32)
    check(
        {
            'ptx("brev.b32 $0, $1;", mirror, x)': mirrored,
            "reduce(x, differ, axis = 1)": np.bitwise_xor.reduce(x, 1),
        },
        top="""
        fn mirror(x) {
            var result = x & 0;
            for i in range(32) { result = result << 1 | x >> i & 1; }
            return result;
        }
        fn plain(a, b) { return a ^ b; }
        fn differ(a, b) { return ptx("xor.b32 $0, $1, $2;", plain, a, b); }""",
        x=x,
    )


def test_a_false_meaning_cannot_reach_outside_an_array(device):
    """No bound is drawn from it."""
    kernel = device.kernel("""
        fn first(i) { return i & 0; }
        kernel lie(x: f32[64], y: out f32[64]) grid(1) {
            store(y, load(x[ptx("shl.b64 $0, $1, 5;", first, arange(64))], pad = -1));
        }""")
    x = np.arange(64, dtype=np.float32)
    expected = np.zeros(64) if device.kind == "cpu" else np.r_[0, 32, [-1] * 62]
    assert_same_bits(kernel(x), narrow(expected, "f32"))


def test_a_target_that_lacks_an_instruction_takes_the_meaning(device, tmp_path):
    source = """
        fn plus(a, b) { return (a + b) as bf16; }
        kernel add(a: bf16[256], b: bf16[256], c: out bf16[256]) grid(1) {
            store(c, ptx("add.rn.bf16 $0, $1, $2;", plus, load(a), load(b)));
        }"""
    a, b = normal(256, "bf16"), normal(256, "bf16", 1)
    assert_same_bits(device.kernel(source)(a, b), a + b)
    (tmp_path / "k.tile").write_text(source)
    for arch, has_it in ("sm_80", False), ("sm_90", True):
        assert ("add.rn.bf16" in tilec(tmp_path / "k.tile", "--arch", arch, "-o", "-")) == has_it


def test_a_function_of_that_name_keeps_its_meaning(check):
    check({"ptx(3)": 4}, top="fn ptx(x) { return x + 1; }")


def allowed_instructions():
    """Each spelling that the table allows, with its operands' letters."""
    table = (KERNELS.parent / "frontend/builtins/ptx.def").read_text()
    macros = {}

    def join(parts):
        return "".join(text or macros[name] for text, name in re.findall(r'"(.*?)"|(\w+)', parts))

    for name, parts in re.findall(r"^#define (\w+) (.*)", table, re.M):
        macros[name] = join(parts)
    for parts, letters in re.findall(r'^[A-Z]+\((.*?), +"(\w+)"', table, re.M):
        groups = [group.replace("?", "|").split("|") for group in join(parts).split(".")]
        for words in itertools.product(*groups):
            yield [word for word in words if word], letters


def width_of(word):
    found = re.fullmatch(r"(?:[bsuf]|bf|tf)(\d+)(x2)?|(e\dm\dx2)|(pred)", word)
    return found and (
        1 if found[4] else 16 if found[3] else max(int(found[1]) << bool(found[2]), 16)
    )


def call_of(words, letters):
    first, *_, last = [width for width in map(width_of, words) if width] * 2
    widths = {"a": first, "z": last, "w": 2 * first, "u": 32, "p": 1, "h": first // 2}
    operands, values = [], []
    for letter in letters:
        names = [f"${len(values) + i}" for i in range({"i": 0, "h": 2}.get(letter, 1))]
        values += [f"v{widths[letter]}" for _ in names]
        operands.append("{" + ", ".join(names) + "}" if letter == "h" else "".join(names) or "150")
    results = 2 if letters[0] == "h" else 1
    text = f"{'.'.join(words)} {', '.join(operands)};"
    call = f'ptx("{text}", {values[0]}x{results}, {", ".join(values[results:])})'
    return f"{call}[1]" if results == 2 else call


@pytest.fixture(scope="module")
def everything():
    calls = [call_of(*instruction) for instruction in allowed_instructions()]
    assert len(calls) > 700
    types = {1: "bool", 16: "u16", 32: "u32", 64: "u64"}
    meanings = [
        f"fn v{bits}x{n}(a, b = 0, c = 0, d = 0) {{ return {', '.join([f'0 as {type}'] * n)}; }}"
        for bits, type in types.items()
        for n in (1, 2)
    ]
    values = [f"let v{bits} = load(x) as {type};" for bits, type in types.items()]
    stores = [f"store(y[{i}], {call});" for i, call in enumerate(calls)]
    head = f"kernel all(x: u64[], y: out u64[{len(calls)}]) grid(1) {{"
    return "\n".join([*meanings, head, *values, *stores, "}"])


@pytest.mark.parametrize("arch", ["sm_80", "sm_89", "sm_90", "sm_120"])
def test_ptxas_takes_all_that_is_allowed(everything, arch, tmp_path):
    if not shutil.which("ptxas"):
        pytest.skip("ptxas is not installed")
    (tmp_path / "k.tile").write_text(everything)
    ptx = tilec(tmp_path / "k.tile", "--arch", arch, "-o", "-")
    # With no stores, it checks each instruction and then drops it, which saves many seconds.
    (tmp_path / "k.ptx").write_text(re.sub(r".*st\.global.*", "", ptx))
    result = run_tool("ptxas", "-arch", arch, "k.ptx", cwd=tmp_path)
    assert result.returncode == 0, result.stderr


def test_all_that_is_allowed_runs(everything, device):
    results = device.kernel(everything)(np.array(3, np.uint64))
    assert results[1] == (device.kind != "cpu") * 3  # mov.f32
