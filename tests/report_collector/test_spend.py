from math import isnan

import pytest

from protos.errors import InvalidInput
from report_collector import Progress, Spend
from tests.support.results import result_of


@pytest.fixture
def read(tmp_path):
    def read(text, by=("campaign",)):
        (tmp_path / "spend.csv").write_text(text, encoding="utf-8")
        return Spend.read(tmp_path / "spend.csv", by)

    return read


@pytest.mark.parametrize(
    "text",
    [
        'campaign,spend\n007,"$1,234.50"\n7,0\n',
        "Ads\n\nDay;Cost;Campaign\n1;1.000,20 €;007\n2;234,30 €; 007\n2;0;7\n",
    ],
)
def test_lines_are_added_up_by_label(read, text):
    assert read(text).amounts == {("007",): 1234.5, ("7",): 0}


def test_spend_goes_to_its_rows_and_mismatches_are_pointed_out(read):
    class Notes(Progress, list):
        note = list.append

    spend = read("campaign,spend\nb,2\nTotal,2\n")
    a, b = spend.added_to(result_of([1, 1], ["a", "b"]), notes := Notes()).spend
    assert (isnan(a), b) == (True, 2)
    assert notes == [
        "Spend that matches no row: 1, such as 'Total'.",
        "Rows with no spend: 1, such as 'a'.",
    ]


def test_without_a_breakdown_all_lines_count(read):
    whole = result_of([1], columns=())
    assert read("day,spend\n1,2\n2,3\n", by=()).added_to(whole).spend.tolist() == [5]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("campaign,price\na,1\n", "no column 'spend'"),
        ("name,spend\na,1\n", "no column 'campaign'"),
        ("campaign,spend\na,1\nb,-2\n", "line 3: the spend -2 is negative"),
        ("campaign,spend\na,\n", "line 2: the spend is empty"),
        ('campaign,spend\na,"1,234"\n', "--decimal-mark"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(text)
