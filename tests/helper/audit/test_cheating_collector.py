import pytest

from helper.audit.cheating_collector import CHEATS, attempt


@pytest.mark.parametrize(
    "quick", [True, pytest.param(False, marks=pytest.mark.full)], ids=["quick", "full"]
)
@pytest.mark.parametrize("cheat", CHEATS, ids=lambda cheat: cheat.__name__)
def test_fails(cheat, quick):
    finding = attempt(cheat, quick)
    assert finding.passed, finding.detail
