"""`bench`: tasks by methods by seeds, beside the published figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Unpack

from promm_cli.api.fingerprints import compute_code_fingerprint, compute_data_fingerprint, hash_values
from promm_cli.api.fit import fit
from promm_cli.api.studies import Variant, list_study_variants, make_method_variant
from promm_cli.api.training_options import TrainingOptions, resolve_recipe
from promm_cli.artifacts.manifest import MANIFEST_FILE, read_manifest
from promm_cli.artifacts.run_index import RUNS_DIRECTORY
from promm_cli.config.recipe import RESUME_IGNORED_KEYS, Recipe
from promm_cli.datasets.benchmarks.catalog import Benchmark, get_benchmark
from promm_cli.datasets.benchmarks.domains import Domain, locate_domains
from promm_cli.reporting.benchmark_results import Cell, Results
from promm_cli.training.methods import METHODS
from promm_cli.utils import progress
from promm_cli.utils.errors import PrommError, UsageError, format_name_list
from promm_cli.utils.files import StrPath

RESULT_SIGNATURES = {"results.md": b"with the published figure", "results.csv": b"task,variant,seeds,"}
"""Text that each table contains if `bench` wrote it."""


@dataclass(frozen=True)
class BenchResult:
    folder: Path
    """The directory that holds `results.md`, `results.csv` and every run."""
    results: Results


@dataclass(frozen=True)
class _ResolvedVariant:
    variant: Variant
    options: TrainingOptions
    recipe: Recipe


@dataclass(frozen=True)
class _LocatedTask:
    name: str
    domains: list[Domain]
    """The sources, then the target."""
    fingerprint: str
    """Of its images and of promm's code."""


def bench(
    benchmark: str,
    *,
    methods: Sequence[str] = (),
    study: str | None = None,
    tasks: Sequence[str] = (),
    seeds: int = 1,
    shots: int | None = None,
    root: StrPath | None = None,
    download: bool = False,
    **options: Unpack[TrainingOptions],
) -> BenchResult:
    """Train and score each task, variant and seed. Runs of the same settings, images and code are reused or resumed.

    Args:
        benchmark: A name from the catalog, such as "domainnet".
        methods: The methods to compare. By default the recipe's.
        study: One of ProMM's ablations, whose variants replace `methods`.
        tasks: Each is `SOURCE:TARGET` or `SOURCE+SOURCE:TARGET`. By default the paper's.
        seeds: The number of seeds, counting from `seed`.
        shots: Labeled target images per class. By default the benchmark's.
        root: The directory that holds the domains.
        download: Download missing domains without asking.
        options: `TrainingOptions` for every run. `overwrite` trains finished runs again.
    """
    entry = get_benchmark(benchmark)
    shots = entry.shots if shots is None else shots
    options["recipe"] = options.get("recipe") or (entry.recipe if shots else entry.unsupervised_recipe)
    directory = Path(options.get("out") or RUNS_DIRECTORY / "bench" / entry.name)
    task_names = [_parse_task(entry, task) for task in tasks or entry.tasks]
    variants = _resolve_variants(methods, study, shots, options)
    _check_output_directory(directory)
    located_tasks = _locate_tasks(entry, task_names, root, download)
    cells = [_run_cell(entry, task, variant, seeds, directory) for task in located_tasks for variant in variants]
    results = Results(_format_caption(entry, variants[0].recipe, seeds, shots), cells)
    results.write(directory)
    return BenchResult(directory, results)


def _parse_task(benchmark: Benchmark, task: str) -> str:
    sources, _, target = task.replace(":", ">").partition(">")
    *source_names, target_name = names = [benchmark.find_domain(name) or "" for name in (*sources.split("+"), target)]
    if not all(names):
        raise UsageError(
            f"--task takes SOURCE:TARGET or SOURCE+SOURCE:TARGET from {format_name_list(benchmark.domains)}, "
            f"got '{task}'."
        )
    return f"{'+'.join(source_names)}>{target_name}"


def _resolve_variants(
    methods: Sequence[str], study: str | None, shots: int, options: TrainingOptions
) -> list[_ResolvedVariant]:
    """Validates every variant before the first long run."""
    methods = methods or [resolve_recipe(options, "paper").method]
    variants = list_study_variants(study, methods, shots) if study else [make_method_variant(m, shots) for m in methods]
    resolved = []
    for variant in variants:
        settings = {"report": False, **options.get("settings", {}), **variant.settings}
        # One --set serves all variants, and each takes the keys of its own method.
        other_methods = METHODS.keys() - {variant.method}
        settings = {key: value for key, value in settings.items() if key.partition(".")[0] not in other_methods}
        variant_options: TrainingOptions = {**options, "method": variant.method, "settings": settings}
        resolved.append(_ResolvedVariant(variant, variant_options, resolve_recipe(variant_options, "paper")))
    return resolved


def _check_output_directory(directory: Path) -> None:
    """`bench` replaces its tables on every call, so it must not mistake a user's files for them."""
    for name, signature in RESULT_SIGNATURES.items():
        if (directory / name).exists() and signature not in (directory / name).read_bytes():
            raise PrommError(f"{directory / name} was not written by `promm bench`. Choose another --out.")


def _locate_tasks(benchmark: Benchmark, names: list[str], root: StrPath | None, download: bool) -> list[_LocatedTask]:
    code_fingerprint, get_data_fingerprint = compute_code_fingerprint(), cache(compute_data_fingerprint)
    tasks = []
    for name in names:
        domains = locate_domains(benchmark, name.replace(">", "+").split("+"), root, download)
        fingerprints = [code_fingerprint, *(get_data_fingerprint(domain.directory) for domain in domains)]
        tasks.append(_LocatedTask(name, domains, hash_values(fingerprints)))
    return tasks


def _run_cell(
    benchmark: Benchmark, task: _LocatedTask, resolved: _ResolvedVariant, seed_count: int, directory: Path
) -> Cell:
    variant, options = resolved.variant, resolved.options
    *sources, target = (domain.directory for domain in task.domains)
    digest = hash_values([resolved.recipe.model_dump(exclude=RESUME_IGNORED_KEYS), variant.shots, task.fingerprint])
    first_seed, overwrite = options.get("seed", 0), options.get("overwrite", False)
    scores = []
    for seed in range(first_seed, first_seed + seed_count):
        out = directory / task.name.replace(">", "-") / f"{variant.method}-{digest[:8]}-{seed}"
        if overwrite or not (out / MANIFEST_FILE).exists():
            progress.note(f"{task.name}: {variant.label}, seed {seed}")
            run_options: TrainingOptions = {**options, "seed": seed, "out": out, "resume": not overwrite}
            fit(src=sources, tgt=target, shots=variant.shots, dataset=benchmark.name, kind="bench", **run_options)
        scores.append(getattr(read_manifest(out).metrics, benchmark.metric))
    published = benchmark.get_published_accuracy(task.name, variant.published_as, variant.shots)
    return Cell(task.name, variant.label, scores, published)


def _format_caption(benchmark: Benchmark, recipe: Recipe, seed_count: int, shots: int) -> str:
    return (
        f"{benchmark.title}: {benchmark.metric.replace('_', ' ')} in percent, mean ± deviation over {seed_count} "
        f"seed(s), with the published figure in brackets. Recipe {recipe.name}, {recipe.backbone} at "
        f"{recipe.image_size} px, {recipe.steps} steps, {shots} shots unless stated, final weights. The papers train "
        "at 224 px for their full length, and choose their checkpoints on target labels."
    )
