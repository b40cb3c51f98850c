"""Runs queries one at a time, in the order that helper 0 sets, and spreads their failures."""

import logging
import queue
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc

from helper.mpc.memory import release_memory
from helper.service.execution import execute
from helper.service.failures import MAX_MESSAGE_CHARACTERS, explained
from helper.service.peer_links import CALL_SECONDS, OWN_LANE, Links, Parties, calling
from helper.service.queries import Phase, check_id
from helper.service.recovery import Recovery
from helper.service.state import HelperState
from helper.service.workers.hiring import Hiring, Pool
from protos.errors import HelperUnavailable, InvalidInput, IpaError, UnknownQuery
from protos.rpc import error_from_call
from protos.v1 import peer_pb2 as pb

LEADER = 0
# A run that has ended is kept a while, to tell a late listener why.
_ENDED_RUNS_KEPT = 8
_IDLE_SECONDS = 20
_IN_STAGE = "in the stage"

log = logging.getLogger(__name__)


class Run:
    def __init__(self, state: HelperState, pool: Pool | None, query_id: str, run_id: str) -> None:
        self.query_id = query_id
        self.id = run_id
        self.ended = False
        self.links = Links(Parties.of(state, query_id, run_id))
        self.own_links = self.links.add(OWN_LANE)
        self.hiring = Hiring(state, pool, self.links)

    def break_off(self, failure: IpaError) -> None:
        self.links.break_off(failure)
        self.hiring.stop_workers()


class Runner:
    def __init__(self, state: HelperState, recovery: Recovery, pool: Pool | None = None) -> None:
        self._state = state
        self._pool = pool
        self._recovery = recovery
        self._draining = False
        self._runs: dict[str, Run] = {}  # by query id
        self._runs_changed = threading.Condition()
        self._turns: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._messengers = ThreadPoolExecutor(16, "abort")
        threading.Thread(target=self._take_turns, name="runner", daemon=True).start()

    def start(self, query_id: str) -> None:
        """At the collector's word, give a query the next place in the order."""
        if self._state.position != LEADER:
            raise InvalidInput(f"queries are started at helper {LEADER}")
        with self._runs_changed:
            if self._state.queries.get(query_id).phase <= Phase.SUBMITTED:
                self.check_open()
                self._state.queries.start(query_id)
                self._turns.put(query_id)

    def begin(self, query_id: str, run_id: str) -> None:
        """At the leader's word, do the same. A query gets one run, ever."""
        check_id("run", run_id)
        self._recovery.check_ledger()
        with self._runs_changed:
            known = self._runs.get(query_id)
            if known and known.id == run_id:
                return
            self.check_open()
            self._state.queries.get(query_id).check_phase(Phase.SUBMITTED)
            self._state.queries.start(query_id)
            self._add_run(query_id, run_id)
            self._turns.put(query_id)

    def links_of(self, query_id: str) -> Links:
        with self._runs_changed:
            # The caller may have heard from the leader first.
            self._runs_changed.wait_for(lambda: query_id in self._runs, CALL_SECONDS)
            run = self._runs.get(query_id)
        if run is None:
            raise UnknownQuery(f"helper {LEADER} has not begun this run here")
        return run.links

    def abort(self, query_id: str, failure: IpaError, *, tell_peers: bool = True) -> None:
        """End a query at no cost, unless its result is already stored."""
        if not self._state.fail(query_id, failure):
            return
        if run := self._runs.get(query_id):
            run.break_off(failure)
        if tell_peers:
            self._tell_peers(query_id, failure)

    def check_open(self) -> None:
        if self._draining:
            raise self._stopping()

    def end_interrupted_runs(self) -> None:
        failure = HelperUnavailable(f"helper {self._state.card.origin} restarted during the query")
        for query_id in self._state.queries.ids(Phase.STARTED, Phase.STORED):
            self._fail(query_id, failure)

    def drain(self, seconds: float) -> bool:
        """Take no more queries, and give the one that is running time to finish. Those that
        wait their turn end at no cost. Returns whether one was running."""
        queries, deadline = self._state.queries, time.monotonic() + seconds
        with self._runs_changed:
            self._draining = True
        for query_id in queries.ids(Phase.STARTED, Phase.STARTED):
            self.abort(query_id, self._stopping())
        running = [run for run in list(self._runs.values()) if not run.ended]
        while not all(run.ended for run in running) and time.monotonic() < deadline:
            self.check_deadlines()
            time.sleep(0.05)
        for run in running:
            self.abort(run.query_id, self._stopping())
        return bool(running)

    def _stopping(self) -> IpaError:
        return HelperUnavailable(f"helper {self._state.card.origin} is shutting down; try later")

    def check_deadlines(self) -> None:
        """The watchdog's round."""
        for run in list(self._runs.values()):
            run.links.check_deadlines(self._state.settings.limits.peer_silence_seconds)

    def _add_run(self, query_id: str, run_id: str) -> None:
        with self._runs_changed:
            ended = [run for run in self._runs.values() if run.ended]
            for run in ended[:-_ENDED_RUNS_KEPT]:
                del self._runs[run.query_id]
            self._runs[query_id] = Run(self._state, self._pool, query_id, run_id)
            self._runs_changed.notify_all()

    def _take_turns(self) -> None:
        while True:
            query_id = self._next_turn()
            try:
                self._run(query_id)
            except Exception as cause:
                self._fail(query_id, explained(cause))
            if run := self._runs.get(query_id):
                run.links.close()
                run.ended = True
            self._state.spool.delete(query_id)

    def _next_turn(self) -> str:
        """A query that follows soon reuses the last one's memory, and needn't fault it in."""
        with suppress(queue.Empty):
            return self._turns.get(timeout=_IDLE_SECONDS)
        release_memory()
        return self._turns.get()

    def _run(self, query_id: str) -> None:
        self._recovery.check_ledger()
        self._state.queries.get(query_id).check_phase(Phase.STARTED)
        if self._state.position == LEADER:
            self._add_run(query_id, secrets.token_hex(16))
            _announce(self._runs[query_id])
        run = self._runs[query_id]
        left, right = run.own_links
        left.connect()
        right.connect()
        execute(self._state, query_id, run.id, left, right, run.hiring.crew)

    def _fail(self, query_id: str, failure: IpaError) -> None:
        stage = self._state.queries.stage(query_id)
        if stage and isinstance(failure, HelperUnavailable) and _IN_STAGE not in str(failure):
            failure = HelperUnavailable(f"{_IN_STAGE} {stage!r}, {failure}")
        try:
            self.abort(query_id, failure)
            self._state.queries.hold(query_id, failure)
        except Exception:
            log.exception("a failure could not be recorded", extra={"query_id": query_id})
        self._recovery.wake()
        if run := self._runs.get(query_id):
            run.break_off(failure)

    def _tell_peers(self, query_id: str, failure: IpaError) -> None:
        """A peer that is waiting on the third helper, or for its turn, isn't reading our link."""
        message = str(failure)[:MAX_MESSAGE_CHARACTERS]
        request = pb.AbortRequest(query_id=query_id, kind=failure.kind, message=message)

        def tell(peer: int) -> None:
            with suppress(IpaError), calling(self._state, peer) as stub:
                stub.Abort(request, timeout=CALL_SECONDS)

        for peer in self._state.peers:
            self._messengers.submit(tell, peer)


def _announce(run: Run) -> None:
    request = pb.BeginRequest(query_id=run.query_id, run_id=run.id)
    links = run.own_links
    calls = [link.stub.Begin.future(request, timeout=CALL_SECONDS) for link in links]
    for link, call in zip(links, calls, strict=True):
        try:
            call.result()
        except grpc.RpcError as failure:
            raise error_from_call(failure, link.card) from None
