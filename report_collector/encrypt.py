"""Replace the plain user ids in a log by the tokens that those users' devices would have made.

This is for trying the system out: whoever has the log and the secret knows every match key.
"""

import codecs
import hmac
import re
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

from client_sdk.bulk_sealing import seal_all
from client_sdk.sealing import MATCH_KEY_BITS
from client_sdk.user_agent import account_directory
from protos.epochs import epoch_at
from protos.errors import IncompatibleVersion, InvalidInput
from protos.network import Network
from protos.private_files import create_private_once, replacing_privately
from protos.sites import registrable_domain
from report_collector.database import Database, literal, one_row, scratch_database
from report_collector.reading import Reading
from report_collector.table_files import TableFile

USER_COLUMN = "user"
TOKEN_COLUMN = "encrypted_match_key"
SECRET_FORMAT_VERSION = 1
_SECRET_PREFIX = "ipa-encrypt-secret-"
_MIN_SECRET_BYTES, _MAX_SECRET_BYTES = 16, 4096
_USERS_AT_ONCE = 800_000


@dataclass(frozen=True)
class Encrypted:
    rows: int
    users: int
    # Files match only if they were encrypted under one secret, so a new one is worth a mention.
    new_secret: Path | None


def encrypt_file(
    input_path: str | PathLike[str],
    output_path: str | PathLike[str],
    *,
    network: Network,
    site: str,
    secret_path: str | PathLike[str] | None = None,
    reading: Reading | None = None,
) -> Encrypted:
    """Copy a log, with a token of the current epoch for each user in place of the id.

    The secret is made on first use: at `secret_path`, or else once for this account and network.
    """
    site = registrable_domain(site)
    file = TableFile.open(input_path, [USER_COLUMN], reading)
    if file.has(TOKEN_COLUMN):
        raise InvalidInput(f"{file.path} already has a column {TOKEN_COLUMN!r}")
    output = Path(output_path).resolve()
    secret_file = Path(secret_path or account_directory(network) / "encrypt.secret")
    _check_output(output, needed=[file.path, secret_file])

    with replacing_privately(output) as draft, scratch_database() as database:
        rows, users = _load(database, file)
        new_secret = None if secret_file.exists() else secret_file
        _store_tokens(database, _sealed_users(database, network, site, _secret(secret_file)))
        _write(database, file, draft)
    return Encrypted(rows, users, new_secret)


def _check_output(output: Path, needed: list[Path]) -> None:
    if output.exists() and not output.is_file():
        raise InvalidInput(f"can't write {output}: it is not a regular file")
    for path in needed:
        if output == path.resolve():
            raise InvalidInput(f"the output would replace {path}; give it another name")


def _secret(path: Path) -> bytes:
    """A file of ours, or any other with enough random bytes."""
    if path.exists() and not (path.is_file() and path.stat().st_size <= _MAX_SECRET_BYTES):
        raise InvalidInput(f"a secret is a file of at most {_MAX_SECRET_BYTES} bytes, not {path}")
    fresh = f"{_SECRET_PREFIX}{SECRET_FORMAT_VERSION} {secrets.token_hex(32)}\n"
    # A copy that has been through an editor must still give the same match keys.
    secret = create_private_once(path, fresh.encode()).removeprefix(codecs.BOM_UTF8).strip()
    ours = re.match(rf"{_SECRET_PREFIX}(\d+)\s*".encode(), secret)
    if ours and int(ours[1]) != SECRET_FORMAT_VERSION:
        raise IncompatibleVersion(
            f"{path} has format {int(ours[1])} and this release reads "
            f"{SECRET_FORMAT_VERSION}; upgrade"
        )
    secret = secret[ours.end() :] if ours else secret
    if len(secret) < _MIN_SECRET_BYTES:
        raise InvalidInput(
            f"the secret in {path} is short enough to guess; name a new file to have one made"
        )
    return secret


def _load(database: Database, file: TableFile) -> tuple[int, int]:
    person = f"nfc_normalize({file.text(USER_COLUMN)})"
    file.load(database, f"CREATE TABLE log AS SELECT {person} AS person, *")
    (nameless,) = one_row(database, "SELECT min(rowid) FROM log WHERE person = ''")
    if nameless is not None:
        raise file.error_at(nameless, "the user is empty")
    database.execute("CREATE TABLE people AS SELECT DISTINCT person FROM log")
    rows, users = one_row(database, "SELECT (SELECT count(*) FROM log), count(*) FROM people")
    return rows, users


def _sealed_users(database: Database, network: Network, site: str, secret: bytes) -> Iterator[str]:
    """A token for each row of `people`, in order."""
    epoch = epoch_at(time.time())
    key = hmac.digest(secret, f"ipa-encrypt\0{network.id}".encode(), "sha256")

    def match_key(user: str) -> int:
        return int.from_bytes(hmac.digest(key, user.encode(), "sha256")[: MATCH_KEY_BITS // 8])

    database.execute("SELECT person FROM people ORDER BY rowid")
    while users := database.fetchmany(_USERS_AT_ONCE):
        yield from seal_all(network, [(site, epoch, match_key(user)) for (user,) in users])


def _store_tokens(database: Database, tokens: Iterator[str]) -> None:
    # DuckDB reads a file far faster than it takes Python strings.
    with TemporaryDirectory(prefix="ipa-encrypt-") as folder:
        path = Path(folder, "tokens.csv")
        with path.open("w") as lines:
            lines.writelines(f"{number},{token}\n" for number, token in enumerate(tokens))
        database.execute(f"""
            CREATE TABLE tokens AS FROM read_csv({literal(str(path))}, auto_detect = false,
                header = false, columns = {{number: 'BIGINT', token: 'VARCHAR'}})""")


def _write(database: Database, file: TableFile, path: Path) -> None:
    titles, cells = list(file.header), file.cells
    at = file.position(USER_COLUMN)
    titles[at], cells[at] = TOKEN_COLUMN, "token"
    # The header goes in as a row, since DuckDB would rename blank and repeated titles. The
    # delimiter stays, since it tells `query` how to read the numbers.
    database.execute(f"""
        COPY (
            SELECT * EXCLUDE (line) FROM (
                SELECT log.rowid AS line, {", ".join(cells)} FROM log
                JOIN people USING (person) JOIN tokens ON tokens.number = people.rowid
                UNION ALL SELECT -1, {", ".join(map(literal, titles))}
            ) ORDER BY line
        ) TO {literal(str(path))} (
            FORMAT csv, HEADER false, DELIMITER {literal(file.delimiter)}, USE_TMP_FILE false
        )""")
