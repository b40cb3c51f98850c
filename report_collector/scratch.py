"""Owner-only temporary folders. One that a killed process left is removed by the next."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

_PREFIX, _LOCK = "ipa-collector-scratch-", "scratch.lock"
# A folder that has only just been made may not be locked yet.
_GRACE_SECONDS = 60


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with TemporaryDirectory(prefix=_PREFIX) as name, FileLock(Path(name, _LOCK)):
        _remove_orphans(Path(name))
        yield Path(name)


def _remove_orphans(own: Path) -> None:
    owner = own.stat().st_uid
    for folder in own.parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):  # it is in use, or another process is removing it
            if folder.is_symlink() or folder.stat().st_uid != owner:
                continue
            if time.time() - folder.stat().st_mtime > _GRACE_SECONDS and (folder / _LOCK).exists():
                FileLock(folder / _LOCK).acquire(blocking=False).lock.release()
                shutil.rmtree(folder)
