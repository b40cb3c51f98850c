from itertools import permutations

import pytest

from protos import errors
from report_collector.helpers import Unreachable, root_cause


@pytest.mark.parametrize(
    "kinds",
    [
        (errors.BudgetSpent, errors.HelperUnavailable, errors.Cancelled),
        (errors.VerificationFailed, errors.UploadAgain, Unreachable),
        (errors.UploadAgain, errors.HelperUnavailable, errors.Cancelled),
        (Unreachable, errors.HelperUnavailable, errors.HelperUnavailable),
    ],
)
def test_the_cause_is_shown_and_not_its_effects(kinds):
    for order in permutations(kinds):
        assert type(root_cause(kind("") for kind in order)) is kinds[0]
