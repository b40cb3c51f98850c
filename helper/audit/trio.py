"""Three helpers on three threads, with in-memory links that a wrapper may watch or tamper with."""

import secrets
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import TypeVar

import numpy as np

from helper.mpc.costs import Costs
from helper.mpc.crew import Crew
from helper.mpc.link import Frame, Link
from helper.mpc.parking import Depot, Store
from helper.mpc.session import Session
from helper.mpc.shards import Parcel
from helper.mpc.worker import Worker
from protos.errors import HelperUnavailable, IpaError
from protos.keystream import SEED_BYTES, Keystream, Words
from protos.payload import SharePair, shares_held

Result = TypeVar("Result")
# Given the position of a link's owner, that of its neighbour, and the link; returns one to use.
LinkWrapper = Callable[[int, int, Link], Link]

NEARBY = Costs.for_round_trip(0)


class Switchboard:
    """Carries frames. When every helper that still runs is waiting, no frame can ever come, so
    the waits fail at once, as a real helper's would at its deadline."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._frames: dict[tuple[int, int], deque[Frame]] = {
            (sender, receiver): deque() for sender in range(3) for receiver in range(3)
        }
        self._awaited: dict[int, deque[Frame]] = {}
        self._running = 3

    def send(self, sender: int, receiver: int, frame: Frame) -> None:
        with self._changed:
            self._frames[sender, receiver].append(frame)
            self._changed.notify_all()

    def receive(self, sender: int, receiver: int) -> Frame:
        with self._changed:
            frames = self._awaited[receiver] = self._frames[sender, receiver]
            self._changed.wait_for(lambda: frames or self._is_stuck())
            del self._awaited[receiver]
            if not frames:
                raise HelperUnavailable(f"helper {sender} stopped answering")
            return frames.popleft()

    def leave(self) -> None:
        with self._changed:
            self._running -= 1
            self._changed.notify_all()

    def _is_stuck(self) -> bool:
        return len(self._awaited) == self._running and not any(self._awaited.values())


class MemoryLink:
    def __init__(self, switchboard: Switchboard, owner: int, neighbour: int) -> None:
        self.name = f"helper {neighbour}"
        self._switchboard, self._owner, self._neighbour = switchboard, owner, neighbour

    def send(self, frame: Frame) -> None:
        self._switchboard.send(self._owner, self._neighbour, frame)

    def receive(self) -> Frame:
        return self._switchboard.receive(self._neighbour, self._owner)


def trio_outcomes(
    job: Callable[[Session], Result],
    costs: Costs | None = NEARBY,
    wrap: LinkWrapper = lambda owner, neighbour, link: link,
) -> list[Result | IpaError]:
    """What each helper returned, or the error that stopped it. Without costs, they are measured."""
    switchboard, run_id = Switchboard(), secrets.token_bytes(16)

    def helper(position: int) -> Result | IpaError:
        left, right = (
            wrap(position, neighbour, MemoryLink(switchboard, position, neighbour))
            for neighbour in ((position - 1) % 3, (position + 1) % 3)
        )
        try:
            return job(Session.start(position, left, right, run_id, costs))
        except IpaError as error:
            return error
        finally:
            switchboard.leave()

    with ThreadPoolExecutor(3) as threads:
        return list(threads.map(helper, range(3)))


def run_trio(job: Callable[[Session], Result], costs: Costs | None = NEARBY) -> list[Result]:
    """The three results, or else the error that was the cause of the others."""
    outcomes = trio_outcomes(job, costs)
    if errors := [outcome for outcome in outcomes if isinstance(outcome, IpaError)]:
        raise min(errors, key=lambda error: isinstance(error, HelperUnavailable))
    return [outcome for outcome in outcomes if not isinstance(outcome, IpaError)]


class _Copies:
    """Gives each parcel back as a cluster would: a copy that can't be written to."""

    def put(self, parcel: Parcel) -> Parcel:
        copies = [array.copy() for array in parcel]
        for array in copies:
            array.flags.writeable = False
        return copies

    def get(self, receipt: Parcel) -> Parcel:
        return list(receipt)

    def drop(self, receipt: Parcel) -> None:
        receipt.clear()


@contextmanager
def crew_of(session: Session, shards: int, store: Store | None = None) -> Iterator[Crew]:
    """Shards that take turns on the session's own links, and are parked in between."""
    depot = Depot(store or _Copies())
    worker = Worker({0: (session.left.link, session.right.link)}, depot, parks=True)
    with closing(worker):
        yield Crew(session, shards, 1, [worker], depot)


def deal(table: Words) -> list[SharePair]:
    """Each helper's shares of a table of (rows, limbs)."""
    stream = Keystream(secrets.token_bytes(SEED_BYTES))
    first, second = stream.words(*table.shape), stream.words(*table.shape)
    shares = first, second, table ^ first ^ second
    return [SharePair(*(shares[i] for i in shares_held(position))) for position in range(3)]


def reconstruct(pairs: list[SharePair]) -> Words:
    if not all(np.array_equal(pairs[i - 1].right, pairs[i].left) for i in range(3)):
        raise ValueError("two copies of a share differ")
    return pairs[0].left ^ pairs[1].left ^ pairs[2].left
