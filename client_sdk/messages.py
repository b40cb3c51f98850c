"""A report as an MQTT message; docs/live-reports.md has the format."""

import json
from datetime import datetime
from typing import Literal

from pydantic import Field

from client_sdk.reports import SourceReport, TriggerReport
from protos.errors import InvalidInput, LimitExceeded
from protos.validation import Record

FORMAT_VERSION = 1
TOPIC_PREFIX = "ipa/reports/"
MAX_BYTES = 60_000  # with its topic, below the broker's max_packet_size
# A query's times must span under 2^32 seconds, so one wild clock could stop every query.
_YEARS = range(1971, 2101)

Report = SourceReport | TriggerReport


class _Fields(Record):
    type: Literal["source", "trigger"]
    id: str = Field(pattern=r"\S")
    token: str
    timestamp: str
    labels: dict[str, str] = Field(default_factory=dict)
    value: str | None = None


def encode(report: Report) -> bytes:
    is_trigger = isinstance(report, TriggerReport)
    row = report.row()
    fields = {
        "format": FORMAT_VERSION,
        "type": "trigger" if is_trigger else "source",
        "id": report.id,
        "token": row["encrypted_match_key"],
        "timestamp": row["timestamp"],
        "labels": report.labels,
    }
    if is_trigger:
        fields["value"] = row["value"]
    message = json.dumps(fields, separators=(",", ":"), default=lambda _: None).encode()
    if len(message) > MAX_BYTES:
        raise LimitExceeded(f"a report is past the size limit of {MAX_BYTES:,} bytes")
    decode(message)  # so that the site hears of a fault, and not only the collector
    return message


def decode(message: bytes) -> Report:
    try:
        found = json.loads(message, parse_float=str, parse_int=str)  # amounts stay exact
    except (ValueError, RecursionError):
        raise InvalidInput("the message is not JSON") from None
    if not isinstance(found, dict) or found.pop("format", None) != str(FORMAT_VERSION):
        raise InvalidInput(
            f"the message is not in format {FORMAT_VERSION}, which this release reads"
        )
    fields = _Fields.checked(found, "the report")
    try:
        time = datetime.fromisoformat(fields.timestamp)
    except ValueError:
        raise InvalidInput("the report's timestamp is not ISO 8601") from None
    if time.year not in _YEARS:
        raise InvalidInput(f"the report's timestamp is outside {_YEARS[0]} to {_YEARS[-1]}")
    if fields.type == "trigger":
        value = 1 if fields.value is None else fields.value
        return TriggerReport(
            fields.token, id=fields.id, timestamp=time, labels=fields.labels, value=value
        )
    if fields.value is not None:
        raise InvalidInput("a source has no value")
    return SourceReport(fields.token, id=fields.id, timestamp=time, labels=fields.labels)
