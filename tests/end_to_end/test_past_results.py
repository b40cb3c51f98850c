import json

from typer.testing import CliRunner

from client_sdk import SourceReport, TriggerReport, UserAgent, append_reports
from report_collector import Collector
from report_collector.cli import app


def test_a_result_is_kept_and_shown_again_with_spend_and_no_helper(
    local_network, tmp_path, monkeypatch
):
    def run(*words):
        return CliRunner().invoke(app, [*words, "--config", str(local_network.config_path)])

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    token = UserAgent(local_network.network_path).get_encrypted_match_key
    labels = {"campaign": "spring", "price": "0.125"}
    append_reports("ads.csv", [SourceReport(token("a.example"), labels=labels)] * 2)
    append_reports("sales.csv", [TriggerReport(token("shop.example"), 10)])
    query = "query --site shop.example --sources ads.csv --triggers sales.csv --by campaign"
    query = [*query.split(), "--cap=10", "--epsilon=1e7", "--format=json"]

    assert "no such file" in str(run(*query, "--spend=absent.csv").exception)
    assert Collector(local_network.config_path).recent() == []
    result = json.loads(run(*query, "--cost-column=price").stdout)
    (row,) = result["rows"]
    assert [row[name] for name in ("value", "impressions", "spend", "roas")] == [10, 2, 0.25, 40]

    monkeypatch.delattr("report_collector.collector.Helpers")
    (kept,) = json.loads(run("results", "--format=json").stdout)["results"]
    assert json.loads(run("result", kept["query_id"], "--format=json").stdout) == result
    (tmp_path / "spend.csv").write_text("campaign,spend\nspring,4\n")
    again = run("result", kept["query_id"], "--spend=spend.csv", "--format=json")
    assert json.loads(again.stdout)["rows"][0]["roas"] == 2.5
