"""Workers on this machine: warm processes, which pass parcels through the spill folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from helper.mpc.parking import Store
from helper.service.children import Child, ChildGone
from helper.service.workers.hiring import Remote, WorkerLost
from helper.service.workers.spill import Spill


class _Process(Child):
    def __init__(self) -> None:
        super().__init__("helper.service.workers")

    def call(self, *arguments: object) -> Any:
        try:
            return super().call(*arguments)
        except ChildGone:
            raise WorkerLost from None

    def hosts(self) -> None:
        return None


class Processes:
    def __init__(self, count: int, spill: Spill) -> None:
        self._spill = spill
        self._processes = [_Process() for _ in range(count)]
        for process in self._processes:
            process.call("ready")

    @contextmanager
    def engage(self, count: int) -> Iterator[tuple[list[Remote], Store]]:
        self._replace_the_lost()
        try:
            with self._spill:
                yield list(self._processes[:count]), self._spill
        finally:
            self._replace_the_lost()

    def _replace_the_lost(self) -> None:
        for number, process in enumerate(self._processes):
            if not process.is_alive:
                process.stop()
                self._processes[number] = _Process()
