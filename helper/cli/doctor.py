"""`ipa-helper doctor`."""

import typer

from helper.cli.options import HelperDirectory
from protos.command_line import printable
from protos.errors import IpaError


def doctor(directory: HelperDirectory) -> None:
    """Check certificates, keys, disk, clocks, versions and both links, and say what to fix."""
    from helper.service.doctor import Doctor

    failures = 0
    for finding in Doctor(directory).examine():
        failures += finding.level == "fail"
        typer.echo(printable(f"{finding.level:5} {finding.subject}: {finding.found}"))
        if finding.remedy:
            typer.echo(f"      fix: {finding.remedy}")
    if failures:
        raise IpaError(f"{failures} of the checks failed")
