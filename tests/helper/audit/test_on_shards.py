"""`ipa-helper audit --quick --shards 3`, and a sample of it."""

from importlib import import_module

import pytest

from helper.audit import cheating_collector, clever_cheats
from helper.audit.tamper_sweep import PLAIN, sweeping, tampered_messages
from helper.cli.audit import PARTS


@pytest.mark.full
@pytest.mark.parametrize("part", PARTS)
def test_the_audit_passes(part):
    findings = list(import_module(f"helper.audit.{part}").findings(quick=True, shards=3))
    assert findings and [finding for finding in findings if not finding.passed] == []


def test_clever_cheats():
    assert [f for f in clever_cheats.findings(quick=True, shards=2) if not f.passed] == []


def test_any_payload_keeps_the_cap():
    finding = cheating_collector.attempt(cheating_collector.any_payload_in_any_order, True, 2)
    assert finding.passed, finding.detail


def test_tampering_with_what_only_shards_send():
    with sweeping(PLAIN, shards=2) as sweep:
        sweep.only(lambda kind: kind.reuse and kind.step in ("shuffle size", "shards wanted"))
        assert not tampered_messages(sweep, quick=True).startswith("0 runs")
