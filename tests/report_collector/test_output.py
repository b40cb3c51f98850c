import csv
import json
from decimal import Decimal
from html.parser import HTMLParser
from io import StringIO
from math import nan

import pytest

from protos.command_line import printable
from report_collector.html_report import CHART_ROWS, TABLE_ROWS
from report_collector.output import WRITERS, write_summary
from tests.support.results import HOSTILE_LABELS, result_of

HUGE = Decimal("46116860184273879.03")
HOSTILE = result_of([int(HUGE * 100)] + [-1] * 7, HOSTILE_LABELS)


def written(result, kind):
    out = StringIO(newline="")
    (WRITERS | {"summary": write_summary})[kind](result, out)
    return out.getvalue()


def json_rows(result):
    return json.loads(written(result, "json"), parse_float=Decimal)["rows"]


def csv_rows(result):
    return list(csv.DictReader(StringIO(written(result, "csv"), newline="")))


class Page(HTMLParser):
    def __init__(self, result):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(written(result, "html"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes).get("class", "")))
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, text):
        self.texts.append(text)


def test_json_keeps_amounts_exact_and_labels_text():
    result = json.loads(written(HOSTILE, "json"), parse_float=Decimal)
    assert [row["breakdown"]["campaign"] for row in result["rows"]] == HOSTILE_LABELS
    assert [result["rows"][0][end] for end in ("value", "low", "high")] == [
        HUGE,
        HUGE - 3,
        HUGE + 3,
    ]
    assert result["reports"]["dropped"] == {"not_decryptable": 3}
    assert result["cost"]["bytes_between_helpers"] == 1000


def test_csv_disarms_formulas_but_not_negative_amounts():
    rows = csv_rows(HOSTILE)
    assert [row["campaign"] for row in rows] == ["007", "'=1+1", *HOSTILE_LABELS[2:]]
    assert list(rows[1].values())[1:4] == ["-0.01", "-3.01", "2.99"]


def test_a_breakdown_column_can_have_any_name():
    result = result_of([7], columns=("value", '100%s "x"'), labels=None)
    result.labels.append(["b"])
    assert json_rows(result)[0]["breakdown"] == {"value": "row0", '100%s "x"': "b"}
    assert [csv_rows(result)[0][name] for name in ("by_value", "value")] == ["row0", "0.07"]


def test_the_table_lines_up_and_a_label_cannot_drive_the_terminal():
    lines = written(HOSTILE, "table").splitlines()
    assert all(line.isprintable() for line in lines)
    assert {len(line) + 2 * ("日本" in line) for line in lines} == {len(lines[0])}


def test_a_label_adds_nothing_to_the_page_but_its_text():
    hostile = {"site": HOSTILE_LABELS[5], "asked": {"where": HOSTILE_LABELS}}
    page = Page(result_of([900] * 8, HOSTILE_LABELS, columns=(HOSTILE_LABELS[6],), **hostile))
    plain = Page(result_of([900] * 8, asked={"where": "x"}))
    assert (page.tags, page.attributes) == (plain.tags, plain.attributes)
    assert set(map(printable, HOSTILE_LABELS)) <= set(page.texts)
    assert not {"src", "href"} & page.attributes


def test_a_long_result_is_cut_short_on_the_page_and_says_so():
    page = Page(result_of(range(TABLE_ROWS + 1), drops=[]))
    assert page.tags.count(("tr", "")) == 1 + TABLE_ROWS
    assert page.tags.count(("i", "dot")) == 1 + CHART_ROWS  # one is in the key
    assert "top 2,000 of 2,001 rows" in "".join(page.texts)


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("measure", ["value", "count"])
def test_no_rows_and_no_breakdown_can_be_written(kind, measure):
    assert written(result_of([], spend=[], measure=measure), kind)
    whole = result_of([-500], spend=[0], measure=measure, columns=())
    whole.labels.clear()
    assert "-5.00" in written(whole, kind)


def test_the_table_is_ranked_and_marks_noise_while_files_keep_the_labels_order():
    result = result_of([300, 9000, 2000])
    lines = written(result, "table").splitlines()[2:]
    assert [(line[:4], "mostly noise" in line) for line in lines] == [
        ("row1", False),
        ("row2", False),
        ("row0", True),
    ]
    ranks = [(row["rank"], row["mostly_noise"]) for row in json_rows(result)]
    assert ranks == [(3, True), (1, False), (2, False)]


def ratios(result, name):
    return [[row[name + end] for end in ("", "_low", "_high")] for row in csv_rows(result)]


def test_return_on_spend_has_the_values_interval_and_needs_some_spend():
    result = result_of([5000, 100, 5000, 5000], spend=[20, 4, 0, nan])
    unknown = ["", "", ""]
    assert ratios(result, "roas") == [
        ["2.5", "2.35", "2.65"],
        ["0.25", "-0.5", "1"],
        unknown,
        unknown,
    ]
    assert json_rows(result)[3]["spend"] is None
    assert "roas" not in json_rows(result_of([1]))[0]


def test_cost_per_conversion_is_unbounded_where_there_may_be_no_conversion():
    result = result_of([900, 300, -100, -400, 900], spend=[36] * 4 + [nan], measure="count")
    assert ratios(result, "cost_per_conversion") == [
        ["4", "3", "6"],
        ["12", "6", ""],
        ["", "18", ""],
        ["", "", ""],
        ["", "", ""],
    ]
    assert ratios(result, "conversion_rate")[0] == ["0.009", "0.006", "0.012"]
    table = written(result, "table")
    assert "6.00 to unbounded" in table
    assert "0.60% to 1.20%" in table


def test_the_summary_shows_drops_by_reason_helper_site_and_type():
    last = written(HOSTILE, "summary").splitlines()[-1]
    assert last.split() == ["not_decryptable", "https://b.example", "news.example", "2", "1"]
