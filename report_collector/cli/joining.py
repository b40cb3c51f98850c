"""Joining a network, and keeping its file current."""

from pathlib import Path
from typing import Annotated

from typer import Option

from report_collector.cli.common import NetworkFile


def init(
    directory: Annotated[Path, Option("--dir", help="A folder for your key and settings.")],
    name: Annotated[str, Option(help="Your name in the certificate.")],
    network: Annotated[str, Option(metavar="FILE or URL", help="The network file.")],
    fingerprint: Annotated[str, Option(help="The network's, as its operators publish it.")],
) -> None:
    """Make a collector's key, certificate and collector.toml."""
    from report_collector.setup import init_collector

    made = init_collector(directory, name, network, fingerprint)
    print(
        f"Wrote {made.config}. Send {made.certificate} to each of the three operators, "
        f"and confirm its fingerprint with them:\n{made.certificate_fingerprint}"
    )


def refresh(
    network: NetworkFile,
    source: Annotated[str, Option("--from", metavar="FILE or URL", help="The newer file.")],
) -> None:
    """Replace a network file by a newer one, if the same three helpers have signed it."""
    from protos.network_refresh import refresh_network

    newer = refresh_network(network, source)
    print(f"{network} has serial {newer.serial} and fingerprint {newer.fingerprint}")
