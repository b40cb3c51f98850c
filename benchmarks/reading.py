"""The collector's own work on a workload's files, with no helpers: read, order and share."""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import psutil

from benchmarks.query_run import peak_mb
from benchmarks.workload import Workload
from report_collector import Query
from report_collector.database import scratch_database
from report_collector.prepare import read_and_prepare


def reading_cost(workload: Workload) -> tuple[float, float]:
    """Seconds and peak gigabytes, in a process of its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_read, workload.query()).result()


def _read(query: Query) -> tuple[float, float]:
    started = time.perf_counter()
    with scratch_database() as database:
        read_and_prepare(database, query)
    return time.perf_counter() - started, peak_mb(psutil.Process()) / 1000
