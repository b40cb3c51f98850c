from concurrent.futures import ThreadPoolExecutor

import pytest

from protos.private_files import create_private_once, private_directory, write_private


def test_a_write_replaces_the_file_and_closes_it_to_others(tmp_path):
    path = tmp_path / "key"
    path.write_bytes(b"old")
    write_private(path, b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)
    assert list(tmp_path.iterdir()) == [path]


def test_a_failed_write_leaves_no_draft(tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(IsADirectoryError):
        write_private(tmp_path / "folder", b"new")
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]


def test_a_missing_folder_is_reported_by_the_file_that_was_asked_for(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent/key"):
        write_private(tmp_path / "absent" / "key", b"")


def test_racing_writers_all_get_the_winner(tmp_path):
    path = tmp_path / "secret"
    with ThreadPoolExecutor(8) as pool:
        seen = set(pool.map(lambda n: create_private_once(path, bytes([n]) * 32), range(8)))
    assert seen == {path.read_bytes()}
    assert path.stat().st_mode & 0o777 == 0o600
    assert list(tmp_path.iterdir()) == [path]


def test_an_existing_folder_is_closed_to_others(tmp_path):
    tmp_path.chmod(0o755)
    assert private_directory(tmp_path).stat().st_mode & 0o777 == 0o700
