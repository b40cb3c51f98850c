"""Each token is sent and opened once, whether ahead of a query or by an earlier one."""

import pytest

from report_collector import Query, ingest
from report_collector.token_table import TokenTable
from tests.support.report_files import ipa_collector, write_reports

DAY = 86_400


@pytest.fixture
def uploads(monkeypatch):
    """How many tokens go to each helper."""
    counts, messages = [], TokenTable.messages

    def counting(self, indexes):
        counts.append(len(indexes))
        return messages(self, indexes)

    monkeypatch.setattr(TokenTable, "messages", counting)
    return counts


def add_day(shop, day):
    """Five new people see an ad and spend 1."""
    people = range(5 * day, 5 * day + 5)
    ads = [(shop.ad(person), day * DAY, "a") for person in people]
    files = write_reports(shop.folder, ads, [(shop.token(p), day * DAY + 1, 1) for p in people])
    list(ingest(shop.folder / "store", **files))
    return files


def rolling(shop, since):
    store, since = shop.folder / "store", f"1970-01-0{since + 1}"
    return shop.collector.run(Query(site=shop.site, store=store, since=since, cap=9, epsilon=10**6))


def test_a_rolling_query_opens_only_tokens_that_are_new_and_were_not_sent_ahead(shop, uploads):
    add_day(shop, 0)
    done = ipa_collector("send", config=shop.config, store=shop.folder / "store")
    assert "Of 10 tokens, sent 10" in done.stderr
    assert shop.spent() == [0] * 3
    add_day(shop, 1)
    assert (rolling(shop, since=0).rows[0].value, uploads) == (10, [10] * 3)

    send = shop.collector.sender(store=shop.folder / "store")
    assert (send().sent, send().tokens) == ((0, 0, 0), 0)
    add_day(shop, 2)
    sent = send()
    assert (sent.tokens, sent.opened) == (10, (10, 10, 10))
    uploads.clear()
    result = rolling(shop, since=1)
    assert (result.rows[0].value, result.link_reused, uploads) == (10, False, [0] * 3)
    assert result.cost.seconds["decrypt"] == 0


def test_a_miss_at_one_helper_means_another_upload_and_no_drop(shop, uploads):
    files = add_day(shop, 0)
    assert shop.collector.send_ahead(list(files.values())).opened == (10, 10, 10)
    shop.helpers.kill_helper(1)
    for path in shop.helpers.helper_directory(1).glob("tokens.sqlite*"):
        path.unlink()
    shop.helpers.restart_helper(1)
    uploads.clear()
    result = rolling(shop, since=0)
    assert (result.rows[0].value, result.dropped, sorted(uploads)) == (5, {}, [0, 0, 10])
