"""`cache`: the size of the cache, and clearing it."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from promm_cli.datasets.archives import get_extraction_directory
from promm_cli.utils.cache import Cache, CacheUsage


@dataclass(frozen=True)
class CacheResult(CacheUsage):
    extracted_bytes: int
    """Images extracted from archives and Parquet files. `limit_bytes` does not apply to them."""


def cache(*, clear: bool = False) -> CacheResult:
    """Measure the cached features and extracted images.

    Args:
        clear: Delete both first.
    """
    features = Cache()
    if clear:
        features.clear()
        for directory in _list_extracted_directories():
            # Renamed first, so that an interruption cannot leave a partial directory that passes for complete.
            shutil.rmtree(directory.rename(directory.with_name(f"{directory.name}-deleted")))
    files = (path for directory in _list_extracted_directories() for path in directory.rglob("*") if path.is_file())
    return CacheResult(**vars(features.get_usage()), extracted_bytes=sum(file.stat().st_size for file in files))


def _list_extracted_directories() -> list[Path]:
    """Only those named by a digest, since `PROMM_CACHE` may point at a directory with the user's own files."""
    return list(get_extraction_directory().glob(f"{'[0-9a-f]' * 24}*/"))
