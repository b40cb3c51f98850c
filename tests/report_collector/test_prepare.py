"""What the helpers are sent, and what it must not depend on."""

import random
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest

from protos.errors import BudgetSpent, InvalidInput, LimitExceeded
from protos.parameters import MAX_CONSTRAINTS
from protos.token import Labels, Token, token_name, token_text
from report_collector import Query, database, prepare
from report_collector.database import scratch_database
from report_collector.prepare import read_and_prepare
from tests.support.prepared import payload_of, report_list_of, whole
from tests.support.report_files import write_reports

CHANCE = random.Random(1)
SITES = ["news.example", "a.example", "shop.example"]
TOKENS = [
    str(Token(Labels(SITES[n % 3], "null", 2900 + n % 5, (0, 0, 0)), CHANCE.randbytes(192)))
    for n in range(9000)
]
ONE = TOKENS[0]


@pytest.fixture
def prepared(tmp_path):
    with scratch_database() as database:

        def run(sources, triggers, skip=(), **changes):
            defaults = {"site": "shop.example", "by": "campaign", "cap": 100, "epsilon": 1}
            query = Query(**defaults | write_reports(tmp_path, sources, triggers) | changes)
            for (table,) in database.execute("SELECT table_name FROM duckdb_tables").fetchall():
                database.execute(f"DROP TABLE {table}")
            folder = Path(mkdtemp(dir=tmp_path))
            return read_and_prepare(database, query, skip_epochs=skip, folder=folder)

        yield run


def test_ties_go_by_type_then_site_then_token(prepared):
    upload = prepared([(t, 1, "a") for t in TOKENS], [(ONE, 1, 1)])
    report_list = report_list_of(upload)
    report_list.check()
    assert upload.list_digest == report_list.digest()
    expected = [*sorted(TOKENS, key=lambda text: (Token.parse(text).labels.site, text)), ONE]
    names = report_list.names[report_list.token_indexes]
    assert names.tobytes() == b"".join(map(token_name, expected))
    assert report_list.is_trigger.nonzero()[0].tolist() == [len(TOKENS)]


def test_the_list_and_widths_ignore_row_order_labels_and_values(prepared):
    def public_part(seed):
        chance = random.Random(seed)
        events = [(TOKENS[n % 7], n % 3 * seed) for n in chance.sample(range(200), 200)]
        ready = prepared(
            [(*event, chance.choice("abc"), "p") for event in events],
            [(*event, chance.randrange(10**seed), "p") for event in events],
            window="1d",
            constraint="product",
        )
        return ready.list_digest, ready.legend.parameters

    assert public_part(1) == public_part(9)


def test_batches_hold_exactly_the_wanted_tokens(prepared):
    unlabelled = "ipa1.AAAAAAAAAAAAAAAA." + "A" * 256
    tokens = prepared([(t, 1, "a") for t in [unlabelled, *TOKENS]], []).tokens
    wanted = np.random.default_rng(1).random(len(TOKENS)) < 0.5
    sent = [
        token_name(token_text(batch.labels, batch.ciphertexts[start : start + 192]))
        for indexes in tokens.messages(np.flatnonzero(wanted))
        for batch in tokens.batches(indexes)
        for start in range(0, len(batch.ciphertexts), 192)
    ]
    assert sorted(sent) == sorted(
        name.tobytes() for name in whole(tokens.names)[wanted].view("V16")
    )


def test_batches_of_any_size_make_the_same_upload(prepared, monkeypatch):
    def sent():
        upload = prepared(
            [(token, n % 50, n % 9, n % 3) for n, token in enumerate(TOKENS[:2000])],
            [(token, n % 60, n, n % 3) for n, token in enumerate(TOKENS[1000:3000])],
            window="9s",
            constraint="product",
            capping="proportional",
        )
        tokens = upload.tokens.batches(np.arange(3000))
        return upload.list_digest, payload_of(upload).tolist(), tokens

    in_one = sent()
    monkeypatch.setattr(database, "_MEMORY_A_ROW", database.memory_limit() // 333)
    assert sent() == in_one


def test_a_token_is_malformed_exactly_when_the_parser_says_so(prepared):
    texts = [ONE[:-1], ONE + "A", ONE + ".A", ONE[:-1] + "=", ONE[:-2] + "é", "x" + ONE, "", ".."]
    texts += [ONE.replace("ipa1", "ipa2"), ONE[:6] + ONE[7:], "ipa1.." + "A" * 256]
    for text in texts:
        with pytest.raises(InvalidInput):
            Token.parse(text)
    legend = prepared([(t, 1, "a") for t in [ONE, *texts]], [], max_dropped="100%").legend
    assert legend.malformed == (len(texts), 0)
    assert legend.parameters.max_dropped_sources == 1


def test_limits_are_refused_by_name(prepared):
    with pytest.raises(LimitExceeded, match="constraints limit"):
        prepared([("", 1, "a", n) for n in range(MAX_CONSTRAINTS + 1)], [], constraint="product")
    with pytest.raises(LimitExceeded, match="time span"):
        prepared([(ONE, 0, "a")], [(ONE, 2**32, 1)], window="1d")


def test_a_large_cap_is_counted_in_whole_numbers_only_if_nothing_is_lost(prepared):
    legend = prepared([], [(ONE, 1, "7.00")], cap=2**32 - 1).legend
    assert (legend.unit, legend.parameters.cap) == (1, 2**32 - 1)
    with pytest.raises(LimitExceeded, match="--resolution"):
        prepared([], [(ONE, 1, "7.01")], cap=2**32 - 1)


def test_tokens_that_share_a_quick_key_stay_apart(prepared, monkeypatch):
    sources = [(token, 1, "a") for token in TOKENS[:50]]
    expected = prepared(sources, []).list_digest
    monkeypatch.setattr(prepare, "quick_key", lambda token: f"hash({token}) % 7")
    assert prepared(sources, []).list_digest == expected


def test_a_file_that_changes_between_the_passes_is_refused(prepared, tmp_path, monkeypatch):
    read_tokens = prepare.read_tokens

    def after_a_rewrite(*arguments):
        write_reports(tmp_path, [(TOKENS[1], 1, "a")], [])
        return read_tokens(*arguments)

    monkeypatch.setattr(prepare, "read_tokens", after_a_rewrite)
    with pytest.raises(InvalidInput, match="changed"):
        prepared([(ONE, 1, "a")], [], max_dropped="100%")


def test_skipped_epochs_leave_the_list_and_are_counted(prepared):
    sources = [(TOKENS[0], 1, "old", 1), (TOKENS[1], 1, "new", "$2.50"), (TOKENS[1], 2, "new", 1)]
    legend = prepared(sources, [(TOKENS[5], 3, 1)], skip={2900}, cost_column="product").legend
    assert legend.skipped == [("news.example", 1, 0), ("shop.example", 0, 1)]
    assert (legend.labels, legend.impressions, legend.costs) == ([["new"]], [2], [3.5])
    assert (len(legend.groups), legend.malformed) == (1, (0, 0))
    with pytest.raises(BudgetSpent):
        prepared(sources, [], skip={2900, 2901})


def test_an_accent_is_one_label_however_it_is_stored(prepared):
    sources = [(ONE, 1, "caf\u00e9"), (ONE, 2, "cafe\u0301"), (ONE, 3, "cafe")]
    legend = prepared(sources, [], where="campaign=cafe\u0301").legend
    assert (legend.labels, legend.impressions) == ([["caf\u00e9"]], [2])
