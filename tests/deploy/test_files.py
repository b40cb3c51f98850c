import sys
from pathlib import Path

import pytest
from ray.scripts.scripts import start as ray_start

from helper.service.settings import SETTINGS_FILE, Settings
from tests.deploy import files
from tests.support.programs import output_of, program

READERS = [{"namespaceSelector": {"matchLabels": {"name": "monitoring"}}}]


@pytest.mark.parametrize(
    "values",
    [
        "maintenance=false",
        "maintenance=true,storage.className=ssd,workers=3",
        "cluster.enabled=true,cluster.tokenSecret=ray",
    ],
)
def test_the_chart_passes_lint(values):
    output_of(program("helm"), "lint", "--strict", files.CHART, "--set", f"image=ipa,{values}")


def test_the_chart_has_no_default_image():
    with pytest.raises(AssertionError, match="Set image"):
        files.chart(image="")


def test_chart_settings_reach_the_helper(tmp_path, monkeypatch):
    peers = {"https://b.example": "10.0.0.2:8443"}
    values = {"limits": {"reports": 10_000_000}, "log_format": "text", "peer_addresses": peers}
    values["peer_worker_networks"] = ["192.0.2.0/24"]
    launch = files.pod_launch(files.container_of(files.chart(settings=values, workers=3)))
    for name, value in launch.environment.items():
        monkeypatch.setenv(name, value)
    (tmp_path / SETTINGS_FILE).write_text("format = 1")
    settings = Settings.load(tmp_path)
    assert settings.limits.reports == 10_000_000
    assert settings.log_format == "text"
    assert settings.peer_addresses == peers
    assert [str(network) for network in settings.peer_worker_networks] == ["192.0.2.0/24"]
    assert (settings.workers, settings.worker_ports_from, settings.memory_limit) == (
        3,
        8500,
        10**10,
    )


@pytest.mark.parametrize(("workers", "ports"), [(1, []), (3, [8500, 8501, 8502])])
def test_each_workers_port_is_open(workers, ports):
    objects = files.chart(workers=workers)
    assert [port["port"] for port in objects["Service"]["spec"]["ports"]] == [8443, *ports]
    rules = objects["NetworkPolicy"]["spec"]["ingress"]
    assert [rule["ports"][0]["port"] for rule in rules] == ["grpc", *ports]


def test_a_cluster_needs_a_token_and_shows_only_its_workers_ports():
    with pytest.raises(AssertionError, match="tokenSecret"):
        files.chart(cluster={"enabled": True})
    objects = files.chart(cluster={"enabled": True, "tokenSecret": "ray", "workersPerNode": 2})
    cluster, ports = objects["RayCluster"]["spec"], [8500, 8501, 8502, 8503]
    groups = cluster["headGroupSpec"], *cluster["workerGroupSpecs"]
    head, worker = (group["template"]["spec"]["containers"][0] for group in groups)
    helper, node = objects["StatefulSet"]["spec"]["template"]["spec"]["containers"]
    for container in (head, worker, helper, node):
        assert {"name": "RAY_AUTH_MODE", "value": "token"} in container["env"]
    assert {"name": "IPA_HELPER_WORKERS", "value": "4"} in helper["env"]
    assert [port["hostPort"] for port in worker["ports"]] == ports
    assert [port["port"] for port in objects["Service"]["spec"]["ports"]] == [8443]
    for policy, public in (("NetworkPolicy", ["grpc"]), ("NetworkPolicy of Ray", ports)):
        open_to_all = (rule for rule in objects[policy]["spec"]["ingress"] if "from" not in rule)
        assert [port["port"] for rule in open_to_all for port in rule["ports"]] == public
    options = {word.partition("=")[0] for word in node["command"][2:]}
    options |= {f"--{name}" for group in groups for name in group["rayStartParams"]}
    assert options <= {option for parameter in ray_start.params for option in parameter.opts}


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
