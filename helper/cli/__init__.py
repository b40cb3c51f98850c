"""`ipa-helper`. Each command imports what it needs, so that none pays for the others."""

import typer

from helper.cli import local, serve
from protos.command_line import run

app = typer.Typer(help="Run the helpers of a private attribution network.", no_args_is_help=True)
app.command()(local.local)
app.command()(serve.serve)


def main() -> None:
    run(app)
