"""Files that only their owner can read, and that a crash leaves either whole or untouched."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path


def private_directory(path: str | PathLike[str]) -> Path:
    """Make a folder, or close an existing one, to all but its owner."""
    directory = Path(path)
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    directory.chmod(0o700)
    return directory


def write_private(path: str | PathLike[str], data: bytes) -> None:
    with _draft_beside(Path(path), data) as draft:
        draft.replace(path)


def create_private_once(path: str | PathLike[str], data: bytes) -> bytes:
    """Write `data` unless the file exists, and return what it holds. The first writer wins."""
    target = Path(path)
    if not target.exists():
        # A hard link, unlike a rename, fails if another process got there first.
        with _draft_beside(target, data) as draft, suppress(FileExistsError):
            target.hardlink_to(draft)
    return target.read_bytes()


@contextmanager
def _draft_beside(target: Path, data: bytes) -> Iterator[Path]:
    """Put `data` on disk in an owner-only file, for the caller to give it the target's name."""
    try:
        descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=".draft-")
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from None
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield Path(name)
    finally:
        Path(name).unlink(missing_ok=True)
    _sync_directory(target.parent)


def _sync_directory(directory: Path) -> None:
    if os.name == "posix":  # Windows can't open a folder
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
