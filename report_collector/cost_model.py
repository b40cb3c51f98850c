"""What a query should take, going by the benchmark's workload and machine (docs/performance.md)."""

from dataclasses import dataclass

import numpy as np

from protos.parameters import QueryParameters

# Measured points of link plus query: events, seconds, and bytes between the helpers.
_MEASURED = np.array(
    [
        (1, 0.2, 0.9e6),
        (1_000, 0.3, 5.9e6),
        (100_000, 1.5, 170e6),
        (1_000_000, 8.0, 1000e6),
    ]
)
_FURTHER_QUERY = 1 / 3  # of link plus query
# What each option adds, in plain further queries.
_A_FURTHER_TOUCH, _CLICKS_FIRST, _PROPORTIONAL, _A_FURTHER_FIGURE = 0.25, 0.1, 0.8, 0.1
_SECONDS_A_BREAKDOWN = 25e-6
_BYTES_A_BREAKDOWN = 1470
_SECONDS_A_TOKEN = 38e-6 * 3 / 2  # three helpers open each one, on two cores


@dataclass(frozen=True)
class Estimate:
    seconds: float
    bytes_between_helpers: int


def options_factor(parameters: QueryParameters) -> float:
    """A further query's cost with these options, over that of a plain one."""
    return (
        1
        + _A_FURTHER_TOUCH * (parameters.touches - 1) * (1 + parameters.clicks_first)
        + _CLICKS_FIRST * parameters.clicks_first
        + _PROPORTIONAL * parameters.proportional
        + _A_FURTHER_FIGURE * (len(parameters.figures) - 1)
    )


def first_query(events: int, tokens: int, breakdowns: int, factor: float = 1) -> Estimate:
    """On reports whose tokens the helpers have yet to open."""
    return _estimate(events, 1 + _FURTHER_QUERY * (factor - 1), tokens, breakdowns)


def further_query(events: int, breakdowns: int, factor: float = 1) -> Estimate:
    """On reports that the helpers have linked already."""
    return _estimate(events, _FURTHER_QUERY * factor, 0, breakdowns)


def _estimate(events: int, share: float, tokens: int, breakdowns: int) -> Estimate:
    sizes, *costs = np.log(_MEASURED.T)
    # Between the points, a power law; past the last, the same for each event as there.
    scale = share * max(1, events / _MEASURED[-1, 0])
    size = np.log(max(events, 1))
    seconds, traffic = (float(scale * np.exp(np.interp(size, sizes, cost))) for cost in costs)
    return Estimate(
        seconds + tokens * _SECONDS_A_TOKEN + breakdowns * _SECONDS_A_BREAKDOWN,
        round(traffic + breakdowns * _BYTES_A_BREAKDOWN),
    )
