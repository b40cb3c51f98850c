"""A query on linked reports: attribute, cap, aggregate, add noise."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from helper.attribution.aggregate import aggregate, grand_total, marker_keys
from helper.attribution.apportion import apportion
from helper.attribution.arrange import arrange, load_reports
from helper.attribution.attribute import attribute
from helper.attribution.measure import Triggers, measure
from helper.attribution.noise import add_noise
from helper.mpc.crossing import stack
from helper.mpc.progress import Progress, unwatched
from helper.mpc.session import Session
from helper.mpc.shares import Shares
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
    """Shares of each figure's noised totals in turn, verified and ready to store."""
    session.agree("the query", parameters.model_dump_json().encode() + is_trigger.tobytes())
    progress("arrange", 0.0)
    layout = PayloadLayout.of(parameters)
    reports = load_reports(session, link_table, is_trigger, payload, layout)
    del link_table, payload  # here and below, to free their memory
    events = arrange(*reports, layout)
    del reports
    progress("attribute", 0.0)
    touches = attribute(events, parameters)
    progress("cap", 0.0)
    triggers = measure(events, touches, parameters)
    del events, touches
    progress("aggregate", 0.0)
    totals = _add_up(triggers, parameters, progress)
    progress("noise", 0.0)
    noised = [
        add_noise(total, figure.noise_scale, parameters.result_size)
        for total, figure in zip(totals, parameters.figures, strict=True)
    ]
    return session.release(stack(*noised))


def _add_up(triggers: Triggers, parameters: QueryParameters, progress: Progress) -> list[Shares]:
    by_row = [credit for name, credit in triggers.credits.items() if name != "capped"]
    keys, parts = apportion(triggers.credited, triggers.keys, by_row, parameters.denominator)
    totals = aggregate(keys, parts, marker_keys(parameters), partial(progress, "aggregate"))
    if "capped" in triggers.credits:
        totals.append(grand_total(triggers.credits["capped"]))
    return totals
