from contextlib import suppress

import pytest

from helper.audit.rehearsal import Breach
from helper.audit.tamper_sweep import CHEATS, PLAIN, sweeping
from helper.mpc.gates import Gates
from helper.mpc.session import Session
from protos.errors import VerificationFailed


@pytest.fixture
def sweep():
    with sweeping(PLAIN) as sweep:
        yield sweep


def kind_of(sweep, step):
    return next(kind for kind in sweep.kinds[0] if kind.reuse and kind.step == step)


@pytest.mark.parametrize(
    "quick", [True, pytest.param(False, marks=pytest.mark.full)], ids=["quick", "full"]
)
@pytest.mark.parametrize("cheat", CHEATS, ids=lambda cheat: cheat.__name__)
def test_fails(cheat, quick):
    with sweeping(CHEATS[cheat]) as sweep:
        assert cheat(sweep, quick)  # a cheat that works raises Breach


def test_the_sweep_reaches_from_set_up_to_release(sweep):
    for kinds in sweep.kinds:
        assert {"prss", "ping", "token check", "gates", "stored"} <= {kind.step for kind in kinds}
        assert {"admit", "match", "sort", "noise", "release"} <= {kind.stage for kind in kinds}


def test_the_sweep_notices_gates_that_are_not_verified(sweep, monkeypatch):
    monkeypatch.setattr(Gates, "verify", lambda self: None)
    with pytest.raises(Breach, match="on altered shares"):
        # A flipped bit that meets no further gate is still stopped by the next shuffle's check.
        for _ in range(20):
            sweep.attack(0, kind_of(sweep, "gates"), "flip")


def test_the_sweep_notices_a_failed_check_that_is_ignored(sweep, monkeypatch):
    expect = Session.expect

    def careless(*arguments):
        with suppress(VerificationFailed):
            expect(*arguments)

    monkeypatch.setattr(Session, "expect", careless)
    with pytest.raises(Breach, match="went on"):
        sweep.attack(0, kind_of(sweep, "shuffle check"), "flip")
