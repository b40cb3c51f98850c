import re
from pathlib import Path

import pytest

from helper.service.settings import Limits, Settings
from protos.errors import IncompatibleVersion, InvalidInput


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(text="format = 1", **variables):
        (tmp_path / "helper.toml").write_text(text)
        for name, value in variables.items():
            monkeypatch.setenv(f"IPA_HELPER_{name}", value)
        return Settings.load(tmp_path)

    return load


def test_the_environment_overrides_only_what_it_names(load):
    settings = load(
        'format = 1\nlisten = "[::]:1"\n[limits]\nreports = 5\nopen_queries = 6',
        LIMITS__REPORTS="7",
        METRICS_LISTEN="",
        PEER_ADDRESSES='{"https://b.example": "10.0.0.2:7000"}',
    )
    assert (settings.limits.reports, settings.limits.open_queries) == (7, 6)
    assert (settings.listen, settings.metrics_listen) == ("[::]:1", "")
    assert settings.peer_addresses == {"https://b.example": "10.0.0.2:7000"}


def test_the_folder_and_kubernetes_service_links_are_not_settings(load):
    links = ["DIR", "SERVICE_HOST", "SERVICE_PORT_GRPC", "PORT", "A_PORT_7000_TCP_ADDR"]
    assert load(**dict.fromkeys(links, "x")) == Settings()


@pytest.mark.parametrize(
    ("name", "value"),
    [("LISEN", "a:1"), ("LISTEN", "7000"), ("LIMITS__REPORTS", "many"), ("PEER_ADDRESSES", "{a")],
)
def test_a_bad_variable_is_named(load, name, value):
    with pytest.raises(InvalidInput, match=f"^IPA_HELPER_{name}"):
        load(**{name: value})


def test_a_bad_or_newer_file_is_refused(load):
    with pytest.raises(InvalidInput, match=r"helper\.toml: limits\.report"):
        load("format = 1\nlimits.report = 1")
    with pytest.raises(IncompatibleVersion, match="upgrade"):
        load("format = 2")


def test_the_runbook_lists_every_setting():
    page = (Path(__file__).parents[3] / "docs" / "operators.md").read_text()
    listed = re.findall(r"^\| `([\w.]+)` \|", page.partition("\n## Settings")[2], re.M)
    names = {*Settings.model_fields, *(f"limits.{name}" for name in Limits.model_fields)}
    assert set(listed) == names - {"limits"}
