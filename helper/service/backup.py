"""A helper's backup: one owner-only SQLite file, with its state, keys, settings and network file.

It holds no shares. Results are discarded by any restore, and collectors send tokens again.
"""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from helper.service.database import STATE_FILE, STATE_SCHEMA, Database, open_state
from helper.service.locks import sole_use
from helper.service.restore import SEQUENCE_DUE
from helper.service.settings import Settings
from protos.errors import InvalidInput
from protos.private_files import create_private_once, private_directory, write_private

_SQLITE_HEADER = b"SQLite format 3\0"


def back_up(directory: Path, target: Path) -> None:
    """Safe while the helper serves."""
    if target.exists():
        raise InvalidInput(f"{target} exists; give the backup a new name")
    files = [*directory.glob("*.toml"), *directory.glob("keys/*")]
    names = {path.relative_to(directory) for path in files}
    if _is_inside(network := Path(Settings.load(directory).network)):
        names.add(network)
    with _scratch_file(directory) as draft:
        with closing(open_state(directory)) as state:
            state.execute("VACUUM INTO ?", str(draft))
        with closing(Database(draft, STATE_SCHEMA)) as backup:
            backup.execute("DELETE FROM results")
            backup.execute("DELETE FROM link_tables")
            # Whatever the peers remember, this copy will know that it is one.
            backup.raise_mark(SEQUENCE_DUE, backup.mark("sequence") + 1)
            backup.execute("CREATE TABLE files (name TEXT PRIMARY KEY, content BLOB NOT NULL)")
            for name in names:
                content = (directory / name).read_bytes()
                backup.execute("INSERT INTO files VALUES (?, ?)", str(name), content)
            backup.execute("VACUUM")
        write_private(target, draft.read_bytes())


def restore(directory: Path, source: Path) -> None:
    """Overwrites nothing: keys and settings that are still in the folder are the newer ones."""
    with source.open("rb") as file:
        if file.read(len(_SQLITE_HEADER)) != _SQLITE_HEADER:
            raise InvalidInput(f"{source} is not a helper's backup")
    with sole_use(private_directory(directory)), _scratch_file(directory) as draft:
        if any(directory.glob(f"{STATE_FILE}*")):
            raise InvalidInput(
                f"{directory} has a ledger already; to replace it, move {STATE_FILE}* away first"
            )
        shutil.copyfile(source, draft)
        try:
            with closing(Database(draft, STATE_SCHEMA)) as backup:
                if backup.value("PRAGMA integrity_check") != "ok":
                    raise InvalidInput("its pages are inconsistent")
                files = backup.execute("SELECT name, content FROM files")
                backup.execute("DROP TABLE files")
        except (InvalidInput, sqlite3.DatabaseError):
            raise InvalidInput(f"{source} is damaged, or is not a helper's backup") from None
        if not all(_is_inside(Path(name)) for name, _ in files):
            raise InvalidInput(f"{source} names a file outside the helper's folder")
        for name, content in files:
            private_directory((directory / name).parent)
            create_private_once(directory / name, content)
        write_private(directory / STATE_FILE, draft.read_bytes())


def _is_inside(name: Path) -> bool:
    return not name.is_absolute() and ".." not in name.parts


@contextmanager
def _scratch_file(directory: Path) -> Iterator[Path]:
    with TemporaryDirectory(dir=directory, prefix=".backup-") as scratch:
        yield Path(scratch) / STATE_FILE
