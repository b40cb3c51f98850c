import time
from itertools import product

import pytest

from client_sdk.sealing import Sealer
from protos.epochs import epoch_at
from protos.v1 import collector_pb2 as pb
from report_collector import Collector, Query
from report_collector.credentials import Credentials
from report_collector.helpers import Helpers
from tests.support.local_network import LocalNetwork
from tests.support.report_files import write_reports

SHOPS = [f"shop{number}.example" for number in range(120)]


class Shop:
    """An advertiser with an epoch's whole budget to itself, and the devices that visit it."""

    def __init__(self, helpers, site, epoch, folder):
        self.helpers, self.site, self.epoch, self.folder = helpers, site, epoch, folder
        self.config = helpers.config_path
        self.collector = Collector(self.config)
        self._tokens = {}

    def token(self, person, site=None, epoch=None):
        key = person, site or self.site, epoch or self.epoch
        if key not in self._tokens:
            match_key = person * 0x9E3779B97F4A7C15 % 2**64
            self._tokens[key] = str(Sealer(self.helpers.network, *key[1:]).seal(match_key))
        return self._tokens[key]

    def ad(self, person):
        return self.token(person, "news.example")

    def options(self, sources, triggers, **changes):
        """Epsilon is so large beside the cap that the noise is zero."""
        defaults = {"site": self.site, "by": "campaign", "cap": 100, "epsilon": 10**6}
        return defaults | write_reports(self.folder, sources, triggers) | changes

    def query(self, sources, triggers, **changes):
        return Query(**self.options(sources, triggers, **changes))

    def spent(self):
        """The epsilon that each helper's ledger shows as spent or reserved."""
        request = pb.GetBudgetRequest(site=self.site)
        helpers = Helpers(Credentials.load(self.config))
        ledgers = helpers.each(lambda helper: helper.call(helper.stub.GetBudget, request))
        helpers.close()
        return [sum(row.spent_units for row in ledger.epochs) / 10**6 for ledger in ledgers]


@pytest.fixture(scope="session")
def new_shop(tmp_path_factory):
    """These tests spend whole budgets and stop helpers, so they have a network of their own."""
    with LocalNetwork(tmp_path_factory.mktemp("shops"), sites=SHOPS) as helpers:
        now = epoch_at(time.time())
        unused = iter(SHOPS[:-40])
        # Sweeps need many budgets, but never ask what a site has spent in all.
        for_sweeps = product(range(now, now - 13, -1), SHOPS[-40:])

        def make(sweep=False):
            epoch, site = next(for_sweeps) if sweep else (now, next(unused))
            return Shop(helpers, site, epoch, tmp_path_factory.mktemp("reports"))

        yield make


@pytest.fixture
def shop(new_shop):
    return new_shop()
