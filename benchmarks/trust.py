"""The estimate, headline, calibration, threshold and label errors, from promm's own functions on cached features.

Each target is cut to 1,000 images, and its teacher is built once. To save time the teacher is scored in place of the
`fast` model. `--only whole` compares that with whole `fit` runs.
"""

import tempfile
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import torch
from cached_features import extract_task_features, get_extractor, read_domain
from common import FIELD_TASKS, MAIN_TASKS, find_domain, parse_arguments, write_labels
from scipy.special import softmax

import promm_cli
from promm_cli.adaptation.cross_validation import assign_folds
from promm_cli.adaptation.domain_features import DomainFeatures
from promm_cli.adaptation.predictions import predict_target
from promm_cli.adaptation.teacher import GraphTeacher
from promm_cli.api.estimation import calibrate_logits, estimate_metrics
from promm_cli.api.teaching import Guidance
from promm_cli.artifacts.manifest import read_manifest
from promm_cli.config.recipe import load_recipe
from promm_cli.datasets.classes import Classes
from promm_cli.datasets.near_duplicates import group_domain
from promm_cli.datasets.task import UNLABELED, ByDomain, DomainData, Task, build_domain
from promm_cli.evaluation.calibration import convert_to_logits, fit_temperature
from promm_cli.evaluation.label_errors import find_mislabeled_rows
from promm_cli.evaluation.metrics import compute_calibration_error
from promm_cli.evaluation.threshold import select_threshold
from promm_cli.models.weights import load_classifier

TASK_GROUPS = {"field": FIELD_TASKS, "main": MAIN_TASKS}
RECIPE = load_recipe("fast", {})
MAX_TARGET_SIZE, DRAW_COUNT, RESAMPLE_COUNT = 1000, 5, 10
RANDOM, MISLABELED = "50 random", "3 shots, 10% wrong"


@dataclass(frozen=True)
class Run:
    target: DomainData
    true_labels: np.ndarray
    guidance: Guidance
    logits: np.ndarray
    features: torch.Tensor

    @property
    def scored_rows(self):
        return np.flatnonzero(~np.isin(self.target.group_ids, self.target.group_ids[self.target.labeled_rows]))

    def compute_accuracy(self, scores):
        return (np.asarray(scores).argmax(axis=1) == self.true_labels)[self.scored_rows].mean()

    @cached_property
    def calibrated(self):
        """The probabilities and the true labels of the scored rows."""
        temperature = calibrate_logits(self.logits, self.target, self.guidance, [self.features]).temperature
        return softmax(self.logits / temperature, axis=1)[self.scored_rows], self.true_labels[self.scored_rows]


@cache
def load_task(sources, target):
    """The task with every target label, its features and its teacher."""
    source_samples = read_domain(find_domain(DATA, sources[0]))
    classes = Classes(sorted({sample.label for sample in source_samples}))
    source, target = (
        group_domain(build_domain(samples, classes))
        for samples in (source_samples, read_domain(find_domain(DATA, target))[:MAX_TARGET_SIZE])
    )
    features = ByDomain(*extract_task_features(source.samples, target.samples))
    source_labels, width = torch.from_numpy(source.labels), get_extractor().pooled_width
    inputs = DomainFeatures(features.source, source_labels, features.target, len(classes.names), width)
    return Task(classes, source, target, []), features, GraphTeacher(RECIPE.teacher, inputs)


def draw_labels(task, setting, seed):
    rng, true_labels = np.random.default_rng(seed), task.target.labels
    order, labels = rng.permutation(len(true_labels)), np.full_like(true_labels, UNLABELED)
    shots = setting if isinstance(setting, int) else 3
    by_class = [order[true_labels[order] == index][:shots] for index in range(task.class_count)]
    rows = order[:50] if setting == RANDOM else np.concatenate(by_class)
    labels[rows] = true_labels[rows]
    if setting == MISLABELED:
        wrong = rng.choice(rows, round(len(rows) / 10), replace=False)
        labels[wrong] = (labels[wrong] + rng.integers(1, task.class_count, len(wrong))) % task.class_count
    samples = [replace(sample, sampling="random" if setting == RANDOM else None) for sample in task.target.samples]
    return replace(task.target, samples=samples, labels=labels)


@cache
def run_pipeline(names, setting, seed):
    task, features, teacher = load_task(*names)
    target = draw_labels(task, setting, seed)
    labels = torch.from_numpy(target.labels)
    folds = assign_folds(labels, target.group_ids, has_source=True)
    guidance = Guidance(*predict_target([teacher.baseline, teacher], labels, folds, task.class_count), [])
    logits = convert_to_logits(guidance.teacher_probabilities.numpy())
    return Run(target, task.target.labels, guidance, logits, features.target)


def print_table(settings, measure, task_groups=TASK_GROUPS):
    """`measure` returns lists of values by name. Each cell is their mean over the runs of a group, in percent."""
    print(f"\n| Labels | Figure | {' | '.join(task_groups)} | all | Count |\n|{'---|' * (len(task_groups) + 4)}")
    for setting in settings:
        seeds = range(DRAW_COUNT if setting else 1)
        groups = [
            [measure(run_pipeline(task, setting, seed)) for task in tasks for seed in seeds]
            for tasks in task_groups.values()
        ]
        for name in groups[0][0]:
            columns = [np.concatenate([figures[name] for figures in group]) for group in groups]
            columns.append(np.concatenate(columns))
            cells = " | ".join(f"{100 * values.mean():.1f}" if len(values) else "" for values in columns)
            print(f"| {setting} | {name} | {cells} | {len(columns[-1])} |", flush=True)


def measure_estimate(run):
    metrics, accuracy = (
        estimate_metrics(run.logits.argmax(axis=1), run.target, run.guidance),
        run.compute_accuracy(run.logits),
    )
    estimates, verdict = [metrics.estimate] if metrics.estimate else [], metrics.comparison.verdict
    gain = accuracy - run.compute_accuracy(run.guidance.baseline.probabilities)
    return {
        "interval holds the accuracy": [estimate.low <= accuracy <= estimate.high for estimate in estimates],
        "error": [abs(estimate.accuracy - accuracy) for estimate in estimates],
        "width": [estimate.high - estimate.low for estimate in estimates],
        "headline is decided": [verdict != "unknown"],
        "headline is wrong": [(verdict == "better" and gain <= 0) or (verdict == "worse" and gain >= 0)],
    }


def compute_ece(probabilities, labels):
    return compute_calibration_error(probabilities.max(axis=1), probabilities.argmax(axis=1) == labels)


def measure_calibration(run):
    probabilities, labels = run.calibrated
    return {
        "calibration error": [compute_ece(probabilities, labels)],
        "mean confidence minus accuracy": [probabilities.max(axis=1).mean() - run.compute_accuracy(run.logits)],
    }


def measure_calibrate_command(run):
    """The labels are drawn from the unlabeled rows, and the figures are measured on the others."""
    probabilities, labels = run.calibrated
    logits, is_correct = convert_to_logits(probabilities), probabilities.argmax(axis=1) == labels
    figures = {"calibration error after 100 labels": []}
    rng = np.random.default_rng(run.target.labeled_rows)
    for order in (rng.permutation(len(labels)) for _ in range(RESAMPLE_COUNT)):
        scaled = softmax(logits / fit_temperature(logits[order[:100]], labels[order[:100]]), axis=1)
        figures["calibration error after 100 labels"].append(compute_ece(scaled[order[100:]], labels[order[100:]]))
        rows, others = order[:150], order[150:]
        confidence = softmax(logits / fit_temperature(logits[rows], labels[rows]), axis=1).max(axis=1)
        for precision in (0.9, 0.95):
            threshold = select_threshold(confidence[rows], is_correct[rows], precision)
            masks = [] if threshold is None else [confidence[others] >= threshold]
            for name, values in {
                "has a threshold": [threshold is not None],
                "reached on the others": [is_correct[others][mask].mean() >= precision for mask in masks],
                "coverage": [mask.mean() for mask in masks],
            }.items():
                figures.setdefault(f"precision {precision} from 150 labels: {name}", []).extend(values)
    return figures


def measure_label_errors(run):
    out_of_fold = run.guidance.teacher.out_of_fold
    is_flagged = np.isin(
        range(len(out_of_fold.rows)), find_mislabeled_rows(out_of_fold.labels, out_of_fold.probabilities)
    )
    is_wrong = out_of_fold.labels != run.true_labels[out_of_fold.rows]
    return {"correct labels flagged": is_flagged[~is_wrong], "wrong labels flagged": is_flagged[is_wrong]}


def fit_whole_run(names, run):
    """`run` with the logits of a whole `fit` on its images and labels, and that fit's metrics."""
    with tempfile.TemporaryDirectory() as directory:
        target = write_labels(Path(directory, "target.csv"), run.target.samples)
        shots = write_labels(Path(directory, "shots.csv"), run.target.select_samples(run.target.labeled_rows))
        options = {"recipe": "fast", "dataset": "none", "out": Path(directory, "run"), "settings": {"report": False}}
        model = promm_cli.fit(find_domain(DATA, names[0][0]), target, labels=shots, kind="bench", **options).model
        manifest = read_manifest(model)
        logits = load_classifier(model, manifest).head.forward_in_chunks(run.features).logits.numpy()
    assert manifest.classes == load_task(*names)[0].classes.names
    return replace(run, logits=logits), manifest.metrics


def compare_with_whole_runs():
    print("\n| Target, 3 shots | Path | Accuracy | Estimate | Low | High | Calibration error | After 100 labels |")
    print("|---" * 8 + "|")
    for names in (*FIELD_TASKS[1::2], MAIN_TASKS[-1]):
        run = run_pipeline(names, 3, 0)
        whole_run, metrics = fit_whole_run(names, run)
        estimate = estimate_metrics(run.logits.argmax(axis=1), run.target, run.guidance).estimate
        for path, result, interval, ece in (
            ("teacher", run, estimate, compute_ece(*run.calibrated)),
            ("`fit`", whole_run, metrics.estimate, metrics.ece),
        ):
            calibrated = np.mean(measure_calibrate_command(result)["calibration error after 100 labels"])
            values = (
                result.compute_accuracy(result.logits),
                interval.accuracy,
                interval.low,
                interval.high,
                ece,
                calibrated,
            )
            print(f"| {names[1]} | {path} | {' | '.join(f'{100 * value:.1f}' for value in values)} |", flush=True)


SECTIONS = {
    "estimate": lambda: print_table((3, RANDOM, 10), measure_estimate),
    "calibration": lambda: print_table((0, 3), measure_calibration),
    "calibrate": lambda: print_table((3,), measure_calibrate_command),
    "label-errors": lambda: print_table((3,), measure_label_errors),
    "wrong-labels": lambda: print_table((MISLABELED,), measure_label_errors, {"main": MAIN_TASKS}),
    "whole": compare_with_whole_runs,
}

if __name__ == "__main__":
    DATA, section_names = parse_arguments(__doc__, SECTIONS)
    torch.set_num_threads(1)
    for section_name in section_names:
        SECTIONS[section_name]()
