"""An operator's settings: helper.toml in the helper's folder, under the environment's."""

import json
import os
import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ByteSize, Field, IPvAnyNetwork

from protos.errors import InvalidInput
from protos.network import Address, Origin
from protos.parameters import MAX_BREAKDOWNS, MAX_REPORTS
from protos.toml_files import load_toml
from protos.validation import Record

FORMAT_VERSION = 1
SETTINGS_FILE = "helper.toml"
ENVIRONMENT_PREFIX = "IPA_HELPER_"
MAX_WORKERS = 128
FEW_SHARDS = 16
# The folder, and what Kubernetes sets in every pod for a service whose name starts `ipa-helper`.
_NOT_A_SETTING = re.compile(r"DIR|(\w+_)?(SERVICE_HOST|PORT(_\w+)?)")


class Limits(Record):
    reports: int = Field(default=2**26, ge=0, le=MAX_REPORTS)
    breakdowns: int = Field(default=MAX_BREAKDOWNS, ge=1, le=MAX_BREAKDOWNS)
    upload_bytes: int = Field(default=2**32, ge=1)  # for each query, its tokens aside
    stored_bytes: int = Field(default=2**35, ge=1)  # for each collector
    open_queries: int = Field(default=64, ge=1)  # for each collector
    # How long a neighbour that is still connected may leave a run without its next message.
    peer_silence_seconds: float = Field(default=300, gt=0)
    unstarted_query_seconds: float = Field(default=6 * 3600, gt=0)
    link_table_seconds: float = Field(default=24 * 3600, ge=0)


class Settings(Record):
    network: str = "network.toml"  # relative to the helper's folder
    listen: Address | None = None  # by default, the helper's address in the network file
    metrics_listen: Address | Literal[""] = "127.0.0.1:9464"  # empty turns it off
    peer_addresses: dict[Origin, Address] = Field(default_factory=dict)  # over the network file's
    log_format: Literal["json", "text"] = "json"
    drain_seconds: float = Field(default=120, ge=0)  # for a running query, after SIGTERM
    workers: int = Field(default=1, ge=1, le=MAX_WORKERS)  # one is the helper's own process
    # For all the helper's processes, or on a cluster for each. By default, so much for each worker.
    memory_limit: ByteSize | None = None
    shards: int = Field(default=1, ge=1, le=FEW_SHARDS)  # at least this many, for any query
    cluster: Address | None = None  # the head of a Ray cluster that runs the workers
    worker_ports_from: int = Field(default=0, ge=0, le=2**16 - MAX_WORKERS)  # 0 takes any
    peer_worker_networks: tuple[IPvAnyNetwork, ...] = ()  # besides each peer's own host
    limits: Limits = Limits()

    @classmethod
    def load(cls, directory: Path) -> Self:
        path = directory / SETTINGS_FILE
        fields = load_toml(path, "settings file", FORMAT_VERSION)
        settings = cls.checked(fields, str(path))
        for variable, text in sorted(os.environ.items()):
            name = variable.removeprefix(ENVIRONMENT_PREFIX)
            if name != variable and not _NOT_A_SETTING.fullmatch(name):
                fields = _overridden(fields, name.lower().split("__"), _value(variable, text))
                settings = cls.checked(fields, variable)
        return settings


def _value(variable: str, text: str) -> Any:
    """A table or a list is given as JSON. Validation turns other text into the setting's type."""
    try:
        return json.loads(text) if text.startswith(("{", '["', "[]")) else text
    except ValueError as error:
        raise InvalidInput(f"{variable} is not valid JSON: {error}") from None


def _overridden(table: Any, names: list[str], value: Any) -> Any:
    if not names:
        return value
    table = table if isinstance(table, dict) else {}
    return table | {names[0]: _overridden(table.get(names[0]), names[1:], value)}
