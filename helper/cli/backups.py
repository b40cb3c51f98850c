"""`ipa-helper backup` and `ipa-helper restore`."""

from pathlib import Path
from typing import Annotated

import typer

from helper.cli.options import HelperDirectory

BackupFile = Annotated[Path, typer.Argument(help="The backup. It holds private keys.")]


def backup(directory: HelperDirectory, file: BackupFile) -> None:
    """Save the ledger, collectors, keys and settings in one file. The helper may be serving."""
    from helper.service.backup import back_up

    back_up(directory, file)
    typer.echo(f"Saved {file}. It holds this helper's private keys; guard it like them.")


def restore(directory: HelperDirectory, file: BackupFile) -> None:
    """Fill a folder from a backup. The helper catches up with its peers when it next starts."""
    from helper.service import backup
    from helper.service.restore import REPORT_FILE

    backup.restore(directory, file)
    typer.echo(
        f"Restored {directory}. Start the helper: before it takes a query, it catches up with "
        f"both peers and writes what changed to {directory / REPORT_FILE}."
    )
