"""The models, measures and lift on real helpers, against the rules applied in the clear."""

import csv
import json
from dataclasses import replace
from decimal import Decimal
from itertools import product

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from report_collector import Query, ingest
from tests.support.clear_models import Event, Rules, exact_totals, in_the_clear
from tests.support.report_files import ipa_collector

MAX = 2**32 - 1
NOISELESS = 10**7  # for caps of up to 100 steps
HIDDEN = "hidden"  # a label that the filters exclude


def write_events(shop, events):
    paths = {"sources": shop.folder / "ads.csv", "triggers": shop.folder / "sales.csv"}
    ads = [["campaign", "kind", "product", "timestamp", "encrypted_match_key"]]
    sales = [["category", "value", "product", "timestamp", "encrypted_match_key"]]
    for e in events:
        if e.is_trigger:
            sales.append([e.label, e.value, e.product, e.second, shop.token(e.person)])
        else:
            kind = "Click" if e.click else "view"
            ads.append([e.label, kind, e.product, e.second, shop.ad(e.person)])
    for path, rows in zip(paths.values(), (ads, sales), strict=True):
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
    return paths


def expected(events, asked):
    """For each figure that was asked for, all its rows."""
    measures = asked["measure"]
    seen = [
        e._replace(
            label=e.label if "trigger_by" in asked or not e.is_trigger else "",
            value=e.value if "value" in measures else 1,
            click=e.click and "kind" in asked,
            product=e.product if "constraint" in asked else "",
        )
        for e in events
        if e.label != HIDDEN
    ]
    seen.sort(key=lambda e: (e.product, e.second, e.is_trigger, e.is_trigger * e.value, e.label))
    windows = {
        name: int(text[:-1])
        for name in ("click_window", "view_window")
        if (text := asked.get(name, asked.get("window")))
    }
    conversions_cap = asked.get("conversions_cap", 1)
    rules = Rules(
        cap=asked.get("cap", conversions_cap),
        conversions_cap=conversions_cap,
        first_touch=asked.get("model") == "first-touch",
        touches=asked.get("touches", 1),
        proportional="capping" in asked,
        **windows,
    )
    totals = in_the_clear(seen, rules)
    rows = list(product(*({e.label for e in seen if e.is_trigger == side} for side in (0, 1))))
    figures = {name: {row: totals[name][row] for row in rows} for name in measures}
    return figures | ({"capped": {(): totals["capped"][()]}} if "count_capped" in asked else {})


@st.composite
def questions(draw):
    def maybe(**options):
        return options if draw(st.booleans()) else {}

    windows = st.sampled_from(["0s", "1s", "3s", f"{MAX}s"])
    names = st.sampled_from(["value", "value", "conversions", "people"])
    measures = draw(st.lists(names, min_size=1, max_size=3, unique=True))
    models = [{}, {"model": "first-touch"}]
    if "people" not in measures:
        models += [{"model": "equal", "touches": draw(st.integers(1, 5))}] * 2
    asked = {"measure": measures, **draw(st.sampled_from(models))}
    asked |= maybe(window=draw(windows)) | maybe(trigger_by="category")
    asked |= maybe(constraint="product")
    asked |= maybe(
        kind="kind", **maybe(click_window=draw(windows)), **maybe(view_window=draw(windows))
    )
    if "value" in measures:
        cap = draw(st.integers(1, 40) | st.sampled_from([2**24 - 1, 2**24]))
        asked |= {"cap": cap, "resolution": 1} | maybe(capping="proportional")
    if "conversions" in measures:
        asked["conversions_cap"] = draw(st.integers(1, 4))
    return asked | (maybe(count_capped="1/4") if measures != ["people"] else {})


events = st.builds(
    Event,
    person=st.integers(0, 2),
    second=st.integers(0, 6),
    is_trigger=st.booleans(),
    label=st.sampled_from(["a", "b", "007", "", HIDDEN]),
    value=st.integers(0, 25) | st.sampled_from([2**24, MAX]),
    click=st.booleans(),
    product=st.sampled_from(["", "", "9"]),
)
# So that no filter leaves a side empty.
FIRST = [Event(3, 0, False, "a"), Event(3, 0, True, "a", 1)]
JOURNEY = [Event(1, n, n > 4, "ab"[n % 2], 7 * n, n == 1) for n in range(8)]
JOURNEY += [Event(2, 1, False, "b"), Event(2, 2, True, HIDDEN, 5), Event(2, 2, True, "b", 0)]
ALL_MEASURES = {"measure": ["value", "conversions", "people"], "cap": 50, "conversions_cap": 2}
ALL_MEASURES["resolution"] = 1


def check(shop, events, asked, stored):
    events = FIRST + events
    files = write_events(shop, events)
    if stored:
        list(ingest(shop.folder / "store", **files))
        files = {"store": shop.folder / "store"}
    filters = {"where": f"campaign!={HIDDEN}", "trigger_where": f"category!={HIDDEN}"}
    query = Query(site=shop.site, by="campaign", epsilon=10**12, **filters, **files, **asked)
    result = shop.collector.run(query)
    assert exact_totals(result) == expected(events, asked)
    assert sum(figure.epsilon for figure in result.released) == result.epsilon == 10**12


@given(st.lists(events, min_size=12, max_size=60), questions(), st.booleans())
@example(JOURNEY, ALL_MEASURES | {"trigger_by": "category", "count_capped": "5%"}, True)
@example(JOURNEY, ALL_MEASURES | {"capping": "proportional", "window": f"{MAX}s"}, False)
@example(JOURNEY, {"measure": ["people"], "kind": "kind", "click_window": "4s"}, False)
@example(
    JOURNEY,
    {"measure": ["conversions"], "conversions_cap": 2, "model": "equal", "touches": 3},
    False,
)
@settings(max_examples=min(settings().max_examples, 120))
def test_any_options_give_the_clear_text_answer(new_shop, events, asked, stored):
    check(new_shop(sweep=True), events, asked, stored)


def test_options_reuse_the_link_table_and_are_planned_as_they_run(shop):
    options = {"site": shop.site, "by": "campaign", **write_events(shop, JOURNEY)}
    assert not shop.collector.run(Query(**options, cap=5, epsilon=1)).link_reused
    for asked in (
        {"model": "equal", "touches": 3, "cap": 5, "capping": "proportional", "count_capped": 0.1},
        {"measure": ["conversions=1/3", "people"], "conversions_cap": 2, "trigger_by": "category"},
        {"measure": "people", "model": "first-touch", "kind": "kind", "view_window": "1d"},
    ):
        plan = shop.collector.plan(**options, **asked, epsilon=1)
        result = shop.collector.run(Query(**options, **asked, epsilon=1))
        assert (plan.refusal, plan.link_reusable, result.link_reused) == (None, True, True)
        assert (plan.breakdowns, plan.measure) == (len(result.rows), result.measure)
        assert plan.advice.settings[0].margin == result.margin
        assert [(f.name, f.cap, f.epsilon, f.margin) for f in plan.figures] == [
            (m.name, m.cap, m.epsilon, m.margin) for m in result.released
        ]
    assert shop.spent() == [4, 4, 4]


def test_a_plan_recommends_a_cap_on_conversions_and_saves_it(shop):
    options, saved = write_events(shop, JOURNEY), shop.folder / "q.toml"
    words = "plan", "--measure=conversions=75%", "--measure=people", "--by=campaign"
    planned = ipa_collector(
        *words, config=shop.config, site=shop.site, epsilon=NOISELESS, save=saved, **options
    )
    assert "With --conversions-cap 3 --epsilon 10000000 the" in planned.stdout, planned.stderr
    assert "7500000" in planned.stdout
    ran = ipa_collector("query", config=shop.config, saved=saved, format="json")
    rows = json.loads(ran.stdout)["rows"]
    assert [(row["conversions"], row["people"]) for row in rows] == [(3, 1), (2, 1)]


@pytest.fixture
def study(shop):
    """Person 0 is in both arms, and buys twice after each exposure."""
    arms = {"control": [0, 1, 2], "test": [0, 3, 4, 5]}
    ads = [Event(p, 10 * (arm == "test"), False, arm) for arm in arms for p in arms[arm]]
    sales = [Event(0, second, True, "", 5) for second in (1, 2, 11, 12)]
    sales += [Event(person, 20, True, "", 5) for person in (3, 4, 6)]
    files = {}
    for arm in arms:
        write_events(shop, [ad for ad in ads if ad.label == arm])["sources"].rename(
            files.setdefault(arm, shop.folder / f"{arm}.csv")
        )
    files |= write_events(shop, ads + sales)
    return {"site": shop.site, "epsilon": NOISELESS, "test_size": 200, "control_size": 100, **files}


def test_lift_is_one_query_in_which_a_person_has_one_cap(shop, study):
    del study["sources"]
    ran = ipa_collector("lift", config=shop.config, conversions_cap=3, format="json", **study)
    assert ran.returncode == 0, ran.stderr
    printed = json.loads(ran.stdout)
    (lift,) = printed["lift"]
    assert (lift["control"], lift["test"], lift["incremental"]) == (2, 3, -1)
    assert lift["low"] < -1 < lift["high"]
    assert shop.spent() == [NOISELESS] * 3
    page = ipa_collector("result", printed["query_id"], config=shop.config, format="html").stdout
    assert "incremental conversions" in page
    assert "test.csv" in page
    assert str(shop.folder) not in page


def test_lift_from_a_store_with_a_column_of_arms(shop, study):
    store = shop.folder / "store"
    files = {name: study.pop(name) for name in ("sources", "triggers", "test", "control")}
    list(ingest(store, sources=files["sources"], triggers=files["triggers"]))
    query = Query(**study, store=store, arm="campaign", measure=["value", "people"], cap=12)
    value, people = shop.collector.run(replace(query, resolution=1)).lifts
    assert (value.control, value.test, value.incremental) == (10, 12, Decimal(-8))
    assert (people.control, people.test, people.incremental) == (1, 2, 0)
