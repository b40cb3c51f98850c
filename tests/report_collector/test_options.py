"""The options of docs/models.md: how they go together, and how their results are shown."""

import csv
import json
from decimal import Decimal
from io import StringIO

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from protos.errors import InvalidInput, LimitExceeded
from report_collector import Analysis, Measure, Query, Spend, ingest
from report_collector.cli.query_options import query_from
from report_collector.database import scratch_database
from report_collector.output import WRITERS
from report_collector.past_results import PastResults
from report_collector.prepare import read_and_prepare
from tests.support.report_files import write_reports
from tests.support.results import HOSTILE_LABELS, discrete_laplace, result_of

ARMS = {"sources": (), "test": "t", "control": "c", "test_size": 9, "control_size": 9}


def query(**changes):
    fields = {"site": "shop.example", "sources": "a", "triggers": "b", "cap": 1, "epsilon": 1}
    return Query(**fields | changes)


def measure(name, totals, cap=1, unit=1, denominator=1):
    return Measure(name, Decimal(unit), cap, 500_000, np.array(totals, np.int64), denominator)


def printed(result, output_format):
    out = StringIO()
    WRITERS[output_format](result, out)
    return out.getvalue()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model": "linear"}, "--model is one of"),
        ({"model": "equal"}, "needs --touches"),
        ({"model": "equal", "touches": 6}, "--touches limit"),
        ({"model": "equal", "touches": "2.5"}, "whole number"),
        ({"model": "first-touch", "touches": 2}, "--touches goes with"),
        ({"model": "equal", "touches": 2, "measure": ["value", "people"]}, "people.*--model equal"),
        ({"view_window": "1d"}, "--view-window needs --kind"),
        ({"measure": ["value", "value"]}, "twice"),
        ({"measure": ["value", "conversions"]}, "needs --conversions-cap"),
        ({"measure": "people"}, "--cap goes with --measure value"),
        ({"conversions_cap": 2}, "--conversions-cap goes with"),
        ({"measure": ["value=60%", "people=60%"]}, "120%"),
        ({"measure": ["value=1", "people"]}, "nothing for people"),
        ({"measure": ["value=half", "people"]}, "share of epsilon"),
        ({"measure": ["value", "people"], "epsilon": "0.000001"}, "too little to share"),
        ({"measure": "value", "count": True}, "--count or --measure"),
        ({"capping": "proportional", "count": True}, "round counts"),
        ({"capping": "proportional", "cap": None, "conversions_cap": 2}, "round counts"),
        ({"measure": "people", "cap": None, "count_capped": "5%"}, "no cap to look at"),
        ({"trigger_by": ["x", "x"]}, "twice in --trigger-by"),
        (ARMS | {"by": "campaign"}, "--by doesn't go with a lift study"),
        (ARMS | {"control": ()}, "both --test and --control"),
        (ARMS | {"test_size": None}, "--test-size"),
        (ARMS | {"control_size": 0}, "--control-size must be"),
        (ARMS | {"arm": "group"}, "either --arm"),
        (ARMS | {"sources": "a"}, "give --arm"),
    ],
)
def test_what_makes_no_sense_is_refused_by_name(changes, cause):
    with pytest.raises((InvalidInput, LimitExceeded), match=cause):
        query(**changes)


def test_the_lift_command_names_all_that_is_missing():
    with pytest.raises(InvalidInput, match=r"--cap or --conversions-cap, .*--test, .*--triggers"):
        query_from({"site": "shop.example"}, lift=True)


@given(st.integers(300, 10**18), st.integers(1, 49), st.integers(1, 49))
def test_the_parts_of_epsilon_add_up_to_the_debit(units, people, capped):
    names = ["conversions", f"people={people}%", "value"]
    parts = query(measure=names, conversions_cap=2, count_capped=f"{capped}%").epsilon_parts(units)
    assert list(parts) == ["value", "conversions", "people", "capped"]
    assert (sum(parts.values()), parts["people"]) == (units, units * people // 100)
    assert min(parts.values()) > 0


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"kind": "product"}, '--kind product is "hover", which is neither click nor view'),
        ({"capping": "proportional"}, "past the limit of 42,949,672.95 for --capping"),
    ],
)
def test_a_row_that_an_option_cannot_take_is_named(tmp_path, stored, changes, cause):
    sources = [("", 1, "a", "View-Through"), ("", 1, "a", "hover")]
    files = write_reports(tmp_path, sources, [("", 2, 1), ("", 2, 2**32)])
    if stored:
        list(ingest(tmp_path / "store", **files))
        files = {"sources": (), "triggers": (), "store": tmp_path / "store"}
    place = "event" if stored else "line 3"
    with scratch_database() as database, pytest.raises(InvalidInput, match=f"{place}.*{cause}"):
        read_and_prepare(database, query(**files, **changes))


@pytest.mark.parametrize(("orders", "average"), [(40, 30), (400, 95), (25, 2)])
def test_the_interval_of_average_order_value_covers_it(orders, average):
    chance, rows = np.random.default_rng(3), 20_000
    values = measure("value", orders * average + discrete_laplace(chance, 200, rows), cap=100)
    counts = measure("conversions", orders + discrete_laplace(chance, 4, rows), cap=2)
    *_, figure = Analysis(result_of([0] * rows, measures=(values, counts))).figures
    low, high = figure.interval
    assert figure.name == "average_order_value"
    assert np.mean(np.isfinite(low)) > 0.9
    assert np.mean((low > average) | (high < average)) <= 0.05


CROSSED = {
    "columns": ("campaign", "category"),
    "trigger_columns": ("category",),
    "capped": measure("capped", [17]),
    "measures": (
        measure("value", range(1, 9), 100, "0.01", 6),
        measure("conversions", [600] * 8, denominator=6),
    ),
}


def crossed():
    result = result_of([0], **CROSSED)
    result.labels[:] = [["a"] * 8, HOSTILE_LABELS]
    return Spend(("campaign",), {("a",): 2.0}).added_to(result)


def test_rows_that_share_their_sources_do_not_each_get_the_spend():
    rows = list(csv.DictReader(StringIO(printed(crossed(), "csv"), newline="")))
    assert not {"spend", "impressions", "cost_per_conversion"} & rows[0].keys()
    assert sum(float(row["roas"]) for row in rows) == pytest.approx(0.06 / 2, rel=1e-5)
    assert (rows[1]["value"], rows[1]["category"]) == ("0.0033", "'=1+1")


def test_every_figure_is_shown_with_its_cap_and_its_part():
    fields = json.loads(printed(crossed(), "json"))
    assert [(f["name"], f["cap"], f["epsilon"]) for f in fields["figures"]] == [
        ("value", 1, 0.5),
        ("conversions", 1, 0.5),
        ("capped", 1, 0.5),
    ]
    assert fields["reached_cap"] == {"people": 17, "low": 11, "high": 23}
    page = printed(crossed(), "html")
    for text in ("Average order value", "part of epsilon", "value cap of 1.00: 17"):
        assert text in page
    assert "<script" not in page


@pytest.mark.parametrize("output_format", WRITERS)
def test_results_with_options_are_kept_whole(tmp_path, output_format):
    lift = result_of([300, 900], ["control", "test"], columns=("arm",), arm_sizes=(50, 100))
    for result in crossed(), lift:
        PastResults(tmp_path).keep(result)
        kept = PastResults(tmp_path).find(result.query_id)
        assert printed(kept, output_format) == printed(result, output_format)
