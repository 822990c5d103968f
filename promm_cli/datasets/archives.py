"""Extracting `.zip` and `.tar.*` archives into the cache."""

import lzma
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression.zstd import ZstdError
from functools import lru_cache, partial
from pathlib import Path, PureWindowsPath
from typing import IO, Any, NamedTuple

from filelock import FileLock

from promm_cli.utils import progress
from promm_cli.utils.errors import PrommError, format_name_list
from promm_cli.utils.files import compute_sha256, get_cache_directory

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")
MAX_ENTRY_COUNT = 500_000
MAX_EXTRACTED_BYTES = 100 * 10**9
# Images hardly compress, so beyond the first gigabyte a larger ratio is a decompression bomb.
MAX_COMPRESSION_RATIO = 100
MIN_BYTE_LIMIT = 10**9
MAX_ZIP_DIRECTORY_BYTES = 100 * 10**6
MAX_TAR_HEADER_BYTES = 10**6
_READ_ERRORS = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, ZstdError),
    *(EOFError, OSError, RuntimeError, ValueError, OverflowError),
)


class _Entry(NamedTuple):
    name: str
    size: int
    is_directory: bool
    open: Callable[[], Any] | None
    """None for a link or a device."""


class _BoundedTarInfo(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        # tarfile reads an extended header into memory, whatever its size.
        if not self.isreg() and self.size > MAX_TAR_HEADER_BYTES:
            raise tarfile.ReadError(f"a header has {self.size} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]


def get_extraction_directory() -> Path:
    return get_cache_directory() / "extracted"


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(ARCHIVE_SUFFIXES) and path.is_file()


def extract_if_archive(path: Path) -> Path:
    """The directory with an archive's content. Any other path is returned as it is."""
    return extract_once(path, partial(extract_archive, path)) if is_archive(path) else path


def extract_once(file: Path, extract: Callable[[Path], None], variant: str = "") -> Path:
    """The cache directory for the content of `file`. `extract` fills it on first use, completely or not at all."""
    status = file.stat()
    digest = _compute_digest(file.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    directory = get_extraction_directory() / f"{digest}{variant}"
    if not directory.is_dir():
        directory.parent.mkdir(parents=True, exist_ok=True)
        with (
            FileLock(directory.with_suffix(".lock")),
            tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory,
        ):
            if not directory.is_dir():
                (staging_directory := Path(temporary_directory, digest)).mkdir()
                extract(staging_directory)
                staging_directory.rename(directory)
    return directory


def compute_byte_limit(file: Path, directory: Path) -> int:
    """The most bytes that `file` may expand to in `directory`."""
    ratio_limit = max(MIN_BYTE_LIMIT, MAX_COMPRESSION_RATIO * file.stat().st_size)
    return min(MAX_EXTRACTED_BYTES, ratio_limit, shutil.disk_usage(directory).free)


@lru_cache
def _compute_digest(file: Path, *version: int) -> str:
    return compute_sha256(file)[:24]


def extract_archive(archive: Path, directory: Path) -> None:
    list_entries = _list_zip_entries if archive.suffix.lower() == ".zip" else _list_tar_entries
    try:
        entry_count = _check_entries(archive, list_entries(archive), compute_byte_limit(archive, directory))
        links = []
        with progress.track(f"Extracting {archive.name}", entry_count) as advance:
            for entry in list_entries(archive):
                if entry.open:
                    with entry.open() as stream:
                        _write_file(directory / _validate_name(archive, entry.name), stream)
                elif not entry.is_directory:
                    links.append(entry.name)
                advance(1)
    except UnicodeDecodeError:
        raise PrommError(
            f"The encoding of the names in {archive} is not UTF-8 or code page 437. Extract it yourself."
        ) from None
    except _READ_ERRORS as error:
        raise PrommError(f"{archive} cannot be extracted: {error}.") from None
    if links:
        progress.warn(f"{archive}: links and devices are not extracted: {format_name_list(links)}.")


def _check_entries(archive: Path, entries: Iterator[_Entry], byte_limit: int) -> int:
    """Validate every header before anything is written. Returns the entry count."""
    entry_count = byte_count = 0
    for entry in entries:
        _validate_name(archive, entry.name)
        entry_count, byte_count = entry_count + 1, byte_count + entry.size
        if entry_count > MAX_ENTRY_COUNT:
            raise _create_entry_limit_error(archive)
        if byte_count > byte_limit:
            raise PrommError(
                f"{archive} expands to more than {byte_limit / 1e9:.1f} GB, the limit for its size and the free "
                "space in the cache. Extract it yourself, and pass the directory."
            )
    return entry_count


def _create_entry_limit_error(archive: Path) -> PrommError:
    return PrommError(
        f"{archive} is over the limit of {MAX_ENTRY_COUNT:,} entries. Extract it yourself, and pass the directory."
    )


def _validate_name(archive: Path, name: str) -> Path:
    path = PureWindowsPath(name)  # Splits at either slash, and recognizes drives.
    if path.anchor or ".." in path.parts or any(PureWindowsPath(part).drive for part in path.parts):
        raise PrommError(f"{archive} has the entry '{name}', whose path is outside the archive.")
    return Path(*path.parts)


def _write_file(path: Path, stream: IO[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        shutil.copyfileobj(stream, file)


def _open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    """Names without the UTF-8 flag are UTF-8 from macOS, and code page 437 by the ZIP specification."""
    try:
        return zipfile.ZipFile(file, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        content = zipfile.ZipFile(file)
        # Other code pages decode to box-drawing and Greek characters, which would become class names.
        directories = (info.filename.rpartition("/")[0] for info in content.infolist() if not info.flag_bits & 0x800)
        if any(max(directory, default="") > "\xff" for directory in directories):
            raise
        return content


def _list_zip_entries(archive: Path) -> Iterator[_Entry]:
    with archive.open("rb") as file:
        # ZipFile loads the whole central directory, and has no public way to read its size first.
        end_record = zipfile._EndRecData(file)  # type: ignore[attr-defined]
        if end_record and (end_record[4] > MAX_ENTRY_COUNT or end_record[5] > MAX_ZIP_DIRECTORY_BYTES):
            raise _create_entry_limit_error(archive)
        with _open_zip(file) as content:
            for info in content.infolist():
                is_directory = info.filename.endswith(("/", "\\"))
                is_file = not is_directory and info.external_attr >> 28 != 0o12
                yield _Entry(
                    info.filename, info.file_size, is_directory, partial(content.open, info) if is_file else None
                )


def _list_tar_entries(archive: Path) -> Iterator[_Entry]:
    with tarfile.open(archive, tarinfo=_BoundedTarInfo) as content:
        while member := content.next():
            content.members.clear()  # type: ignore[attr-defined]  # tarfile keeps every header otherwise.
            opener = partial(content.extractfile, member) if member.isreg() else None
            yield _Entry(member.name, member.size, member.isdir(), opener)
        # tarfile takes a truncated or corrupt header for the end, and a checksum is verified only at the end.
        stream: Any = content.fileobj
        stream.seek(content.offset)
        trailer = stream.read(MAX_TAR_HEADER_BYTES)
        if not trailer or any(trailer):
            raise tarfile.ReadError("it is truncated or corrupt")
