"""An operator's settings: helper.toml in the helper's folder."""

import tomllib
from pathlib import Path
from typing import Self

from pydantic import Field

from protos.errors import IncompatibleVersion, InvalidInput
from protos.parameters import MAX_REPORTS
from protos.validation import Record

FORMAT_VERSION = 1
SETTINGS_FILE = "helper.toml"


class Limits(Record):
    reports: int = Field(default=2**24, ge=0, le=MAX_REPORTS)
    open_queries: int = Field(default=64, ge=1)  # for each collector
    # How long a neighbour that is still connected may leave a run without its next message.
    peer_silence_seconds: float = Field(default=300, gt=0)
    unstarted_query_seconds: float = Field(default=6 * 3600, gt=0)
    link_table_seconds: float = Field(default=24 * 3600, ge=0)


class Settings(Record):
    network: str = "network.toml"  # relative to the helper's folder
    listen: str | None = None  # by default, the helper's address in the network file
    limits: Limits = Limits()

    @classmethod
    def load(cls, directory: Path) -> Self:
        path = directory / SETTINGS_FILE
        try:
            fields = tomllib.loads(path.read_text("utf-8-sig"))
        except ValueError as error:
            raise InvalidInput(f"{path} is not valid TOML: {error}") from None
        version = fields.pop("format", None)
        if version != FORMAT_VERSION:
            raise IncompatibleVersion(
                f"{path} has format {version!r} and this release reads {FORMAT_VERSION}"
            )
        return cls.checked(fields, str(path))
