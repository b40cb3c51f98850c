"""One line on standard error for each event, as JSON or as text, with its query's id."""

import json
import logging
import sqlite3
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime

from protos.errors import IpaError

# The query that this thread is running, for lines that don't name one.
running_query: ContextVar[str | None] = ContextVar("running_query", default=None)

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}
# The text of any other error could quote the values that it was working on.
_SAFE_TO_QUOTE = (IpaError, OSError, sqlite3.Error)


def configure_logs(log_format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(LineFormatter(log_format))
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    logging.captureWarnings(True)


def timestamp(unix_seconds: float) -> str:
    return datetime.fromtimestamp(unix_seconds, UTC).isoformat(timespec="milliseconds")


class LineFormatter(logging.Formatter):
    """Whatever is passed as `extra` becomes a field. Callers' text can't start a new line."""

    def __init__(self, log_format: str) -> None:
        super().__init__()
        self._as_json = log_format == "json"

    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, object] = {"query_id": running_query.get()}
        fields |= {name: v for name, v in vars(record).items() if name not in _STANDARD_FIELDS}
        if record.exc_info and (error := record.exc_info[1]):
            fields["error"] = type(error).__name__
            fields["cause"] = str(error) if isinstance(error, _SAFE_TO_QUOTE) else None
            fields["traceback"] = [
                f"{frame.filename}:{frame.lineno} {frame.name}"
                for frame in traceback.extract_tb(error.__traceback__)
            ]
        fields = {name: value for name, value in fields.items() if value is not None}
        time, level, message = timestamp(record.created), record.levelname, record.getMessage()
        if self._as_json:
            return _json({"time": time, "level": level.lower(), "message": message} | fields)
        pairs = (f"{name}={_json(value)}" for name, value in fields.items())
        return " ".join([time, level, _json(message)[1:-1], *pairs])


def _json(value: object) -> str:
    return json.dumps(value, default=lambda other: f"<{type(other).__name__}>")
