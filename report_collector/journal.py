"""What the collector notes about each query, so that a run that is cut off can be taken up.

A query's folder holds `query.json` from the moment it has an id, and `legend.npz` from just
before it is started. So a query without a legend has cost nothing, and can be run again.
"""

import json
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from protos.errors import IncompatibleVersion, InvalidInput, UnknownQuery
from protos.parameters import QueryParameters
from protos.private_files import private_directory, write_private
from protos.v1.collector_pb2 import TokenGroup
from report_collector.prepare import Legend
from report_collector.query import Query

FORMAT_VERSION = 1
# As long as the helpers keep a result.
KEEP_SECONDS = 30 * 86_400
_ID = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True)
class Started:
    """The attempt that may have been charged. After a second upload, its id is a new one."""

    attempt_id: str
    legend: Legend
    link_reused: bool


class Entry:
    def __init__(self, folder: Path) -> None:
        self._note = folder / "query.json"
        self._legend = folder / "legend.npz"

    def record_attempt(self, attempt_id: str, query: Query) -> None:
        """Call only when no earlier attempt can have a result."""
        self._legend.unlink(missing_ok=True)
        note = {"format": FORMAT_VERSION, "attempt_id": attempt_id, "query": query.to_fields()}
        write_private(self._note, json.dumps(note).encode())

    def record_refusal(self, cause: str) -> None:
        """Helpers keep no record of a query that they refuse outright."""
        write_private(self._note, json.dumps(self._read_note() | {"refusal": cause}).encode())

    def refusal(self) -> str:
        return str(self._read_note().get("refusal", ""))

    def attempt_id(self) -> str:
        return str(self._read_note()["attempt_id"])

    def query(self) -> Query:
        return Query(**self.asked())

    def asked(self) -> dict[str, Any]:
        return dict(self._read_note()["query"])

    def record_start(self, legend: Legend, link_reused: bool) -> None:
        fields = vars(legend) | {
            "parameters": legend.parameters.model_dump(),
            "unit": str(legend.unit),
            "groups": [[g.labels, g.tokens, g.sources, g.triggers] for g in legend.groups],
            "link_reused": link_reused,
        }
        del fields["reports"]
        archive = BytesIO()
        np.savez(archive, reports=legend.reports, fields=np.void(json.dumps(fields).encode()))
        write_private(self._legend, archive.getvalue())

    def started(self) -> Started | None:
        attempt_id = self.attempt_id()
        if not self._legend.exists():
            return None
        with np.load(self._legend) as archive:
            fields, reports = json.loads(archive["fields"].tobytes()), archive["reports"]
        legend = Legend(
            parameters=QueryParameters.checked(fields["parameters"], str(self._legend)),
            unit=Decimal(fields["unit"]),
            first_measure=fields["first_measure"],
            columns=tuple(fields["columns"]),
            labels=fields["labels"],
            trigger_labels=fields["trigger_labels"],
            arm_sizes=fields["arm_sizes"] and tuple(fields["arm_sizes"]),
            malformed=tuple(fields["malformed"]),
            groups=[
                TokenGroup(labels=labels, tokens=tokens, sources=sources, triggers=triggers)
                for labels, tokens, sources, triggers in fields["groups"]
            ],
            reports=reports,
            impressions=fields["impressions"],
            costs=fields["costs"],
            skipped=[tuple(drop) for drop in fields["skipped"]],
        )
        return Started(attempt_id, legend, fields["link_reused"])

    def _read_note(self) -> Any:
        note = json.loads(self._note.read_bytes())
        if note["format"] != FORMAT_VERSION:
            raise IncompatibleVersion(
                f"{self._note} has format {note['format']!r} and this release reads "
                f"{FORMAT_VERSION}; upgrade"
            )
        return note


class Journal:
    """One network's queries. Only one process at a time may hold a query's entry, or two could
    each run it again."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    @contextmanager
    def new(self, query_id: str) -> Iterator[Entry]:
        self._forget_old()
        with self._hold(private_directory(self._directory / query_id)) as entry:
            yield entry

    def recent_ids(self, count: int) -> list[str]:
        notes = sorted(self._directory.glob("*/query.json"), key=lambda note: -note.stat().st_mtime)
        return [note.parent.name for note in notes[:count]]

    def attempt(self, query_id: str) -> tuple[str, str]:
        """What the helpers call a query, and why they refused its upload, if they did. One that
        was run elsewhere goes by its own id."""
        try:
            entry = self.read(query_id)
        except UnknownQuery:
            return query_id, ""
        return entry.attempt_id(), entry.refusal()

    @contextmanager
    def existing(self, query_id: str) -> Iterator[Entry]:
        self.read(query_id)
        with self._hold(self._directory / query_id) as entry:
            yield entry

    def read(self, query_id: str) -> Entry:
        """An entry to look at, even while another process holds it."""
        if not _ID.fullmatch(query_id):
            raise InvalidInput(f"a query id is 32 lower-case hex digits, not {query_id!r}")
        folder = self._directory / query_id
        if not (folder / "query.json").exists():
            raise UnknownQuery(
                f"{self._directory} has no record of query {query_id}; a query can be taken up "
                "for 30 days, by the account that ran it and with the same --config"
            )
        return Entry(folder)

    @contextmanager
    def _hold(self, folder: Path) -> Iterator[Entry]:
        try:
            held = FileLock(folder / "lock").acquire(blocking=False)
        except Timeout:
            raise InvalidInput(f"another process is still running query {folder.name}") from None
        with held:
            yield Entry(folder)

    def _forget_old(self) -> None:
        for folder in private_directory(self._directory).iterdir():
            with suppress(FileNotFoundError):  # another process may be doing the same
                if (
                    _ID.fullmatch(folder.name)
                    and time.time() - folder.stat().st_mtime > KEEP_SECONDS
                ):
                    shutil.rmtree(folder)
