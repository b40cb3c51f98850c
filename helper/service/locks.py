"""File locks, which the system frees however their holder ends."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from protos.errors import InvalidInput

# Time for the processes of a run that was killed to notice and go.
_HANDOVER_SECONDS = 2


@contextmanager
def sole_use(directory: Path) -> Iterator[None]:
    deadline = time.monotonic() + _HANDOVER_SECONDS
    with _opened(directory) as descriptor:
        while not _try_lock(descriptor):
            if time.monotonic() > deadline:
                raise InvalidInput(f"{directory} is in use by a running process; stop that first")
            time.sleep(0.02)
        yield


@contextmanager
def one_goes_first(path: Path) -> Iterator[None]:
    """The first process to come runs the block alone, and the rest then run it together."""
    with _opened(path) as descriptor:
        if not _try_lock(descriptor):
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
