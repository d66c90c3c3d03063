"""The examples of docs/python.md, each after the first one, and those of two other pages."""

import re
import sys

import pytest
from samples import ROOT


def examples_of(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


FIRST, *OTHERS = examples_of("python.md")
EXAMPLES = [
    FIRST,
    *(FIRST + each for each in OTHERS),
    *examples_of("frameworks.md"),
    *examples_of("gradients.md"),
]


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_runs(example, monkeypatch, request):
    for name in re.findall(r"^(?:import|from) (jax|transformers)", example, re.M):
        pytest.importorskip(name, reason=f"{name} is not installed")
    if "torch" in example:
        request.getfixturevalue("quick_compile")
        if "cuda" in example and not sys.modules["torch"].cuda.is_available():
            pytest.skip("there is no GPU")
    monkeypatch.chdir(ROOT)
    exec(example, {"__name__": "__main__"})
