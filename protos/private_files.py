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
    with replacing_privately(path) as draft:
        draft.write_bytes(data)


def write_public(path: str | PathLike[str], text: str) -> None:
    """As `write_private`, for the few files that are meant to be handed round."""
    with replacing_privately(path) as draft:
        draft.write_bytes(text.encode())
        draft.chmod(0o644)


@contextmanager
def replacing_privately(path: str | PathLike[str]) -> Iterator[Path]:
    """An empty file to fill, which takes the place of `path` if the block succeeds."""
    with _draft_beside(Path(path)) as draft:
        yield draft
        _sync(draft)
        draft.replace(path)


def create_private_once(path: str | PathLike[str], data: bytes) -> bytes:
    """Write `data` unless the file exists, and return what it holds. The first writer wins."""
    target = Path(path)
    if not target.exists():
        with _draft_beside(target) as draft, suppress(FileExistsError):
            draft.write_bytes(data)
            _sync(draft)
            # A hard link, unlike a rename, fails if another process got there first.
            target.hardlink_to(draft)
    return target.read_bytes()


@contextmanager
def _draft_beside(target: Path) -> Iterator[Path]:
    try:
        descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=".draft-")
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from None
    os.close(descriptor)
    try:
        yield Path(name)
    finally:
        Path(name).unlink(missing_ok=True)
    if os.name == "posix":  # Windows can't open a folder
        _sync(target.parent, os.O_RDONLY)


def _sync(path: Path, flags: int = os.O_RDWR) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
