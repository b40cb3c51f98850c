import json
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from decimal import Decimal

import pytest

from client_sdk import IpaError, SourceReport, TriggerReport, publish_reports
from client_sdk.messages import decode, encode
from protos.errors import InvalidInput, LimitExceeded, NotAuthorised
from report_collector.event_store import EventStore
from report_collector.listener import SET_ASIDE_FILE, listen
from tests.support.broker import Broker
from tests.support.live_reports import (
    SITE,
    listen_command,
    listening,
    numbered_reports,
    stored,
    token_of,
    wait_for_events,
)
from tests.support.programs import output_of

TOKEN = token_of()


@pytest.fixture
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("broker")) as running:
        running.password = running.add_site(SITE)
        yield running


def publish(broker, reports, **changes):
    options = broker.address() | {"site": SITE, "password": broker.password} | changes
    publish_reports(reports, **options)


def message(**changes):
    return json.dumps(json.loads(encode(SourceReport(TOKEN))) | changes).encode()


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (b"\xff{", "not JSON"),
        (b"[" * 60_000, "not JSON"),
        (b"[]", "not in format 1"),
        (message(format=2), "not in format 1"),
        (message(id=" "), "id: "),
        (message(type="click"), "type: "),
        (message(token="ipa1.x"), "not a whole token"),
        (message(timestamp="2027-01-02T10:00:00"), "with a zone"),
        (message(timestamp=1798900000), "timestamp"),
        (message(timestamp="9999-01-01T00:00:00Z"), "outside"),
        (message(labels={"campaign": None}), "labels.campaign"),
        (message(value=3), "no value"),
        (message(type="trigger", value=-1), "positive amount"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_has_a_reason(text, reason):
    with pytest.raises(InvalidInput, match=reason):
        decode(text)


def test_a_json_number_is_an_exact_amount():
    text = message(type="trigger", value="AMOUNT").replace(b'"AMOUNT"', b"90071992547409.93")
    assert Decimal(decode(text).value) == Decimal("90071992547409.93")


def test_reports_are_stored_and_bad_messages_set_aside(broker, tmp_path):
    foreign = encode(SourceReport(token_of("news.example")))
    for bad in (b"\xff", foreign, message(labels={"a b": "1", "a_b": "2"})):
        (tmp_path / "bad").write_bytes(bad)
        output_of(
            *("mosquitto_pub", "--unix", broker.directory / "local.sock", "-q", "1"),
            *(
                "-u",
                SITE,
                "-P",
                broker.password,
                "-t",
                f"ipa/reports/{SITE}",
                "-f",
                tmp_path / "bad",
            ),
        )
    at = datetime.fromisoformat("2027-01-02T12:00:00+02:00")
    source = SourceReport(TOKEN, id="1", timestamp=at, labels={"campaign": "007 é"})
    trigger = TriggerReport(TOKEN, id="1", timestamp=at, value="12.50")
    publish(broker, [source, source, trigger], wait_for_save=False)
    store = tmp_path / "events"
    with listening(broker, store) as listener:
        wait_for_events(store, 2)
    assert listener.returncode == 0
    assert stored(store, "is_trigger, site, token, second, amount, labels") == [
        (False, SITE, TOKEN, at.timestamp(), None, {"campaign": "007 é"}),
        (True, SITE, TOKEN, at.timestamp(), Decimal("12.5"), {}),
    ]
    first, second, third = map(json.loads, (store / SET_ASIDE_FILE).read_text().splitlines())
    assert first["message"].encode(errors="surrogateescape") == b"\xff"
    assert second["reason"] == "the token is from news.example, not from the publishing site"
    assert "names differ" in third["reason"]


def test_refusals_name_their_cause(broker, tmp_path):
    reports = numbered_reports(1)
    with pytest.raises(NotAuthorised, match="refuses the password"):
        publish(broker, reports, password="wrong")
    with pytest.raises(NotAuthorised, match="can't trust"):
        publish(broker, reports, ca_file=None)
    with pytest.raises(InvalidInput, match="bare host name"):
        publish(broker, reports, host="mqtts://localhost")
    with pytest.raises(InvalidInput, match=r"from news\.example"):
        publish(broker, [SourceReport(token_of("news.example"))])
    with pytest.raises(LimitExceeded):
        publish(broker, [SourceReport(TOKEN, labels={"page": "x" * 60_000})])
    with pytest.raises(NotAuthorised, match="can't trust"):
        listen(tmp_path, login=broker.login, **broker.address() | {"ca_file": None})
    broker.login.write_text(broker.login.read_text().replace('password = "', 'password = "x'))
    with pytest.raises(NotAuthorised, match="refuses the login"):
        listen(tmp_path, login=broker.login, **broker.address())

    broker.stop()
    with pytest.raises(IpaError, match="send the same ones again"):
        publish(broker, reports, timeout=0.1, wait_for_save=False)
    (broker.directory / "mosquitto.db").unlink()  # and with it the collector's session
    broker.start()
    with pytest.raises(IpaError, match="No matching subscribers"):
        publish(broker, reports)


def test_a_published_report_outlives_a_crash_of_the_broker(broker, tmp_path):
    publish(broker, numbered_reports(50))
    broker.kill()
    broker.start()
    with listening(broker, tmp_path):
        wait_for_events(tmp_path, 50, seconds=30)
    assert len(stored(tmp_path)) == 50


def test_a_report_that_the_store_refuses_stays_with_the_broker(broker, tmp_path):
    publish(broker, numbered_reports(5), wait_for_save=False)
    EventStore(tmp_path, create=True).close()
    with closing(sqlite3.connect(tmp_path / "events.sqlite")) as index:
        index.execute(
            "CREATE TRIGGER t BEFORE INSERT ON inbox BEGIN SELECT raise(FAIL, 'full'); END"
        )
        ended = subprocess.run(listen_command(broker, tmp_path), capture_output=True, text=True)
        assert ended.returncode == 1
        assert "error: can't use the event store" in ended.stderr
        index.execute("DROP TRIGGER t")
    with listening(broker, tmp_path):
        wait_for_events(tmp_path, 5, seconds=30)


@pytest.mark.full
def test_kills_and_restarts_lose_and_repeat_nothing(broker, tmp_path):
    reports = numbered_reports(100_000)
    with ThreadPoolExecutor(2) as sites:
        sending = [
            sites.submit(publish, broker, reports[start : start + 10_000])
            for start in range(0, len(reports), 10_000)
        ]
        for count, end_broker in (
            (5_000, broker.kill),
            (30_000, broker.stop),
            (55_000, broker.kill),
        ):
            with listening(broker, tmp_path) as listener:
                wait_for_events(tmp_path, count)
                assert not sending[-1].done()
                end_broker()
                broker.start()
                wait_for_events(tmp_path, count + 10_000)  # it has reconnected by itself
                listener.kill()
        with listening(broker, tmp_path):
            for batch in sending:
                batch.result()
            wait_for_events(tmp_path, len(reports))
    assert stored(tmp_path) == sorted((report.id,) for report in reports)


def test_the_sdk_loads_mqtt_only_to_publish():
    assert "paho" not in output_of(
        sys.executable, "-c", "import client_sdk, sys; print(*sys.modules)"
    )
