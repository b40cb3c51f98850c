import re
from pathlib import Path

from client_sdk import UserAgent
from report_collector.table_files import TableFile
from tests.support.paper_network import paper_network

PAGE = Path(__file__).parents[2] / "docs" / "sdk.md"


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("network.toml").write_text(paper_network(id="examples").to_toml())
    for example in re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.S):
        exec(example, {})
    assert TableFile.open("impressions.csv", ["encrypted_match_key", "timestamp"]).has("campaign")
    assert TableFile.open("purchases.csv", ["encrypted_match_key", "timestamp"]).has("value")
    assert UserAgent.of_this_account("network.toml").opted_out
