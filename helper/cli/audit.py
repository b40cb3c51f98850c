"""`ipa-helper audit`."""

import time
from importlib import import_module
from importlib.util import find_spec
from typing import Annotated

import typer

from protos.errors import InvalidInput, VerificationFailed

PARTS = {
    "tamper_sweep": "A helper that tampers with each kind of message",
    "clever_cheats": "A helper that cheats with forethought",
    "cheating_collector": "A collector that cheats",
    "information_flow": "What one helper's view gives away",
    "noise_tests": "The noise",
}


def audit(
    quick: Annotated[
        bool, typer.Option("--quick", help="Use small inputs, and take about a minute.")
    ] = False,
    shards: Annotated[int, typer.Option(min=1, max=16, help="Run on this many shards.")] = 1,
) -> None:
    """Attack this build in memory, and test its privacy. Touches no helper's folder or network."""
    if not (find_spec("sklearn") and find_spec("scipy")):
        raise InvalidInput("the audit needs the extra `audit`: pip install '.[audit]' in a clone")
    started, verdicts = time.monotonic(), []
    for module, title in PARTS.items():
        typer.echo(title)
        for finding in import_module(f"helper.audit.{module}").findings(quick, shards):
            typer.echo(
                f"  {'pass' if finding.passed else 'FAIL'}  {finding.name}: {finding.detail}"
            )
            verdicts.append(finding.passed)
    if not all(verdicts):
        raise VerificationFailed(f"{verdicts.count(False)} of {len(verdicts)} checks failed")
    typer.echo(f"All {len(verdicts)} checks passed in {time.monotonic() - started:.0f} seconds.")
