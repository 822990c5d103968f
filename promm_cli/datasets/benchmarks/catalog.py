"""The benchmarks that `catalog.toml` describes."""

import tomllib
from functools import cache
from importlib.resources import files
from pathlib import Path

from promm_cli.utils.errors import UsageError, format_suggestion
from promm_cli.utils.records import Record


class Archive(Record):
    url: str
    bytes: int | None = None
    md5: str | None = None


class Benchmark(Record):
    name: str
    title: str
    terms: str
    domains: list[str]
    aliases: dict[str, list[str]] = {}
    """Other names that a domain's directory has in copies of the data set."""
    tasks: list[str]
    shots: int = 3
    recipe: str
    unsupervised_recipe: str = "paper"
    metric: str = "accuracy"
    instructions: str = ""
    archives: dict[str, Archive] = {}
    markers: dict[str, list[str]] = {}
    lists_url: str = ""
    lists: dict[str, str] = {}
    target_list: str = "{role}_target_images_{domain}_{shots}.txt"
    lists_name_domain: bool = True
    """Whether listed paths start with the domain's directory."""
    published: dict[int, dict[str, list[float]]] = {}

    def list_directory_names(self, domain: str) -> list[str]:
        return [domain, *self.aliases.get(domain, ())]

    def find_domain(self, directory_name: str) -> str | None:
        return next((domain for domain in self.domains if directory_name in self.list_directory_names(domain)), None)

    def has_marker_files(self, directory: Path) -> bool:
        """Domains of one benchmark may share file names, so the directory's own name selects the markers."""
        markers = self.markers.get(self.find_domain(directory.name) or "", [])
        return bool(markers) and all((directory / marker).is_file() for marker in markers)

    def get_published_accuracy(self, task: str, method: str | None, shots: int) -> float | None:
        percentages = self.published.get(shots, {}).get(method or "")
        return percentages[self.tasks.index(task)] / 100 if percentages and task in self.tasks else None


@cache
def load_catalog() -> dict[str, Benchmark]:
    tables = tomllib.loads((files("promm_cli.datasets.benchmarks") / "catalog.toml").read_text(encoding="utf-8"))
    return {name: Benchmark(name=name, **table) for name, table in tables.items()}


def get_benchmark(name: str) -> Benchmark:
    if name.lower() not in load_catalog():
        raise UsageError(
            f"Unknown benchmark '{name}'.{format_suggestion(name, load_catalog())} Known: {', '.join(load_catalog())}."
        )
    return load_catalog()[name.lower()]
