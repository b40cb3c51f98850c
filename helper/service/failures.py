"""Turning whatever went wrong into an error that can be stored, and sent to a caller."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy

import grpc

from helper.service.metrics import note_refusal
from protos.errors import KIND_METADATA_KEY, IpaError, LimitExceeded

# gRPC refuses a status whose text, escaped, is past 8 KiB.
MAX_MESSAGE_CHARACTERS = 640

log = logging.getLogger(__name__)


def explained(error: Exception) -> IpaError:
    if isinstance(error, IpaError):
        return error
    log.error("unexpected failure", exc_info=error)
    if isinstance(error, MemoryError):
        return LimitExceeded("the helper ran out of memory")
    if isinstance(error, OSError):
        return IpaError(f"the helper's system failed it: {error.strerror}")
    if isinstance(error, sqlite3.OperationalError):
        return IpaError(f"the helper's storage failed: {error}")
    # The text of an unforeseen error could hold anything, so it stays with the operator.
    return IpaError(f"internal error ({type(error).__name__}); the helper's log has the details")


@contextmanager
def answering(context: grpc.ServicerContext) -> Iterator[None]:
    """End a call that fails with the status and kind of its error."""
    try:
        yield
    except Exception as cause:
        # A copy has no traceback, whose cycle with this frame would keep the request in memory.
        error = copy(explained(cause))
        note_refusal(error, context.peer())
        context.set_trailing_metadata(((KIND_METADATA_KEY, error.kind),))
        context.abort(grpc.StatusCode[error.grpc_status], str(error)[:MAX_MESSAGE_CHARACTERS])
