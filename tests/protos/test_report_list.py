import numpy as np
import pytest

from protos.errors import InvalidInput
from protos.report_list import NAME_DTYPE, REPORT_DTYPE, ReportList
from protos.v1.collector_pb2 import TokenGroup


def report_list(names="bca", reports=(0, 2, 2, 5, 4), groups=(("x", 2, 3, 0), ("y", 1, 1, 1))):
    return ReportList(
        [TokenGroup(labels=name, tokens=n, sources=s, triggers=t) for name, n, s, t in groups],
        np.array([name.encode() * 16 for name in names], NAME_DTYPE),
        np.array(reports, REPORT_DTYPE),
    )


def test_reports_are_counted_by_group_and_type():
    reports = report_list()
    reports.check()
    assert reports.token_indexes.tolist() == [0, 1, 1, 2, 2]
    assert reports.count_by_group().tolist() == [[3, 0], [1, 1]]
    assert reports.count_by_group(reports.is_trigger).tolist() == [[0, 0], [0, 1]]


def test_an_empty_list_is_valid():
    empty = report_list("", (), ())
    empty.check()
    assert empty.count_by_group().shape == (0, 2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"names": "bc"}, "groups' sizes"),
        ({"names": "bba"}, "distinct and ascending"),
        ({"names": "cba"}, "distinct and ascending"),
        ({"reports": (0, 2, 2, 5, 6)}, "past the last token"),
        ({"reports": (1, 2, 2, 5, 4)}, "groups' counts"),
    ],
)
def test_a_list_that_is_not_what_it_says_is_refused(changes, message):
    with pytest.raises(InvalidInput, match=message):
        report_list(**changes).check()


@pytest.mark.parametrize(
    "changes",
    [
        {"names": "bda"},
        {"reports": (0, 0, 2, 5, 4)},
        {"reports": (0, 2, 2, 4, 5)},
        {"groups": (("x", 2, 3, 0), ("z", 1, 1, 1))},
    ],
)
def test_the_digest_covers_names_indexes_types_and_labels(changes):
    assert report_list().digest() == report_list().digest() != report_list(**changes).digest()
