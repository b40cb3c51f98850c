"""Admission, release and stored state, with a set clock and links that a test can tamper with."""

import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from helper.audit.trio import MemoryLink, Switchboard
from helper.mpc.link import Frame
from helper.service.database import open_state
from helper.service.execution import execute
from helper.service.intake import Intake
from helper.service.local_setup import COLLECTOR_NAME, helper_directories, set_up
from helper.service.opener import Opener
from helper.service.queries import Phase
from helper.service.state import HelperState
from protos import errors
from protos.epochs import EPOCH_SECONDS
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
            finally:
                switchboard.leave()
            return state.queries.get(query.id).phase

        with ThreadPoolExecutor(3) as threads:
            return list(threads.map(helper, self.states))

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
    with pytest.raises(errors.IpaError, match="stored, not released"):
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
    record = state.queries.get(query.id)
    names = query.list.names[:2]
    _, shares = state.tokens.find(COLLECTOR_NAME, query.tokens[0].labels, names)

    def is_on_disk():
        files = (tmp_path / "helper-0").glob("tokens.sqlite*")
        return any(shares.astype(">u8").tobytes() in file.read_bytes() for file in files)

    state.delete_expired()
    assert is_on_disk()
    assert state.link_tables.live_ids(record)
    trio.now += 1
    assert not state.link_tables.live_ids(record)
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
