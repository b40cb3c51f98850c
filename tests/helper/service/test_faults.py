"""Crashes, full disks, shutdowns and restores of real helpers, in one network that is never
restarted as a whole."""

import resource
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from itertools import product
from pathlib import Path

import psutil
import pytest

from helper.service import local_setup
from helper.service.keyring import Keyring
from helper.service.local import LOG_FILE, wait_until_ready
from helper.service.restore import REPORT_FILE
from protos import errors
from protos.epsilon import MAX_EPSILON_UNITS
from protos.network import Network
from protos.v1 import collector_pb2 as pb
from protos.v1 import peer_pb2
from protos.v1.peer_pb2_grpc import PeerStub
from tests.support.local_network import helper_command
from tests.support.wire_query import (
    NOISELESS,
    TOTALS,
    WireQuery,
    connected,
    spent,
    totals,
    two_journeys,
)

FAULTY_HELPER = Path(__file__).parents[2] / "support/faulty_helper.py"
STAGES = ["admit", "sort", "arrange", "attribute", "cap", "aggregate", "noise"]
BEFORE_THE_DEBIT = ["submitting", "after reserving", "storing"]
AFTER_THE_DEBIT = ["after storing", "after telling one peer", "releasing", "after releasing"]
# The helpers have no roles within a stage, so they take turns to fail there.
PLACES = [(stage, turn % 3) for turn, stage in enumerate(STAGES)]
PLACES += product(BEFORE_THE_DEBIT + AFTER_THE_DEBIT, range(3))
QUICK = {
    ("kill", "after reserving", 0),
    ("kill", "storing", 1),
    ("kill", "after telling one peer", 2),
    ("full disk", "sort", 1),
    ("full disk", "storing", 0),
    ("full disk", "releasing", 1),
}


class FaultyNetwork:
    def __init__(self, directory):
        local_setup.set_up(directory, ["shop.example"], MAX_EPSILON_UNITS)
        self.directory = directory
        self.network = Network.load(directory / local_setup.NETWORK_FILE)
        self.folders = local_setup.helper_directories(directory)
        self.processes = {}

    def start(self, *positions):
        for position in positions:
            with (self.folders[position] / LOG_FILE).open("ab") as log:
                self.processes[position] = subprocess.Popen(
                    [sys.executable, "-P", FAULTY_HELPER, self.folders[position]],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                )
        for position in positions:
            wait_until_ready(self.processes[position], self.folders[position])

    def kill(self, position):
        with self.processes[position] as process:
            process.kill()

    def arm(self, position, fault, step):
        (self.folders[position] / "fault").write_text(f"{fault} at {step}")

    def query(self):
        return WireQuery(self.network, two_journeys(self.network))

    def spent(self):
        with connected(self) as helpers:
            return spent(helpers)

    def run(self, query):
        with connected(self) as helpers:
            return query.run(helpers)


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    network = FaultyNetwork(tmp_path_factory.mktemp("faulty"))
    try:
        network.start(0, 1, 2)
        yield network
    finally:
        for position in network.processes:
            network.kill(position)


def state_after_the_run(query, helper):
    request = pb.GetStatusRequest(query_id=query.id, wait_milliseconds=30_000)
    while (status := helper.GetStatus(request)).state <= pb.STATE_RUNNING:
        request.seen_revision = status.revision
    return status.state


@pytest.mark.parametrize(
    ("fault", "step", "position"),
    [
        pytest.param(fault, *place, marks=() if (fault, *place) in QUICK else pytest.mark.full)
        for fault in ("kill", "full disk")
        for place in PLACES
    ],
)
def test_after_a_fault_a_query_is_free_or_has_its_one_result(faulty, fault, step, position):
    before, query = faulty.spent()[0], faulty.query()
    faulty.arm(position, fault, step)
    # The first error stops this collector, and it tells nobody.
    with connected(faulty) as helpers, suppress(errors.IpaError):
        query.submit(helpers)
        helpers[0].StartQuery(query.ref)
        for helper in [*helpers[position + 1 :], *helpers[: position + 1]]:
            state_after_the_run(query, helper)
    if fault == "kill":
        assert faulty.processes[position].wait(10) == -9
        faulty.kill(position)
        faulty.start(position)
    else:
        while (faulty.folders[position] / "fault").exists():
            time.sleep(0.01)
        time.sleep(0.1)
        unlimited = resource.RLIM_INFINITY, resource.RLIM_INFINITY
        psutil.Process(faulty.processes[position].pid).rlimit(resource.RLIMIT_FSIZE, unlimited)

    with connected(faulty) as helpers:
        if step == "submitting":
            assert spent(helpers) == [before] * 3
            query.submit(helpers)
        outcomes = query.finish(helpers)
        has_result = step == "submitting" or step in AFTER_THE_DEBIT
        if has_result:
            assert totals(outcomes) == TOTALS
            assert query.finish(helpers) == outcomes
        else:
            assert all(isinstance(outcome, errors.IpaError) for outcome in outcomes)
        assert spent(helpers) == [before + has_result * NOISELESS] * 3
        assert totals(faulty.query().run(helpers)) == TOTALS


@pytest.mark.parametrize("last_call", ["SendTokens", "SubmitQuery", "StartQuery"])
def test_a_collector_that_vanishes_blocks_nothing_and_can_come_back(faulty, last_call):
    before, query = faulty.spent()[0], faulty.query()
    with connected(faulty) as helpers:
        helpers[1].CreateQuery(query.request)
        helpers[1].SendTokens(query.token_request())
        if last_call != "SendTokens":
            query.submit(helpers)
        if last_call == "StartQuery":
            helpers[0].StartQuery(query.ref)
    assert totals(faulty.run(faulty.query())) == TOTALS
    assert faulty.spent() == [before + (1 + (last_call == "StartQuery")) * NOISELESS] * 3
    assert totals(faulty.run(query)) == TOTALS
    assert faulty.spent() == [before + 2 * NOISELESS] * 3


@pytest.mark.full
def test_a_peer_that_is_connected_but_silent_is_named_with_the_stage(faulty, monkeypatch):
    faulty.kill(0)
    with monkeypatch.context() as patch:
        patch.setenv("IPA_HELPER_LIMITS__PEER_SILENCE_SECONDS", "2")
        faulty.start(0)
    before, query = faulty.spent(), faulty.query()
    faulty.arm(1, "stall", "cap")
    outcome = faulty.run(query)[0]
    assert "stage 'cap'" in str(outcome)
    assert "has sent nothing for 2 seconds" in str(outcome)
    assert faulty.spent() == before
    faulty.kill(0)
    faulty.start(0)


def test_sigterm_finishes_the_running_query_and_frees_the_waiting_one(faulty):
    before, running, waiting = faulty.spent()[0], faulty.query(), faulty.query()
    faulty.arm(0, "terminate", "after reserving")
    with connected(faulty) as helpers:
        for query in (running, waiting):
            query.submit(helpers)
        helpers[0].StartQuery(running.ref)
        with pytest.raises(errors.HelperUnavailable, match="shutting down"):
            totals(waiting.finish(helpers))
        assert totals([running.outcome(helper) for helper in helpers]) == TOTALS
        with pytest.raises(errors.HelperUnavailable, match="shutting down"):
            helpers[0].CreateQuery(faulty.query().request)
    assert faulty.processes[0].wait(20) == 0
    faulty.kill(0)
    faulty.start(0)
    assert faulty.spent() == [before + NOISELESS] * 3


@pytest.mark.parametrize("kind", ["backup", pytest.param("snapshot", marks=pytest.mark.full)])
def test_a_restored_helper_catches_up_before_it_serves(faulty, tmp_path, kind):
    folder, saved = faulty.folders[1], tmp_path / "saved"
    earlier, later = faulty.query(), faulty.query()
    faulty.run(earlier)
    if kind == "backup":
        helper_command("backup", "--dir", folder, saved)
    else:
        faulty.kill(1)
        shutil.copytree(folder, saved)
        faulty.start(1)
    faulty.run(later)
    ledgers = faulty.spent()

    faulty.kill(1)
    if kind == "backup":
        assert "ledger already" in helper_command("restore", "--dir", folder, saved, fails=True)
        shutil.rmtree(folder)
        helper_command("restore", "--dir", folder, saved)
    else:
        shutil.rmtree(folder)
        shutil.copytree(saved, folder)
        faulty.kill(2)
    faulty.start(1)
    if kind == "snapshot":
        leader = Keyring(faulty.folders[0]).tls_pair()
        with connected(faulty) as helpers, connected(faulty, leader, PeerStub) as peers:
            for call, request in (
                (helpers[1].CreateQuery, faulty.query().request),
                (helpers[1].GetResult, earlier.ref),
                (peers[1].Begin, peer_pb2.BeginRequest(query_id=later.id, run_id=later.id)),
                (peers[1].Settle, peer_pb2.SettleRequest(query_id=earlier.id)),
            ):
                with pytest.raises(errors.HelperUnavailable, match="compare"):
                    call(request)
        faulty.start(2)

    with connected(faulty) as helpers:
        assert spent(helpers) == ledgers
        assert "epsilon spent went from" in (folder / REPORT_FILE).read_text()
        with pytest.raises(errors.Cancelled, match="restored"):
            helpers[1].GetResult(earlier.ref)
        with pytest.raises(errors.InvalidInput, match="new id"):
            helpers[1].CreateQuery(later.request)
        assert totals(faulty.query().run(helpers)) == TOTALS


@pytest.mark.parametrize("content", [b"", b"not a backup", b"SQLite format 3\0" + bytes(4080)])
def test_a_damaged_backup_restores_nothing(tmp_path, content):
    (tmp_path / "saved").write_bytes(content)
    message = helper_command("restore", "--dir", tmp_path / "new", tmp_path / "saved", fails=True)
    assert "not a helper's backup" in message
    assert list(tmp_path.glob("new/*")) == []
