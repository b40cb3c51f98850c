"""What one check of the audit found."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    name: str
    passed: bool
    detail: str
