"""Results made without helpers."""

from decimal import Decimal

import numpy as np

from report_collector import Cost, Drop, Measure, Result

HOSTILE_LABELS = [
    "007",
    "=1+1",
    'a,"b"\rc',
    "\x1b[2J\u202e",
    "日本",
    "</td><script>document.title='owned'</script>",
    '"><img src=x onerror=alert(1)>',
    "$title 100%s",
]


def result_of(totals, labels=None, impressions=1000, spend=None, measure="value", **changes):
    """Totals are in hundredths. The cap is 1.00 and epsilon 1, so the margin is 3.00."""
    rows = len(totals)
    fields = {
        "query_id": "0" * 32,
        "site": "shop.example",
        "columns": ("campaign",),
        "labels": [labels or [f"row{number}" for number in range(rows)]],
        "measures": (Measure(measure, Decimal("0.01"), 100, 10**6, np.array(totals, np.int64)),),
        "impressions": np.broadcast_to(impressions, rows).astype(np.int64),
        "spend": None if spend is None else np.array(spend, float),
        "epsilon": Decimal(1),
        "charged_epochs": (2974,),
        "used": 5,
        "drops": [Drop("not_decryptable", ("https://b.example",), "news.example", 2, 1)],
        "link_reused": False,
        "cost": Cost({"decrypt": 0.1, "link": 0.2, "query": 0.3}, 1000, 10),
    }
    return Result(**fields | changes)


def discrete_laplace(chance, scale, size):
    first, second = chance.geometric(-np.expm1(-1 / scale), (2, size))
    return first - second
