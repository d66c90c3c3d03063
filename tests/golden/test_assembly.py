"""Every shipped file compiles with no flags for every target, and ptxas accepts a variant of each
kernel. No fast entry spills past its budget, and none has its wgmma serialised.

Unless $TILEC_ALL_TARGETS is set, the other targets get a sample of the files, and a file with no
product, whose code hardly differs between the main targets, is assembled for just one of those."""

import os
import re
import shutil
import zlib

import pytest
from harness import KERNELS, run_tool, tilec
from harness.devices import ARCHES, OTHER_ARCHES

FILES = sorted(path.stem for path in KERNELS.glob("*.tile"))

SAMPLE = [("matmul_nt", "sm_80"), ("matmul_fp8", "sm_89"), ("matmul_fp8", "sm_100f")]
ALL_TARGETS = os.environ.get("TILEC_ALL_TARGETS")
if ALL_TARGETS:
    SAMPLE = [(file, arch) for file in FILES for arch in OTHER_ARCHES]
CASES = [(file, arch) for file in FILES for arch in ARCHES] + SAMPLE

# The variants to assemble, as patterns for their static values. Elsewhere it is a kernel's first.
CHOSEN = {
    "softmax": r"T=(bf16|e4m3) TS=(128|1024|4096|5120|16384|51200|262144) ",
    "rms_norm": r"T=bf16 TS=(128|4096|5120|8192) ",
    "layer_norm": r"T=bf16 (TS=(128|5120|8192) |BM=)",
    "cross_entropy": r"T=bf16 TS=(16384|51200|131072) ",
    "quantize": r"T=bf16( TS=8192 | ROWS=|$)",
    "attention": r"T=bf16 D=(64|128) ",
    "attention_decode": r"T=bf16 .* D=128 PAGE=16 ",
}

# Whole, these files take seconds for each target. tests/repeats compiles them so for one.
NARROWED = {
    "linear_fused": ["-DT=bf16"],
    "matmul_quantized": ["-DT=bf16"],
    "attention_backward": ["-DT=bf16", "-DD=64"],
    "attention_varlen_backward": ["-DT=bf16", "-DD=64"],
}

# The bytes that a fast entry may spill, where that is not 0. Where registers cannot move from
# the producer to the other warps, each of nine has 168, and these kernels need a
# few more.
SPILL_BUDGETS = {
    ("attention", "sm_90"): 64,
    ("attention", "sm_120"): 64,
    ("attention_latent", "sm_90"): 144,
    ("attention_latent", "sm_100"): 160,
    # These tiles are chosen to fill the registers.
    ("attention", "sm_100f"): 96,
    ("attention", "sm_120f"): 96,
    ("matmul_fp8_blocks_grouped", "sm_80"): 64,
}
for arch in "sm_80", "sm_86", "sm_89":
    budgets = {"attention": 96, "attention_backward": 16, "attention_backward_kv": 16}
    # With no clusters, one block holds all of a row that may be overwritten.
    budgets |= {"softmax": 128, "cross_entropy": 768}
    SPILL_BUDGETS |= {(kernel, arch): size for kernel, size in budgets.items()}

ENTRY = re.compile(r"^// tilec entry \w+: (\w+)(?:\[(.*?)\])?\(.*\n//(.*)\n(?s:.*?)^}\n", re.M)


def chosen_entries(file, ptx):
    first = {}
    for entry in ENTRY.finditer(ptx):
        kernel, statics, facts = entry.groups("")
        is_first = first.setdefault(kernel, statics) == statics
        if re.match(CHOSEN[file], statics) if file in CHOSEN else is_first:
            yield f"{kernel}[{statics}]", facts, entry[0]


@pytest.mark.parametrize("file, arch", CASES)
def test_assembly(file, arch, tmp_path):
    ptx = tilec(KERNELS / f"{file}.tile", *NARROWED.get(file, ()), "--arch", arch, "-o", "-")
    if not shutil.which("ptxas"):
        pytest.skip("ptxas is not installed")
    entries, faults = list(chosen_entries(file, ptx)), []
    assert entries
    is_its_turn = arch == ARCHES[zlib.crc32(file.encode()) % len(ARCHES)]
    if "mma." not in ptx and arch in ARCHES and not is_its_turn and not ALL_TARGETS:
        return
    for name, facts, text in entries:
        # An entry for unaligned arrays is fast if it peels their ends and moves whole vectors.
        peels = "mma." not in text and re.search(r"global\S*\.v4|cp\.async", text)
        fast = "16-byte aligned" in facts or peels
        # The rest are slow to assemble and differ little between targets, so one stands for all.
        if not fast and arch != "sm_90a" and ("mma." in ptx or ALL_TARGETS):
            continue
        (tmp_path / "entry.ptx").write_text(ptx[: ptx.index("// tilec entry")] + text)
        result = run_tool("ptxas", "-v", "-arch", arch, "entry.ptx", cwd=tmp_path)
        assert result.returncode == 0, f"{name}: {result.stderr}"
        faults += [f"{name}: {note}" for note in re.findall(r"C75.*", result.stderr)]
        spilled = int(re.search(r"(\d+) bytes spill stores", result.stderr)[1])
        if fast and spilled > SPILL_BUDGETS.get((name.partition("[")[0], arch), 0):
            faults.append(f"{name} spills {spilled} bytes")
    assert not faults, "; ".join(faults)
