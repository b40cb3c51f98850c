"""Memory that doesn't grow with the events, and temporary files that don't stay."""

import os
import subprocess
import sys
import tempfile

import duckdb
import pytest

from protos.errors import InvalidInput
from protos.token import Labels, Token
from report_collector import ingest
from report_collector.database import (
    MEMORY_VARIABLE,
    make_large_table,
    memory_limit,
    one_row,
    scratch_database,
)
from report_collector.scratch import scratch_folder

PEAK_MB = """
import sys, tracemalloc
import numpy as np
from report_collector import Query
from report_collector.database import scratch_database
from report_collector.prepare import read_and_prepare

files = dict(zip(sys.argv[1::2], sys.argv[2::2]))
query = Query(site="shop.example", by="campaign", cap=9, epsilon=1, window="7d", **files)
tracemalloc.start()
with scratch_database() as database:
    upload = read_and_prepare(database, query)
    upload.tokens.batches(np.arange(1))
    upload.keep("")
    peak = open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]
    print(len(upload.legend.reports), tracemalloc.get_traced_memory()[1] >> 20, int(peak) >> 10)
"""


def write_events(folder, count):
    """Two events a token. The tokens parse, which is all that the collector asks."""
    start = str(Token(Labels("shop.example", "null", 2900, (0, 0, 0)), bytes(192)))[:-256]
    token = f"'{start}' || repeat(md5((n % {count // 2})::VARCHAR), 8)"
    files = {"sources": folder / "ads.parquet", "triggers": folder / "sales.parquet"}
    for path, rows in zip(files.values(), (count - 1000, 1000), strict=True):
        duckdb.sql(f"""
            SELECT {token} AS encrypted_match_key, n * 7919 % 2000000 AS timestamp,
                   n % 100 AS campaign, n % 7 AS value
            FROM range({rows}) AS numbers(n)""").write_parquet(str(path))
    return files


def peak_mb(folder, count, stored):
    """Of Python's objects and arrays, and of the whole process."""
    folder.mkdir()
    files = write_events(folder, count)
    if stored:
        list(ingest(folder / "store", **files))
        files = {"store": folder / "store"}
    done = subprocess.run(
        [sys.executable, "-c", PEAK_MB, *(str(word) for pair in files.items() for word in pair)],
        env=os.environ | {MEMORY_VARIABLE: "375MB", "TMPDIR": str(folder)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    reports, arrays, process = map(int, done.stdout.split())
    assert reports == count
    assert not list(folder.glob("ipa-collector-*"))
    return arrays, process


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("stored", [False, pytest.param(True, marks=pytest.mark.full)])
def test_peak_memory_does_not_grow_with_the_events(tmp_path, stored):
    (few, _), (many, process) = (
        peak_mb(tmp_path / str(n), n, stored) for n in (600_000, 1_500_000)
    )
    # The further events would take over 50 MB as arrays, and their tokens 100 MB in DuckDB.
    assert many < few + 2
    assert process < 375 + 200


def test_a_table_too_wide_for_many_threads_is_made_by_one():
    class Tight:
        def execute(self, sql):
            if sql.startswith("CREATE"):
                raise duckdb.OutOfMemoryException("could not allocate block")
            return database.execute(sql)

    with scratch_database() as database:
        database.execute("SET threads = 2")
        make_large_table(Tight(), "made", "SELECT current_setting('threads') AS threads")
        assert one_row(database, "SELECT threads, current_setting('threads') FROM made") == (1, 2)


@pytest.mark.parametrize(("text", "size"), [("4GB", 4e9), ("1.5 g", 1.5e9), ("512MiB", 2**29)])
def test_the_memory_limit_can_be_set(monkeypatch, text, size):
    monkeypatch.setenv(MEMORY_VARIABLE, text)
    assert memory_limit() == size


@pytest.mark.parametrize("text", ["lots", "4", "5MB", "-1GB"])
def test_a_bad_memory_limit_is_named(monkeypatch, text):
    monkeypatch.setenv(MEMORY_VARIABLE, text)
    with pytest.raises(InvalidInput, match=MEMORY_VARIABLE):
        memory_limit()


DIE_IN_SCRATCH = """
import os
from report_collector.scratch import scratch_folder
with scratch_folder() as folder:
    (folder / "spill").write_text("events")
    os._exit(0)
"""


def test_a_killed_process_s_folder_is_removed_and_a_live_one_s_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    variables = os.environ | {"TMPDIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", DIE_IN_SCRATCH], env=variables, check=True)
    (orphan,) = tmp_path.iterdir()
    with scratch_folder() as live:
        assert live.stat().st_mode & 0o077 == 0
        for folder in orphan, live:
            os.utime(folder, (0, 0))
        with scratch_folder():
            assert (orphan.exists(), live.exists()) == (False, True)
    assert not list(tmp_path.iterdir())
