"""Health, reflection, metrics, logs and the record, as an operator sees them."""

import json
import logging
import re
import time
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from prometheus_client.parser import text_string_to_metric_families

from client_sdk.sealing import seal_match_key
from helper.service import certificates, metrics
from helper.service.logs import LineFormatter
from protos.certificates import new_tls_key
from protos.epochs import epoch_at
from protos.errors import InvalidInput, IpaError, NotAuthorised
from protos.rpc import open_channel
from report_collector import Collector, Query
from report_collector.credentials import Credentials
from tests.support.report_files import write_reports

ROOT = Path(__file__).parents[3]
LABEL = "a-label-that-helpers-never-see"


def get(address, path):
    try:
        with build_opener(ProxyHandler({})).open(f"http://{address}{path}") as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        return error.code, ""


def json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines() if line.startswith("{")]


class Watched:
    def __init__(self, network):
        self.network, self.directory = network, network.helper_directory(1)
        self.log, self.record = self.directory / "helper.log", self.directory / "queries.jsonl"
        lines = json_lines(self.log)
        *_, self.address = (n["address"] for n in lines if n["message"] == "serving metrics")

    def samples(self):
        families = text_string_to_metric_families(get(self.address, "/metrics")[1])
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}

    def recorded(self, query_id):
        """The record's lines. The last is written just after the result is released."""
        deadline = time.monotonic() + 10
        while f'{query_id}", "event": "released' not in self.record.read_text():
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return [
            json.loads(line) for line in self.record.read_text().splitlines() if query_id in line
        ]


@pytest.fixture
def helper(local_network):
    return Watched(local_network)


@pytest.fixture
def run(local_network, tmp_path):
    epoch = epoch_at(time.time())
    ad, sale, early = (
        str(seal_match_key(7, local_network.network, site, at))
        for site, at in [("news.example", epoch), ("shop.example", epoch), ("a.example", epoch + 9)]
    )
    files = write_reports(tmp_path, [(ad, 0, LABEL), (early, 0, LABEL)], [(sale, 1, 5)])

    def run_query(site="shop.example"):
        query = Query(site=site, by="campaign", cap=3, epsilon="0.25", max_dropped=1, **files)
        return Collector(local_network.config_path).run(query)

    run_query.tokens = ad, sale, early
    return run_query


def test_a_query_shows_in_metrics_logs_and_the_record(helper, run):
    before, result = helper.samples(), run()
    started, released = helper.recorded(result.query_id)
    with pytest.raises(NotAuthorised):
        run("rival.example")
    gained = {name: value - before.get(name, 0) for name, value in helper.samples().items()}

    assert gained["ipa_queries_ended_total", "done"] == 1
    assert gained["ipa_reports_total",] == 3
    assert gained["ipa_dropped_tokens_total", "1", "future_epoch"] == 1
    assert gained["ipa_refused_calls_total", "not_authorised"] == 1
    assert 0 < gained["ipa_peer_sent_bytes_total",] < result.cost.bytes_between_helpers

    lines = [line for line in json_lines(helper.log) if line.get("query_id") == result.query_id]
    assert {"query uploading", "query running", "query released"} <= {n["message"] for n in lines}
    assert (started["event"], started["epsilon"], started["cap"]) == ("running", "0.25", 300)
    assert [group["site"] for group in started["groups"]] == [
        "a.example",
        "news.example",
        "shop.example",
    ]
    assert released["charged_epochs"] == list(result.charged_epochs)
    assert helper.record.stat().st_mode & 0o777 == 0o600

    visible = helper.log.read_text() + helper.record.read_text() + str(gained)
    keys = [key.read_text().splitlines()[1] for key in helper.directory.glob("keys/*.key")]
    for secret in (LABEL, *keys, *(token[-40:] for token in run.tokens)):
        assert secret not in visible


def test_the_record_only_grows_and_survives_half_a_line(helper, run):
    helper.recorded(run().query_id)
    with helper.record.open("a") as file:
        file.write('{"format": 1, "ti')
    earlier = helper.record.read_text()
    assert len(helper.recorded(run().query_id)) == 2
    assert helper.record.read_text().startswith(earlier + "\n")


def test_a_query_that_cannot_be_recorded_does_not_run(helper, run):
    collector = Collector(helper.network.config_path)
    helper.recorded(run().query_id)
    spent = collector.budget("shop.example")[-1].spent
    archive = helper.record.rename(helper.record.with_suffix(".old"))
    helper.record.mkdir()
    try:
        with pytest.raises(IpaError, match="directory"):
            run()
    finally:
        helper.record.rmdir()
        archive.rename(helper.record)
    assert collector.budget("shop.example")[-1].spent == spent


def test_docs_and_alerts_name_exactly_the_metrics_that_exist(helper, run):
    helper.recorded(run().query_id)
    served = {name for name, *_ in helper.samples() if name.startswith("ipa_")}
    documented, alerted = (
        set(re.findall(r"\bipa_\w+", (ROOT / path).read_text()))
        for path in ("docs/monitoring.md", "deploy/alerts.yml")
    )
    assert set() < alerted <= documented == served


def test_probes_follow_readiness_and_a_taken_port_is_explained():
    ready = []
    address = metrics.listen("127.0.0.1:0", lambda: bool(ready))
    assert [get(address, path)[0] for path in ("/livez", "/readyz", "/keys")] == [200, 503, 404]
    ready.append(True)
    assert get(address, "/readyz")[0] == 200
    with pytest.raises(InvalidInput, match="metrics_listen"):
        metrics.listen(address, bool)


def test_health_and_reflection_answer_only_known_callers(helper):
    collector = Credentials.load(helper.network.config_path)
    card, request = helper.network.network.helpers[1], health_pb2.HealthCheckRequest()
    with open_channel(card, collector.private_key, collector.certificate) as channel:
        health = health_pb2_grpc.HealthStub(channel)
        serving = health_pb2.HealthCheckResponse.SERVING
        assert health.Check(request).status == next(health.Watch(request)).status == serving
        reflected = ProtoReflectionDescriptorDatabase(channel)
        assert "ipa.v1.Collector" in reflected.get_services()
        assert reflected.FindFileContainingSymbol("ipa.v1.Peer").package == "ipa.v1"

    # TLS accepts this one, since a helper's authority issued it, but it is nobody's.
    keys, key = helper.directory / "keys", new_tls_key()
    authority = (keys / "authority.pem").read_bytes(), (keys / "authority.key").read_bytes()
    stranger = certificates.helper_certificate("wiki.example", key, *authority)
    with open_channel(card, key, stranger) as channel:
        health = health_pb2_grpc.HealthStub(channel)
        for call in (
            lambda: health.Check(request),
            lambda: next(health.Watch(request)),
            ProtoReflectionDescriptorDatabase(channel).get_services,
        ):
            with pytest.raises(grpc.RpcError) as refusal:
                call()
            assert refusal.value.code() == grpc.StatusCode.PERMISSION_DENIED


@pytest.mark.parametrize("log_format", ["json", "text"])
def test_a_log_line_is_one_line_and_quotes_no_data(log_format):
    share = 987654321
    try:
        raise ValueError(share)
    except ValueError as error:
        fields = {"exc_info": (ValueError, error, error.__traceback__), "table": bytes([share % 9])}
    record = logging.makeLogRecord({"msg": "a\nforged \x1b[2J line", "query_id": "abc"} | fields)
    line = LineFormatter(log_format).format(record)
    assert line.isprintable()
    assert all(part in line for part in ("abc", "ValueError", "test_watching.py", "<bytes>"))
    assert str(share) not in line
