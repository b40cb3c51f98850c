"""The fuzz targets on seeded inputs, and on large hostile ones that a fuzzer would not reach."""

import re
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helper.audit.trio import reconstruct
from protos.errors import InvalidInput
from protos.network import Network
from protos.toml_files import MAX_FILE_BYTES
from tests.fuzz.targets import (
    TARGETS,
    TOTALS,
    network_file,
    peer_frames,
    peer_messages,
    run_with,
    steps,
    token,
)

(NETWORK_FILE,) = TARGETS[network_file]
more = settings(max_examples=6 * settings().max_examples)


@st.composite
def edits_of(draw, target):
    data = draw(st.sampled_from(TARGETS[target]))
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(data)))
        data = data[:at] + draw(st.binary(max_size=4)) + data[at + draw(st.integers(0, 4)) :]
    return data


@pytest.mark.parametrize("target", [token, network_file, peer_frames])
@more
@given(st.data())
def test_edited_and_random_input(target, data):
    target(data.draw(edits_of(target) | st.binary(max_size=300)))


def test_the_fuzzed_query_succeeds_when_left_alone():
    assert reconstruct(run_with(lambda _, frame: frame)).ravel().tolist() == TOTALS


@given(edits_of(peer_messages))
def test_edited_peer_messages(data):
    peer_messages(data)


@pytest.mark.full
def test_every_step_of_a_query_meets_a_wrong_message():
    assert len(steps()) <= len(TARGETS[peer_messages]) // 2
    for data in TARGETS[peer_messages]:
        peer_messages(data)


VALUES = ["true", "-1", "1.0", "nan", "2027-01-01", "07:00:00", "[]", "[[1]]", "{a = 1}", '""']
VALUES += ['"\\u0000"', '"1e-999999999999"', '"sNaN"', f'"{"0" * 64}"', "0x" + "f" * 5000]
VALUES += [f'"{"9" * 5000}"', f'"{"x" * 5000}"', f'"https://{"." * 9}:99999"']
FIELDS = {
    m[1]: m for m in re.finditer(rb'(\w+) = (""".*?"""|\[.*?\]|"[^"]*"|\d+)', NETWORK_FILE, re.S)
}
FIELDS[b"public_key"] = re.search(rb'(public_key) = ("\w+")', NETWORK_FILE)


@pytest.mark.parametrize("field", FIELDS)
def test_any_field_of_the_network_file_with_any_kind_of_value(field):
    start, end = FIELDS[field].span(2)
    for value in VALUES:
        network_file(NETWORK_FILE[:start] + value.encode() + NETWORK_FILE[end:])


@pytest.mark.parametrize("written", ['"1"', "1.0", "true", "0"])
def test_a_format_that_is_no_version_does_not_ask_for_an_upgrade(written):
    data = NETWORK_FILE.replace(b"format = 1", f"format = {written}".encode())
    with pytest.raises(InvalidInput, match="whole number"):
        Network.parse_draft(data, "network.toml")


def test_an_authority_must_be_a_certificate():
    with pytest.raises(InvalidInput, match=r"certificate_authority: .*PEM"):
        Network.parse_draft(NETWORK_FILE.replace(b"-----\nMI", b"-----\nAA"), "network.toml")


# Large enough that quadratic growth shows, and small enough that it would not fill the machine.
N = 5000
HOSTILE = {
    "dotted key": (network_file, b"a." * N + b"a = 1"),
    "quoted dotted key": (network_file, b'"=\\"" . \'#\'\t.' * (N // 2) + b"a = 1"),
    "deep table": (network_file, b"[" + b"a." * N + b"a]\nb = 1"),
    "nested arrays": (network_file, b"a = " + b"[" * N),
    "nested tables": (network_file, b"a = " + b"{a = " * N),
    "long key": (network_file, b"a" * N + b" = 1\n" + NETWORK_FILE),
    "repeated long key": (network_file, (b"[" + b"a" * N + b"]\n") * 2),
    "many faults": (network_file, b"format = 1\nhelpers = [{keys = [" + b"{}," * N + b"]}]"),
    "past the limit": (network_file, b"#" * (MAX_FILE_BYTES + 1)),
    "long labels": (token, b"ipa1." + b"A" * 100 * N + b"." + b"A" * 256),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_memory_stays_in_proportion_to_hostile_input(name):
    target, data = HOSTILE[name]
    target(TARGETS[target][0])  # builds the validators
    tracemalloc.start()
    try:
        target(data)
        assert tracemalloc.get_traced_memory()[1] < 200 * len(data) + 10**6
    finally:
        tracemalloc.stop()
