"""Work that is done once: linking a list, opening a token, and paying for a result."""

import json
import subprocess
import sys

import pytest

from protos.errors import UnknownQuery, UploadAgain, VerificationFailed
from report_collector import Progress
from report_collector.exchange import Exchange
from report_collector.token_table import TokenTable
from tests.support.report_files import ipa_collector, options


@pytest.fixture
def reports(shop):
    sources = [(shop.ad(person), person, "ab"[person % 2], "x") for person in range(40)]
    return sources, [(shop.token(person), 100, 3) for person in range(10)]


def query_json(shop, **named):
    done = ipa_collector("query", config=shop.config, format="json", **named)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def values(result):
    return [row["value"] for row in result["rows"]]


def test_a_link_table_serves_later_commands_on_the_same_reports(shop, reports):
    sources, triggers = reports
    first = query_json(shop, **shop.options(sources, triggers))
    other = shop.options(sources[::-1], triggers[::-1], by="product", cap=2, window="95s")
    second = query_json(shop, **other)
    third = query_json(shop, **shop.options(sources[1:], triggers))

    assert [values(result) for result in (first, second, third)] == [[15, 15], [10], [12, 15]]
    assert [result["link_reused"] for result in (first, second, third)] == [False, True, False]
    assert second["cost"]["seconds"]["decrypt"] == 0 < first["cost"]["seconds"]["decrypt"]
    assert second["cost"]["rounds"] < first["cost"]["rounds"]
    assert shop.spent() == [3 * 10**6] * 3


def test_only_new_tokens_are_sent(shop, reports, monkeypatch):
    sources, triggers = reports
    shop.collector.run(shop.query(sources, triggers))
    sent, batches = [], TokenTable.batches
    monkeypatch.setattr(
        TokenTable,
        "batches",
        lambda self, indexes: sent.append(len(indexes)) or batches(self, indexes),
    )
    result = shop.collector.run(shop.query(sources, [*triggers, (shop.token(11), 100, 4)]))
    assert [row.value for row in result.rows] == [15, 19]
    assert sent == [1, 1, 1]


def test_resuming_a_finished_query_gives_the_same_noise_for_free(shop, reports):
    first = query_json(shop, **shop.options(*reports, epsilon=1))
    (shop.folder / "sources.csv").unlink()
    assert query_json(shop, resume=first["query_id"]) == first
    assert shop.spent() == [1] * 3
    with pytest.raises(UnknownQuery):
        shop.collector.resume("0" * 32)


DIE_AT = """
import os, sys
from report_collector import cli, exchange
setattr(exchange.Exchange, sys.argv.pop(1), lambda *_: os.kill(os.getpid(), 9))
cli.main()
"""


@pytest.mark.parametrize("step", ["_send_tokens", "finish", "_wait"])
def test_a_killed_collector_is_taken_up_and_charged_once(shop, reports, step):
    words = options(config=shop.config, **shop.options(*reports))
    killed = subprocess.run(
        [sys.executable, "-c", DIE_AT, step, "query", *words], capture_output=True, text=True
    )
    assert killed.returncode == -9
    query_id = killed.stderr.partition("Query ")[2][:32]
    for _ in range(2):
        result = query_json(shop, resume=query_id)
        assert (result["query_id"], values(result)) == (query_id, [15, 15])
    assert shop.spent() == [10**6] * 3


def test_a_helper_that_lacks_tokens_gets_another_upload(shop, reports, monkeypatch):
    send_tokens, skipped = Exchange._send_tokens, []

    def skip_once(self, helper, tokens):
        if helper.position == 1 and not skipped:
            skipped.append(self.query_id)
        else:
            send_tokens(self, helper, tokens)

    monkeypatch.setattr(Exchange, "_send_tokens", skip_once)
    result = shop.collector.run(shop.query(*reports))
    assert ([row.value for row in result.rows], result.dropped) == ([15, 15], {})
    assert skipped == [result.query_id]
    again = shop.collector.resume(result.query_id)
    assert (again.rows, again.cost) == (result.rows, result.cost)
    assert shop.spent() == [10**6] * 3


def test_one_helper_cannot_make_the_collector_pay_twice(shop, reports, monkeypatch):
    wait = Exchange._wait

    def lie_after_the_charge(self, helper):
        wait(self, helper)
        if helper.position == 2:
            self.ended = True
            raise UploadAgain("a token is gone")

    monkeypatch.setattr(Exchange, "_wait", lie_after_the_charge)
    with pytest.raises(UploadAgain):
        shop.collector.run(shop.query(*reports))
    assert shop.spent() == [10**6] * 3


def test_an_interrupted_upload_is_cancelled_everywhere(shop, reports):
    class Interrupt(Progress):
        def stage(self, name, fraction):
            if name == "decrypt":
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        shop.collector.run(shop.query(*reports), Interrupt())
    assert shop.spent() == [0] * 3


@pytest.mark.parametrize("position", range(3))
@pytest.mark.parametrize(
    "tamper",
    [
        lambda answer: setattr(answer, "digest", bytes(32)),
        lambda answer: setattr(answer, "left_share", answer.left_share[::-1]),
        lambda answer: setattr(answer, "right_share", answer.right_share[:8]),
        lambda answer: answer.drops.add(helper=0, reason=5, token_indexes=[1]),
        lambda answer: answer.charged_epochs.append(1),
    ],
    ids=["digest", "left", "right", "drops", "epochs"],
)
def test_answers_that_disagree_are_refused(new_shop, monkeypatch, tamper, position):
    shop, finish = new_shop(sweep=True), Exchange.finish

    def tampered(self, legend):
        answers = finish(self, legend)
        tamper(answers[position])
        return answers

    monkeypatch.setattr(Exchange, "finish", tampered)
    with pytest.raises(VerificationFailed, match=shop.helpers.network.helpers[position].origin):
        shop.collector.run(shop.query([(shop.ad(1), 0, "a"), (shop.ad(1), 0, "b")], []))
