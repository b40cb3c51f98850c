import sys
from pathlib import Path

import pytest

from helper.service.settings import SETTINGS_FILE, Settings
from tests.deploy import files
from tests.support.programs import output_of, program

READERS = [{"namespaceSelector": {"matchLabels": {"name": "monitoring"}}}]


@pytest.mark.parametrize("values", ["maintenance=false", "maintenance=true,storage.className=ssd"])
def test_the_chart_passes_lint(values):
    output_of(program("helm"), "lint", "--strict", files.CHART, "--set", f"image=ipa,{values}")


def test_the_chart_has_no_default_image():
    with pytest.raises(AssertionError, match="Set image"):
        files.chart(image="")


def test_chart_settings_reach_the_helper(tmp_path, monkeypatch):
    peers = {"https://b.example": "10.0.0.2:8443"}
    values = {"limits": {"reports": 10_000_000}, "log_format": "text", "peer_addresses": peers}
    launch = files.pod_launch(files.container_of(files.chart(settings=values)))
    for name, value in launch.environment.items():
        monkeypatch.setenv(name, value)
    (tmp_path / SETTINGS_FILE).write_text("format = 1")
    settings = Settings.load(tmp_path)
    assert settings.limits.reports == 10_000_000
    assert settings.log_format == "text"
    assert settings.peer_addresses == peers


def test_metrics_open_only_to_named_readers():
    closed, opened = files.chart(), files.chart(metricsReaders=READERS)
    listen = "IPA_HELPER_METRICS_LISTEN"
    assert listen not in files.pod_launch(files.container_of(closed)).environment
    assert files.pod_launch(files.container_of(opened)).environment[listen] == "0.0.0.0:9464"
    assert opened["NetworkPolicy"]["spec"]["ingress"] == [
        *closed["NetworkPolicy"]["spec"]["ingress"],
        {"ports": [{"port": "metrics"}], "from": READERS},
    ]


def test_every_supervisor_waits_for_the_drain():
    pod = files.chart()["StatefulSet"]["spec"]["template"]["spec"]
    grace = pod["terminationGracePeriodSeconds"]
    assert grace > Settings().drain_seconds
    assert f"TimeoutStopSec={grace}\n" in files.UNIT.read_text()
    assert files.compose_services()["helper-a"]["stop_grace_period"] == "{}m{}s".format(
        *divmod(grace, 60)
    )


def test_compose_confines_every_service():
    user = dict(files.instructions(None))["USER"]
    assert user == "10001:10001"
    for service in files.compose_services().values():
        assert (service["user"], service["read_only"], service["cap_drop"]) == (user, True, ["ALL"])
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))


def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / files.UNIT.name
    unit.write_text(
        files.UNIT.read_text().replace("/opt/ipa/bin", str(Path(sys.executable).parent))
    )
    output_of(program("systemd-analyze"), "verify", "--recursive-errors=no", unit)
    output_of("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)


def test_prometheus_accepts_the_alerts():
    output_of(program("promtool"), "check", "rules", files.DEPLOY / "alerts.yml")
