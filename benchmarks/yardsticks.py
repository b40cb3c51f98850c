"""What the product is compared with, measured on the same machine in the same sitting."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import duckdb
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from benchmarks.workload import Workload
from protos.token import SUITE

_OPENINGS = 30_000


def bare_hpke_rate() -> float:
    """Ciphertexts that the library opens in a second, on all cores."""
    cores = len(os.sched_getaffinity(0))
    with ProcessPoolExecutor(cores, get_context("spawn")) as pool:
        return sum(pool.map(_opening_rate, range(cores)))


def _opening_rate(worker: int) -> float:
    key, info = X25519PrivateKey.generate(), bytes(100)
    sealed = SUITE.encrypt(bytes(16), key.public_key(), info)
    started = time.perf_counter()
    for _ in range(_OPENINGS):
        SUITE.decrypt(sealed, key, info)
    return _OPENINGS / (time.perf_counter() - started)


def bare_read_and_sort(workload: Workload) -> float:
    """Seconds that DuckDB takes to read the files into one table in order of time."""
    started = time.perf_counter()
    with duckdb.connect() as database:
        database.execute(
            "CREATE TABLE events AS FROM read_csv(?, union_by_name = true) ORDER BY timestamp",
            [[str(workload.sources), str(workload.triggers)]],
        )
        return time.perf_counter() - started


def run_baseline(program: Path, events: int) -> dict[str, float]:
    """Another implementation of the standard workload. It takes the number of events, and ends
    with a line of JSON that has `seconds` and `repeat_seconds`."""
    environment = os.environ | {"PYTHON": sys.executable}
    output = subprocess.check_output([program, str(events)], env=environment, text=True)
    return dict(json.loads(output.splitlines()[-1]))


def spu_sort_seconds(python: Path, rows: int) -> float:
    script = Path(__file__).with_name("spu_sort.py")
    output = subprocess.check_output([python, script, str(rows)], text=True)
    return float(json.loads(output.splitlines()[-1])["seconds"])


def import_seconds() -> float:
    """To start Python and import the libraries that `ipa-collector query` uses."""
    libraries = (
        "duckdb, filelock, google.protobuf.descriptor_pool, grpc, idna, numpy, platformdirs, "
        "publicsuffixlist, pydantic.main, typer, cryptography.hazmat.primitives.hpke"
    )
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", f"import {libraries}"], check=True)
    return time.perf_counter() - started
