import functools

import pytest


@pytest.fixture
def quick_compile(monkeypatch):
    """On the CPU, Inductor spends half a minute in a C++ compiler. There, only trace."""
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    if not torch.cuda.is_available():
        monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="aot_eager"))
