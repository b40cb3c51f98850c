from dataclasses import replace

import pytest

from helper.audit.clever_cheats import CHEATS, findings


def test_every_cheat_is_stopped():
    assert [finding for finding in findings(quick=True) if not finding.passed] == []


@pytest.mark.parametrize("cheat", CHEATS, ids=lambda cheat: cheat.name)
def test_an_honest_run_is_not_taken_for_a_cheat_that_was_stopped(cheat):
    honest = replace(cheat, wrong_gates=(), shifts_rows=False, tamper={})
    assert not honest.is_caught(1)
