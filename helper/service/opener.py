"""Opening tokens on all cores. HPKE holds the GIL, so each core gets a process.

A worker runs this module and reads jobs from a pipe that only its helper holds. It ends when
that pipe closes, so it can't outlive the helper, however the helper ends.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO, NamedTuple, cast

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from protos.token import SEALED_BYTES, SUITE

# Long enough to hide a job's trip through the pipes, short enough to keep all cores busy and to
# fit a pipe's buffer in one write.
_JOB_BYTES = 1000 * SEALED_BYTES


class Opened(NamedTuple):
    succeeded: bytes  # 1 or 0 for each ciphertext
    shares: bytes  # of those that opened

    def __repr__(self) -> str:
        return f"Opened({sum(self.succeeded)} of {len(self.succeeded)})"


def open_all(private_key: bytes, info: bytes, ciphertexts: bytes) -> tuple[bytes, bytes]:
    key, decrypt = X25519PrivateKey.from_private_bytes(private_key), SUITE.decrypt
    plaintexts = []
    for start in range(0, len(ciphertexts), SEALED_BYTES):
        try:
            plaintexts.append(decrypt(ciphertexts[start : start + SEALED_BYTES], key, info))
        except (InvalidTag, ValueError):
            plaintexts.append(b"")
    return bytes(map(bool, plaintexts)), b"".join(plaintexts)


class _Worker:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._jobs = cast(IO[bytes], self._process.stdin)
        self._answers = cast(IO[bytes], self._process.stdout)

    def open(self, *job: bytes) -> Opened:
        pickle.dump(job, self._jobs)
        self._jobs.flush()
        return Opened(*pickle.load(self._answers))

    def stop(self) -> None:
        self._process.kill()
        with suppress(OSError), self._process:
            pass


class Opener:
    def __init__(self) -> None:
        affinity = getattr(os, "sched_getaffinity", None)
        self._size = len(affinity(0)) if affinity else os.cpu_count() or 1
        self._threads = ThreadPoolExecutor(self._size, "opener")
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        for _ in range(self._size):
            self._idle.put(_Worker())

    def wait_until_warm(self) -> None:
        key = X25519PrivateKey.generate().private_bytes_raw()
        for _ in range(self._size):
            self._run(key, b"", os.urandom(SEALED_BYTES))

    def open(self, batches: Iterable[tuple[bytes, bytes, bytes]]) -> list[Opened]:
        """Open batches of (private key, HPKE info, ciphertexts)."""
        jobs = [
            [
                self._threads.submit(self._run, key, info, ciphertexts[start : start + _JOB_BYTES])
                for start in range(0, len(ciphertexts), _JOB_BYTES)
            ]
            for key, info, ciphertexts in batches
        ]
        return [
            Opened(
                b"".join(job.result().succeeded for job in batch),
                b"".join(job.result().shares for job in batch),
            )
            for batch in jobs
        ]

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        for _ in range(self._size):
            self._idle.get().stop()

    def _run(self, *job: bytes) -> Opened:
        worker = self._idle.get()
        try:
            return worker.open(*job)
        except (OSError, EOFError, pickle.UnpicklingError):
            worker.stop()  # it died, and one new process gets the job
            worker = _Worker()
            return worker.open(*job)
        finally:
            self._idle.put(worker)


def _work() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            pickle.dump(open_all(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _work()
