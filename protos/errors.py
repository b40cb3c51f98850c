"""Every error that users see, each with its gRPC status and exit code."""

from typing import ClassVar

# The trailing metadata key under which a helper names the kind of a failed call.
KIND_METADATA_KEY = "ipa-error"


class IpaError(Exception):
    """An error whose message names the cause and, where there is one, the remedy."""

    kind: ClassVar[str] = "internal"
    grpc_status: ClassVar[str] = "INTERNAL"
    exit_code: ClassVar[int] = 1


class InvalidInput(IpaError, ValueError):
    kind, grpc_status, exit_code = "invalid_input", "INVALID_ARGUMENT", 2


class LimitExceeded(IpaError):
    kind, grpc_status, exit_code = "limit_exceeded", "RESOURCE_EXHAUSTED", 3


class NotAuthorised(IpaError):
    kind, grpc_status, exit_code = "not_authorised", "PERMISSION_DENIED", 4


class BudgetSpent(IpaError):
    kind, grpc_status, exit_code = "budget_spent", "FAILED_PRECONDITION", 5


class WrongFanOut(IpaError):
    kind, grpc_status, exit_code = "wrong_fan_out", "FAILED_PRECONDITION", 6


class TooManyDropped(IpaError):
    kind, grpc_status, exit_code = "too_many_dropped", "FAILED_PRECONDITION", 7


class HelperUnavailable(IpaError):
    kind, grpc_status, exit_code = "helper_unavailable", "UNAVAILABLE", 8


class VerificationFailed(IpaError):
    """A helper or the collector departed from the protocol."""

    kind, grpc_status, exit_code = "verification_failed", "DATA_LOSS", 9


class UnknownQuery(IpaError):
    kind, grpc_status, exit_code = "unknown_query", "NOT_FOUND", 10


class Cancelled(IpaError):
    kind, grpc_status, exit_code = "cancelled", "ABORTED", 11


class UploadAgain(IpaError):
    """A helper no longer has a token or link table that the query relied on."""

    kind, grpc_status, exit_code = "upload_again", "FAILED_PRECONDITION", 12


class IncompatibleVersion(IpaError):
    kind, grpc_status, exit_code = "incompatible_version", "FAILED_PRECONDITION", 13


def error_of_kind(kind: str, message: str) -> IpaError:
    """Rebuild an error that crossed the network or was stored."""
    classes = {cls.kind: cls for cls in IpaError.__subclasses__()}
    return classes.get(kind, IpaError)(message)
