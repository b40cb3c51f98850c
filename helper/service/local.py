"""Three helper processes under one parent.

Each helper stops when its standard input closes. Only the parent holds the other end, so no
helper outlives it, even if it is killed.
"""

import selectors
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, cast

from protos.errors import HelperUnavailable

LOG_FILE = "helper.log"
_STOP_SECONDS = 5


@contextmanager
def helper_process(directory: Path) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-P", "-m", "helper", "serve", f"--dir={directory}", "--supervised"]
    (directory / LOG_FILE).touch(0o600)
    with (directory / LOG_FILE).open("ab") as log:
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log
        )
    with process:
        try:
            yield process
        finally:
            try:
                process.communicate(timeout=_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()


def wait_until_ready(process: subprocess.Popen[bytes], directory: Path) -> None:
    if not cast(IO[bytes], process.stdout).readline().startswith(b"ready"):
        lines = (directory / LOG_FILE).read_text(errors="replace").splitlines() or ["no reason"]
        raise HelperUnavailable(f"the helper in {directory} did not start: {lines[-1]}")


def supervise(
    directories: list[Path], on_ready: Callable[[], None], on_exit: Callable[[Path], None]
) -> None:
    """Run the helpers until interrupted. One that ends leaves the others serving."""
    with ExitStack() as stack, selectors.DefaultSelector() as running:
        processes = [stack.enter_context(helper_process(directory)) for directory in directories]
        for process, directory in zip(processes, directories, strict=True):
            stack.callback(process.terminate)  # all are told before any is waited for
            running.register(
                cast(IO[bytes], process.stdout), selectors.EVENT_READ, (process, directory)
            )
        for process, directory in zip(processes, directories, strict=True):
            wait_until_ready(process, directory)
        on_ready()
        while running.get_map():
            for key, _ in running.select():
                process, directory = key.data
                if not process.stdout.read1():
                    running.unregister(key.fileobj)
                    process.wait()
                    on_exit(directory)
    raise HelperUnavailable("all three helpers have stopped")
