import csv
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from decimal import Decimal

import pytest

from client_sdk import SourceReport, TriggerReport, UserAgent, append_reports
from protos.errors import InvalidInput
from tests.support.paper_network import NETWORK

TOKEN = UserAgent(NETWORK).get_encrypted_match_key("shop.example")


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log.csv"


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_trigger_row():
    when = datetime.fromisoformat("2027-01-02T12:00:00.5+02:00")
    assert TriggerReport(TOKEN, 19.99, timestamp=when, id="7", labels={"shelf": "007"}).row() == {
        "encrypted_match_key": str(TOKEN),
        "timestamp": "2027-01-02T10:00:00.500000+00:00",
        "id": "7",
        "shelf": "007",
        "value": "19.99",
    }


@pytest.mark.parametrize(("value", "text"), [(-0.0, "0.0"), (1e-7, "0.0000001"), ("1E+3", "1000")])
def test_a_value_is_a_plain_decimal(value, text):
    assert TriggerReport(TOKEN, value).row()["value"] == text


@pytest.mark.parametrize(
    "changes",
    [
        *({"value": v} for v in (-1, "", "1,50", None, float("inf"), Decimal("1e999999"))),
        {"token": str(TOKEN)[:-1]},
        {"timestamp": datetime(2027, 1, 2)},
        {"timestamp": 1_800_000_000},
        {"labels": {" Value": "x"}},
        {"labels": {"shelf": "x", "Shelf": "y"}},
    ],
)
def test_a_bad_report_is_refused_when_it_is_made(changes):
    with pytest.raises(InvalidInput):
        TriggerReport(**{"token": TOKEN} | changes)


def test_labels_survive_the_file_in_any_order(log):
    reports = [
        SourceReport(TOKEN, labels={"campaign": 'a,"b"\nc', "region": "Zürich\r"}),
        SourceReport(str(TOKEN), labels={"region": "", "campaign": "007"}),
    ]
    for report in reports:
        append_reports(log, [report])
    assert rows_of(log) == [report.row() for report in reports]
    assert log.stat().st_mode & 0o777 == 0o600


def test_a_batch_with_other_columns_writes_nothing(log):
    append_reports(log, [SourceReport(TOKEN)])
    with pytest.raises(InvalidInput, match="one file for each type"):
        append_reports(log, [SourceReport(TOKEN), TriggerReport(TOKEN)])
    assert len(rows_of(log)) == 1


@pytest.mark.parametrize("start", ["", "encrypted_match_key,timestamp,id"])
def test_an_empty_file_or_an_open_last_line_is_continued(log, start):
    log.write_text(start)
    append_reports(log, [report := SourceReport(TOKEN)])
    assert rows_of(log) == [report.row()]


def test_writers_at_once_lose_no_row(log):
    batches = [[SourceReport(TOKEN) for _ in range(50)] for _ in range(16)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(append_reports, [log] * 16, batches))
    written = sorted(row["id"] for row in rows_of(log))
    assert written == sorted(report.id for batch in batches for report in batch)
