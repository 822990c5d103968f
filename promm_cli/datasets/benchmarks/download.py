"""Downloading and extracting benchmark files."""

import hashlib
import os
import tempfile
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

from filelock import FileLock

from promm_cli.datasets.archives import extract_archive
from promm_cli.utils import progress
from promm_cli.utils.errors import PrommError

MEGABYTE = 10**6


class DownloadError(PrommError):
    """A file could not be downloaded."""


def download_file(url: str, file: Path, md5: str | None) -> Path:
    """Resumes an interrupted download. `PROMM_MIRROR` replaces the URL's scheme and host."""
    if mirror := os.environ.get("PROMM_MIRROR"):
        url = mirror.rstrip("/") + urlsplit(url).path
    if file.exists():  # needs no lock, so a read-only cache works
        return file
    partial_file = file.with_name(f"{file.name}.part")
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_name(f".{file.name}.lock")):
        if file.exists():
            return file
        try:
            _download_remainder(url, partial_file)
        except (OSError, HTTPException) as error:
            raise DownloadError(f"Cannot download {url}: {error}. Repeat the command to continue.") from None
        with partial_file.open("rb") as content:
            is_intact = md5 is None or hashlib.file_digest(content, "md5").hexdigest() == md5
        if not is_intact:
            partial_file.unlink()
            raise DownloadError(f"{url} does not match its checksum, and was deleted. Repeat the command to try again.")
        return partial_file.replace(file)


def _download_remainder(url: str, partial_file: Path) -> None:
    offset = partial_file.stat().st_size if partial_file.exists() else 0
    try:
        response = urlopen(Request(url, headers={"Range": f"bytes={offset}-"} if offset else {}), timeout=30)
    except HTTPError as error:
        if error.code == 416:  # the partial file is already complete
            return
        raise
    # A server that cannot resume answers 200 and starts again.
    with response, partial_file.open("ab" if response.status == 206 else "wb") as file:
        total = -(-response.length // MEGABYTE) if response.length else None
        with progress.track(f"Downloading {partial_file.stem} (MB)", total) as advance:
            while block := response.read(MEGABYTE):
                file.write(block)
                advance(1)
        if response.length:
            raise HTTPException("the connection closed early")


def extract_domain(archive: Path, directory: Path) -> None:
    """Create `directory` atomically from the archive's directory of that name. Other members are discarded."""
    with tempfile.TemporaryDirectory(dir=directory.parent, prefix=".extracting-") as staging_directory:
        extract_archive(archive, Path(staging_directory))
        if not Path(staging_directory, directory.name).is_dir():
            raise PrommError(f"{archive} has no directory '{directory.name}'. Delete it and try again.")
        Path(staging_directory, directory.name).rename(directory)
