"""The whole job on made-up traffic: three helpers, one query, and the truth beside the result."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TextIO

from protos.errors import HelperUnavailable
from report_collector.collector import Collector
from report_collector.output import write_columns, write_summary
from report_collector.progress import TerminalProgress
from report_collector.query import Query
from report_collector.simulate import simulate_traffic

SITE = "shop.example"
EPSILON = 1
_STOP_SECONDS = 30


def run_demo(people: int, progress: TerminalProgress, out: TextIO) -> None:
    with TemporaryDirectory(prefix="ipa-demo-") as name:
        folder = Path(name)
        progress.stage("start three helpers", 0)
        with _local_helpers(folder / "network") as config:
            collector = Collector(config, data_directory=folder)
            progress.stage("simulate devices", 0)
            traffic = simulate_traffic(
                collector.network, folder / "traffic", people=people, site=SITE
            )
            query = Query(
                site=SITE,
                sources=traffic.sources,
                triggers=traffic.triggers,
                by=traffic.by,
                cap=traffic.cap,
                window=None if traffic.window_seconds is None else f"{traffic.window_seconds}s",
                epsilon=EPSILON,
            )
            result = collector.run(query, progress)
    progress.finish()
    print(
        f"\n{people:,} made-up people saw {traffic.source_count:,} ads and made "
        f"{traffic.trigger_count:,} purchases. Revenue by last touch,\nat most {result.cap:f} a "
        "person. Only the simulation knows the true totals.\n",
        file=out,
    )
    rows = []
    for row in result.rows:
        label = row.breakdown[traffic.by]
        amounts = (row.value, row.low, row.high, traffic.truth[label])
        rows.append([label, *(f"{amount:,.2f}" for amount in amounts)])
    write_columns([traffic.by, "private", "95% low", "95% high", "true"], rows, 1, out)
    print(file=out)
    write_summary(result, out)


@contextmanager
def _local_helpers(directory: Path) -> Iterator[Path]:
    """Run `ipa-helper local` as a user would, and give the path of its collector.toml."""
    log = directory.with_suffix(".log")
    command = [sys.executable, "-P", "-m", "helper", "local", "--dir", str(directory)]
    command += ["--site", SITE, "--budget", str(EPSILON)]
    with (
        log.open("wb") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        try:
            if not any(line.startswith(b"ready") for line in process.stdout or ()):
                last_words = log.read_text(errors="replace")[-2000:]
                raise HelperUnavailable(f"the helpers did not start:\n{last_words}")
            yield directory / "collector.toml"
        finally:
            process.terminate()
            try:
                process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
