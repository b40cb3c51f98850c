"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

HelperDirectory = Annotated[
    Path, typer.Option("--dir", envvar="IPA_HELPER_DIR", help="The helper's folder.")
]
