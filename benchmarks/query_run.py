"""One `ipa-collector query` on running helpers, with what it cost them."""

import json
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks.workload import Workload


@dataclass(frozen=True)
class QueryRun:
    events: int
    result: dict[str, Any]
    command_seconds: float
    helper_cpu_seconds: float  # summed over the three
    helper_peak_mb: int  # of the largest, with its worker processes

    @property
    def totals(self) -> dict[str, int]:
        return {row["breakdown"]["campaign"]: row["value"] for row in self.result["rows"]}

    @property
    def seconds(self) -> dict[str, float]:
        return dict(self.result["cost"]["seconds"])

    @property
    def computing_seconds(self) -> float:
        return self.seconds["link"] + self.seconds["query"]

    @property
    def bytes_an_event(self) -> float:
        return float(self.result["cost"]["bytes_between_helpers"] / self.events)

    @property
    def rounds(self) -> int:
        return int(self.result["cost"]["rounds"])

    def __str__(self) -> str:
        stages = "  ".join(f"{stage} {seconds:.2f}" for stage, seconds in self.seconds.items())
        return (
            f"{stages}  command {self.command_seconds:.2f}  CPU {self.helper_cpu_seconds:.1f} s | "
            f"{self.bytes_an_event:,.0f} B an event  {self.rounds:,} rounds  "
            f"{self.helper_peak_mb:,} MB"
        )


def run_query(
    config: Path, helpers: Sequence[psutil.Process], workload: Workload, options: Sequence[str]
) -> QueryRun:
    trees = [[helper, *helper.children(recursive=True)] for helper in helpers]
    processes = [process for tree in trees for process in tree]
    for process in processes:
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # forget the peak so far
    command = [sys.executable, "-m", "report_collector", "query", "--config", str(config)]
    command += [*workload.options(), "--format", "json", *options]
    cpu_before, started = _cpu_seconds(processes), time.perf_counter()
    finished = subprocess.run(command, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if finished.returncode:
        raise SystemExit(f"the query failed: {finished.stderr}")
    return QueryRun(
        workload.shape.events,
        json.loads(finished.stdout),
        seconds,
        _cpu_seconds(processes) - cpu_before,
        max(sum(map(peak_mb, tree)) for tree in trees),
    )


def _cpu_seconds(processes: Sequence[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def peak_mb(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 // 10**6
