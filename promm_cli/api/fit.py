"""`fit`: from a labeled source and a target to a run directory."""

import time
from collections.abc import Sequence
from typing import Unpack

from promm_cli.api.training_options import (
    TrainingOptions,
    read_resumed_defaults,
    resolve_candidates,
    resolve_destination,
)
from promm_cli.api.training_run import RunResult, run_training
from promm_cli.datasets.benchmarks.splits import list_benchmark
from promm_cli.datasets.columns import use_columns
from promm_cli.datasets.listing import check_label_arguments, list_files
from promm_cli.datasets.sources import list_data_arguments
from promm_cli.utils.errors import UsageError
from promm_cli.utils.files import StrPath


def fit(
    src: StrPath | Sequence[StrPath] | None = None,
    tgt: StrPath | None = None,
    *,
    shots: int | None = None,
    labels: StrPath | None = None,
    new_classes: Sequence[str] = (),
    root: StrPath | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    dataset: str | None = None,
    download: bool = False,
    kind: str = "fit",
    **options: Unpack[TrainingOptions],
) -> RunResult:
    """Train a classifier for the target domain.

    Args:
        src: Labeled images: one or several directories or label files. Without any, the target's labels alone
            define the classes.
        tgt: Images of the target domain. Required.
        shots: Draw this many labels per class from `tgt`, and hide the others.
        labels: The labeled target images. Without this or `shots`, all labels in `tgt` are used.
        new_classes: Classes that only the target has, even if they look like typos.
        root: The base directory of bare names and listed paths.
        path_column: The column of label tables that names the images. By default it is detected.
        label_column: The column of label tables that holds the classes. By default it is detected.
        dataset: The benchmark that `src` and `tgt` belong to, or "none". By default it is detected.
        download: Download a benchmark without asking.
        kind: Marks "demo" and "bench" runs, which do not count as the latest run.
        options: See `TrainingOptions`.
    """
    start_time = time.monotonic()
    if tgt is None:
        raise UsageError("`fit` needs a target: pass `tgt`.")
    sources = list_data_arguments(src)
    device, seed = options.get("device", "auto"), options.get("seed", 0)
    destination = resolve_destination(options, [*sources, tgt], labels, root)
    recipe, alternative = resolve_candidates(options, read_resumed_defaults(destination))
    check_label_arguments(shots, labels)
    with use_columns(path_column, label_column):
        listing = list_benchmark(sources, tgt, shots, labels, root, dataset, download) if sources else None
        listing = listing or list_files(sources, tgt, shots, labels, root, new_classes=new_classes)
    return run_training(
        kind, listing, recipe, destination, new_classes=new_classes, device=device, seed=seed, start_time=start_time,
        alternative=alternative,
    )  # fmt: skip
