from datetime import UTC, datetime
from io import StringIO
from math import nan

import pytest

from protos.errors import IncompatibleVersion, InvalidInput
from report_collector.output import WRITERS
from report_collector.past_results import PastResults
from tests.support.results import HOSTILE_LABELS, result_of

RESULT = result_of([2**62, *range(7)], HOSTILE_LABELS, spend=[nan] + [0.1] * 7, asked={"by": ["c"]})


@pytest.fixture
def past(tmp_path):
    past = PastResults(tmp_path)
    past.keep(RESULT)
    return past


@pytest.mark.parametrize("write", WRITERS.values())
def test_a_kept_result_prints_as_it_did(past, write):
    before, after = StringIO(), StringIO()
    write(RESULT, before)
    write(past.find(RESULT.query_id), after)
    assert after.getvalue() == before.getvalue()


def test_results_are_private_and_listed_newest_first(past, tmp_path):
    past.keep(result_of([1], query_id="1" * 32, finished=datetime(2020, 1, 1, tzinfo=UTC)))
    assert [(kept.query_id[0], kept.rows) for kept in past.newest_first()] == [("0", 8), ("1", 1)]
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
    assert past.find("2" * 32) is None
    assert past.find(f"../{tmp_path.name}/{RESULT.query_id}") is None


def test_a_damaged_or_newer_file_is_named(past, tmp_path):
    (path,) = tmp_path.iterdir()
    text = path.read_text()
    path.write_text(text[:-20])
    with pytest.raises(InvalidInput, match=f"{path.name} is damaged"):
        past.find(RESULT.query_id)
    path.write_text(text.replace('"format": 1', '"format": 2'))
    with pytest.raises(IncompatibleVersion, match="upgrade"):
        past.newest_first()
