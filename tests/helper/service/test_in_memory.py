"""Admission, release and stored state, with a set clock and links that a test can tamper with."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from helper.audit.rehearsal import Rehearsal
from helper.mpc.link import Frame
from helper.service.database import Database, open_state
from helper.service.local_setup import COLLECTOR_NAME, set_up
from helper.service.peer_links import Parties, PeerLink
from helper.service.queries import Phase
from helper.service.release import answer
from helper.service.restore import catch_up, is_behind, ledger_pages
from helper.service.settings import Limits
from helper.service.state import HelperState
from protos import errors
from protos.epochs import EPOCH_SECONDS
from protos.v1 import collector_pb2 as pb
from protos.v1 import peer_pb2 as peer
from tests.support.wire_query import NOISELESS, NOW, WireQuery, two_journeys


class Trio(Rehearsal):
    def journeys(self, epoch=NOW):
        return self.submit(WireQuery(self.network, two_journeys(self.network, epoch=epoch)))

    def phases_after(self, query, tamper=lambda sender, receiver, frame: frame):
        """A frame for which `tamper` gives None is lost."""

        def deliver(sender, receiver, frame):
            return [(receiver, sent) for sent in [tamper(sender, receiver, frame)] if sent]

        self.run(query, tamper=deliver)
        return self.phases(query)

    def restart(self, position, meanwhile):
        """Stop a helper, do something to its folder, and start it as `serve` would."""
        folder = self.states[position].directory
        self.states[position].close()
        meanwhile(folder)
        state = self.states[position] = HelperState(folder)
        self.intakes[position]._state = state
        for query_id in state.queries.ids(Phase.STORED, Phase.STORED):
            state.queries.hold(query_id, errors.HelperUnavailable("restarted"))

    def snapshot_0(self):
        self.restart(0, lambda folder: shutil.copytree(folder, folder.with_name("snapshot")))

    def restore_0(self):
        """Helper 2 is the cheat, and says that it has seen nothing."""

        def put_back(folder):
            shutil.rmtree(folder)
            folder.with_name("snapshot").rename(folder)

        self.restart(0, put_back)
        if is_behind(self.states[0], [self.states[1].ledger.sequence_of(0), 0]):
            catch_up(self.states[0], ledger_pages(self.states[1]))

    def limit(self, **limits):
        for state in self.states:
            state.settings = state.settings.model_copy(update={"limits": Limits(**limits)})


@pytest.fixture
def trio(tmp_path):
    with closing(Trio(tmp_path, 10 * NOISELESS)) as trio:
        yield trio


@pytest.mark.parametrize("forge", [lambda frame: None, lambda f: Frame(f.step, f.payload[::-1])])
def test_no_shares_leave_without_both_peers_word_and_the_debit_stands(trio, forge):
    def tamper(sender, receiver, frame):
        return forge(frame) if (sender, receiver, frame.step) == (2, 0, "stored") else frame

    query = trio.journeys()
    assert trio.phases_after(query, tamper) == [Phase.STORED, Phase.RELEASED, Phase.RELEASED]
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

    assert trio.phases_after(trio.journeys(), watch) == [Phase.RELEASED] * 3
    assert debits == [(NOISELESS,)] * 6


def test_a_dispute_over_the_kept_reports_refunds_the_reservation(trio):
    reserved = []

    def tamper(sender, receiver, frame):
        if (sender, frame.step) != (1, "the kept reports"):
            return frame
        reserved.append(trio.spent()[1])
        return Frame(frame.step, bytes(len(frame.payload)))

    assert trio.phases_after(trio.journeys(), tamper) == [Phase.FAILED] * 3
    assert reserved == [NOISELESS] * 2
    assert trio.spent() == [0, 0, 0]


def test_shares_and_link_tables_go_when_their_epoch_leaves_retention(trio, tmp_path):
    query, state = trio.journeys(epoch=NOW - 14), trio.states[0]
    trio.now = (NOW + 1) * EPOCH_SECONDS - 1
    trio.phases_after(query)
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
    query = trio.journeys(epoch=NOW - 14)
    trio.now += EPOCH_SECONDS
    assert trio.phases_after(query) == [Phase.FAILED] * 3
    assert "expired_epoch" in str(trio.states[0].queries.get(query.id).failure)


def test_an_abandoned_upload_is_deleted(trio, tmp_path):
    query = trio.journeys()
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


def test_a_query_is_refunded_once_all_three_have_abandoned_it(trio):
    query = trio.journeys()

    def cancel_at_the_end(sender, receiver, frame):
        if sender == 2 and trio.states[2].queries.stage(query.id) == "noise":
            trio.states[2].queries.fail(query.id, errors.Cancelled("cancelled"))
        return frame

    assert trio.phases_after(query, cancel_at_the_end) == [Phase.STORED] * 2 + [Phase.FAILED]
    trio.settle(0)
    assert trio.spent() == [NOISELESS, NOISELESS, 0]
    trio.settle(1)
    trio.settle(0)
    assert trio.spent() == [0, 0, 0]


def test_a_helper_vouches_only_for_the_run_and_digest_that_it_stored(trio):
    query, state = trio.journeys(), trio.states[0]
    trio.phases_after(query)
    record = state.queries.get(query.id)
    true = {"query_id": query.id, "run_id": record.run_id, "digest": record.digest}
    assert answer(state, 1, peer.SettleRequest(**true)).standing == peer.STANDING_RELEASED
    for change in ({"run_id": "b" * 32}, {"digest": bytes(32)}):
        assert (
            answer(state, 1, peer.SettleRequest(**true | change)).standing == peer.STANDING_UNKNOWN
        )
    with pytest.raises(errors.InvalidInput, match="released"):
        state.queries.abandon(query.id, errors.Cancelled("too late"))


def test_a_query_that_is_cancelled_during_admission_reserves_nothing(trio):
    query = trio.journeys()

    def cancel(sender, receiver, frame):
        if frame.step == "token check":
            trio.states[sender].queries.fail(query.id, errors.Cancelled("cancelled"))
        return frame

    assert trio.phases_after(query, cancel) == [Phase.FAILED] * 3
    assert trio.spent() == [0, 0, 0]


def test_a_collector_that_is_revoked_while_its_query_waits_gets_no_run(trio):
    query = trio.submit(WireQuery(trio.network, []))
    trio.states[1].collectors.revoke(COLLECTOR_NAME)
    assert isinstance(trio.run(query)[1].error, errors.NotAuthorised)


def test_a_link_table_that_expires_while_a_query_waits_is_not_used(trio):
    reports = two_journeys(trio.network)
    trio.run(trio.submit(WireQuery(trio.network, reports)))
    query = WireQuery(trio.network, reports)
    trio.submit(query, trio.link_id(query))
    trio.now += 86_401
    assert {type(own.error) for own in trio.run(query)} == {errors.UploadAgain}


def test_a_seed_of_the_wrong_size_is_refused(trio):
    query = WireQuery(trio.network, two_journeys(trio.network))
    query.seeds[0] = b""
    with pytest.raises(errors.InvalidInput, match="seed"):
        trio.submit(query)


def test_a_link_has_one_listener(trio):
    with closing(PeerLink(Parties.of(trio.states[0], "a" * 32, "b" * 32), 1, 0)) as link:
        link.send(Frame("step", b""))
        link.send(Frame("step", b""))
        next(link.frames_to_send())
        with pytest.raises(errors.InvalidInput, match="listener"):
            next(link.frames_to_send())


def test_a_snapshot_from_before_a_settled_release_cannot_refund_it(trio):
    query = trio.journeys()
    assert trio.phases_after(query, silence_helper_2)[:2] == [Phase.STORED] * 2
    for honest in (0, 1):
        trio.settle(honest, {2: None})
    trio.snapshot_0()
    trio.settle(0, {2: peer.STANDING_STORED})
    assert trio.answers(query)[0]
    trio.restore_0()
    for honest in (0, 1, 0, 1):
        trio.settle(honest, {2: peer.STANDING_ABANDONED})
    assert trio.spent()[:2] == [NOISELESS] * 2


def test_a_snapshot_from_before_a_run_is_noticed_though_the_peer_never_heard_stored(trio):
    def keep_helper_1_waiting(sender, receiver, frame):
        return None if (receiver, frame.step) == (1, "stored") else frame

    trio.snapshot_0()
    query = trio.journeys()
    assert trio.phases_after(query, keep_helper_1_waiting)[:2] == [Phase.RELEASED, Phase.STORED]
    trio.restore_0()
    assert trio.spent()[:2] == [NOISELESS] * 2


def test_a_helper_records_the_sequence_in_every_answer(trio):
    trio.phases_after(trio.journeys(), silence_helper_2)
    raised = trio.states[0].ledger.next_sequence()
    trio.settle(1, {2: peer.STANDING_UNKNOWN})
    assert trio.states[1].ledger.sequence_of(0) == raised


def test_a_restored_helper_never_confirms_an_abandonment(trio):
    query, restored = trio.journeys(), trio.states[2]
    trio.phases_after(query, silence_helper_2)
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
    query, restored = trio.journeys(), trio.states[2]
    trio.phases_after(query)
    restored.ledger.refund(query.id)
    truth, lie = list(ledger_pages(trio.states[0])), list(ledger_pages(trio.states[1]))
    lie[0].debits[0].units = 1
    catch_up(restored, lie + truth + lie)
    assert trio.spent() == [NOISELESS] * 3


@pytest.mark.parametrize(
    "limit", ["reports", "breakdowns", "upload_bytes", "stored_bytes", "open_queries"]
)
def test_a_query_past_a_limit_is_refused_before_its_upload(trio, limit):
    trio.journeys()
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
    query, state = trio.journeys(), trio.states[0]
    trio.phases_after(query)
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
