"""Listing a benchmark's images by its official class list and split."""

from collections.abc import Sequence

from promm_cli.datasets.benchmarks.catalog import Benchmark, get_benchmark
from promm_cli.datasets.benchmarks.domains import Domain, get_benchmark_directory, locate_domains, recognize_benchmark
from promm_cli.datasets.benchmarks.download import DownloadError, download_file
from promm_cli.datasets.classes import Classes
from promm_cli.datasets.listing import Listing, read_labels
from promm_cli.datasets.samples import Sample
from promm_cli.datasets.sources import read_data
from promm_cli.utils import progress
from promm_cli.utils.files import StrPath


def list_benchmark(
    src: Sequence[StrPath],
    tgt: StrPath,
    shots: int | None,
    labels: StrPath | None,
    root: StrPath | None,
    dataset: str | None,
    may_download: bool,
) -> Listing | None:
    """None if the arguments are ordinary directories and files."""
    if dataset == "none":
        return None
    benchmark = recognize_benchmark([*src, tgt], root) if dataset is None else get_benchmark(dataset)
    if benchmark is None:
        return None
    *sources, target = locate_domains(benchmark, [*src, tgt], root, may_download)
    source_samples = [sample for domain in sources for sample in _read_domain(benchmark, domain) if sample.label]
    classes = Classes(sorted({sample.label for sample in source_samples if sample.label}))
    labeled, unlabeled = (
        _read_official_list(benchmark, target, benchmark.target_list.format(role=role, domain=target.name, shots=shots))
        for role in ("labeled", "unlabeled")
    )
    if labeled:
        progress.note(f"This is {benchmark.title}: only the images of its official {shots}-shot split are used.")
    elif shots:
        progress.note(f"This is {benchmark.title}. It has no official {shots}-shot split, so --seed draws one.")
    else:
        progress.note(f"This is {benchmark.title}.")
    if labels:
        labeled = read_labels(labels, target.directory, root, classes)
    return Listing(classes.names, source_samples, unlabeled or _read_domain(benchmark, target), labeled, shots)


def _read_domain(benchmark: Benchmark, domain: Domain) -> list[Sample]:
    list_name = f"labeled_source_images_{domain.name}.txt"
    return _read_official_list(benchmark, domain, list_name) or read_data(domain.directory)


def _read_official_list(benchmark: Benchmark, domain: Domain, name: str) -> list[Sample] | None:
    """None if the benchmark has no list of this name."""
    if name not in benchmark.lists:
        return None
    file = get_benchmark_directory(benchmark) / "lists" / name
    try:
        download_file(f"{benchmark.lists_url}/{name}", file, benchmark.lists[name])
    except DownloadError as error:
        raise DownloadError(
            f"This is {benchmark.title}, and its official list is unavailable. {error} You can also save the list as "
            f"{file}, or pass --dataset none to `fit` to read plain directories and draw the shots by --seed."
        ) from None
    rows = (line.rpartition(" ")[0].split("/") for line in file.read_text(encoding="utf-8").splitlines() if line)
    return [Sample(domain.directory.joinpath(*parts[benchmark.lists_name_domain :]), parts[-2]) for parts in rows]
