"""Recognizing a benchmark, and finding or downloading the directories of its domains."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from promm_cli.datasets.benchmarks.catalog import Benchmark, load_catalog
from promm_cli.datasets.benchmarks.download import download_file, extract_domain
from promm_cli.datasets.sources import find_data
from promm_cli.utils import progress
from promm_cli.utils.errors import PrommError, UsageError, format_name_list
from promm_cli.utils.files import StrPath, get_cache_directory


@dataclass(frozen=True)
class Domain:
    name: str
    directory: Path


def recognize_benchmark(arguments: Sequence[StrPath], root: StrPath | None) -> Benchmark | None:
    """The first benchmark that has a domain for each argument, and whose marker files are in those that exist."""
    directories = [directory for data in arguments if (directory := find_data(data, root))]
    missing_names = [str(data) for data in arguments if not find_data(data, root)]
    for benchmark in load_catalog().values():
        has_names = all(map(benchmark.find_domain, [*missing_names, *(directory.name for directory in directories)]))
        checkable = [path for path in directories if benchmark.find_domain(path.name) in benchmark.markers]
        if has_names and (checkable or not directories) and all(map(benchmark.has_marker_files, checkable)):
            return benchmark
    return None


def locate_domains(
    benchmark: Benchmark, arguments: Sequence[StrPath], root: StrPath | None, may_download: bool
) -> list[Domain]:
    """One domain for each argument. Those that are not on disk are downloaded."""
    names = [_parse_domain_name(benchmark, data) for data in arguments]
    directories = [_find_directory(benchmark, name, data, root) for name, data in zip(names, arguments, strict=True)]
    download_directory = Path(root) if root else get_benchmark_directory(benchmark)
    if missing := [name for name, directory in zip(names, directories, strict=True) if directory is None]:
        _confirm_download(benchmark, missing, root, download_directory, may_download)
        _download_domains(benchmark, missing, download_directory)
    return [Domain(name, path or download_directory / name) for name, path in zip(names, directories, strict=True)]


def get_benchmark_directory(benchmark: Benchmark) -> Path:
    return get_cache_directory() / "datasets" / benchmark.name


def _parse_domain_name(benchmark: Benchmark, data: StrPath) -> str:
    name = benchmark.find_domain(Path(data).name)
    if name is None:
        raise UsageError(
            f"{benchmark.title} has no domain '{Path(data).name}'. It has {format_name_list(benchmark.domains)}."
        )
    return name


def _find_directory(benchmark: Benchmark, name: str, data: StrPath, root: StrPath | None) -> Path | None:
    aliases = map(Path(data).with_name, benchmark.list_directory_names(name))
    candidates = (data, *aliases, get_benchmark_directory(benchmark) / name)
    return next((directory for candidate in candidates if (directory := find_data(candidate, root))), None)


def _confirm_download(
    benchmark: Benchmark, names: list[str], root: StrPath | None, directory: Path, may_download: bool
) -> None:
    problem = f"There is no directory {format_name_list(names)} here{f', under {root}' if root else ''} or under data/"
    if not benchmark.archives:
        raise PrommError(
            f"{problem}. If you mean {benchmark.title}: {benchmark.instructions} Then pass that as --root."
        )
    sizes = [benchmark.archives[name].bytes for name in names]
    size = f"{sum(filter(None, sizes)) / 1e9:.1f} GB" if all(sizes) else "several GB"
    message = (
        f"{problem}. As domains of {benchmark.title} they are {size} to download into {directory}, {benchmark.terms}."
    )
    if may_download:
        progress.note(message)
    elif not progress.confirm(f"{message} Download them?"):
        raise PrommError(f"{message} Pass --download to get them, or --root to use your own copy.")


def _download_domains(benchmark: Benchmark, names: list[str], directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / ".download.lock"):
        for name in names:
            if (directory / name).exists():
                continue
            archive = benchmark.archives[name]
            file = directory / archive.url.rpartition("/")[2]
            is_users_file = file.exists() and directory != get_benchmark_directory(benchmark)
            download_file(archive.url, file, archive.md5)
            extract_domain(file, directory / name)
            if not is_users_file:
                file.unlink()
