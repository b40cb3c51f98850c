"""`ipa-helper`. Each command imports what it needs, so that none pays for the others."""

import logging
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from protos.command_line import run

app = typer.Typer(help="Run the helpers of a private attribution network.", no_args_is_help=True)
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@app.command()
def local(
    directory: Annotated[
        Path, typer.Option("--dir", help="The network's folder. Its keys and ledgers are kept.")
    ],
    site: Annotated[
        list[str] | None,
        typer.Option(
            help="A site that the collector may query for. Repeat for more; earlier ones are kept.",
            show_default="shop.example",
        ),
    ] = None,
    budget: Annotated[
        str | None,
        typer.Option(
            metavar="EPSILON",
            help="Each site's privacy budget for an epoch.",
            show_default="1, or as last time",
        ),
    ] = None,
) -> None:
    """Run three helpers on this machine, to try the system out or to test against it."""
    from helper.service import local_setup
    from helper.service.local import LOG_FILE, supervise
    from helper.service.locks import sole_use
    from protos.epsilon import epsilon_units
    from protos.sites import registrable_domain

    named_sites = [registrable_domain(name) for name in site or ()]
    budget_units = None if budget is None else epsilon_units(budget)
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    directory.mkdir(parents=True, exist_ok=True)
    with suppress(KeyboardInterrupt), sole_use(directory):
        sites = local_setup.set_up(directory, named_sites, budget_units)
        config = directory / local_setup.COLLECTOR_FILE
        supervise(
            local_setup.helper_directories(directory),
            on_ready=lambda: typer.echo(
                f"ready: three helpers serve {', '.join(sites)}; query with --config {config}"
            ),
            on_exit=lambda helper: typer.echo(
                f"{helper.name} has stopped; see {helper / LOG_FILE}", err=True
            ),
        )


@app.command()
def serve(
    directory: Annotated[Path, typer.Option("--dir", help="The helper's folder.")],
    supervised: Annotated[
        bool, typer.Option(help="End as soon as standard input closes.", hidden=True)
    ] = False,
) -> None:
    """Run one helper until it is stopped."""
    if supervised:
        threading.Thread(target=_exit_with_parent, daemon=True).start()
    # Nothing here multiplies matrices through BLAS, whose idle threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from helper.service import server

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    stop = threading.Event()

    def on_ready(address: str) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
        typer.echo(f"ready: listening on {address}")

    server.serve(directory, stop, on_ready)
    os._exit(0)  # all state is committed, and a thread may be deep in a run or a long wait


def _exit_with_parent() -> None:
    while os.read(sys.stdin.fileno(), 4096):
        pass
    os._exit(0)


def main() -> None:
    run(app)
