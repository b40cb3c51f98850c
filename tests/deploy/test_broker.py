import subprocess
import time

import pytest

from tests.support.broker import Broker
from tests.support.programs import output_of

SITE = "shop.example"
TOPIC = f"ipa/reports/{SITE}"


@pytest.fixture
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("broker")) as running:
        yield running


def client(name, broker, user, password, *options, tls=True, lines=""):
    command = [f"mosquitto_{name}", "-h", "localhost", "-p", str(broker.port), "-q", "1", *options]
    command += ["--cafile", broker.certificate] if tls else []
    command += ["-u", user, "-P", password] if user else []
    return subprocess.run(command, input=lines, capture_output=True, text=True, timeout=60)


def publish(broker, user, password, message, *options, topic=TOPIC, tls=True):
    return client("pub", broker, user, password, "-t", topic, "-m", message, *options, tls=tls)


def collect(broker, count):
    login = broker.collector_login()
    options = ["-i", login["client_id"], "-c", "-t", "ipa/reports/+", "-C", str(count), "-W", "20"]
    return client("sub", broker, login["username"], login["password"], *options).stdout.split()


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_reports_wait_for_a_collector_that_has_never_connected(broker, ending):
    password = broker.add_site(SITE)
    reports = [f"report-{number}" for number in range(3000)]
    for half in (reports[:1500], reports[1500:]):
        sent = client(
            "pub", broker, SITE, password, "-t", TOPIC, "-l", lines="\n".join(half) + "\n"
        )
        assert sent.returncode == 0, sent.stderr
        if ending == "kill":
            time.sleep(3)  # past the next save
            broker.process.kill()
        broker.stop()
        broker.start()
    assert collect(broker, len(reports)) == reports


def test_only_the_site_itself_reaches_its_topic(broker):
    password, rival = broker.add_site(SITE), broker.add_site("rival.example")
    collector = broker.collector_login()["password"]
    assert publish(broker, None, None, "anonymous").returncode
    assert publish(broker, SITE, rival, "wrong-password").returncode
    assert publish(broker, SITE, password, "no-tls", tls=False).returncode
    publish(broker, "rival.example", rival, "other-site")
    publish(broker, "collector", collector, "collector")
    publish(broker, "collector", collector, "collector", topic="ipa/reports/collector")
    publish(broker, SITE, password, "genuine", "-q", "0")
    assert collect(broker, 1) == ["genuine"]


def test_a_site_reads_nothing(broker):
    password = broker.add_site(SITE)
    session = ["-c", "-i", "reader", "-t", "#", "-t", TOPIC]
    assert client("sub", broker, SITE, password, *session, "-E").returncode == 0
    publish(broker, SITE, password, "report")
    assert client("sub", broker, SITE, password, *session, "-W", "1").stdout == ""
    assert collect(broker, 1) == ["report"]


def test_a_new_password_replaces_the_old_and_keeps_the_queue(broker):
    old = broker.add_site(SITE)
    publish(broker, SITE, old, "before")
    new = broker.add_site(SITE)
    assert publish(broker, SITE, old, "stale").returncode
    publish(broker, SITE, new, "after")
    assert collect(broker, 2) == ["before", "after"]


@pytest.mark.parametrize("name", ["", "collector", "Shop.example", "a.example/b", "+.x", "-D.x"])
def test_a_username_must_be_a_domain(broker, name):
    with pytest.raises(AssertionError, match="domain in lower-case"):
        output_of("sh", broker.directory / "add-site.sh", name)
    assert (broker.directory / "passwords").read_text() == ""
