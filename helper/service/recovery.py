"""The calls that put a helper right with its peers: after a start, and after a cut-off release."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

from helper.service import restore
from helper.service.peer_links import CALL_SECONDS, PROTOCOL_VERSION, calling
from helper.service.release import settle_all
from helper.service.state import HelperState
from protos.errors import HelperUnavailable, IpaError
from protos.private_files import write_private
from protos.v1 import peer_pb2 as pb

_LEDGER_SECONDS = 600
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.2, 5.0

log = logging.getLogger(__name__)


class Recovery:
    def __init__(self, state: HelperState) -> None:
        self._state = state
        self._comparing = threading.Lock()
        self._compared = False
        self._wanted = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._keep_trying, name="recovery", daemon=True).start()

    def wake(self) -> None:
        self._wanted.set()

    def check_ledger(self) -> None:
        """Returns once the ledger is known to be current. That takes both peers, since either
        could be the one that lies."""
        if self._compared:
            return
        if not self._comparing.acquire(timeout=CALL_SECONDS):
            raise HelperUnavailable("this helper is still comparing its ledger with its peers'")
        try:
            if not self._compared:
                self._compare()
                self._compared = True
        except HelperUnavailable as error:
            raise HelperUnavailable(
                f"since it started, this helper has yet to compare ledgers with both peers: {error}"
            ) from None
        finally:
            self._comparing.release()

    def _compare(self) -> None:
        state, seen = self._state, []
        request = pb.CompareLedgersRequest(protocol_version=PROTOCOL_VERSION)
        for peer in state.peers:
            with calling(state, peer) as stub:
                answer = stub.CompareLedgers(request, timeout=CALL_SECONDS)
            state.ledger.sequence_of(peer, answer.sequence)
            seen.append(answer.sequence_seen)
        if restore.is_behind(state, seen):
            report = restore.catch_up(state, self._peers_ledgers())
            log.warning("%s", report)
            write_private(state.directory / restore.REPORT_FILE, f"{report}\n".encode())

    def _peers_ledgers(self) -> Iterator[pb.LedgerPage]:
        for peer in self._state.peers:
            with calling(self._state, peer) as stub:
                yield from stub.ReadLedger(pb.ReadLedgerRequest(), timeout=_LEDGER_SECONDS)

    def _ask(self, peer: int, request: pb.SettleRequest) -> pb.SettleResponse | None:
        with suppress(IpaError), calling(self._state, peer) as stub:
            return stub.Settle(request, timeout=CALL_SECONDS)
        return None

    def _keep_trying(self) -> None:
        pause, last_problem = _SHORTEST_PAUSE, None
        while True:
            self._wanted.clear()
            try:
                self._state.queries.record_failures()
                self.check_ledger()
                settle_all(self._state, self._ask)
            except Exception as problem:
                if str(problem) != last_problem:
                    log.warning("recovery must wait: %s", last_problem := str(problem))
            time.sleep(_SHORTEST_PAUSE)
            woken = self._wanted.wait(pause - _SHORTEST_PAUSE)
            pause = _SHORTEST_PAUSE if woken else min(2 * pause, _LONGEST_PAUSE)
