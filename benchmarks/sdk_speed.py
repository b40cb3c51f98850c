"""What the SDK costs a device: its import, and a new and a repeated token."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from unittest.mock import patch

from client_sdk import UserAgent, get_encrypted_match_key

_SITES = [f"https://www.site{number}.example/page" for number in range(200)]
_IMPORT = "import time; t = time.perf_counter(); import client_sdk; print(time.perf_counter() - t)"


def sdk_speed(network_path: Path, folder: Path) -> None:
    imports = [float(subprocess.check_output([sys.executable, "-c", _IMPORT])) for _ in range(5)]
    print(f"  import {1000 * median(imports):.0f} ms")
    devices: dict[str, Callable[[str], object]] = {
        "in memory": UserAgent(network_path).get_encrypted_match_key,
        "on disk": UserAgent(network_path, folder / "device.sqlite").get_encrypted_match_key,
        "plain function": partial(get_encrypted_match_key, network=network_path),
    }
    with patch.dict(os.environ, XDG_DATA_HOME=str(folder)):
        for name, token_for in devices.items():
            new, repeated = (_median_microseconds(token_for) for _ in range(2))
            print(f"  {name:16}new token {new:,.0f} µs, repeated {repeated:,.0f} µs")


def _median_microseconds(token_for: Callable[[str], object]) -> float:
    times = []
    for site in _SITES:
        started = time.perf_counter()
        token_for(site)
        times.append(time.perf_counter() - started)
    return 1e6 * median(times)
