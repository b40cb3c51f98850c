from datetime import timedelta
from decimal import Decimal

import pytest

from protos.errors import InvalidInput, LimitExceeded
from report_collector import Query


def query(**changes):
    fields = {"site": "shop.example", "sources": "a", "triggers": "b", "cap": 1, "epsilon": 1}
    return Query(**fields | changes)


@pytest.mark.parametrize(
    ("window", "seconds"),
    [("90s", 90), ("12h", 43200), ("1.5d", 129600), ("0s", 0), (timedelta(minutes=2), 120)],
)
def test_durations(window, seconds):
    assert query(window=window).window_seconds == seconds


@pytest.mark.parametrize(
    ("limit", "reports", "allowed"),
    [("1%", 99, 0), ("1%", 100, 1), ("0.29%", 10000, 29), (5, 100, 5), ("5", 3, 3)],
)
def test_allowed_drops(limit, reports, allowed):
    assert query(max_dropped=limit).allowed_drops(reports) == allowed


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"cap": "0.004"}, "at least one step"),
        ({"cap": "nan"}, "plain number"),
        ({"cap": "1e999999999"}, "plain number"),
        ({"cap": "1,5"}, "plain number"),
        ({"cap": "42949672.96"}, "cap limit"),
        ({"cap": 2**32 - 1, "resolution": "0.01"}, "cap limit"),
        ({"epsilon": 0}, "above zero"),
        ({"window": "7"}, "duration"),
        ({"window": timedelta(days=-1)}, "duration"),
        ({"window": "99999d"}, "window"),
        ({"resolution": "1e-10"}, "resolution"),
        ({"max_dropped": "0.05"}, "percentage"),
        ({"max_dropped": "101%"}, "percentage"),
        ({"store": "events"}, "a store or files"),
        ({"since": "01/02/2027"}, "a time is like"),
        ({"since": "2027-01-02", "until": "2027-01-01"}, "not before"),
        ({"where": "campaign"}, "COLUMN=TEXT"),
        ({"columns": "when"}, "NAME=HEADER"),
        ({"timezone": "../CET"}, "time zone"),
        ({"encoding": "hex"}, "encoding"),
        ({"date_order": "ydm"}, "--date-order"),
        ({"triggers": []}, "at least one file"),
        ({"by": ["x", "x"]}, "twice"),
    ],
)
def test_refusals(changes, cause):
    with pytest.raises((InvalidInput, LimitExceeded), match=cause):
        query(**changes)


def test_a_query_survives_being_written_down():
    original = query(cap=Decimal("2.5"), window=timedelta(days=1), by="x", resolution=0.5)
    copy = Query(**original.to_fields())
    assert (copy.cap_steps, copy.window_seconds, copy.breakdown_columns) == (5, 86400, ("x",))
    assert copy.source_files == [original.source_files[0].absolute()]
