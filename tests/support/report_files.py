"""Files of reports for the collector's tests, and the command that reads them."""

import csv
import subprocess
import sys

SOURCE_HEADER = ["encrypted_match_key", "timestamp", "campaign", "product"]
TRIGGER_HEADER = ["encrypted_match_key", "timestamp", "value", "product"]
COMMAND = [sys.executable, "-m", "report_collector"]


def write_reports(folder, sources, triggers):
    """Rows are (token, time, campaign or value, and optionally product)."""
    paths = {"sources": folder / "sources.csv", "triggers": folder / "triggers.csv"}
    for path, header, rows in zip(
        paths.values(), (SOURCE_HEADER, TRIGGER_HEADER), (sources, triggers), strict=True
    ):
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header, *([*row, ""][:4] for row in rows)])
    return paths


def options(**named):
    return [f"--{k.replace('_', '-')}={value}" for k, value in named.items() if value is not None]


def ipa_collector(*words, **named):
    command = [*COMMAND, *map(str, words), *options(**named)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)
