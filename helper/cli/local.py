"""`ipa-helper local`."""

import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from helper.cli.options import MemoryLimit, Workers, override_settings
from helper.cli.serve import STOP_SIGNALS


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
    workers: Workers = None,
    memory_limit: MemoryLimit = None,
) -> None:
    """Run three helpers on this machine, to try the system out or to test against it."""
    from helper.service import local_setup
    from helper.service.local import LOG_FILE, supervise
    from helper.service.locks import sole_use
    from protos.epsilon import epsilon_units
    from protos.sites import registrable_domain

    override_settings(workers=workers, memory_limit=memory_limit)
    named_sites = [registrable_domain(name) for name in site or ()]
    budget_units = None if budget is None else epsilon_units(budget)
    for number in STOP_SIGNALS:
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
