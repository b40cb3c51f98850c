"""An upload that is cut off goes on from where it was, and its secrets don't outlast it."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import pytest

from protos.errors import HelperUnavailable
from protos.v1 import collector_pb2 as pb
from report_collector import Progress, Query, exchange, helpers, sending, token_table
from tests.support.proxy import Proxy
from tests.support.report_files import options

PEOPLE, REPORTS = 300, 30_000
PIECE, TOKENS_A_MESSAGE = 8192, 16
# To helpers 1 and 2: each token's ciphertexts and name, and each report's index and share.
UPLOAD_BYTES = 2 * PEOPLE * (192 + 16) + REPORTS * (4 + 8)
# Asking which tokens are missing, a handshake, and the calls' own framing.
OVERHEAD = 2 * PEOPLE * 16 + 25_000
TOTALS = [PEOPLE * 3 // 2] * 2


class Meter(Proxy):
    """Counts the bytes that reach the helper, and resets the connection at each of `cuts`."""

    def __init__(self, target_port):
        self.delivered, self.cuts = 0, []
        super().__init__(0, target_port)

    def _deliver(self, in_flight, sink):
        if sink.getpeername() == self._target:
            sink = MeteredSocket(self, sink)
        super()._deliver(in_flight, sink)


class MeteredSocket:
    def __init__(self, meter, sink):
        self.meter, self.sink, self.shutdown = meter, sink, sink.shutdown

    def sendall(self, data):
        meter = self.meter
        self.sink.sendall(data)
        meter.delivered += len(data)
        if meter.cuts and meter.delivered >= meter.cuts[0]:
            del meter.cuts[0]
            meter.reset_connections()
            self.sink.shutdown(socket.SHUT_WR)


class Listener(Progress):
    def __init__(self):
        self.notes = []

    def query_id(self, query_id):
        self.id = query_id

    def note(self, text):
        self.notes.append(text)


@pytest.fixture(autouse=True)
def small_messages(monkeypatch):
    monkeypatch.setattr(exchange, "CHUNK_BYTES", PIECE)
    monkeypatch.setattr(token_table, "_TOKENS_A_MESSAGE", TOKENS_A_MESSAGE)
    monkeypatch.setattr(sending, "_TOKENS_A_WINDOW", 250)


@pytest.fixture
def shop(new_shop):
    """With a folder of queries to itself, and tokens that no helper has seen."""
    shop = new_shop()
    shop.data = shop.folder / "data"
    shop.collector = type(shop.collector)(shop.config, data_directory=shop.data / "ipa-attribution")
    ads = [(shop.ad(n % PEOPLE), n, "ab"[n % 2]) for n in range(REPORTS - PEOPLE)]
    shop.asked = shop.options(ads, [(shop.token(n), REPORTS, 3) for n in range(PEOPLE)])
    return shop


@pytest.fixture
def meters(shop):
    """Between this process and each helper."""
    network = shop.helpers.network
    with ExitStack() as stack:
        ports = (int(card.address.split(":")[1]) for card in network.helpers)
        meters = [stack.enter_context(closing(Meter(port))) for port in ports]
        cards = tuple(
            card.model_copy(update={"address": f"127.0.0.1:{meter.port}"})
            for card, meter in zip(network.helpers, meters, strict=True)
        )
        detour = network.model_copy(update={"helpers": cards})
        shop.collector._credentials = replace(shop.collector._credentials, network=detour)
        yield meters


def uploads(shop):
    return list(shop.data.glob("**/upload"))


def held_bytes(shop, position, query_id):
    folder = shop.helpers.helper_directory(position)
    return sum(part.stat().st_size for part in folder.glob(f"**/{query_id}/PART_*"))


def check_result(shop, result):
    assert ([row.value for row in result.rows], result.dropped) == (TOTALS, {})
    assert (shop.spent(), uploads(shop)) == ([10**6] * 3, [])


def test_after_each_reset_the_upload_goes_on_from_the_helpers_offset(shop, meters):
    cuts = [60_000, 200_000, 330_000, 450_000]  # in the tokens, the reports and the share
    meters[1].cuts += cuts
    check_result(shop, shop.collector.run(Query(**shop.asked)))
    assert not meters[1].cuts
    assert UPLOAD_BYTES < meters[2].delivered < UPLOAD_BYTES + OVERHEAD
    # Each reset costs a handshake, and at most what was on its way.
    assert meters[1].delivered - meters[2].delivered < len(cuts) * (PIECE + 8000)


def test_what_came_though_its_answer_was_lost_is_not_sent_again(shop, monkeypatch):
    begin, finish = helpers.Helper._begin, helpers.Helper._finish
    sent, lost = [], []

    class Recorded:
        def __init__(self, method):
            self.method = method

        def future(self, request, timeout):
            is_piece = isinstance(request, pb.UploadRequest)
            sent.append(len(request.data) if is_piece else sum(map(size_of, request.batches)))
            call = self.method.future(request, timeout=timeout)
            call.is_lost = sent[-1] and len(sent) % 20 == 0
            return call

    def size_of(batch):
        return len(batch.ciphertexts)

    def begin_recording(self, call):
        if self.position == 1 and not isinstance(self.stub.Upload, Recorded):
            self.stub.Upload = Recorded(self.stub.Upload)
            self.stub.SendTokens = Recorded(self.stub.SendTokens)
        return begin(self, call)

    def lose_some(self, call):
        answer = finish(self, call)
        if getattr(call, "is_lost", False):
            lost.append(type(answer))
            raise helpers.Unreachable("the connection was reset")
        return answer

    monkeypatch.setattr(helpers.Helper, "_begin", begin_recording)
    monkeypatch.setattr(helpers.Helper, "_finish", lose_some)
    check_result(shop, shop.collector.run(Query(**shop.asked)))
    assert set(lost) == {pb.UploadResponse, pb.SendTokensResponse}
    assert sum(sent) == UPLOAD_BYTES


DIE_IN_THE_SHARE = f"""
import os, sys
from report_collector import cli, exchange, helpers
exchange.CHUNK_BYTES, call_once, signal = {PIECE}, helpers.Helper.call_once, int(sys.argv.pop(1))

def call_or_die(self, method, request, timeout):
    if self.position == 1 and getattr(request, "part", 0) == 3 and request.offset == 16 * {PIECE}:
        os.kill(os.getpid(), signal)
        raise InterruptedError  # this piece never leaves, however late the signal is handled
    return call_once(self, method, request, timeout)

helpers.Helper.call_once = call_or_die
cli.main()
"""


def killed_in_mid_upload(shop, signal=9):
    words = options(config=shop.config, **shop.asked)
    killed = subprocess.run(
        [sys.executable, "-c", DIE_IN_THE_SHARE, str(signal), "query", *words],
        env=os.environ | {"XDG_DATA_HOME": str(shop.data), "TMPDIR": str(shop.folder)},
        capture_output=True,
        text=True,
    )
    assert killed.returncode in (-signal, 128 + signal), killed.stderr
    (folder,) = uploads(shop)
    assert {path.stat().st_mode & 0o077 for path in [folder, *folder.iterdir()]} == {0}
    return folder.parent.name


@pytest.mark.parametrize("signal", [9, pytest.param(15, marks=pytest.mark.full)])
def test_a_killed_collector_sends_only_the_rest_and_needs_no_file(shop, meters, signal):
    query_id = killed_in_mid_upload(shop, signal)
    Path(shop.asked["sources"]).unlink()
    assert held_bytes(shop, 1, query_id) == 2 * PEOPLE * 16 + REPORTS * 4 + 16 * PIECE
    check_result(shop, shop.collector.resume(query_id))
    rest = REPORTS * 8 - 16 * PIECE
    assert rest < meters[1].delivered < rest + OVERHEAD


@pytest.mark.parametrize("mishap", ["damaged", "dropped"])
def test_an_upload_that_cannot_go_on_is_made_again_from_the_files(shop, mishap):
    query_id, listener = killed_in_mid_upload(shop), Listener()
    if mishap == "damaged":
        share = uploads(shop)[0] / "share"
        share.write_bytes(share.read_bytes()[:-8] + bytes(8))
    else:  # by the helpers, as after six hours
        type(shop.collector)(shop.config).cancel(query_id)
    check_result(shop, shop.collector.resume(query_id, listener))
    assert "Reading its files again" in "".join(listener.notes)


@pytest.mark.parametrize("end", ["cancel", "time"])
def test_an_abandoned_upload_is_removed(shop, end):
    query_id = killed_in_mid_upload(shop)
    small = shop.query([(shop.ad(1), 0, "a")], [])
    shop.collector.run(small)
    (folder,) = uploads(shop)
    if end == "cancel":
        assert shop.collector.cancel(query_id).state == "cancelled"
    else:
        os.utime(folder, (0, folder.stat().st_mtime - 7 * 3600))
        shop.collector.run(small)
    assert uploads(shop) == []


def test_an_upload_outlasts_a_helpers_crash_even_if_that_loses_bytes(shop, monkeypatch):
    call_once, listener = helpers.Helper.call_once, Listener()

    def crash_in_the_share(self, method, request, timeout):
        is_share = getattr(request, "part", 0) == pb.PART_PAYLOAD_SHARE
        if self.position == 2 and is_share and request.offset == 4 * PIECE:
            shop.helpers.kill_helper(2)
        return call_once(self, method, request, timeout)

    with monkeypatch.context() as patch:
        patch.setattr(helpers, "RECONNECT_SECONDS", 0.3)
        patch.setattr(helpers.Helper, "call_once", crash_in_the_share)
        with pytest.raises(HelperUnavailable, match=r"(?s)helper-2.*query --resume [0-9a-f]{32}"):
            shop.collector.run(Query(**shop.asked), listener)
    (reports,) = shop.helpers.helper_directory(2).glob(f"**/{listener.id}/PART_REPORTS")
    os.truncate(reports, 12_345)  # as a power cut may
    shop.helpers.restart_helper(2)
    Path(shop.asked["sources"]).unlink()
    check_result(shop, shop.collector.resume(listener.id))
