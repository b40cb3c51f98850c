"""`make bench ARGS="..."`; docs/performance.md has the method and the current figures."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.distant import distant_network
from benchmarks.listener import listener_speed
from benchmarks.option_cases import options
from benchmarks.query_cases import Peers, measure, start_up
from benchmarks.sdk_speed import sdk_speed
from benchmarks.shard_cases import one_against_eight, under_a_memory_limit
from benchmarks.soak import soak
from benchmarks.workload import Population, Shape
from tests.support.local_network import LocalNetwork

MILLION = 1_000_000
SHAPES = {
    "1k": Shape(1_000),
    "100k": Shape(100_000),
    "1m": Shape(MILLION),
    "few-a-person": Shape(200_000, events_per_person=1),
    "many-a-person": Shape(MILLION, events_per_person=10_000),
    "few-triggers": Shape(MILLION, trigger_share=0.01, breakdowns=1, cap=3),
    "many-triggers": Shape(MILLION, trigger_share=0.5, cap=2**32 - 1),
    "100k-breakdowns": Shape(MILLION, breakdowns=100_000),
    "1m-breakdowns": Shape(1_120_000, breakdowns=MILLION),
    "10m": Shape(10 * MILLION),
}
LARGEST = Shape(30 * MILLION)
CASES = [*SHAPES, "options", "start-up", "shards", "30m", "distant", "sdk", "listener", "soak"]
ROUND_TRIP_MILLISECONDS = 30


def run(cases: list[str], peers: Peers, folder: Path) -> None:
    """Cases share people, so only a case's new tokens are opened."""
    with LocalNetwork(folder / "net") as network:
        population = Population(network.network)
        for name in cases:
            if name in SHAPES:
                print(f"{name}: {SHAPES[name]}", flush=True)
                measure(network, population, SHAPES[name], folder, peers)
        if "options" in cases:
            print(f"options: {SHAPES['1m']}", flush=True)
            options(network, population, SHAPES["1m"], folder)
        if "start-up" in cases:
            start_up(network, population, folder)
        if "sdk" in cases:
            sdk_speed(network.network_path, folder)
    if "shards" in cases:
        for name in ("1m", "10m"):
            print(f"shards: {SHAPES[name]}", flush=True)
            one_against_eight(folder / "net", population, SHAPES[name], folder)
    if "30m" in cases:
        print(f"30m: {LARGEST}, in 2 GB a helper", flush=True)
        under_a_memory_limit(folder / "net", population, SHAPES["1m"], LARGEST, folder)
    if "distant" in cases:
        print(f"distant: {SHAPES['1m']}, {ROUND_TRIP_MILLISECONDS} ms round trip", flush=True)
        with distant_network(folder / "net", ROUND_TRIP_MILLISECONDS / 1000) as network:
            measure(network, population, SHAPES["1m"], folder, Peers(), ROUND_TRIP_MILLISECONDS)
    if "listener" in cases:
        listener_speed(folder)
    if "soak" in cases:
        with LocalNetwork(folder / "soak") as network:
            soak(network, folder)


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench")
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; by default all")
    parser.add_argument("--baseline", type=Path, help="a program to compare with")
    parser.add_argument("--spu-python", type=Path, help="an interpreter that has spu and jax")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_DATA_HOME"] = folder
        run(arguments.cases or CASES, Peers(arguments.baseline, arguments.spu_python), Path(folder))


if __name__ == "__main__":
    main()
