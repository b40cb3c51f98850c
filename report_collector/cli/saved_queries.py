"""A query's options as a TOML file. They are kept as typed, so `since = "28d"` stays relative."""

import os
from collections.abc import Callable
from datetime import date
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Option

from protos.errors import InvalidInput
from protos.private_files import write_private
from protos.toml_files import load_toml, toml_text
from report_collector.cli.query_options import Given, all_options

FORMAT_VERSION = 1
_KIND = "saved query"

Saved = Annotated[
    Path | None, Option(metavar="FILE", help="A saved query. Other options replace its own.")
]
Save = Annotated[Path | None, Option(metavar="FILE", help="Save the query as this TOML file.")]


def with_saved(path: Path | None, given: Given) -> Given:
    if path is None:
        return given
    saved = {}
    for key, value in load_toml(path, _KIND, FORMAT_VERSION).items():
        name = _option_named(key, path)
        if name in saved:
            raise InvalidInput(f"{path} sets {name} twice")
        saved[name] = _typed(name, value, path)
    return _with_paths(saved, lambda name: str(path.parent / Path(name).expanduser())) | given


def save_query(path: Path, given: Given) -> None:
    """Paths are written relative to the file, so that a folder can be moved or shared whole."""
    if path.exists() and not _is_saved_query(path):
        raise InvalidInput(f"{path} exists and is not a saved query; choose another name")
    folder = path.parent.resolve()
    fields = _with_paths(given, lambda name: os.path.relpath(_located(Path(name)), folder))
    write_private(path, toml_text(fields, FORMAT_VERSION).encode())


def _located(path: Path) -> Path:
    # A link such as latest.csv must stay a link, but `..` must not lead out of a linked folder.
    return path.parent.resolve() / path.name


def _is_saved_query(path: Path) -> bool:
    try:
        return "site" in with_saved(path, {})
    except InvalidInput:
        return False


def _option_named(key: str, path: Path) -> str:
    name = {"column": "columns"}.get(key, key.replace("-", "_"))
    if name not in all_options:
        hints = [f"; did you mean {near}?" for near in get_close_matches(name, all_options, 1)]
        raise InvalidInput(f"{path}: a query has no option {key!r}{''.join(hints)}")
    return name


def _typed(name: str, value: Any, path: Path) -> Any:
    """What the command line would have given."""

    def text(item: Any) -> str:
        if isinstance(item, bool | list | dict):
            raise InvalidInput(f"{path}: {name} must be text or a number")
        return item.isoformat() if isinstance(item, date) else str(item)

    kind = get_args(all_options[name])[0]
    if kind == bool | None:
        if not isinstance(value, bool):
            raise InvalidInput(f"{path}: {name} must be true or false, without quotes")
        return value
    if kind == list[str] | None:
        return [text(item) for item in (value if isinstance(value, list) else [value])]
    return text(value)


def _with_paths(given: Given, change: Callable[[str], str]) -> Given:
    changed = dict(given)
    for name, value in given.items():
        if get_args(all_options[name])[1].metavar in ("FILE", "DIR"):
            changed[name] = list(map(change, value)) if isinstance(value, list) else change(value)
    return changed
