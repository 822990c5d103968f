import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import promm_cli
from promm_cli.datasets.archives import extract_if_archive
from promm_cli.utils.cache import Cache
from promm_cli.utils.files import write_atomically

CACHE_FILE = Path("cache/features.sqlite")


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch):
    monkeypatch.setenv("PROMM_CACHE", str(CACHE_FILE.parent))


def test_read_does_not_create_or_modify_cache():
    assert not list(Cache().get(["key"])) and not CACHE_FILE.parent.exists()
    Cache().put({"key": b"value"})
    expected = CACHE_FILE.read_bytes()
    assert dict(Cache().get(["key", "missing"])) == {"key": b"value"}
    assert CACHE_FILE.read_bytes() == expected


def test_read_only_cache_serves_reads_and_warns_once_on_writes(monkeypatch, caplog):
    Cache().put({"key": b"value"})
    # File permissions do not restrict root, so the connection is made read-only.
    monkeypatch.setattr(
        Cache, "_open_connection", lambda cache: closing(sqlite3.connect(f"file:{CACHE_FILE}?mode=ro", uri=True))
    )
    cache = Cache()
    cache.put({"first": b"1"})
    cache.put({"second": b"2"})
    assert dict(cache.get(["key", "first"])) == {"key": b"value"}
    assert caplog.text.count("Cannot write to the feature cache") == 1


def test_cache_evicts_oldest_entries_and_can_be_cleared(cli, monkeypatch):
    monkeypatch.setenv("PROMM_CACHE_GB", "0.001")
    Cache().put({str(index): bytes(1000) for index in range(3000)})
    assert [key for key, _ in Cache().get(["0", "2999"])] == ["2999"]
    assert 0 < json.loads(cli("cache", "--json").out)["bytes"] <= 1e6
    assert json.loads(cli("cache", "--clear", "--json").out)["bytes"] == 0


def test_clear_deletes_extracted_archives_and_no_user_file():
    write_atomically(Path("images/1.png"), "12345")
    write_atomically(Path("cache/extracted/mine/1.png"), "user")
    extracted = extract_if_archive(Path(shutil.make_archive("images", "zip", "images")))
    assert promm_cli.cache().extracted_bytes == 5
    assert promm_cli.cache(clear=True).extracted_bytes == 0
    assert not extracted.exists() and Path("cache/extracted/mine/1.png").exists()
