"""`ipa-helper serve`."""

import os
import signal
import sys
import threading
from typing import Annotated

import typer

from helper.cli.options import HelperDirectory, MemoryLimit, Workers, override_settings

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def serve(
    directory: HelperDirectory,
    workers: Workers = None,
    memory_limit: MemoryLimit = None,
    supervised: Annotated[
        bool, typer.Option(help="End as soon as standard input closes.", hidden=True)
    ] = False,
) -> None:
    """Run one helper until it is stopped. SIGTERM lets a running query finish first."""
    override_settings(workers=workers, memory_limit=memory_limit)
    if supervised:
        threading.Thread(target=_exit_with_parent, daemon=True).start()
    # Nothing here multiplies matrices through BLAS, whose idle threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from helper.service import server

    stop = threading.Event()

    def on_ready(address: str) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
        typer.echo(f"ready: listening on {address}")

    server.serve(directory, stop, on_ready)
    os._exit(0)  # all state is committed, and a thread may be deep in a run or a long wait


def _exit_with_parent() -> None:
    while os.read(sys.stdin.fileno(), 4096):
        pass
    os._exit(0)
