"""Many queries on the same helpers, to show that they don't grow. Every tenth is cancelled."""

import time
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path

from benchmarks.workload import Population, Shape, Workload
from protos.errors import Cancelled
from report_collector import Collector, Progress
from tests.support.local_network import LocalNetwork

QUERIES = 200
_REPORT_EVERY = 50
_SHAPE = Shape(2000)
_SETTLING_SECONDS = 2


@dataclass(frozen=True)
class Footprint:
    """The largest among the three helpers."""

    memory_mb: float
    threads: int
    open_files: int
    uploads_kb: float
    link_tables_kb: float  # kept for a day
    records_kb: float  # results, ledger, tokens and logs

    @classmethod
    def of(cls, network: LocalNetwork) -> "Footprint":
        time.sleep(_SETTLING_SECONDS)
        each = []
        for position, helper in enumerate(network.helpers):
            folder = network.helper_directory(position)
            uploads, links = _kilobytes(folder / "spool"), _kilobytes(folder / "links")
            process = helper.memory_info().rss / 1e6, helper.num_threads(), helper.num_fds()
            each.append((*process, uploads, links, _kilobytes(folder) - uploads - links))
        return cls(*map(max, zip(*each, strict=True)))


class _CancelWhileSorting(Progress):
    def __init__(self, collector: Collector) -> None:
        self._collector = collector

    def query_id(self, query_id: str) -> None:
        self._query_id = query_id

    def stage(self, name: str, fraction: float) -> None:
        if name == "sort":
            self._collector.cancel(self._query_id)


def soak(network: LocalNetwork, folder: Path) -> None:
    collector, population = Collector(network.config_path), Population(network.network)
    headings = "queries", "cancelled", "MB", "threads", "files", "upload KB", "link KB", "record KB"
    print(*(f"{heading:>10}" for heading in headings))
    finished = 0
    for number in range(1, QUERIES + 1):
        workload = Workload(_SHAPE, population, folder, seed=number)
        query = workload.query()
        with suppress(Cancelled):
            result = collector.run(query, None if number % 10 else _CancelWhileSorting(collector))
            workload.check({row.breakdown["campaign"]: row.value for row in result.rows})
            finished += 1
        if number % _REPORT_EVERY == 0:
            figures = number, number - finished, *astuple(Footprint.of(network))
            print(*(f"{figure:10,.0f}" for figure in figures), flush=True)


def _kilobytes(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e3
