import csv
import json
from decimal import Decimal
from io import StringIO

from report_collector import Cost, Drop, Result, Row
from report_collector.output import write_csv, write_json, write_summary, write_table

HUGE = Decimal("92233720368547758.07")
LABELS = ["007", "=1+1", 'a,"b"\rc', "\x1b[2J", "日本"]
RESULT = Result(
    query_id="0" * 32,
    site="shop.example",
    measure="value",
    columns=("campaign",),
    rows=[Row({"campaign": label}, HUGE, Decimal("-0.01"), Decimal("1E+2")) for label in LABELS],
    cap=Decimal(1),
    resolution=Decimal("0.01"),
    margin=Decimal(3),
    epsilon=Decimal(1),
    charged_epochs=(2974,),
    used=5,
    drops=[Drop("not_decryptable", ("https://b.example",), "news.example", 2, 1)],
    link_reused=False,
    cost=Cost({"decrypt": 0.1, "link": 0.2, "query": 0.3}, 1000, 10),
)


def written(write):
    out = StringIO(newline="")
    write(RESULT, out)
    return out.getvalue()


def test_json_keeps_amounts_exact_and_labels_text():
    result = json.loads(written(write_json), parse_float=Decimal)
    assert [row["breakdown"]["campaign"] for row in result["rows"]] == LABELS
    assert result["rows"][0]["value"] == HUGE
    assert result["reports"]["dropped"] == {"not_decryptable": 3}
    assert result["cost"]["bytes_between_helpers"] == 1000


def test_csv_disarms_formulas_but_not_negative_amounts():
    rows = list(csv.reader(StringIO(written(write_csv), newline="")))
    assert [row[0] for row in rows[1:]] == ["007", "'=1+1", *LABELS[2:]]
    assert rows[1][1:] == [str(HUGE), "-0.01", "100"]


def test_the_table_lines_up_and_a_label_cannot_drive_the_terminal():
    lines = written(write_table).splitlines()
    assert all(line.isprintable() for line in lines)
    assert [len(line) - len(lines[0]) for line in lines] == [0] * 6 + [-2]


def test_the_summary_shows_drops_by_reason_helper_site_and_type():
    last = written(write_summary).splitlines()[-1]
    assert last.split() == ["not_decryptable", "https://b.example", "news.example", "2", "1"]
