"""A workload's first and further query, beside each yardstick that applies."""

import secrets
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks import yardsticks
from benchmarks.prediction import against_the_model
from benchmarks.query_run import QueryRun, run_query
from benchmarks.reading import reading_cost
from benchmarks.workload import Population, Shape, Workload
from report_collector import Collector
from tests.support.local_network import LocalNetwork

_ENOUGH_TOKENS_FOR_A_RATE = 10_000
_START_UPS = 7
_LARGEST_FOR_PEERS = 1_000_000
_NOISE_BOUND = 35  # scales, which noise passes about once in 10^15 rows


@dataclass(frozen=True)
class Peers:
    baseline: Path | None = None
    spu_python: Path | None = None


def measure(
    network: LocalNetwork,
    population: Population,
    shape: Shape,
    folder: Path,
    peers: Peers,
    round_trip: int = 0,
) -> None:
    workload = Workload(shape, population, folder, secrets.randbits(32))
    duckdb_seconds = yardsticks.bare_read_and_sort(workload)
    seconds, gigabytes = reading_cost(workload)
    _say(
        "reading",
        f"{seconds:.2f} s, {gigabytes:.2f} GB: "
        f"{seconds / duckdb_seconds:.2f} times DuckDB's {duckdb_seconds:.2f} s",
    )

    def query(name: str) -> QueryRun:
        run = run_query(network.config_path, network.helpers, workload, ["--epsilon=1"])
        overhead = run.command_seconds / (sum(run.seconds.values()) + duckdb_seconds)
        _say(name, f"{run} | command {overhead:.2f} times stages and DuckDB")
        _say("", against_the_model(workload, run, round_trip=round_trip))
        return run

    opens_many = workload.new_tokens >= _ENOUGH_TOKENS_FOR_A_RATE
    bare_rate = yardsticks.bare_hpke_rate() if opens_many else None
    first, further = query("first"), query("further")
    started = time.perf_counter()
    exact = Collector(network.config_path).run(workload.query())
    _say("by the API", f"{time.perf_counter() - started:.2f} s, at an epsilon that leaves no noise")
    workload.check({row.breakdown["campaign"]: row.value for row in exact.rows})
    for run in (first, further):
        workload.check(run.totals, within=_NOISE_BOUND * shape.cap)

    if bare_rate:
        rate = 3 * workload.new_tokens / first.seconds["decrypt"]
        _say(
            "opening", f"{workload.new_tokens:,} tokens, at {rate / bare_rate:.0%} of the bare rate"
        )
    if shape == Shape(shape.events) and shape.events <= _LARGEST_FOR_PEERS:
        _compare(first, further, peers)


def start_up(network: LocalNetwork, population: Population, folder: Path) -> None:
    """Small queries, each on new reports, in turn with a bare import of the libraries."""
    ratios = []
    for _ in range(_START_UPS):
        workload = Workload(Shape(1_000), population, folder, secrets.randbits(32))
        run = run_query(network.config_path, network.helpers, workload, ["--epsilon=1"])
        ratios.append(run.command_seconds / yardsticks.import_seconds())
    _say("start-up", f"the median command takes {median(ratios):.2f} times its libraries' import")


def _compare(first: QueryRun, further: QueryRun, peers: Peers) -> None:
    if peers.baseline:
        theirs = yardsticks.run_baseline(peers.baseline, first.events)
        _say(
            "baseline",
            f"{theirs['seconds']} s, further {theirs['repeat_seconds']} s: ours are "
            f"{first.computing_seconds / theirs['seconds']:.2f} and "
            f"{further.computing_seconds / theirs['repeat_seconds']:.2f} of those",
        )
    if peers.spu_python:
        seconds = yardsticks.spu_sort_seconds(peers.spu_python, first.events)
        _say("SPU's sort", f"{seconds:.1f} s: {seconds / first.computing_seconds:.1f} times ours")


def _say(name: str, figures: str) -> None:
    print(f"  {name:11}{figures}", flush=True)
