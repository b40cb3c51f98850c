"""Options that several commands share."""

import os
from pathlib import Path
from typing import Annotated

import typer

HelperDirectory = Annotated[
    Path, typer.Option("--dir", envvar="IPA_HELPER_DIR", help="The helper's folder.")
]
Workers = Annotated[
    int | None,
    typer.Option(
        metavar="N", min=1, help="Processes that share a large query.", show_default="1, or as set"
    ),
]
MemoryLimit = Annotated[
    str | None,
    typer.Option(
        metavar="SIZE",
        help="For a helper in all, such as 8GB. A larger query spills to disk.",
        show_default="2GB a worker, or as set",
    ),
]


def override_settings(**settings: object) -> None:
    """Through the environment, which a helper's processes inherit."""
    for name, value in settings.items():
        if value is not None:
            os.environ[f"IPA_HELPER_{name.upper()}"] = str(value)
