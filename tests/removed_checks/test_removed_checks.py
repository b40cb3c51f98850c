"""No check is there for show: take any one out of a copy of the source, and a test fails."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CHECKS = [
    check
    for path in sorted(Path(__file__).parent.glob("*.toml"))
    for check in tomllib.loads(path.read_text())["check"]
]
TESTS_FAILED = 1


def test_the_list_matches_the_source():
    stale = [c["name"] for c in CHECKS if (ROOT / c["file"]).read_text().count(c["text"]) != 1]
    assert stale == []


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copy")
    for package in ("client_sdk", "helper", "protos", "report_collector", "tests"):
        shutil.copytree(ROOT / package, folder / package)
    shutil.copy(ROOT / "pyproject.toml", folder)
    return folder


def run_tests_in(folder, *tests):
    # Without bytecode, an edit within one second of the last can't go unseen.
    environment = os.environ | {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-m", "pytest", "--full", "--exitfirst", "--timeout=240", *tests]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.full
@pytest.mark.timeout(1800)
def test_the_copy_passes_with_nothing_removed(copy):
    run = run_tests_in(copy, *sorted({check["test"] for check in CHECKS}))
    assert run.returncode == 0, run.stdout


@pytest.mark.full
@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check["name"])
def test_a_test_fails_without(check, copy):
    path = copy / check["file"]
    original = path.read_text()
    changed = original.replace(check["text"], check["without"])
    compile(changed, path, "exec")
    path.write_text(changed)
    try:
        run = run_tests_in(copy, check["test"])
    finally:
        path.write_text(original)
    assert run.returncode == TESTS_FAILED and "\nFAILED " in run.stdout, run.stdout
