"""`ipa-helper collector`. A running helper obeys each change from its next call on."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from helper.cli.options import HelperDirectory
from protos.epsilon import epsilon_units, format_epsilon
from protos.errors import InvalidInput

if TYPE_CHECKING:
    from helper.service.collectors import Collectors

app = typer.Typer(help="Say who may query this helper, and for which sites.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(help="Your name for the collector.")]


@app.command()
def add(
    directory: HelperDirectory,
    name: Name,
    certificate: Annotated[
        Path, typer.Option(help="Its certificate in PEM, followed by its issuers', if any.")
    ],
    site: Annotated[
        list[str],
        typer.Option(
            metavar="SITE[=EPSILON]",
            help="A site that it may query for, with its part of the site's budget for an epoch "
            "(by default, all of it). Repeat for more.",
        ),
    ],
) -> None:
    """Register a collector, or replace the certificate and sites of one."""
    from helper.service.collectors import Collector, read_certificate
    from protos.sites import registrable_domain

    if not re.fullmatch(r"\w[\w.@-]{0,63}", name):
        raise InvalidInput("a collector's name has 1 to 64 letters, digits or any of _ . @ -")
    parts: dict[str, int | None] = {}
    for given in site:
        text, has_part, part = given.partition("=")
        domain, units = registrable_domain(text), epsilon_units(part) if has_part else None
        if parts.setdefault(domain, units) != units:
            raise InvalidInput(f"{domain} is given twice, with different parts of its budget")
    chain = read_certificate(certificate)
    with _registry(directory) as collectors:
        collectors.register(Collector(name, parts), chain)
        _show(collectors, name, chain)


@app.command("list")
def list_all(directory: HelperDirectory) -> None:
    """Show each collector with its certificate and sites."""
    with _registry(directory) as collectors:
        registered = collectors.certificates()
        for name, chain in registered.items():
            _show(collectors, name, chain)
    if not registered:
        typer.echo("No collector is registered.", err=True)


@app.command()
def revoke(directory: HelperDirectory, name: Name) -> None:
    """Refuse a collector's calls from now on. What it has spent stays spent."""
    with _registry(directory) as collectors:
        if name not in collectors.certificates():
            raise InvalidInput(f"there is no collector {name!r}; see `ipa-helper collector list`")
        collectors.revoke(name)
    typer.echo(f"Revoked {name}.")


@contextmanager
def _registry(directory: Path) -> Iterator["Collectors"]:
    from helper.service.collectors import Collectors
    from helper.service.database import open_state
    from helper.service.settings import Settings

    Settings.load(directory)  # so that a mistyped folder doesn't get a registry of its own
    with closing(open_state(directory)) as database:
        yield Collectors(database)


def _show(collectors: "Collectors", name: str, chain: bytes) -> None:
    from cryptography import x509

    from protos.certificates import fingerprint

    certificate = x509.load_pem_x509_certificate(chain)
    expiry = f"{certificate.not_valid_after_utc:%F}"
    typer.echo(f"{name}: certificate {fingerprint(certificate)}, valid until {expiry}")
    for site, part in sorted(collectors.named(name).parts.items()):
        share = "the whole budget" if part is None else f"epsilon {format_epsilon(part)} an epoch"
        typer.echo(f"  {site}: {share}")
