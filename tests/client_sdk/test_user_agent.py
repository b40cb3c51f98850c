import subprocess
import sys

import pytest

from client_sdk import UserAgent, get_encrypted_match_key
from client_sdk.user_agent import account_directory
from protos.epochs import EPOCH_SECONDS
from protos.errors import InvalidInput, NotAuthorised
from tests.support.paper_network import NETWORK, PROVIDER, match_key_in, open_shares, paper_network

KEY = 0xF123456789ABCDEF


class Clock:
    epoch = 2800

    def __call__(self):
        return self.epoch * EPOCH_SECONDS


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture(params=["memory", "file"])
def device(request, tmp_path, clock):
    return UserAgent(NETWORK, tmp_path / "device" if request.param == "file" else None, clock=clock)


def key_on(device, site, provider=None):
    return match_key_in(device.get_encrypted_match_key(site, provider))


def test_a_site_gets_one_token_an_epoch_however_it_is_spelled(device, clock):
    token = device.get_encrypted_match_key(site="https://WWW.news.example/a")
    assert (token.labels.site, token.labels.epoch) == ("news.example", 2800)
    assert device.get_encrypted_match_key(site="m.news.example", provider=None) == token
    clock.epoch += 1
    later = device.get_encrypted_match_key("news.example")
    assert later.labels.epoch == 2801
    assert match_key_in(later) == match_key_in(token)


def test_sites_get_the_same_key_with_no_share_in_common(device):
    tokens = [device.get_encrypted_match_key(site) for site in ("a.example", "b.example")]
    assert match_key_in(tokens[0]) == match_key_in(tokens[1])
    shares = {share for t in tokens for p in range(3) for share in open_shares(t, p, NETWORK)}
    assert len(shares) == 6


def test_devices_have_different_keys(device):
    assert key_on(device, "a.example") != key_on(UserAgent(NETWORK), "a.example")


def test_clearing_a_site_reshares_its_token_and_no_other(device):
    cleared, other = map(device.get_encrypted_match_key, ("a.example", "b.example"))
    device.clear_site_data("https://www.a.example/")
    fresh = device.get_encrypted_match_key("a.example")
    assert open_shares(fresh, 0, NETWORK) != open_shares(cleared, 0, NETWORK)
    assert match_key_in(fresh) == match_key_in(cleared)
    assert device.get_encrypted_match_key("b.example") == other


def test_an_opted_out_device_links_nothing(device, clock):
    keys = [key_on(device, "before.example"), KEY]
    device.set_match_key(KEY, PROVIDER)
    device.opt_out()
    assert device.opted_out
    keys += [key_on(device, "a.example"), key_on(device, "b.example")]
    device.clear_site_data("before.example")
    keys.append(key_on(device, "before.example"))
    clock.epoch += 1
    keys += [key_on(device, "a.example"), key_on(device, "a.example", PROVIDER)]
    assert len(set(keys)) == len(keys)
    device.opt_in()
    assert key_on(device, "after.example") == keys[0]


def test_an_opted_out_token_looks_and_repeats_like_any_other(device, clock):
    usual = UserAgent(NETWORK, clock=clock).get_encrypted_match_key("a.example")
    device.opt_out()
    token = device.get_encrypted_match_key("a.example")
    assert (token.labels, len(str(token))) == (usual.labels, len(str(usual)))
    assert device.get_encrypted_match_key("a.example") == token


def test_no_change_to_the_device_shows_in_a_token_already_given(device):
    def tokens():
        return [device.get_encrypted_match_key("a.example", p) for p in (None, PROVIDER)]

    before = tokens()
    for change in (
        device.opt_out,
        device.opt_in,
        lambda: device.set_match_key(KEY, PROVIDER),
        lambda: device.clear_site_data(PROVIDER),
    ):
        change()
        assert tokens() == before


def test_a_provider_key_takes_effect_at_the_next_epoch(device, clock):
    own = key_on(device, "a.example")
    device.set_match_key(1, PROVIDER)
    device.set_match_key(KEY, PROVIDER)
    assert key_on(device, "a.example", PROVIDER) == own
    clock.epoch += 1
    device.set_match_key(0, PROVIDER)
    assert key_on(device, "a.example", PROVIDER) == KEY
    assert key_on(device, "a.example") == own
    clock.epoch += 5
    assert key_on(device, "a.example", PROVIDER) == 0


def test_clearing_a_provider_drops_its_key_at_the_next_epoch(device, clock):
    device.set_match_key(KEY, PROVIDER)
    clock.epoch += 1
    device.clear_site_data("a.example")
    clock.epoch += 1
    device.clear_site_data("social.example")
    assert key_on(device, "a.example", PROVIDER) == KEY
    clock.epoch += 1
    assert key_on(device, "a.example", PROVIDER) == key_on(device, "a.example")


@pytest.mark.parametrize("provider", ["https://evil.example", "https://social.example", "null", ""])
def test_only_an_approved_provider_is_served(device, provider):
    with pytest.raises(NotAuthorised, match="not an approved"):
        device.set_match_key(KEY, provider)
    with pytest.raises(NotAuthorised, match="not an approved"):
        device.get_encrypted_match_key("a.example", provider)


@pytest.mark.parametrize("match_key", [-1, 2**64, "12345", 1.0])
def test_a_match_key_is_64_bits(device, match_key):
    with pytest.raises(InvalidInput, match="whole number"):
        device.set_match_key(match_key, PROVIDER)


def test_an_unsigned_network_object_is_refused():
    with pytest.raises(InvalidInput, match="has not signed"):
        UserAgent(NETWORK.model_copy(update={"serial": 2}))


def test_the_plain_function_keeps_a_device_for_each_network(tmp_path):
    keys = set()
    for network in paper_network(id="plain-1"), paper_network(id="plain-2"):
        path = tmp_path / "network.toml"
        path.write_text(network.to_toml())
        token = get_encrypted_match_key(site="https://www.news.example/a", network=str(path))
        assert get_encrypted_match_key("news.example", path) == token
        assert account_directory(network).stat().st_mode & 0o777 == 0o700
        keys.add(match_key_in(token, network))
    assert len(keys) == 2


def test_the_sdk_loads_no_heavy_library(tmp_path):
    (tmp_path / "network.toml").write_text(NETWORK.to_toml())
    script = (
        "import sys, client_sdk\n"
        "client_sdk.UserAgent(sys.argv[1]).get_encrypted_match_key('a.example')\n"
        "print(*sys.modules)"
    )
    command = [sys.executable, "-c", script, tmp_path / "network.toml"]
    loaded = set(subprocess.check_output(command, text=True).split())
    assert "client_sdk" in loaded
    assert not loaded & {"grpc", "numpy", "numba", "duckdb"}
