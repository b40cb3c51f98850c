"""Opening tokens on all cores. HPKE holds the GIL, so each core gets a process."""

import os
import queue
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from helper.service.children import Child, ChildGone, answer_calls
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


class Opener:
    def __init__(self, processes: int) -> None:
        self._size = processes
        self._threads = ThreadPoolExecutor(self._size, "opener")
        self._idle: queue.SimpleQueue[Child] = queue.SimpleQueue()
        for _ in range(self._size):
            self._idle.put(Child(__name__))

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
            return Opened(*worker.call(*job))
        except ChildGone:
            worker.stop()  # it died, and one new process gets the job
            worker = Child(__name__)
            return Opened(*worker.call(*job))
        finally:
            self._idle.put(worker)


if __name__ == "__main__":
    answer_calls(open_all)
