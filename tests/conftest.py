import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.local_network import LocalNetwork


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the long sweeps whole")
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


def pytest_configure(config):
    settings.register_profile(
        "seeded",
        derandomize=True,
        deadline=None,
        max_examples=200 if config.getoption("--full") else 25,
        suppress_health_check=[HealthCheck.too_slow, HealthCheck.data_too_large],
    )
    settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keep device stores, secrets and past results out of the real user's folders."""
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def local_network(tmp_path_factory):
    """Three real helpers that all tests share, with a budget that makes the noise zero."""
    with LocalNetwork(tmp_path_factory.mktemp("network")) as network:
        yield network
