"""Installing as a user would, outside the checkout: from a wheel, and from a git URL."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
from samples import ROOT

pytest.importorskip("scikit_build_core", reason="scikit-build-core is not installed")
PIP = sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"
OFFLINE = "--no-index", "--no-build-isolation", "--no-cache-dir"
SOFTMAX = """
import numpy, tilec
print(tilec.__file__)
tilec.compile('import "tilec/philox.tile";')
y = tilec.kernels.softmax(numpy.log(numpy.float32([[1, 3]])))
numpy.testing.assert_allclose(y, [[0.25, 0.75]], rtol=1e-5)
"""


def run(*command, cwd, paths=()):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree's files, committed afresh."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-coz", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for command in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "-m", "All"]:
        run(*git, *command, cwd=folder)
    return folder


def test_a_wheel_in_an_empty_environment(repository, tmp_path):
    run(*PIP, "wheel", *OFFLINE, repository, cwd=tmp_path)
    [wheel] = tmp_path.glob("tilec-*-cp310-abi3-*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    python, command = tmp_path / "env/bin/python", tmp_path / "env/bin/tilec"
    run(*PIP, "--python", python, "install", "--no-index", wheel, cwd=tmp_path)

    [package] = tmp_path.glob("env/lib/*/site-packages/tilec")
    assert (package / "py.typed").exists() and (package / "_native.pyi").exists()
    files = [command, *package.parent.rglob("*")]
    assert sum(path.stat().st_size for path in files if path.is_file()) < 6e6

    run(python, "-c", "import tilec.kernels; tilec.kernels.softmax", cwd=tmp_path)
    assert ".entry" in run(command, "softmax", "-DTS=128", "-o", "-", cwd=tmp_path)
    paths = package.parent, Path(numpy.__file__).parents[1]
    assert str(package) in run(python, "-c", SOFTMAX, cwd=tmp_path, paths=paths)
    assert "tile" in run(python, "-m", "pygments", "-N", "k.tile", cwd=tmp_path, paths=paths)


def test_a_git_url(repository, tmp_path):
    unoptimised = "--config-settings=cmake.build-type=Debug"  # which builds three times faster
    url = f"git+{repository.as_uri()}"
    run(*PIP, "install", *OFFLINE, unoptimised, "--target", "site", url, cwd=tmp_path)
    site = tmp_path / "site"
    assert str(site) in run(sys.executable, "-c", SOFTMAX, cwd=tmp_path, paths=[site])
