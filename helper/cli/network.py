"""`ipa-helper network`: make, compare, sign and install the network file."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from helper.cli.options import HelperDirectory
from protos.errors import InvalidInput

if TYPE_CHECKING:
    from protos.network import Network

app = typer.Typer(help="Make, compare, sign and install the network file.", no_args_is_help=True)

NetworkFile = Annotated[Path, Argument(metavar="FILE", help="A network file, signed or not.")]
Out = Annotated[Path, Option(metavar="FILE", help="Where to write the unsigned file.")]
SiteBudget = Annotated[
    str | None, Option(metavar="EPSILON", help="Each site's total for an epoch; at first, 1.")
]
Retention = Annotated[
    int | None, Option(help="For how many epochs tokens can be queried; at first, 15.")
]
Providers = Annotated[
    list[str] | None,
    Option(metavar="ORIGIN", help="Approve a match key provider. Repeat for more."),
]


@app.command()
def create(
    cards: Annotated[list[Path], Argument(metavar="CARD CARD CARD")],
    name: Annotated[str, Option("--id", help="The network's name for ever, of a-z, 0-9 and -.")],
    out: Out,
    site_budget: SiteBudget = None,
    retention_epochs: Retention = None,
    provider: Providers = None,
) -> None:
    """Make a new network's file from the three operators' cards."""
    from helper.setup.drafts import first_draft, load_card

    rules = {"id": name} | _rules(site_budget, retention_epochs, provider or [])
    _write_draft(out, first_draft([load_card(card) for card in cards], rules))


@app.command()
def update(
    file: NetworkFile,
    out: Out,
    card: Annotated[list[Path] | None, Option(help="An operator's changed card.")] = None,
    site_budget: SiteBudget = None,
    retention_epochs: Retention = None,
    provider: Providers = None,
    remove_provider: Annotated[list[str] | None, Option(metavar="ORIGIN")] = None,
) -> None:
    """Make the file that follows FILE. What you don't name stays as it is."""
    from helper.setup.drafts import load_card, next_draft
    from protos.network import Network

    base = Network.load_draft(file)
    if unknown := set(remove_provider or ()).difference(base.providers):
        raise InvalidInput(f"{min(unknown)} is not among the providers of {file}")
    kept = [origin for origin in base.providers if origin not in (remove_provider or ())]
    rules = _rules(site_budget, retention_epochs, [*kept, *(provider or ())])
    _write_draft(out, next_draft(base, [load_card(path) for path in card or ()], rules))


@app.command()
def show(file: NetworkFile) -> None:
    """Print what a file says, who has yet to sign it, and its fingerprint."""
    from protos.network import Network

    _describe(Network.load_draft(file))


@app.command()
def sign(
    file: NetworkFile,
    directory: HelperDirectory,
    fingerprint: Annotated[str, Option(help="As both other operators have confirmed it to you.")],
) -> None:
    """Add this helper's signature to FILE."""
    from helper.setup.folder import HelperFolder
    from protos.network import Network
    from protos.network_refresh import check_fingerprint
    from protos.private_files import write_public

    draft = Network.load_draft(file)
    check_fingerprint(draft, fingerprint)
    signed = HelperFolder(directory).sign(draft)
    write_public(file, signed.to_toml())
    typer.echo(f"Signed serial {signed.serial} of {signed.id}; {_signatures(signed)}.")


@app.command()
def install(
    source: Annotated[str, Argument(metavar="FILE_OR_URL")], directory: HelperDirectory
) -> None:
    """Put a file that all three have signed in force. A running helper needs no restart."""
    from helper.setup.folder import HelperFolder
    from protos.network_refresh import fetch_network

    network = fetch_network(source)
    HelperFolder(directory).install(network)
    typer.echo(f"Installed serial {network.serial} of {network.id}.")


def _rules(budget: str | None, retention: int | None, providers: list[str]) -> dict[str, object]:
    from protos.epsilon import epsilon_units, format_epsilon

    rules = {
        "site_budget": None if budget is None else format_epsilon(epsilon_units(budget)),
        "retention_epochs": retention,
        "providers": sorted({origin.lower().removesuffix("/") for origin in providers}),
    }
    return {name: value for name, value in rules.items() if value is not None}


def _write_draft(path: Path, draft: "Network") -> None:
    from protos.private_files import write_public

    if path.exists():
        raise InvalidInput(f"{path} exists; give the new file another name")
    write_public(path, draft.to_toml())
    _describe(draft)


def _describe(network: "Network") -> None:
    from hashlib import sha256

    from protos.epochs import epoch_start

    lines = [
        f"network {network.id}, serial {network.serial}",
        f"  each site's budget: epsilon {network.site_budget.strip()} an epoch",
        f"  retention: {network.retention_epochs} epochs",
        f"  providers: {', '.join(network.providers) or 'none'}",
    ]
    for position, card in enumerate(network.helpers):
        lines.append(f"helper {position}: {card.origin} at {card.address}")
        lines.append(f"  identity key: {card.identity_key}")
        lines.append(f"  authority: {sha256(card.certificate_authority.encode()).hexdigest()}")
        lines.extend(
            f"  sealing key {key.id}: from epoch {key.first_epoch} "
            f"({epoch_start(key.first_epoch):%F})"
            for key in card.keys
        )
    typer.echo("\n".join([*lines, _signatures(network), f"fingerprint {network.fingerprint}"]))


def _signatures(network: "Network") -> str:
    missing = network.missing_signatures()
    return f"still to sign: {', '.join(missing)}" if missing else "all three have signed"
