import ast
import doctest
import importlib
import shutil
import subprocess
import sys
import zipfile

import pytest

NOT_PACKAGED = {"tests", "docs", "benchmarks", "notebooks", ".ci"}


@pytest.fixture(scope="module")
def tracked(root):
    if not (root / ".git").exists() or not shutil.which("git"):
        pytest.skip("needs git, and a checkout")
    return subprocess.check_output(["git", "ls-files"], cwd=root, text=True).splitlines()


def packaged(tracked):
    return [name for name in tracked if "/" in name and name.split("/")[0] not in NOT_PACKAGED]


@pytest.fixture(scope="module")
def wheel(root, tracked, tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for name in tracked:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(root / name, source / name)
    # The wheel is built from the source archive, so that is checked too.
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True)
    return next(source.glob("dist/*.whl"))


def test_the_wheel_holds_every_tracked_file_of_the_product(wheel, tracked):
    held = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert held == {f"leakgauge/{name}" for name in packaged(tracked)}


def test_the_examples_in_docstrings_hold(root):
    attempted = 0
    for path in root.glob("[a-z]*/**/*.py"):
        parts = path.relative_to(root).with_suffix("").parts
        if parts[0] not in {*NOT_PACKAGED, "build"} and ">>>" in path.read_text(encoding="utf-8"):
            name = ".".join(["leakgauge", *parts]).removesuffix(".__init__")
            outcome = doctest.testmod(importlib.import_module(name))
            assert outcome.failed == 0, path
            attempted += outcome.attempted
    assert attempted > 20


@pytest.mark.parametrize("module", ["analysis.accumulators.power_sums", "traces.formats.fletcher"])
def test_a_kernel_cannot_be_imported_under_a_bare_name_that_would_spoil_its_cache(module, root):
    ran = subprocess.run([sys.executable, "-c", f"import {module}"], cwd=root, capture_output=True)
    assert b"beyond top-level package" in ran.stderr


def test_every_name_that_a_benchmark_imports_exists(root):
    wanted = [
        (node.module, each.name)
        for path in root.glob("benchmarks/*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("leakgauge.")
        for each in node.names
    ]
    assert len(wanted) > 50
    for module, name in wanted:
        exec(f"from {module} import {name}", {})
