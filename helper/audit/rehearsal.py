"""Three whole helpers in one process: real keys, ledgers, admission and release, in a scratch
folder, with in-memory links in place of gRPC."""

import os
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar
from unittest.mock import patch

from helper.audit.finding import Finding
from helper.audit.submission import Submission
from helper.audit.trio import MemoryLink, Switchboard, crew_of
from helper.mpc.costs import measure_round_trip
from helper.mpc.crew import Crew
from helper.mpc.link import Frame, Neighbour
from helper.mpc.session import DIGEST_BYTES, Session
from helper.mpc.shares import Shares
from helper.service import execution, local_setup
from helper.service.intake import Intake
from helper.service.opener import Opened, Opener, open_all
from helper.service.queries import Phase
from helper.service.release import answer, settle_all
from helper.service.settings import ENVIRONMENT_PREFIX
from helper.service.sharding import Sharding
from helper.service.state import HelperState
from protos.epsilon import MAX_EPSILON_UNITS
from protos.errors import IpaError, VerificationFailed
from protos.keystream import Words
from protos.payload import SharePair
from protos.v1 import collector_pb2 as pb
from protos.v1.peer_pb2 import SettleRequest, SettleResponse, Standing

SITE = "shop.example"
_HANG_SECONDS = 120

Stage = TypeVar("Stage")
# Takes a frame's sender and receiver, and says who really gets what.
Tamper = Callable[[int, int, Frame], Iterable[tuple[int, Frame]]]
# What peers say in place of the truth when they are asked to settle. None is silence.
Lies = Mapping[int, Standing.ValueType | None]


class Breach(Exception):
    """Something happened that the protocol promises never will."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Breach(otherwise)


@dataclass
class Conduct:
    """What one helper did during a run."""

    sent: list[str] = field(default_factory=list)  # the step of each frame
    opened: list[str] = field(default_factory=list)  # each step for which it let shares go
    check_failed: bool = False
    went_on: bool = False  # it sent or opened something after that
    error: Exception | None = None


class _OpenerInThisProcess(Opener):
    def __init__(self) -> None:
        pass

    def open(self, batches: Iterable[tuple[bytes, bytes, bytes]]) -> list[Opened]:
        return [Opened(*open_all(*batch)) for batch in batches]


class Rehearsal:
    def __init__(
        self, directory: Path, budget_units: int = MAX_EPSILON_UNITS, shards: int = 1
    ) -> None:
        self.now, self.shards = time.time(), shards
        # The settings of an operator's real helper must not reach these, and they need no port.
        unrelated = {k: v for k, v in os.environ.items() if not k.startswith(ENVIRONMENT_PREFIX)}
        with (
            patch.dict(
                os.environ, unrelated | {f"{ENVIRONMENT_PREFIX}SHARDS": str(shards)}, clear=True
            ),
            patch.object(local_setup, "_free_addresses", lambda _: ["127.0.0.1:1"] * 3),
        ):
            local_setup.set_up(directory, [SITE], budget_units)
            folders = local_setup.helper_directories(directory)
            self.states = [HelperState(folder, lambda: self.now) for folder in folders]
        for state in self.states:
            state.database.execute("PRAGMA synchronous = OFF")
        self.intakes = [Intake(state, _OpenerInThisProcess()) for state in self.states]
        self.network = self.states[0].network
        self.epoch = self.states[0].retained_epochs()[-1]
        self.collector = self.states[0].collectors.named(local_setup.COLLECTOR_NAME)

    def submit(
        self, query: Submission, link_id: str = "", to: Iterable[int] = range(3)
    ) -> Submission:
        for position in to:
            intake = self.intakes[position]
            intake.create(self.collector, query.request)
            intake.open_tokens(self.collector, query.id, () if link_id else query.batches)
            for piece in query.pieces(position, link_id):
                intake.upload(self.collector, piece)
            intake.submit(self.collector, query.submission(position, link_id))
        return query

    def link_id(self, query: Submission) -> str:
        """The newest link table that all three helpers would reuse, if any."""
        ids = [s.link_tables.live_ids(self.collector.name, query.request) for s in self.states]
        return next((link_id for link_id in ids[0] if link_id in ids[1] and link_id in ids[2]), "")

    def run(
        self, query: Submission, cheat: int | None = None, tamper: Tamper | None = None
    ) -> list[Conduct]:
        """Run a submitted query. Raises Breach if an honest helper crashes, hangs, goes on after
        a failed check, or releases what is not paid for."""
        conduct, run_id = [Conduct(), Conduct(), Conduct()], secrets.token_hex(16)
        switchboard = _TappedSwitchboard(conduct, tamper)

        def helper(state: HelperState) -> None:
            _conduct.set(own := conduct[state.position])
            left, right = (MemoryLink(switchboard, state.position, peer) for peer in state.peers)
            try:
                state.queries.start(query.id)
                execution.execute(state, query.id, run_id, left, right, _hire)
            except Exception as error:
                own.error = error
                failure = error if isinstance(error, IpaError) else IpaError("a crash")
                state.fail(query.id, failure)
                state.queries.hold(query.id, failure)
            finally:
                switchboard.leave()
                state.spool.delete(query.id)

        threads = [threading.Thread(target=helper, args=[s], daemon=True) for s in self.states]
        with _watching(cheat):
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join(_HANG_SECONDS)
                require(not thread.is_alive(), "a helper hung")
        for own in (conduct[position] for position in honest(cheat)):
            require(isinstance(own.error, IpaError | None), f"a helper crashed: {own.error!r}")
            require(not own.went_on, "a helper went on after one of its checks had failed")
        self.check_paid(query, cheat)
        return conduct

    def settle(self, position: int, lies: Lies | None = None) -> None:
        """One round of a helper's asking about releases that were cut off."""

        def ask(peer: int, request: SettleRequest) -> SettleResponse | None:
            if lies is None or peer not in lies:
                return answer(self.states[peer], position, request)
            return None if (lie := lies[peer]) is None else SettleResponse(standing=lie)

        settle_all(self.states[position], ask)

    def answers(self, query: Submission) -> list[pb.QueryResult | None]:
        """What each helper gives a collector that asks for the result."""

        def result(state: HelperState) -> pb.QueryResult | None:
            try:
                return pb.QueryResult.FromString(state.queries.result(state.queries.get(query.id)))
            except IpaError:
                return None

        return [result(state) for state in self.states]

    def phases(self, query: Submission) -> list[Phase]:
        return [state.queries.get(query.id).phase for state in self.states]

    def spent(self, epoch: int | None = None) -> list[int]:
        """At each helper, with what is reserved."""
        epoch = epoch or self.epoch
        return [s.ledger.balance(self.collector, SITE, epoch).spent_units for s in self.states]

    def check_paid(self, query: Submission, cheat: int | None) -> None:
        """With the cheat's own, one honest helper's shares are the whole result."""
        answers = self.answers(query)
        if any(answers[position] is not None for position in honest(cheat)):
            paid = (self.states[position].ledger.is_debited(query.id) for position in honest(cheat))
            require(all(paid), "shares were released, and an honest helper holds no debit")

    def close(self) -> None:
        for state in self.states:
            state.close()


@contextmanager
def rehearsal(budget_units: int = MAX_EPSILON_UNITS, shards: int = 1) -> Iterator[Rehearsal]:
    with TemporaryDirectory(prefix="ipa-audit-") as directory, ExitStack() as stack:
        stack.enter_context(patch.object(os, "fsync", lambda _: None))  # nothing here must last
        helpers = Rehearsal(Path(directory), budget_units, shards)
        stack.callback(helpers.close)
        yield helpers


def honest(cheat: int | None) -> list[int]:
    return [position for position in range(3) if position != cheat]


def finding_of(
    cheat: Callable[[Stage, bool], str], stage: AbstractContextManager[Stage], quick: bool
) -> Finding:
    """Try a cheat, which is named by its function and returns what became of it."""
    name = cheat.__name__.replace("_", " ")
    try:
        with stage as entered:
            return Finding(name, True, cheat(entered, quick))
    except (Breach, IpaError) as breach:
        return Finding(name, False, str(breach))


def _hire(session: Session, sharding: Sharding) -> AbstractContextManager[Crew]:
    return crew_of(session, sharding.shards)


_conduct: ContextVar[Conduct | None] = ContextVar("conduct", default=None)  # shards inherit it
_this_thread = threading.local()


def own_conduct() -> Conduct:
    """That of the helper which this thread plays."""
    return _conduct.get() or Conduct()


class _TappedSwitchboard(Switchboard):
    def __init__(self, conduct: list[Conduct], tamper: Tamper | None) -> None:
        super().__init__()
        self._conduct, self._tamper = conduct, tamper

    def send(self, sender: int, receiver: int, frame: Frame) -> None:
        own = self._conduct[sender]
        own.sent.append(frame.step)
        own.went_on |= own.check_failed
        deliveries = self._tamper(sender, receiver, frame) if self._tamper else [(receiver, frame)]
        for delivery in deliveries:
            super().send(sender, *delivery)


@contextmanager
def _watching(cheat: int | None) -> Iterator[None]:
    class WatchedSession(Session):
        """The cheat tells each peer whatever that peer would like to hear, and overlooks what it
        sees itself. So only the honest helpers' own checks can stop a run."""

        def agree(self, step: str, public: bytes) -> None:
            if self.position != cheat:
                super().agree(step, public)
                return
            heard = [side.receive(step, DIGEST_BYTES) for side in (self.left, self.right)]
            self.left.send(step, heard[0])
            self.right.send(step, heard[1])

        def expect(self, fault: str, got: tuple[bytes, bytes], due: tuple[bytes, bytes]) -> None:
            if self.position != cheat:
                super().expect(fault, got, due)

        def open(self, step: str, secret: Shares) -> Words:
            _this_thread.step = step
            return super().open(step, secret)

        def release(self, secret: Shares) -> SharePair:
            _this_thread.step = "release"
            return super().release(secret)

        def _cleared_to_leave(self, secret: Shares) -> tuple[Words, Words]:
            shares, own = super()._cleared_to_leave(secret), own_conduct()
            own.opened.append(_this_thread.step)
            own.went_on |= own.check_failed
            return shares

    def note_failure(error: VerificationFailed, *arguments: Any) -> None:
        # Noted where it is made, so that one which is caught and ignored counts too.
        own_conduct().check_failed = True

    def nearby(left: Neighbour, right: Neighbour) -> int:
        measure_round_trip(left, right)
        return 0  # so that a busy machine doesn't change the circuits between runs

    with (
        patch.object(execution, "Session", WatchedSession),
        patch.object(VerificationFailed, "__init__", note_failure),
        patch("helper.mpc.session.measure_round_trip", nearby),
    ):
        yield
