"""`tilec.kernels`, and the folders for imports."""

import json
import pickle
import pydoc

import numpy as np
import pytest
import tilec.kernels
from samples import ROOT

X = np.log(np.float32([[1, 3]]))


def test_every_kernel_of_every_file_is_there_with_its_signature_and_a_comment():
    written = [name for path in ROOT.glob("kernels/**/*.tile") for name in tilec.load(path)]
    assert sorted(written) == tilec.kernels.__all__ and set(written) < set(dir(tilec.kernels))
    for name in written:
        kernel = getattr(tilec.kernels, name)
        signature, *comments = kernel.__doc__.split("\n\n")
        assert all(f"{param.name}:" in signature for param in kernel.params) and comments


def test_the_page_of_kernels_is_up_to_date(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from bench import catalog

    results = json.loads((ROOT / "bench/results.json").read_text())
    is_current = (ROOT / "docs/kernels.md").read_text() == catalog.page(results)
    assert is_current, "build, and run: python -m bench.catalog"
    assert {case.get("kernel") for case in results["cases"].values()} <= {None, *dir(tilec.kernels)}


def test_a_kernel_by_name():
    from tilec.kernels import softmax

    assert softmax is tilec.kernels.softmax and "Row softmax" in pydoc.render_doc(softmax)
    np.testing.assert_allclose(softmax(X), [[0.25, 0.75]], rtol=1e-5)
    copied = pickle.loads(pickle.dumps(tilec.kernels.log_softmax))
    np.testing.assert_allclose(np.exp(copied(X)), [[0.25, 0.75]], rtol=1e-5)
    assert not hasattr(tilec.kernels, "sofmax")
    with pytest.raises(tilec.NotFoundError, match=r"named 'sofmax'.* softmax,"):
        tilec.kernels.load("sofmax")


def test_a_kernel_with_options_of_its_own():
    kernel = tilec.kernels.load("softmax", defines={"TS": 64}, reproducible=True)
    assert kernel.statics["TS"] == "64" and tilec.kernels.softmax.statics["TS"] is None


@pytest.mark.parametrize("spell", [lambda path: path, str, lambda path: ["missing", path]])
def test_import_dirs(tmp_path, spell):
    source = """import "a.tile"; import "tilec/activations.tile";
        kernel k(y: out i32[1]) grid(1) { store(y, relu(A)); }"""
    (tmp_path / "a.tile").write_text("const A = 42;")
    kernel = tilec.compile(source, import_dirs=spell(tmp_path)).k
    (tmp_path / "a.tile").unlink()
    assert pickle.loads(pickle.dumps(kernel))().tolist() == [42]
    with pytest.raises(tilec.CompileError, match=f"nor is it in {tmp_path}"):
        tilec.compile(source, import_dirs=spell(tmp_path))
