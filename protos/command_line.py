"""What every command does with a refusal: its cause on standard error, and its exit code."""

import sys
from typing import NoReturn

import typer

from protos.errors import IpaError


def run(app: typer.Typer) -> None:
    # Typer's own tracebacks can show local variables, and those can be shares or keys.
    app.pretty_exceptions_enable = False
    try:
        app()
    except IpaError as error:
        _refuse(str(error), error.exit_code)
    except OSError as error:
        cause = error.strerror or str(error)
        _refuse(f"{error.filename}: {cause}" if error.filename else cause, IpaError.exit_code)


def printable(text: str) -> str:
    """Escape whatever a terminal would obey instead of showing."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _refuse(message: str, exit_code: int) -> NoReturn:
    # Further lines are indented, so that quoted input can't pass for a message of its own.
    print("error:", "\n  ".join(map(printable, message.split("\n"))), file=sys.stderr)
    sys.exit(exit_code)
