"""`ipa-helper init`, `key` and `certificate`: an operator's own keys and card."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from helper.cli.options import HelperDirectory

key_app = typer.Typer(help="Replace the key that devices seal tokens to.", no_args_is_help=True)
certificate_app = typer.Typer(help="Replace the helper's TLS certificate.", no_args_is_help=True)
_PUBLISH = "Have it published: `ipa-helper network update --card {card}`."


def init(
    directory: HelperDirectory,
    origin: Annotated[
        str, Option(help="The helper's name for ever, such as https://ipa.operator.example.")
    ],
    address: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="Where others reach it.", show_default="its host:7000"),
    ] = None,
) -> None:
    """Make one operator's keys, settings and public card."""
    from helper.setup.folder import HelperFolder

    folder = HelperFolder(directory)
    card = folder.init(origin, address)
    typer.echo(f"{card.origin} at {card.address} has the identity key {card.identity_key}")
    typer.echo(f"Send {folder.card_path}, and nothing else, to the other operators.")


@key_app.command()
def rotate(
    directory: HelperDirectory,
    epochs_ahead: Annotated[
        int,
        Option(min=1, max=52, help="When it starts. Devices need the new file before then."),
    ] = 2,
) -> None:
    """Make the next sealing key. The old one opens its tokens until they leave retention."""
    from helper.setup.folder import HelperFolder
    from protos.epochs import epoch_start

    folder = HelperFolder(directory)
    key = folder.rotate_key(epochs_ahead)
    start = f"epoch {key.first_epoch} ({epoch_start(key.first_epoch):%F})"
    typer.echo(f"Key {key.id} starts at {start}. {_PUBLISH.format(card=folder.card_path)}")


@certificate_app.command()
def renew(
    directory: HelperDirectory,
    new_authority: Annotated[
        bool, Option("--new-authority", help="Also disown every earlier certificate.")
    ] = False,
) -> None:
    """Make a new TLS key and certificate under the helper's built-in authority."""
    from helper.setup.folder import HelperFolder

    folder = HelperFolder(directory)
    _report_certificate(folder.renew_certificate(new_authority), folder.card_path)


@certificate_app.command()
def install(
    directory: HelperDirectory,
    certificate: Annotated[Path, Option(help="For the origin's host, as server and client.")],
    private_key: Annotated[Path, Option(help="ECDSA or RSA, without a password.")],
    authority: Annotated[
        Path | None,
        Option(help="Its issuer, then each parent up to the root.", show_default="as before"),
    ] = None,
) -> None:
    """Use a certificate from your own authority. All files are PEM."""
    from helper.setup.folder import HelperFolder
    from protos.toml_files import read_small_file

    folder = HelperFolder(directory)
    in_use = folder.install_certificate(
        read_small_file(private_key, "private key"),
        read_small_file(certificate, "certificate"),
        None if authority is None else read_small_file(authority, "authority"),
    )
    _report_certificate(in_use, folder.card_path)


def _report_certificate(in_use: bool, card: Path) -> None:
    typer.echo(
        "The new certificate is in use; a running helper needs no restart."
        if in_use
        else f"The new certificate waits for its authority. {_PUBLISH.format(card=card)}"
    )
