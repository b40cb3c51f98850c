"""Epochs: the weeks that tokens and budgets belong to."""

from datetime import UTC, datetime

EPOCH_SECONDS = 604_800
MAX_EPOCH = 2**16 - 1


def epoch_at(unix_seconds: float) -> int:
    return int(unix_seconds // EPOCH_SECONDS)


def epoch_start(epoch: int) -> datetime:
    return datetime.fromtimestamp(epoch * EPOCH_SECONDS, UTC)
