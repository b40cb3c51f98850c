"""Small, versioned TOML files: settings, cards and the network file."""

import re
import tomllib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import tomli_w

from protos.errors import IncompatibleVersion, InvalidInput, LimitExceeded

MAX_FILE_BYTES = 1 << 20
MAX_KEY_PARTS = 32
# tomllib's memory grows with the square of a dotted key's parts: 100 MB for a key of 10 KB.
_KEY_PART = rb"""[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'"""
_LONG_KEY = re.compile(rb"(?:\.[ \t]*+(?:%s)[ \t]*+){%d}" % (_KEY_PART, MAX_KEY_PARTS))


def read_small_file(path: str | PathLike[str], kind: str) -> bytes:
    """At most one byte more than `parse_toml` accepts."""
    try:
        with Path(path).open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"can't read the {kind} {path}: {error.strerror}") from None


def parse_toml(data: bytes, source: str, kind: str, version: int) -> dict[str, Any]:
    """The fields, without `format`."""
    if len(data) > MAX_FILE_BYTES:
        raise LimitExceeded(f"{source} is past the size limit of {MAX_FILE_BYTES:,} bytes")
    if _LONG_KEY.search(data):
        raise LimitExceeded(f"{source} has a name past the limit of {MAX_KEY_PARTS} dotted parts")
    try:
        fields = tomllib.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{source} is not a {kind}: {error!s:.200}") from None
    found = fields.pop("format", None)
    if found is None:
        raise InvalidInput(f"{source} is not a {kind}: it has no `format`")
    if type(found) is not int or not 0 < found < 2**31:
        raise InvalidInput(
            f"{source}: `format` is a whole number without quotes, as in format = {version}"
        )
    if found != version:
        raise IncompatibleVersion(
            f"{source} has format {found!r} and this release reads {version}; upgrade"
        )
    return fields


def load_toml(path: str | PathLike[str], kind: str, version: int) -> dict[str, Any]:
    return parse_toml(read_small_file(path, kind), str(path), kind, version)


def toml_text(fields: Mapping[str, Any], version: int) -> str:
    return tomli_w.dumps({"format": version, **fields}, multiline_strings=True)
