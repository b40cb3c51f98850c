"""One history, exported in every form, gives the same totals from files and from a store."""

import gzip
import json

import duckdb
import pytest

from report_collector import Query
from tests.support.report_files import ipa_collector

COLUMNS = ["encrypted_match_key=token", "timestamp=when", "value=revenue"]


@pytest.fixture
def exports(shop):
    """Person n sees an ad at noon UTC on 13 January, and buys an hour later. The window of an
    hour then credits a sale only if both times were read to the second."""
    ad, sale, folder = shop.ad, shop.token, shop.folder
    files = {
        "ads-1.csv": f"\ufeffAds, January\r\n\r\nToken; When ;Campaign;Note\r\n"
        f"{ad(1)};13.01.2027 13:00;007;x\r\n;;;\r\n",
        "ads-2.tsv.gz": f"encrypted_match_key\ttimestamp\tcampaign\n{ad(2)}\t1799841600000\t7\n",
        "ads-3.jsonl": json.dumps(
            {"token": ad(3), "when": "2027-01-13T07:00-05:00", "campaign": 7}
        ),
        "sales-1.csv": f'token;when;revenue\n{sale(1)};Jan 13, 2027 2:00 PM;"1.234,56 $"\n',
        "sales-2.csv": f'token,when,revenue\n{sale(2)},1799845200,"$1,000.10"\n'
        f"{sale(2)},1799845201,5\n{sale(4)},2027-01-13T13:00:00Z,4\n",
    }
    for name, text in files.items():
        pack = gzip.compress if name.endswith(".gz") else bytes
        (folder / name).write_bytes(pack(text.encode()))
    noon, one = "TIMESTAMPTZ '2027-01-13 12:00:00Z'", "TIMESTAMP '2027-01-13 14:00:00'"
    for name, row in {
        "ads-4": f"'{ad(4)}' AS token, {noon} AS timestamp, 'spring' AS campaign",
        "sales-3": f"'{sale(3)}' AS token, {one} AS timestamp, 0.2::DOUBLE AS value",
    }.items():
        duckdb.execute(f"COPY (SELECT {row}) TO '{folder / name}.parquet'")
    return {"sources": folder / "ads-*", "triggers": folder / "sales-*", "timezone": "Europe/Paris"}


def totals(shop, **options):
    fixed = {"site": shop.site, "by": "campaign", "cap": 2000, "epsilon": 10**8, "window": "1h"}
    result = shop.collector.run(Query(**fixed | options))
    return {row.breakdown["campaign"]: str(row.value) for row in result.rows}, result.link_reused


def test_every_form_gives_the_right_totals_from_files_and_from_a_store(shop, exports):
    expected = {"007": "1234.56", "7": "1000.30", "spring": "4.00"}
    assert totals(shop, columns=COLUMNS, **exports) == (expected, False)

    store = shop.folder / "store"
    done = ipa_collector("ingest", *(f"--column={c}" for c in COLUMNS), store=store, **exports)
    assert (done.returncode, done.stderr.count(" added, 0 known")) == (0, 7), done.stderr
    assert totals(shop, store=store, since="2027-01-13", until="2027-01-13") == (expected, True)


def test_a_filtered_source_is_as_if_absent_and_the_link_table_is_reused(shop):
    files = shop.options(
        [(shop.ad(1), 0, "a", "click"), (shop.ad(1), 1, "b", "view")],
        [(shop.token(1), 2, 5, "hat"), (shop.token(1), 3, 2, "shoe")],
    )
    assert totals(shop, **files) == ({"a": "0.00", "b": "7.00"}, False)
    filters = {"where": "product=click", "trigger_where": "product!=hat"}
    assert totals(shop, **files | filters) == ({"a": "2.00"}, True)
