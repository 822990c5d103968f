"""The feature cache: one SQLite file, whose transactions keep it consistent through crashes and concurrent runs."""

import os
import sqlite3
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

from promm_cli.utils import progress
from promm_cli.utils.errors import UsageError
from promm_cli.utils.files import get_cache_directory

LOCK_TIMEOUT_SECONDS = 60
KEYS_PER_QUERY = 500


@dataclass(frozen=True)
class CacheUsage:
    path: Path
    bytes: int
    limit_bytes: int


class Cache:
    """Maps keys to bytes. No failure is fatal: an entry that is unreadable or corrupt is a cache miss."""

    def __init__(self) -> None:
        self._file = get_cache_directory() / "features.sqlite"
        self._has_warned = False
        limit = os.environ.get("PROMM_CACHE_GB", "10")
        try:
            self._limit_bytes = int(float(limit) * 1e9)
        except ValueError, OverflowError:
            raise UsageError(f"PROMM_CACHE_GB must be a finite number of gigabytes, got '{limit}'.") from None

    def get(self, keys: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        """Yield the entries that exist. This takes no write lock, so it works on a read-only cache."""
        if not self._file.is_file():
            return
        try:
            with self._open_connection() as connection:
                if not connection.execute("PRAGMA table_info(entries)").fetchall():
                    return  # a concurrent run is creating the table
                for key_batch in batched(keys, KEYS_PER_QUERY):
                    query = f"SELECT key, value, crc FROM entries WHERE key IN ({','.join('?' * len(key_batch))})"
                    for key, value, crc in connection.execute(query, key_batch).fetchall():
                        if isinstance(value, bytes) and crc == _compute_checksum(key, value):
                            yield key, value
        except sqlite3.Error as error:
            self._handle_error(error, "read")

    def put(self, entries: Mapping[str, bytes]) -> None:
        """Store `entries`, then evict the oldest until the cache is within its limit."""
        if not entries:
            return
        rows = [(key, value, _compute_checksum(key, value)) for key, value in entries.items()]
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with self._open_connection() as connection, connection:
                connection.execute("PRAGMA auto_vacuum = FULL")
                connection.execute("CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB, crc INTEGER)")
                connection.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)
                evict = "DELETE FROM entries WHERE rowid IN (SELECT rowid FROM entries ORDER BY rowid LIMIT 100)"
                while _count_used_bytes(connection) > self._limit_bytes and connection.execute(evict).rowcount:
                    pass
        except (sqlite3.Error, OSError) as error:
            self._handle_error(error, "write to")

    def get_usage(self) -> CacheUsage:
        return CacheUsage(self._file, self._file.stat().st_size if self._file.exists() else 0, self._limit_bytes)

    def clear(self) -> None:
        for suffix in ("", "-journal"):
            Path(f"{self._file}{suffix}").unlink(missing_ok=True)

    def _open_connection(self) -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(self._file, timeout=LOCK_TIMEOUT_SECONDS))

    def _handle_error(self, error: Exception, operation: str) -> None:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            with suppress(OSError):  # a read-only cache cannot be deleted
                self.clear()
                progress.warn("The feature cache was corrupt, and will be rebuilt.")
                return
        if not self._has_warned:
            progress.warn(f"Cannot {operation} the feature cache in {self._file.parent}: {error}.")
            self._has_warned = True


def _compute_checksum(key: str, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key.encode()))


def _count_used_bytes(connection: sqlite3.Connection) -> int:
    page_count, free_page_count, page_size = (
        connection.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
    )
    return int((page_count - free_page_count) * page_size)
