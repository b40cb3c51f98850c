"""A query on linked reports: attribute, cap, aggregate, add noise."""

from fractions import Fraction
from functools import partial

import numpy as np
from numpy.typing import NDArray

from helper.attribution.aggregate import aggregate
from helper.attribution.arrange import arrange
from helper.attribution.attribute import attribute
from helper.attribution.cap import cap_each_person
from helper.attribution.noise import add_noise
from helper.attribution.progress import Progress, unwatched
from helper.mpc.session import Session
from protos.epsilon import UNITS_PER_EPSILON
from protos.parameters import QueryParameters
from protos.payload import PayloadLayout, SharePair


def run_query(
    session: Session,
    parameters: QueryParameters,
    link_table: SharePair,
    is_trigger: NDArray[np.bool_],
    payload: SharePair,
    progress: Progress = unwatched,
) -> SharePair:
    """Shares of each breakdown's noised total, verified and ready to store."""
    session.agree("the query", parameters.model_dump_json().encode() + is_trigger.tobytes())
    progress("arrange", 0.0)
    events = arrange(session, link_table, is_trigger, payload, PayloadLayout.of(parameters))
    progress("attribute", 0.0)
    attributed = attribute(events)
    progress("cap", 0.0)
    credits = cap_each_person(attributed.value, events.same_person, parameters.cap)
    progress("aggregate", 0.0)
    totals = aggregate(
        attributed.breakdown,
        credits,
        events.is_trigger,
        parameters.breakdowns,
        partial(progress, "aggregate"),
    )
    progress("noise", 0.0)
    scale = Fraction(parameters.cap * UNITS_PER_EPSILON, parameters.epsilon_units)
    return session.release(add_noise(totals, scale))
