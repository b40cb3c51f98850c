"""A child process that answers calls over pipes which only its helper holds.

It ends when they close, so it outlives the helper by one call at most, however the helper ends.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, NoReturn, cast


class ChildGone(Exception):
    pass


class Child:
    def __init__(self, module: str) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", module], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._calls = cast(IO[bytes], self._process.stdin)
        self._answers = cast(IO[bytes], self._process.stdout)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(self, *arguments: object) -> Any:
        try:
            pickle.dump(arguments, self._calls)
            self._calls.flush()
            return pickle.load(self._answers)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            raise ChildGone from None

    def stop(self) -> None:
        """From any thread. A call that is waiting fails."""
        self._process.kill()
        with suppress(OSError), self._process:
            pass


def answer_calls(answer: Callable[..., object]) -> NoReturn:
    """The child's side. A signal to the whole group leaves it to finish a draining query."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            pickle.dump(answer(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
            sys.stdout.buffer.flush()
    os._exit(0)  # without waiting for any thread
