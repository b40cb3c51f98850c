import csv
import time

import pytest

from protos.epochs import epoch_at
from protos.errors import IncompatibleVersion, InvalidInput
from protos.token import Token
from report_collector.encrypt import encrypt_file
from tests.support.paper_network import NETWORK, match_key_in, paper_network

ONE_USER = "user\nann\n"


@pytest.fixture
def encrypt(tmp_path):
    def encrypt(text, output="out.csv", delimiter=",", **options):
        (tmp_path / "in.csv").write_bytes(text.encode())
        options = {"network": NETWORK, "site": "https://www.shop.example"} | options
        encrypt.summary = encrypt_file(tmp_path / "in.csv", tmp_path / output, **options)
        with (tmp_path / output).open(newline="", encoding="utf-8") as file:
            return list(csv.reader(file, delimiter=delimiter))

    return encrypt


@pytest.fixture
def key_of_ann(encrypt):
    def key_of_ann(network=NETWORK, **options):
        return match_key_in(encrypt(ONE_USER, network=network, **options)[1][0], network)

    return key_of_ann


def test_only_the_user_column_changes(encrypt, tmp_path):
    before = epoch_at(time.time())
    rows = encrypt('note,user,,note\n007,ann,,"a,""b""\nc"\n é ,bob,1.50,\nx, ann ,y,z\n')
    title, ann, bob, ann_again = (row.pop(1) for row in rows)
    assert rows == [
        ["note", "", "note"],
        ["007", "", 'a,"b"\nc'],
        [" é ", "1.50", ""],
        ["x", "y", "z"],
    ]
    assert title == "encrypted_match_key"
    assert ann == ann_again
    assert match_key_in(ann) != match_key_in(bob)
    assert Token.parse(ann).labels.site == "shop.example"
    assert before <= Token.parse(ann).labels.epoch <= epoch_at(time.time())
    assert (encrypt.summary.rows, encrypt.summary.users) == (3, 2)
    assert (tmp_path / "out.csv").stat().st_mode & 0o777 == 0o600


def test_an_id_has_one_match_key_and_a_fresh_token_in_each_file(encrypt):
    users = [f"user{number}" for number in range(200)] + ["7", "007"]
    first = encrypt("\n".join(["user", *users]))[1:]
    second = encrypt("\n".join(["user", *reversed(users)]))[:0:-1]
    elsewhere = encrypt("\n".join(["user", *users]), site="news.example")[1:]
    keys = [[match_key_in(token) for (token,) in file] for file in (first, second, elsewhere)]
    assert keys[0] == keys[1] == keys[2]
    assert len(set(keys[0])) == len(users)
    assert len({token for (token,) in first + second}) == 2 * len(users)


def test_a_spreadsheet_export_keeps_its_delimiter(encrypt, key_of_ann):
    header, row = encrypt("\ufeffSales\r\n\r\n User ;value\r\nann;1,50\r\n;\r\n", delimiter=";")
    assert header == ["encrypted_match_key", "value"]
    assert (match_key_in(row[0]), row[1]) == (key_of_ann(), "1,50")


def test_ids_differ_by_case_but_not_by_how_an_accent_is_stored(encrypt):
    _, composed, decomposed, capital = encrypt("user\nzo\u00eb\nzoe\u0308\nZo\u00eb\n")
    assert composed == decomposed != capital


def test_a_file_with_no_rows_gives_one(encrypt):
    assert encrypt("user,value\n") == [["encrypted_match_key", "value"]]


def test_each_network_and_secret_has_its_own_match_keys(key_of_ann, tmp_path):
    (tmp_path / "own").write_bytes(bytes(range(40, 72)))
    other_network = key_of_ann(paper_network(id="second"))
    assert len({key_of_ann(), other_network, key_of_ann(secret_path=tmp_path / "own")}) == 3


def test_a_secret_is_made_once_and_survives_an_editor(encrypt, key_of_ann, tmp_path):
    secret = tmp_path / "secret"
    key = key_of_ann(secret_path=secret)
    assert (encrypt.summary.new_secret, secret.stat().st_mode & 0o777) == (secret, 0o600)
    secret.write_text(secret.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert key_of_ann(secret_path=secret) == key
    assert encrypt.summary.new_secret is None


@pytest.mark.parametrize(
    ("content", "error"),
    [
        ("", InvalidInput),
        ("password\n", InvalidInput),
        ("ipa-encrypt-secret-1 0123", InvalidInput),
        ("x" * 5000, InvalidInput),
        (f"ipa-encrypt-secret-2 {'ab' * 32}", IncompatibleVersion),
    ],
    ids=["empty", "guessable", "truncated", "huge", "newer"],
)
def test_a_bad_secret_is_refused(encrypt, tmp_path, content, error):
    (tmp_path / "secret").write_text(content)
    with pytest.raises(error):
        encrypt(ONE_USER, secret_path=tmp_path / "secret")


@pytest.mark.parametrize(
    ("text", "output", "message"),
    [
        ("user,value\nann,1\n\n,2\n", "out.csv", "line 4: the user is empty"),
        ("user,value\nann,1,2\n", "out.csv", "line 2"),
        ("name\nann\n", "out.csv", "no column 'user'"),
        ("user,encrypted_match_key\n", "out.csv", "already has"),
        (ONE_USER, "in.csv", "would replace"),
        (ONE_USER, ".", "not a regular file"),
    ],
)
def test_a_refusal_changes_no_file(encrypt, tmp_path, text, output, message):
    (tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(InvalidInput, match=message):
        encrypt(text, output)
    files = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert files == {"in.csv": text, "out.csv": "earlier"}
