import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.local_network import LocalNetwork

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "tutorial.md").read_text(encoding="utf-8")


def follow(folder):
    shutil.copytree(DOCS / "tutorial", folder, dirs_exist_ok=True)
    variables = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "XDG_DATA_HOME": str(folder / "data"),
    }
    script = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.S))
    done = subprocess.run(
        ["sh", "-ec", script],
        cwd=folder,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.full
def test_the_tutorial_goes_from_the_exports_to_the_report(tmp_path):
    assert "\nipa-helper local --dir net --site shop.example\n" in PAGE
    with LocalNetwork(tmp_path / "net", ["shop.example"], budget=None):
        printed = follow(tmp_path)
    shown = re.search(r"```text\n(campaign .*)", PAGE)[1]
    header = next(line for line in printed.splitlines() if "return on spend" in line)
    assert header.removesuffix("note").split() == shown.removesuffix("note").split()
    assert "cost per conversion" in printed
    # These two are so far apart that noise swaps them less than once in a million runs.
    value_table = printed[printed.index(header) :]
    assert value_table.index("spring-sale") < value_table.index("gift-cards")
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Return on spend" in report
    assert "2,400.00" in report
