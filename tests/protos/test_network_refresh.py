import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from protos.errors import InvalidInput, LimitExceeded
from protos.network import Network
from protos.network_refresh import refresh_network
from protos.toml_files import MAX_FILE_BYTES
from tests.support.paper_network import paper_network

HELD = paper_network(serial=5)


@pytest.fixture
def refresh(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "held.toml").write_text(HELD.to_toml())
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()

        def refresh(text):
            if text is not None:
                (tmp_path / "new.toml").write_text(text)
            url = f"http://127.0.0.1:{server.server_port}/new.toml"
            return refresh_network(tmp_path / "held.toml", url)

        yield refresh
        server.shutdown()


@pytest.mark.parametrize("serial", [5, 7])
def test_the_same_or_a_later_file_is_accepted(refresh, tmp_path, serial):
    offered = paper_network(serial=serial)
    assert refresh(offered.to_toml()) == Network.load(tmp_path / "held.toml") == offered


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (paper_network(serial=4).to_toml(), "already accepted serial 5"),
        (paper_network(serial=5, site_budget="2").to_toml(), "same serial"),
        (paper_network("impostors", serial=6).to_toml(), "pinned"),
        (HELD.to_toml().replace("serial = 5", "serial = 6"), "has not signed"),
        ("<html>Please log in", "not a network file"),
        ("#" * (MAX_FILE_BYTES + 1), "size limit"),
        (None, "404"),
    ],
    ids=lambda value: "" if value is None or len(value) > 30 else value,
)
def test_anything_else_leaves_the_file_as_it_was(refresh, tmp_path, text, cause):
    with pytest.raises((InvalidInput, LimitExceeded), match=cause):
        refresh(text)
    assert Network.load(tmp_path / "held.toml") == HELD
