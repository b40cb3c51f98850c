"""What the collector notes about each query, so that a run that is cut off can be taken up.

A query's folder holds `query.json` from the moment it has an id, `upload/` until the helpers have
all of it, and `legend` from just before it is started. So a query without a legend has cost
nothing, and can be run again. The legend is a line of JSON, and then the report list.
"""

import json
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from protos.errors import IncompatibleVersion, InvalidInput, UnknownQuery
from protos.private_files import private_directory, replacing_privately, write_private
from protos.report_list import REPORT_DTYPE
from report_collector.array_file import ArrayFile
from report_collector.legend import Legend
from report_collector.query import Query
from report_collector.upload import Upload

FORMAT_VERSION = 1
# As long as the helpers keep a result.
KEEP_SECONDS = 30 * 86_400
# As long as the helpers keep an unfinished upload, by default.
KEEP_UPLOAD_SECONDS = 6 * 3600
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
        self._legend = folder / "legend"
        self.upload_folder = folder / "upload"

    def empty_upload_folder(self) -> Path:
        self.remove_upload()
        return private_directory(self.upload_folder)

    def remove_upload(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.upload_folder)

    def upload_can_go_on(self) -> bool:
        return Upload.is_kept(self.upload_folder) and not self._legend.exists()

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

    def record_start(self, legend: Legend, link_reused: bool) -> Started:
        line = json.dumps({"legend": legend.to_fields(), "link_reused": link_reused}).encode()
        with (
            replacing_privately(self._legend) as draft,
            draft.open("wb") as file,
            legend.reports.path.open("rb") as reports,
        ):
            file.write(line + b"\n")
            shutil.copyfileobj(reports, file)
        self.remove_upload()
        moved = ArrayFile(self._legend, REPORT_DTYPE, len(line) + 1)
        return Started(self.attempt_id(), replace(legend, reports=moved), link_reused)

    def started(self) -> Started | None:
        attempt_id = self.attempt_id()
        if not self._legend.exists():
            return None
        with self._legend.open("rb") as file:
            line = file.readline()
        fields, reports = json.loads(line), ArrayFile(self._legend, REPORT_DTYPE, len(line))
        legend = Legend.from_fields(fields["legend"], reports)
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
        folder = private_directory(self._directory / query_id)
        try:
            with self._hold(folder) as entry:
                yield entry
        finally:
            if not (folder / "query.json").exists():  # its files were refused
                shutil.rmtree(folder, ignore_errors=True)

    def abandon_upload(self, query_id: str) -> None:
        """Unless a process is still at work on it, which will tidy up by itself."""
        with suppress(InvalidInput, UnknownQuery), self.existing(query_id) as entry:
            entry.remove_upload()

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
        entry = Entry(folder)
        with held:
            try:
                yield entry
            finally:
                if not entry.upload_can_go_on():
                    entry.remove_upload()

    def _forget_old(self) -> None:
        for folder in private_directory(self._directory).iterdir():
            if not _ID.fullmatch(folder.name):
                continue
            # Another process may be doing the same, or be at work on the query.
            with suppress(FileNotFoundError, InvalidInput):
                if _age(folder) > KEEP_SECONDS:
                    shutil.rmtree(folder)
                    continue
                entry = Entry(folder)
                if _age(entry.upload_folder) > KEEP_UPLOAD_SECONDS or not entry.upload_can_go_on():
                    with self._hold(folder):
                        entry.remove_upload()


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime
