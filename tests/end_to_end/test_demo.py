import os
import subprocess
from contextlib import suppress
from decimal import Decimal

import psutil
import pytest

from tests.support.report_files import COMMAND


@pytest.fixture
def demo(tmp_path):
    """The demo, and afterwards a check that it has left no process and no file."""
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, "demo", "--people=1500"], env=environment, **pipes) as process:
        next(line for line in process.stderr if "simulate" in line)
        started = psutil.Process(process.pid).children(recursive=True)
        assert len(started) >= 4
        yield process
    for left in psutil.wait_procs(started, timeout=5)[1]:
        with suppress(psutil.NoSuchProcess):
            assert left.status() == psutil.STATUS_ZOMBIE
    assert list(tmp_path.iterdir()) == []


def test_demo_shows_the_private_result_beside_the_truth(demo):
    output, progress = demo.communicate()
    assert demo.returncode == 0, progress
    table = output.split("\n\n")[1].splitlines()
    assert table[0].split() == ["campaign", "private", "95%", "low", "95%", "high", "true"]
    rows = [[Decimal(cell.replace(",", "")) for cell in line.split()[1:]] for line in table[2:]]
    errors = [abs(private - true) for private, _, _, true in rows]
    assert 0 < max(errors) < 2500 < max(true for *_, true in rows)  # 25 times the noise's scale


def test_a_stopped_demo_cleans_up(demo):
    demo.terminate()
    demo.communicate()
    assert demo.returncode == 143
