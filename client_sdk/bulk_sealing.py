"""Seal many match keys on all cores, for tools that stand in for many devices.

HPKE holds the interpreter lock, so the work goes to processes. They run this module: unlike
`multiprocessing`, that never runs the caller's own script again.
"""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

from client_sdk.sealing import Sealer
from protos.errors import IpaError
from protos.network import Network

Request = tuple[str, int, int]  # site, epoch, match key

# About twice what could be sealed in the time that a process takes to start.
MIN_TOKENS_PER_PROCESS = 3_000
# Bounds a process's memory, and how long it can outlive a caller that was killed.
_MAX_TOKENS_PER_PROCESS = 100_000


def seal_all(network: Network, requests: Sequence[Request]) -> list[str]:
    """The text of a freshly shared token for each request, in order."""
    cores = min(_usable_cores(), len(requests) // MIN_TOKENS_PER_PROCESS)
    if cores < 2:
        return _seal_here(network, requests)
    for site, epoch in {request[:2] for request in requests}:
        Sealer(network, site, epoch)  # a refusal is raised here, not in a process
    waves = -(-len(requests) // (cores * _MAX_TOKENS_PER_PROCESS))
    size = -(-len(requests) // (cores * waves))
    batches = (requests[start : start + size] for start in range(0, len(requests), size))
    with ThreadPoolExecutor(cores) as threads:
        sealed = threads.map(partial(_seal_in_process, network), batches)
        return [token for batch in sealed for token in batch]


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _seal_here(network: Network, requests: Sequence[Request]) -> list[str]:
    sealer = cache(partial(Sealer, network))
    return [str(sealer(site, epoch).seal(match_key)) for site, epoch, match_key in requests]


def _seal_in_process(network: Network, requests: Sequence[Request]) -> list[str]:
    process = subprocess.run(
        [sys.executable, "-m", __name__],
        # `-m` imports from the working folder first, so make that the one that holds this code.
        cwd=Path(__file__).parents[1],
        input=json.dumps([network.model_dump(mode="json"), requests]),
        capture_output=True,
        text=True,
    )
    if process.returncode:
        cause = process.stderr.strip().rpartition("\n")[2] or f"status {process.returncode}"
        raise IpaError(f"a sealing process failed: {cause}")
    return process.stdout.split()


if __name__ == "__main__":
    fields, batch = json.load(sys.stdin)
    print("\n".join(_seal_here(Network.checked(fields, "network"), batch)))
