"""Admission, release and stored state, with a set clock and links that a test can tamper with."""

import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import product

import pytest

from helper.audit.trio import MemoryLink, Switchboard
from helper.mpc.link import Frame
from helper.service.database import Database, open_state
from helper.service.execution import execute
from helper.service.intake import Intake
from helper.service.local_setup import COLLECTOR_NAME, helper_directories, set_up
from helper.service.opener import Opener
from helper.service.queries import Phase
from helper.service.release import settle, standing
from helper.service.restore import catch_up, is_behind, ledger_pages
from helper.service.settings import Limits
from helper.service.state import HelperState
from protos import errors
from protos.epochs import EPOCH_SECONDS
from protos.v1 import collector_pb2 as pb
from protos.v1 import peer_pb2 as peer
from tests.support.wire_query import NOISELESS, NOW, WireQuery, two_journeys


class Trio:
    def __init__(self, directory, opener):
        set_up(directory, ["shop.example"], 10 * NOISELESS)
        self.now = time.time()
        self.states = [
            HelperState(path, lambda: self.now) for path in helper_directories(directory)
        ]
        self.intakes = [Intake(state, opener) for state in self.states]
        self.network = self.states[0].network
        self.collector = self.states[0].collectors.named(COLLECTOR_NAME)

    def submit(self, epoch=NOW):
        query = WireQuery(self.network, two_journeys(self.network, epoch=epoch))
        for position, intake in enumerate(self.intakes):
            intake.create(self.collector, query.request)
            intake.open_tokens(self.collector, query.id, query.batches)
            for piece in query.pieces(position):
                intake.upload(self.collector, piece)
            intake.submit(self.collector, query.submission(position))
        return query

    def run(self, query, tamper=lambda sender, receiver, frame: frame):
        """Each helper's phase afterwards. A frame for which `tamper` gives None is lost."""

        class Tampered(Switchboard):
            def send(self, sender, receiver, frame):
                if frame := tamper(sender, receiver, frame):
                    super().send(sender, receiver, frame)

        switchboard = Tampered()

        def helper(state):
            links = (
                MemoryLink(switchboard, state.position, (state.position + i) % 3) for i in (2, 1)
            )
            try:
                state.queries.start(query.id)
                execute(state, query.id, "a" * 32, *links)
            except errors.IpaError as error:
                state.fail(query.id, error)
                state.queries.hold(query.id, error)
            finally:
                switchboard.leave()
            return state.queries.get(query.id).phase

        with ThreadPoolExecutor(3) as threads:
            return list(threads.map(helper, self.states))

    def settle(self, position, lies=None):
        """One round of a helper's asking. A lie of None is a peer that doesn't answer."""
        state = self.states[position]
        for query in state.queries.unsettled():
            request = peer.SettleRequest(
                query_id=query.id, run_id=query.run_id, digest=query.digest
            )
            said = {other: standing(self.states[other], request) for other in state.peers}
            said = {
                other: word for other, word in (said | (lies or {})).items() if word is not None
            }
            settle(state, query, {o: peer.SettleResponse(standing=w) for o, w in said.items()})

    def limit(self, **limits):
        for state in self.states:
            state.settings = state.settings.model_copy(update={"limits": Limits(**limits)})

    def spent(self):
        balances = (s.ledger.balance(self.collector, "shop.example", NOW) for s in self.states)
        return [balance.spent_units for balance in balances]


@pytest.fixture(scope="module")
def opener():
    with closing(Opener()) as opener:
        yield opener


@pytest.fixture
def trio(tmp_path, opener):
    trio = Trio(tmp_path, opener)
    yield trio
    for state in trio.states:
        state.close()


@pytest.mark.parametrize("forge", [lambda frame: None, lambda f: Frame(f.step, f.payload[::-1])])
def test_no_shares_leave_without_both_peers_word_and_the_debit_stands(trio, forge):
    def tamper(sender, receiver, frame):
        return forge(frame) if (sender, receiver, frame.step) == (2, 0, "stored") else frame

    query = trio.submit()
    assert trio.run(query, tamper) == [Phase.STORED, Phase.RELEASED, Phase.RELEASED]
    held = trio.states[0]
    assert not held.fail(query.id, errors.Cancelled("too late"))
    assert trio.spent() == [NOISELESS] * 3
    with pytest.raises(errors.IpaError, match="helper 2"):
        held.queries.result(held.queries.get(query.id))


def test_a_helper_says_stored_only_once_its_debit_is_committed(trio, tmp_path):
    debits = []

    def watch(sender, receiver, frame):
        if frame.step == "stored":
            with closing(sqlite3.connect(tmp_path / f"helper-{sender}/state.sqlite")) as other:
                debits.extend(other.execute("SELECT units FROM charges WHERE debited"))
        return frame

    assert trio.run(trio.submit(), watch) == [Phase.RELEASED] * 3
    assert debits == [(NOISELESS,)] * 6


def test_a_dispute_over_the_kept_reports_refunds_the_reservation(trio):
    reserved = []

    def tamper(sender, receiver, frame):
        if (sender, frame.step) != (1, "the kept reports"):
            return frame
        reserved.append(trio.spent()[1])
        return Frame(frame.step, bytes(len(frame.payload)))

    assert trio.run(trio.submit(), tamper) == [Phase.FAILED] * 3
    assert reserved == [NOISELESS] * 2
    assert trio.spent() == [0, 0, 0]


def test_shares_and_link_tables_go_when_their_epoch_leaves_retention(trio, tmp_path):
    query, state = trio.submit(epoch=NOW - 14), trio.states[0]
    trio.now = (NOW + 1) * EPOCH_SECONDS - 1
    trio.run(query)
    names = query.list.names[:2]
    _, shares = state.tokens.find(COLLECTOR_NAME, query.tokens[0].labels, names)

    def is_on_disk():
        files = (tmp_path / "helper-0").glob("tokens.sqlite*")
        return any(shares.astype(">u8").tobytes() in file.read_bytes() for file in files)

    state.delete_expired()
    assert is_on_disk()
    assert state.link_tables.live_ids(COLLECTOR_NAME, query.request)
    trio.now += 1
    assert not state.link_tables.live_ids(COLLECTOR_NAME, query.request)
    state.delete_expired()
    assert not is_on_disk()
    assert list((tmp_path / "helper-0/links").iterdir()) == []
    trio.now -= EPOCH_SECONDS
    assert state.retained_epochs().start == NOW - 13


def test_retention_is_checked_when_a_query_runs(trio):
    query = trio.submit(epoch=NOW - 14)
    trio.now += EPOCH_SECONDS
    assert trio.run(query) == [Phase.FAILED] * 3
    assert "expired_epoch" in str(trio.states[0].queries.get(query.id).failure)


def test_an_abandoned_upload_is_deleted(trio, tmp_path):
    query = trio.submit()
    trio.now += 86_400
    trio.states[0].delete_expired()
    assert isinstance(trio.states[0].queries.get(query.id).failure, errors.Cancelled)
    assert list((tmp_path / "helper-0/spool").iterdir()) == []


def test_state_of_a_newer_format_is_refused(tmp_path):
    with closing(open_state(tmp_path)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(errors.IncompatibleVersion, match="format 99"):
        open_state(tmp_path)


def test_older_state_is_migrated_whole_or_not_at_all(tmp_path):
    path, first = tmp_path / "state", "CREATE TABLE kept (a); INSERT INTO kept VALUES (1)"
    second = "ALTER TABLE kept ADD b DEFAULT 2"
    Database(path, [first]).close()
    with pytest.raises(sqlite3.OperationalError):
        Database(path, [first, f"{second}; SELECT nothing"])
    with closing(Database(path, [first, second])) as database:
        assert database.execute("SELECT * FROM kept") == [(1, 2)]


def silence_helper_2(sender, receiver, frame):
    return None if (sender, frame.step) == (2, "stored") else frame


@pytest.mark.parametrize("words", list(product([*peer.Standing.values(), None], repeat=2)))
def test_whatever_a_cheat_says_no_honest_helper_refunds_what_the_other_released(trio, words):
    query = trio.submit()
    assert trio.run(query, silence_helper_2)[:2] == [Phase.STORED] * 2
    for last_word in (words, [peer.STANDING_ABANDONED] * 2, [peer.STANDING_ABANDONED] * 2):
        for honest in (0, 1):
            trio.settle(honest, {2: last_word[honest]})
    phases = [state.queries.get(query.id).phase for state in trio.states[:2]]
    assert set(phases) <= {Phase.RELEASED, Phase.FAILED}
    if Phase.RELEASED in phases:
        assert trio.spent()[:2] == [NOISELESS] * 2
    elif not {peer.STANDING_UNKNOWN, peer.STANDING_RELEASED} & set(words):
        assert trio.spent()[:2] == [0, 0]


def test_a_restored_helper_never_confirms_an_abandonment(trio):
    query, restored = trio.submit(), trio.states[2]
    trio.run(query, silence_helper_2)
    assert is_behind(restored, [0, restored.ledger.sequence() + 1])
    catch_up(restored, ledger_pages(trio.states[0]))
    assert not is_behind(restored, [0, 0])
    for honest in (0, 1, 0):
        trio.settle(honest)
    for state in trio.states:
        status = state.queries.status(query.id)
        assert (status.charged, "charge" in status.failure.message) == (True, True)
    assert trio.spent() == [NOISELESS] * 3


def test_a_lying_peer_cannot_lower_what_a_restored_helper_has_spent(trio):
    query, restored = trio.submit(), trio.states[2]
    trio.run(query)
    restored.ledger.refund(query.id)
    truth, lie = list(ledger_pages(trio.states[0])), list(ledger_pages(trio.states[1]))
    lie[0].debits[0].units = 1
    catch_up(restored, lie + truth + lie)
    assert trio.spent() == [NOISELESS] * 3


@pytest.mark.parametrize(
    "limit", ["reports", "breakdowns", "upload_bytes", "stored_bytes", "open_queries"]
)
def test_a_query_past_a_limit_is_refused_before_its_upload(trio, limit):
    trio.submit()
    trio.limit(**{limit: 1})
    request = WireQuery(trio.network, two_journeys(trio.network)).request
    with pytest.raises(errors.LimitExceeded, match=limit.replace("_", " ")):
        trio.intakes[0].create(trio.collector, request)
    assert trio.states[0].queries.find(request.query_id) is None


def test_tokens_sent_ahead_count_as_stored_bytes(trio):
    trio.limit(stored_bytes=1000)
    first, second = (WireQuery(trio.network, two_journeys(trio.network)) for _ in range(2))
    assert trio.intakes[0].open_tokens(trio.collector, "", first.batches) == 5
    with pytest.raises(errors.LimitExceeded, match="stored bytes"):
        trio.intakes[0].open_tokens(trio.collector, "", second.batches)


def test_after_30_days_a_result_is_gone_and_its_id_stays_used(trio):
    query, state = trio.submit(), trio.states[0]
    trio.run(query)
    trio.now += 29 * 86_400
    state.delete_expired()
    assert pb.QueryResult.FromString(state.queries.result(state.queries.get(query.id))).digest
    trio.now += 2 * 86_400
    state.delete_expired()
    assert state.queries.stored_bytes(COLLECTOR_NAME) == 0
    with pytest.raises(errors.UnknownQuery, match="30 days"):
        state.queries.result(state.queries.get(query.id))
    with pytest.raises(errors.InvalidInput, match="new id"):
        trio.intakes[0].create(trio.collector, query.request)


def test_a_newer_network_file_is_taken_up_and_no_other(trio, tmp_path):
    path, state = tmp_path / "network.toml", trio.states[0]
    older = path.read_bytes()
    set_up(tmp_path, [], 3)
    for content in (path.read_bytes(), b"half a fi", older):
        path.write_bytes(content)
        state.reload()
        assert state.ledger.balance(trio.collector, "shop.example", NOW).total_units == 3
    with pytest.raises(errors.InvalidInput, match="newer file"):
        HelperState(state.directory)
