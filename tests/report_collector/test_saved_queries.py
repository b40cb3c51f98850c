from pathlib import Path

import pytest

from protos.errors import IncompatibleVersion, InvalidInput
from report_collector.cli.saved_queries import save_query, with_saved


def test_a_saved_query_moves_with_its_folder_and_yields_to_options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("old").mkdir()
    given = {"site": "a.example", "sources": ["old/ads-*.csv"], "since": "28d", "count": True}
    save_query(Path("old/q.toml"), given | {"cap": "1"})
    save_query(Path("old/q.toml"), given | {"cap": "2", "epsilon": "1"})
    Path("old").rename("new")
    assert with_saved(Path("new/q.toml"), {"epsilon": "0.5"}) == given | {
        "sources": ["new/ads-*.csv"],
        "cap": "2",
        "epsilon": "0.5",
    }


def test_a_query_typed_by_hand(tmp_path):
    text = (
        'format = 1\r\nby = "campaign"\r\ncap = 49.99\r\nmax-dropped = 5\r\nsince = 2027-01-01\r\n'
    )
    (tmp_path / "q.toml").write_bytes(text.encode("utf-8-sig"))
    assert with_saved(tmp_path / "q.toml", {}) == {
        "by": ["campaign"],
        "cap": "49.99",
        "max_dropped": "5",
        "since": "2027-01-01",
    }


@pytest.mark.parametrize(
    ("text", "error", "problem"),
    [
        ("format = 1\nwindwo = '7d'", InvalidInput, "did you mean window"),
        ("format = 1\ncount = 'false'", InvalidInput, "true or false"),
        ("format = 1\ncap = [1]", InvalidInput, "cap must be"),
        ("format = 1\nmax_dropped = 1\nmax-dropped = 2", InvalidInput, "twice"),
        ("format = 1\nwindow = 7d", InvalidInput, "line 2"),
        ("format = 2", IncompatibleVersion, "upgrade"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, error, problem):
    (tmp_path / "q.toml").write_text(text)
    with pytest.raises(error, match=problem):
        with_saved(tmp_path / "q.toml", {})


@pytest.mark.parametrize("content", ["user,value\n1,2\n", 'format = 1\nsites = ["a.example"]'])
def test_saving_overwrites_nothing_but_a_saved_query(tmp_path, content):
    (tmp_path / "file").write_text(content)
    with pytest.raises(InvalidInput, match="another name"):
        save_query(tmp_path / "file", {"site": "a.example"})
    assert (tmp_path / "file").read_text() == content
