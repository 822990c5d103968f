"""The frozen teacher against its probe, without training a model. The data directory needs the six field tasks."""

import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from cached_features import extract_task_features, get_extractor, read_domain
from common import FIELD_TASKS, MAIN_TASKS, SEEDS, find_domain, parse_arguments, print_header, print_row
from PIL import Image

from promm_cli.adaptation.domain_features import DomainFeatures
from promm_cli.adaptation.source_sampling import select_source_rows
from promm_cli.adaptation.teacher import GraphTeacher
from promm_cli.config.recipe import load_recipe
from promm_cli.datasets.classes import Classes
from promm_cli.datasets.task import UNLABELED, split_target

TASKS = FIELD_TASKS + MAIN_TASKS
SHOT_COUNTS = (0, 1, 3, 10)
# The side to which the target is reduced, and its image count. EuroSAT is small already.
LOW_RESOLUTION_TARGETS = {
    (("aid",), "eurosat"): (None, None),
    (("pbc",), "bccd"): (64, 348),
    (("trashnet",), "realwaste"): (64, 400),
    (("plantvillage",), "plantdoc"): (96, 500),
    (("photo",), "cartoon"): (64, 400),
    (("webcam",), "amazon"): (64, 500),
    (("ucmerced",), "rsscn7"): (48, 400),
}


class Trial:
    """One teacher, which is scored for several sets of labels."""

    def __init__(self, source, target, matches_resolution=True):
        self.target = target
        classes = Classes(sample.label for sample in source + target)
        labels = torch.tensor([classes.index(sample.label) for sample in source + target])
        source_labels, self.true_labels = labels.split([len(source), len(target)])
        source_features, target_features = extract_task_features(source, target, matches_resolution)
        width = get_extractor().pooled_width
        features = DomainFeatures(source_features, source_labels, target_features, len(classes.names), width)
        self.teacher = GraphTeacher(load_recipe("fast", {}).teacher, features)

    def score_labels(self, labeled):
        """The accuracy of the probe and of the teacher on the images that are not in `labeled`."""
        digests = {sample.digest for sample in labeled}
        is_labeled = torch.tensor([sample.digest in digests for sample in self.target])
        labels = torch.where(is_labeled, self.true_labels, UNLABELED)
        return [
            (model.predict_probabilities(labels).argmax(dim=1) == self.true_labels)[~is_labeled].double().mean().item()
            for model in (self.teacher.baseline, self.teacher)
        ]

    def score_shots(self, shot_count):
        seeds = SEEDS if shot_count else SEEDS[:1]
        return [self.score_labels(split_target(self.target, None, shot_count, seed)[0]) for seed in seeds]


def read_task(data, task):
    """The source is the first sample that `fast` encodes."""
    source, target = (read_domain(find_domain(data, name)) for name in (*task[0], task[1]))
    class_names, labels = np.unique([sample.label for sample in source], return_inverse=True)
    return [source[row] for row in select_source_rows(torch.from_numpy(labels), len(class_names))], target


def print_table(title, tasks, scores):
    """`scores` maps the name of each condition to accuracies [task, seed, probe or teacher]."""
    print_header(title, tasks)
    for condition, values in scores.items():
        print_row(f"{condition}: probe", np.array(values)[..., 0])
        print_row("**teacher**", np.array(values)[..., 1])


def measure_shots(data, tasks=TASKS, title="Shots"):
    scores = defaultdict(list)
    for task in tasks:
        trial = Trial(*read_task(data, task))
        for shot_count in SHOT_COUNTS:
            scores[shot_count].append(trial.score_shots(shot_count))
    print_table(title, tasks, scores)


def measure_reversed(data):
    measure_shots(data, [((target,), source) for (source,), target in TASKS], "Reversed, shots")


def measure_random_labels(data):
    def score_task(source, target):
        trial, orders = Trial(source, target), [np.random.default_rng(seed).permutation(len(target)) for seed in SEEDS]
        return [trial.score_labels([target[row] for row in order[:40]]) for order in orders]

    print_table("Random labels", FIELD_TASKS, {40: [score_task(*read_task(data, task)) for task in FIELD_TASKS]})


def measure_partial_labels(data):
    """3 shots of half of the classes. The target has all classes."""

    def score_trial(trial, seed):
        shots = split_target(trial.target, None, 3, seed)[0]
        class_names = np.random.default_rng(seed).permutation(sorted({sample.label for sample in shots}))
        return trial.score_labels([sample for sample in shots if sample.label in class_names[len(class_names) // 2 :]])

    trials = (Trial(*read_task(data, task)) for task in TASKS)
    print_table("Half of the classes", TASKS, {3: [[score_trial(trial, seed) for seed in SEEDS] for trial in trials]})


def measure_low_resolution(data):
    scores = defaultdict(list)
    for task, (side, image_count) in LOW_RESOLUTION_TARGETS.items():
        source, target = read_task(data, task)
        with tempfile.TemporaryDirectory() as directory:
            target = write_reduced_images(target[:image_count], side, Path(directory)) if side else target
            for title, matches_resolution in (("plain source", False), ("reduced source", True)):
                trial = Trial(source, target, matches_resolution)
                for shot_count in SHOT_COUNTS[:3]:
                    scores[f"{shot_count} shots, {title}"].append(trial.score_shots(shot_count))
    print_table("Small targets", list(LOW_RESOLUTION_TARGETS), dict(sorted(scores.items())))


def write_reduced_images(samples, side, directory):
    """Like a coarser sensor, and with another filter than promm's."""
    for index, sample in enumerate(samples):
        image = Image.open(sample.path).convert("RGB")
        size = [round(length * side / (image.width * image.height) ** 0.5) for length in image.size]
        (directory / sample.label).mkdir(exist_ok=True)
        image.resize(size, Image.Resampling.BOX).save(directory / sample.label / f"{index}.jpg", quality=90)
    return read_domain(directory)


def measure_without_source(data):
    print_table("No source, shots", TASKS, {5: [Trial([], read_task(data, task)[1]).score_shots(5) for task in TASKS]})


def measure_skewed(data):
    scores = defaultdict(list)
    for task in MAIN_TASKS:
        source, target = read_task(data, task)
        for name, select_groups in (("Class sizes 30:1", skew_group_sizes), ("Two classes", lambda groups: groups[:2])):
            results = [score_skewed_target(source, target, select_groups, seed) for seed in SEEDS]
            scores[f"{name}, no shots"].append([without_shots for without_shots, _ in results])
            scores[f"{name}, 3 shots"].append([with_shots for _, with_shots in results])
    print_table("Skewed targets", MAIN_TASKS, scores)


def score_skewed_target(source, target, select_groups, seed):
    """Scores without shots, and with 3 shots of every class. `select_groups` picks from the other images by class."""
    shots, others = split_target(target, None, 3, seed)
    class_names = np.random.default_rng(seed).permutation(sorted({sample.label for sample in target}))
    groups = select_groups([[sample for sample in others if sample.label == name] for name in class_names])
    unlabeled = [sample for group in groups for sample in group]
    return Trial(source, unlabeled).score_labels([]), Trial(source, shots + unlabeled).score_labels(shots)


def skew_group_sizes(groups):
    groups = [*sorted(groups[:2], key=len, reverse=True), *groups[2:]]
    sizes = np.geomspace(len(groups[0]), len(groups[0]) / 30, len(groups))
    return [group[: max(1, round(size))] for group, size in zip(groups, sizes, strict=True)]


SECTIONS = {
    "shots": measure_shots,
    "reversed": measure_reversed,
    "random_labels": measure_random_labels,
    "partial_labels": measure_partial_labels,
    "low_resolution": measure_low_resolution,
    "no_source": measure_without_source,
    "skewed": measure_skewed,
}

if __name__ == "__main__":
    data_directory, section_names = parse_arguments(__doc__, SECTIONS)
    for section_name in section_names:
        SECTIONS[section_name](data_directory)
