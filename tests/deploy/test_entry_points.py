"""The commands and settings in deploy/, from empty volumes to a finished query."""

import json
import shlex
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from numba.core.caching import UserProvidedCacheLocator

from client_sdk import publish_reports
from helper.mpc import bit_kernels, gate_kernels
from tests.deploy import files
from tests.deploy.containers import Container, Host
from tests.support.broker import Broker
from tests.support.live_reports import SITE, numbered_reports, wait_for_events

EXACT = 10**9  # an epsilon at which the noise is zero


def warm(cache):
    """Copy in the kernels that this process has loaded, since compiling them is slow."""
    for module in (bit_kernels, gate_kernels):
        folder = UserProvidedCacheLocator.get_suitable_cache_subpath(module.__file__)
        compiled = Path(module.__file__).with_name("__pycache__")
        shutil.copytree(compiled, cache / "numba" / folder, dirs_exist_ok=True)


def query_through(helpers, ready, collector, arguments):
    with ExitStack() as running:
        for helper in helpers:
            assert not helper.passes(ready[helper.name])
            running.enter_context(helper.started())
        for helper in helpers:
            helper.wait_until(ready[helper.name])
        result = json.loads(collector.run(*arguments, "--epsilon", str(EXACT), "--format", "json"))
    for helper in helpers:
        assert helper.process.returncode == 0
        assert not helper.written_outside_volumes()
    return {row["breakdown"]["campaign"]: row["value"] for row in result["rows"]}


@pytest.mark.parametrize("cache", ["warm", pytest.param("cold", marks=pytest.mark.full)])
def test_compose_then_the_unit_and_the_chart_answer_a_query(tmp_path_factory, monkeypatch, cache):
    monkeypatch.setenv("IPA_BUDGET", str(2 * EXACT))
    services = files.compose_services()
    host = Host(tmp_path_factory.mktemp("host"))
    set_up, a, b, c, collector = (
        Container(host, name, files.compose_launch(services[name]))
        for name in ("set-up", "helper-a", "helper-b", "helper-c", "collector")
    )
    ready = {helper.name: services[helper.name]["healthcheck"]["test"][1:] for helper in (a, b, c)}
    for name in ("cache-a", "cache-b", "cache-c")[cache == "cold" :]:
        warm(host.volume(name))

    set_up.run()
    with Broker(host.volume("broker")) as broker:
        password = broker.add_site(SITE)
        launch = files.compose_launch(services["listener"])
        moved = {"broker": "localhost", "8883": str(broker.port)}
        launch = launch._replace(command=[moved.get(word, word) for word in launch.command])
        reports, account = numbered_reports(1), {"site": SITE, "password": password}
        publish_reports(reports, wait_for_save=False, **account, **broker.address())
        with Container(host, "listener", launch).started():
            wait_for_events(host.volume("collector") / "events", 1, seconds=30)
    printed = collector.run("simulate", "--network", "network.toml", "--dir", "logs")
    arguments = shlex.split(printed)[1:]
    truth = json.loads((host.volume("collector") / "logs" / "truth.json").read_text())["totals"]
    assert query_through([a, b, c], ready, collector, arguments) == truth
    assert any(host.volume("cache-a").rglob("*.nbi"))
    assert not collector.written_outside_volumes()

    # Compose runs the set-up at every `up`. Two operators then move their volumes elsewhere.
    set_up.run()
    pod = files.container_of(files.chart())
    ready["helper-b"] = pod["startupProbe"]["exec"]["command"]
    moved = []
    for old, launch in ((a, files.unit_launch()), (b, files.pod_launch(pod))):
        environment = launch.environment | {"IPA_HELPER_LISTEN": f"{old.name}:8443"}
        mounts = {target: old.launch.mounts.get(target, "tmp") for target in launch.mounts}
        launch = launch._replace(environment=environment, mounts=mounts)
        moved.append(Container(host, old.name, launch))
    assert query_through([*moved, c], ready, collector, arguments) == truth
    with moved[1].started():
        moved[1].wait_until(pod["livenessProbe"]["exec"]["command"])
