"""Queries on several shards, beside the same helpers on one."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import mean
from unittest.mock import patch

from benchmarks.prediction import against_the_model
from benchmarks.query_run import QueryRun, run_query
from benchmarks.workload import Population, Shape, Workload
from helper.service.local import LOG_FILE
from tests.support.local_network import LocalNetwork

_SHARDS = 8


def one_against_eight(directory: Path, population: Population, shape: Shape, folder: Path) -> None:
    """With room for all shards in memory. The first run also opens any new tokens."""
    workload = Workload(shape, population, folder, secrets.randbits(32))
    runs = []
    for shards in [1] * bool(workload.new_tokens) + [1, _SHARDS]:
        with _helpers(directory, shards=shards, memory_limit="1000GB") as network:
            runs.append(_exact_run(f"{shards} shard(s)", network, workload, shards))
    one, eight = runs[-2:]
    print(
        f"  {_SHARDS} against 1: CPU {eight.helper_cpu_seconds / one.helper_cpu_seconds:.2f}, "
        f"bytes {eight.bytes_an_event / one.bytes_an_event:.2f}, "
        f"time {eight.computing_seconds / one.computing_seconds:.2f}; {_balance(network)}",
        flush=True,
    )


def under_a_memory_limit(
    directory: Path, population: Population, small: Shape, large: Shape, folder: Path
) -> None:
    """The small query runs before and after the large one, in case the machine's speed drifts."""
    with _helpers(directory, memory_limit="2GB") as network:
        before, run, after = (
            _exact_run(
                f"{shape.events:,}",
                network,
                Workload(shape, population, folder, secrets.randbits(32)),
            )
            for shape in (small, large, small)
        )
    usual = mean(each.computing_seconds / each.events for each in (before, after))
    ratio = run.computing_seconds / run.events / usual
    print(f"  time an event: {ratio:.2f} times the small runs'; {_balance(network)}", flush=True)


@contextmanager
def _helpers(directory: Path, **settings: object) -> Iterator[LocalNetwork]:
    settings["limits__link_table_seconds"] = 0  # so that every run links
    variables = {f"IPA_HELPER_{name.upper()}": str(value) for name, value in settings.items()}
    with patch.dict(os.environ, variables), LocalNetwork(directory) as network:
        yield network


def _exact_run(name: str, network: LocalNetwork, workload: Workload, shards: int = 0) -> QueryRun:
    noiseless = f"--epsilon={workload.query().epsilon}"
    run = run_query(network.config_path, network.helpers, workload, [noiseless])
    workload.check(run.totals)
    print(f"  {name:11}{run} | {against_the_model(workload, run, shards)}", flush=True)
    return run


def _balance(network: LocalNetwork) -> str:
    """Of the last run on shards, at the helper where it was worst."""
    logs = ((network.helper_directory(p) / LOG_FILE).read_text().splitlines() for p in range(3))
    records = [json.loads([line for line in log if "ran in shards" in line][-1]) for log in logs]
    cpu, sent = (
        max(max(record[name]) / mean(record[name]) for record in records)
        for name in ("cpu_seconds", "bytes")
    )
    shards = len(records[0]["bytes"])
    return (
        f"the busiest of {shards} shards had {cpu:.2f} of the mean CPU and {sent:.2f} of the bytes"
    )
