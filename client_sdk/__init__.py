"""The device and the site: match keys, tokens and reports. See docs/sdk.md."""

from client_sdk.publishing import publish_reports
from client_sdk.reports import SourceReport, TriggerReport, append_reports
from client_sdk.user_agent import UserAgent, get_encrypted_match_key
from protos.errors import IpaError
from protos.network_refresh import refresh_network
from protos.token import Token

__all__ = [
    "IpaError",
    "SourceReport",
    "Token",
    "TriggerReport",
    "UserAgent",
    "append_reports",
    "get_encrypted_match_key",
    "publish_reports",
    "refresh_network",
]
