"""Receiving live reports."""

import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from report_collector.cli.storing import Store
from report_collector.progress import TerminalProgress


def listen(
    store: Store,
    host: Annotated[str, Option(metavar="NAME", help="The MQTT broker.")],
    login: Annotated[Path, Option(metavar="FILE", help="The broker's collector-login.toml.")],
    port: Annotated[int, Option(help="Its TLS port.")] = 8883,
    ca_file: Annotated[
        Path | None,
        Option(metavar="FILE", help="The certificate to trust.", show_default="the system's"),
    ] = None,
) -> None:
    """Add the reports that sites publish to an event store, until stopped."""
    from report_collector import listener

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # being stopped is no failure
    with suppress(KeyboardInterrupt):
        listener.listen(
            store, login=login, host=host, port=port, ca_file=ca_file, progress=TerminalProgress()
        )
