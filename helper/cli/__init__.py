"""`ipa-helper`. Each command imports what it needs, so that none pays for the others."""

import typer

from helper.cli import audit, backups, collectors, doctor, keys, local, network, serve
from protos.command_line import run

app = typer.Typer(help="Run the helpers of a private attribution network.", no_args_is_help=True)
app.command()(local.local)
app.command()(keys.init)
app.command()(serve.serve)
app.command()(doctor.doctor)
app.command()(audit.audit)
app.command()(backups.backup)
app.command()(backups.restore)
app.add_typer(collectors.app, name="collector")
app.add_typer(network.app, name="network")
app.add_typer(keys.key_app, name="key")
app.add_typer(keys.certificate_app, name="certificate")


def main() -> None:
    run(app)
