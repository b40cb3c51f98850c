from decimal import Decimal

from client_sdk import SourceReport, TriggerReport, UserAgent, append_reports
from report_collector import Collector, Query, simulate_traffic

NO_NOISE = 10**8


def totals(local_network, **query):
    query = Query(site="shop.example", by="campaign", epsilon=NO_NOISE, **query)
    rows = Collector(local_network.config_path).run(query).rows
    return {row.breakdown["campaign"]: Decimal(str(row.value)) for row in rows}


def test_real_helpers_attribute_what_devices_and_sites_log(local_network, tmp_path):
    sources, triggers = tmp_path / "sources.csv", tmp_path / "triggers.csv"
    for campaign, between in {
        'plain, "quoted"': lambda device: None,
        "cleared": lambda device: device.clear_site_data("news.example"),
        "opted out": UserAgent.opt_out,
    }.items():
        device = UserAgent(local_network.network_path)
        token = device.get_encrypted_match_key("https://www.news.example/a")
        append_reports(sources, [SourceReport(token, labels={"campaign": campaign})])
        between(device)
        token = device.get_encrypted_match_key("shop.example")
        append_reports(triggers, [TriggerReport(token, "19.99")])
    assert totals(local_network, sources=sources, triggers=triggers, cap=100) == {
        'plain, "quoted"': Decimal("19.99"),
        "cleared": Decimal("19.99"),
        "opted out": 0,
    }


def test_real_helpers_reach_the_simulated_truth(local_network, tmp_path):
    made = simulate_traffic(local_network.network, tmp_path, people=500, seed=3)
    query = {"sources": made.sources, "triggers": made.triggers, "cap": made.cap}
    assert totals(local_network, **query, window=f"{made.window_seconds}s") == made.truth
