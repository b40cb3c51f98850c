"""What a user may have to say about how their files are written."""

import codecs
import glob
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, tzinfo
from os import PathLike
from pathlib import Path
from zoneinfo import ZoneInfo

from protos.errors import InvalidInput
from report_collector.option_values import option

File = str | PathLike[str]
Files = File | Sequence[File]
Texts = str | Sequence[str]

_CHOICES = {
    "repeated_hour": ("first", "second"),
    "date_order": ("dmy", "mdy", "ymd"),
    "numeric_time": ("unix", "spreadsheet", "yyyymmdd"),
    "decimal_mark": (".", ","),
}


@dataclass(frozen=True, kw_only=True)
class Reading:
    """Each field is an option in docs/files.md. Most files need none."""

    columns: Texts = ()  # each NAME=HEADER
    timezone: str | None = None
    repeated_hour: str | None = None
    date_order: str | None = None
    numeric_time: str | None = None
    decimal_mark: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (given := getattr(self, name)) not in (None, *choices):
                raise InvalidInput(f"{option(name)} is one of {choices}, not {given!r}")
        self.zone()
        self.headers_of("")
        try:
            "".encode(self.codec)
        except LookupError:
            raise InvalidInput(f"there is no encoding {self.encoding!r}; try cp1252") from None

    @property
    def codec(self) -> str:
        name = codecs.lookup(self.encoding or "utf-8").name
        return "utf-8-sig" if name == "utf-8" else name

    def zone(self) -> tzinfo:
        if self.timezone is None or self.timezone.upper() == "UTC":
            return UTC
        try:
            return ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise InvalidInput(
                f"there is no time zone {self.timezone!r}; give a name such as Europe/Paris"
            ) from None

    def headers_of(self, name: str) -> list[str]:
        """What the user says that files call a column. An empty header hides it."""
        pairs = [mapping.partition("=") for mapping in listed(self.columns)]
        if not all(ours and equals for ours, equals, _ in pairs):
            raise InvalidInput("--column is NAME=HEADER, such as timestamp=event_time")
        return [theirs for ours, _, theirs in pairs if plain_name(ours) == plain_name(name)]


def plain_name(title: str) -> str:
    """What is left of a column's name without case, spaces, hyphens and underscores."""
    return "".join(title.casefold().replace("-", " ").replace("_", " ").split())


def listed(texts: Texts) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


def paths_of(files: Files) -> list[Path]:
    return [Path(files)] if isinstance(files, str | PathLike) else [Path(file) for file in files]


def expand(files: Files) -> list[Path]:
    """Replace each pattern by its matches. A file's own name is never taken for a pattern."""
    found: list[Path] = []
    for path in paths_of(files):
        matches = [] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
        found += sorted(filter(Path.is_file, map(Path, matches))) or [path]
    seen = set()
    for path in found:
        if path.resolve() in seen:
            raise InvalidInput(f"{path} is named twice, which would count it twice")
        seen.add(path.resolve())
    return found
