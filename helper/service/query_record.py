"""queries.jsonl: what each query asked in public, and how it ended.

The file is only ever opened for appending, so an operator may enforce that with `chattr +a`.
"""

import json
import os
import threading
from pathlib import Path

from helper.service.logs import timestamp
from helper.service.queries import Phase, Query
from protos.epsilon import format_epsilon
from protos.token import Labels
from protos.v1 import collector_pb2 as pb

FORMAT_VERSION = 1
RECORD_FILE = "queries.jsonl"


class QueryRecord:
    def __init__(self, helper_directory: Path) -> None:
        self._path = helper_directory / RECORD_FILE
        self._lock = threading.Lock()

    def append(self, query: Query, now: float, result: pb.QueryResult | None) -> None:
        """Returns once the line is on disk."""
        parameters = query.parameters.model_dump()
        fields = {
            "format": FORMAT_VERSION,
            "time": timestamp(now),
            "query_id": query.id,
            "event": query.phase.name.lower(),
            "collector": query.collector,
            "epsilon": format_epsilon(parameters.pop("epsilon_units")),
            **parameters,
            "reports": query.reports,
            "list_digest": query.request.list_digest.hex(),
        }
        if query.phase == Phase.RUNNING:
            fields["groups"] = [
                vars(Labels.parse(g.labels))
                | {"tokens": g.tokens, "sources": g.sources, "triggers": g.triggers}
                for g in query.request.groups
            ]
        if query.failure:
            fields["failure"] = query.failure.kind
        if result:
            fields |= {"digest": result.digest.hex(), "charged_epochs": list(result.charged_epochs)}
        with self._lock, open(self._path, "a+b", opener=_owner_only) as file:
            size = file.tell()
            # A crash or a full disk can leave half a line, which must not spoil this one.
            torn = size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
            file.write(b"\n" * torn + json.dumps(fields).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())


def _owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
