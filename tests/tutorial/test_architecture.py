"""The listings in docs/architecture.md are parts of what their commands print, in that order."""

import re

import pytest
from harness import KERNELS, run_tool
from harness.devices import BUILD

PAGE = (KERNELS.parent / "docs/architecture.md").read_text()
LISTINGS = re.findall(r"```console\n\$ tilec (.*?)\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize(("command", "listing"), LISTINGS, ids=[each[0] for each in LISTINGS])
def test_listing(command, listing, tmp_path):
    (tmp_path / "product.tile").write_text(
        re.search(r"# product.tile\n.*?^}", PAGE, re.S | re.M)[0]
    )
    result = run_tool(BUILD / "tilec", *command.split(), cwd=tmp_path)
    printed = iter((result.stdout + result.stderr).splitlines())
    for line in listing.splitlines():
        assert any(line.strip() in each for each in printed), line


def test_every_pass_is_described():
    wrong = run_tool(BUILD / "tilec", KERNELS / "gelu.tile", "--emit", "ir:?")
    names = wrong.stderr.partition("there are ")[2].strip().split(", ")
    assert len(LISTINGS) > 4 and len(names) > 10
    assert [name for name in names if f"`{name}`" not in PAGE] == []
