"""`adapt` against its parent, with 8 strong views to save time. The data directory needs the six field tasks."""

import itertools
import shutil
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from cached_features import read_domain, score_run
from common import find_domain, parse_arguments, print_header, print_row, write_labels

import promm_cli
from promm_cli.artifacts.manifest import MANIFEST_FILE, WEIGHTS_FILE, read_manifest
from promm_cli.datasets.task import sort_by_digest
from promm_cli.models.weights import load_classifier, save_classifier
from promm_cli.utils.files import compute_sha256

SMALL_TASKS = [
    (("trashnet",), "realwaste"),
    (("aid",), "eurosat"),
    (("plantvillage",), "plantdoc"),
    (("ucmerced",), "rsscn7"),
]
LARGE_TASKS = [(("photo", "sketch"), "cartoon"), (("photo", "cartoon"), "sketch")]
SEEDS = (0, 1)
IMAGE_COUNTS = (14, 50, 150)
MAX_DOMAIN_SIZE = 800
RUN_OPTIONS = {"recipe": "fast", "settings": {"report": False, "strong_views": 8}}


def fit_parent(source, target, directory, shot_count=3):
    directory.mkdir()
    files = write_labels(directory / "source.csv", source), write_labels(directory / "target.csv", target)
    return promm_cli.fit(*files, shots=shot_count, dataset="none", out=directory / "run", **RUN_OPTIONS).model


def adapt_parent(parent, target, shot_count, seed):
    """Overwrites the previous child of `parent`."""
    file, output_directory = write_labels(parent.parent / "new.csv", target), parent.parent / "child"
    return promm_cli.adapt(
        file, model=parent, shots=shot_count, seed=seed, out=output_directory, overwrite=True, **RUN_OPTIONS
    )


def remove_target_statistics(run):
    """A copy of `run` without novelty statistics, as a format-1 model has none."""
    directory, manifest = Path(shutil.copytree(run, run.with_name("no-statistics"))), read_manifest(run)
    model = load_classifier(run, manifest)
    model.novelty = None
    save_classifier(model, manifest.backbone, directory / WEIGHTS_FILE)
    update = {"monitoring": None, "weights_sha256": compute_sha256(directory / WEIGHTS_FILE)}
    (directory / MANIFEST_FILE).write_text(manifest.model_copy(update=update).model_dump_json())
    return directory


def prepare_own_domain(data, source_name, target_name, directory):
    """Return a parent that was fitted on half of the target, and the other half. Waste gets a class `other`."""
    source, target = (read_domain(find_domain(data, name)) for name in (source_name, target_name))
    target, shot_count = target[:MAX_DOMAIN_SIZE], 3
    if target_name == "realwaste":
        unknown = [replace(sample, label="other") for sample in read_domain(find_domain(data, "realwaste-unknown"))]
        target, shot_count = sort_by_digest(target + unknown), 10
    return fit_parent(source, target[::2], directory, shot_count), target[1::2]


def prepare_new_domain(data, source_name, target_name, directory):
    """Return a parent that has seen only the source, and the target."""
    source, target = (read_domain(find_domain(data, name)) for name in (source_name, target_name))
    return fit_parent(source[::2], source[1::2], directory), target[:MAX_DOMAIN_SIZE]


def measure_gain(parent, samples, image_count, shot_count, seed):
    """The child's accuracy minus the parent's, on the images of `samples` that `adapt` did not see."""
    shuffled = [samples[row] for row in np.random.default_rng(seed).permutation(len(samples))]
    child, held_out = adapt_parent(parent, shuffled[:image_count], shot_count, seed).model, shuffled[image_count:]
    return score_run(child, held_out) - score_run(parent, held_out)


def print_gains(title, tasks, parents):
    print_header(title, tasks)
    for image_count, shot_count in itertools.product(IMAGE_COUNTS, (0, 1)):
        gains = [[measure_gain(*parent, image_count, shot_count, seed) for seed in SEEDS] for parent in parents]
        print_row(f"{image_count} images, {shot_count} shots", gains)


def measure_small_targets(data, directory, tasks=SMALL_TASKS, has_statistics=True):
    for title, prepare in (("Own domain", prepare_own_domain), ("New domain", prepare_new_domain)):
        parents = [prepare(data, source, target, directory / f"{title} {target}") for (source,), target in tasks]
        if not has_statistics:
            parents = [(remove_target_statistics(parent), samples) for parent, samples in parents]
        print_gains(title, tasks, parents)


def measure_large_targets(data, directory):
    def read_named_domain(name):
        return read_domain(find_domain(data, name))

    parents = [fit_parent(*map(read_named_domain, domains), directory / name) for domains, name in LARGE_TASKS]
    print_header("Whole targets", [(("→".join(domains),), name) for domains, name in LARGE_TASKS])
    for shot_count in (3, 0):
        runs = [
            [adapt_parent(parent, read_named_domain(name), shot_count, seed) for seed in SEEDS]
            for parent, (_, name) in zip(parents, LARGE_TASKS, strict=True)
        ]
        print_row(f"{shot_count} shots: the parent", [[run.baseline_accuracy for run in row] for row in runs])
        print_row("**`adapt`**", [[run.accuracy for run in row] for row in runs])


SECTIONS = {
    "small": measure_small_targets,
    "format_1": partial(measure_small_targets, tasks=SMALL_TASKS[:1], has_statistics=False),
    "large": measure_large_targets,
}

if __name__ == "__main__":
    data_directory, section_names = parse_arguments(__doc__, SECTIONS)
    for section_name in section_names:
        with tempfile.TemporaryDirectory() as work_directory:
            SECTIONS[section_name](data_directory, Path(work_directory))
