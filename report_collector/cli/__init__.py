"""The `ipa-collector` command. Each subcommand imports what it needs, so all start quickly."""

import gc
import os
import signal
import sys
from io import TextIOWrapper

import typer

from protos.command_line import run
from report_collector.cli import joining, listening, planning, queries, results, storing, trying

app = typer.Typer(
    help="Ask three helpers which ads led to conversions, without anyone learning who did what.",
    no_args_is_help=True,
    add_completion=False,
)
app.command()(trying.demo)
app.command()(planning.plan)
app.command()(queries.query)
app.command()(queries.lift)
app.command()(results.result)
app.command()(results.results)
app.command()(queries.status)
app.command()(queries.cancel)
app.command()(queries.budget)
app.command()(storing.ingest)
app.command()(listening.listen)
app.command()(storing.send)
app.command()(storing.prune)
app.command()(joining.init)
app.command()(joining.refresh)
app.command()(trying.encrypt)
app.command()(trying.simulate)


def main() -> None:
    # Unwind, so that no temporary file is left behind.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, TextIOWrapper):  # a paid-for result must print in any locale
        sys.stdout.reconfigure(encoding="utf-8", newline="\n")
    # BLAS threads take long to start and then spin, and little here multiplies matrices.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage, and at exit nothing is worth collecting.
    gc.set_threshold(100_000)
    try:
        run(app)
    finally:
        gc.freeze()
