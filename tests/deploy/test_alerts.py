"""Each example alert fires on its fault, and none on a sound helper."""

import json
import re
from pathlib import Path

from tests.support.programs import output_of, program

RULES = Path(__file__).parents[2] / "deploy/alerts.yml"
SOUND = {
    'up{job="ipa-helper"}': "1x180",
    "ipa_ready": "1x180",
    "ipa_disk_free_bytes": "1e11x180",
    'ipa_certificate_expiry_timestamp_seconds{certificate="tls"}': "1e8x180",
    'ipa_open_queries{phase="running"}': "1x180",
    'ipa_queries_ended_total{outcome="done"}': "0+1x180",
}
FAULTS = {
    "none": {},
    "HelperDown": {"ipa_ready": "0x180"},
    "VerificationFailed": {'ipa_queries_ended_total{outcome="verification_failed"}': "0x170 1x9"},
    "ReleaseUnsettled": {'ipa_open_queries{phase="stored"}': "1x180"},
    "QueriesFailing": {'ipa_queries_ended_total{outcome="helper_unavailable"}': "0x170 3x9"},
    "QueueStuck": {'ipa_queries_ended_total{outcome="done"}': "7x180"},
    "CertificateExpiring": {'ipa_certificate_expiry_timestamp_seconds{certificate="a"}': "1e6x180"},
    "DiskLow": {"ipa_disk_free_bytes": "1e9x180"},
    "CallersRefused": {'ipa_refused_calls_total{kind="not_authorised"}': "0+5x180"},
}


def test_each_alert_fires_on_its_own_fault_alone(tmp_path):
    assert list(FAULTS) == ["none", *re.findall(r"- alert: (\w+)", RULES.read_text())]
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": s, "values": v} for s, v in (SOUND | fault).items()],
            "promql_expr_test": [
                {
                    "expr": 'group by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "179m",
                    "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1}]
                    * bool(fault),
                }
            ],
        }
        for name, fault in FAULTS.items()
    ]
    (tmp_path / "test.json").write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    output_of(program("promtool"), "test", "rules", tmp_path / "test.json")
