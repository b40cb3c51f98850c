"""`make bench ARGS="..."`; docs/performance.md has the method and the current figures."""

import argparse
import os
import secrets
import tempfile
from pathlib import Path

from benchmarks.listener import listener_speed
from benchmarks.query_run import EXACT_EPSILON, QueryRun, run_query
from benchmarks.reading import reading_cost
from benchmarks.soak import soak
from benchmarks.workload import Population, Shape, Workload
from benchmarks.yardsticks import bare_hpke_rate, bare_read_and_sort, run_baseline
from tests.support.local_network import LocalNetwork

CASES = {
    "1k": Shape(1_000),
    "100k": Shape(100_000),
    "1m": Shape(1_000_000),
    "million-breakdowns": Shape(1_120_000, breakdowns=1_000_000),
}


def measure(network: LocalNetwork, workload: Workload, baseline: Path | None) -> None:
    def query(name: str, epsilon: int) -> QueryRun:
        run = run_query(network.config_path, network.helpers, workload, [f"--epsilon={epsilon}"])
        if epsilon == EXACT_EPSILON:
            workload.check(run.totals)
        print(f"  {name:16}{run}", flush=True)
        return run

    duckdb_seconds, (seconds, gigabytes) = bare_read_and_sort(workload), reading_cost(workload)
    print(
        f"  read, ordered and shared in {seconds:.2f} s and {gigabytes:.2f} GB: "
        f"{seconds / duckdb_seconds:.2f} times DuckDB's {duckdb_seconds:.2f} s"
    )
    bare_rate = bare_hpke_rate()
    first, further = query("first, noised", 1), query("further, exact", EXACT_EPSILON)
    rate = 3 * workload.new_tokens / first.seconds["decrypt"]
    print(f"  {workload.new_tokens:,} tokens opened at {rate / bare_rate:.0%} of the bare rate")
    if baseline and workload.shape == Shape(workload.shape.events):
        theirs = run_baseline(baseline, workload.shape.events)
        print(
            f"  baseline {theirs['seconds']} s and {theirs['repeat_seconds']} s; ratios "
            f"{first.computing_seconds / theirs['seconds']:.2f} and "
            f"{further.computing_seconds / theirs['repeat_seconds']:.2f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench")
    parser.add_argument(
        "cases", nargs="*", help=f"any of {', '.join(CASES)}, soak, listener; by default all"
    )
    parser.add_argument("--baseline", type=Path, help="a program to compare with")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, LocalNetwork(Path(folder) / "net") as network:
        os.environ["XDG_DATA_HOME"] = folder
        for name in arguments.cases or [*CASES, "soak", "listener"]:
            if name == "soak":
                soak(network, Path(folder))
                continue
            if name == "listener":
                listener_speed(Path(folder))
                continue
            print(f"{name}: {CASES[name]}", flush=True)
            population = Population(network.network)
            workload = Workload(CASES[name], population, Path(folder), secrets.randbits(32))
            measure(network, workload, arguments.baseline)


if __name__ == "__main__":
    main()
