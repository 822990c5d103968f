"""The accuracy of trained models on the unlabeled target, as the mean of seeds 0 to 2."""

import tempfile
import warnings
from functools import cache

import numpy as np
from cached_features import extract_features, read_domain
from common import (
    MAIN_TASKS,
    OFFICE_TASKS,
    PACS_TASKS,
    SEEDS,
    find_domain,
    parse_arguments,
    print_header,
    print_row,
)

import promm_cli
from promm_cli.artifacts.manifest import read_manifest
from promm_cli.datasets.task import split_target

PROMM_TERMS = ("pseudo", "intra", "inter", "batch")


@cache
def fit_run(sources, target, seed, shot_count, recipe="fast", settings=()):
    """Return the run directory. `settings` has key-value pairs."""
    return promm_cli.fit(
        [find_domain(DATA_DIRECTORY, source) for source in sources],
        find_domain(DATA_DIRECTORY, target),
        shots=shot_count,
        recipe=recipe,
        seed=seed,
        dataset="none",
        out=tempfile.mkdtemp(dir=WORK_DIRECTORY),
        settings={"report": False, **dict(settings)},
    ).model


def fit_runs(tasks, shot_count, recipe="fast", settings=(), seeds=SEEDS):
    return [[fit_run(*task, seed, shot_count, recipe, settings) for seed in seeds] for task in tasks]


def read_metric(runs, name="accuracy"):
    return [[getattr(read_manifest(run).metrics, name) for run in task_runs] for task_runs in runs]


def print_runs(title, tasks, runs, recipe="fast"):
    print_header(title, tasks)
    print_row("probe", read_metric(runs, "baseline_accuracy"))
    print_row("teacher", read_metric(runs, "teacher_accuracy"))
    print_row(f"`{recipe}`", read_metric(runs))


def measure_shots():
    for shot_count in (3, 1):
        print_runs(f"{shot_count} shots", MAIN_TASKS, fit_runs(MAIN_TASKS, shot_count))


def measure_without_shots():
    for title, tasks in (("PACS, no shots", PACS_TASKS), ("Office-31, no shots", OFFICE_TASKS)):
        print_runs(title, tasks, fit_runs(tasks, 0))


def measure_skada():
    from skada import CORALAdapter, LinearOTMappingAdapter, SubspaceAlignmentAdapter

    adapters = {
        "linear OT": LinearOTMappingAdapter(reg=1e-3),
        "CORAL": CORALAdapter(reg=0.5),
        "subspace alignment": SubspaceAlignmentAdapter(n_components=128),
    }
    print_header("SKADA", MAIN_TASKS)
    for name, adapter in adapters.items():
        with warnings.catch_warnings(action="ignore"):
            scores = [score_skada_adapter(adapter, source, target) for (source,), target in MAIN_TASKS]
        for shot_count in (3, 1):
            print_row(f"{name}, {shot_count} shots", [task_scores[shot_count] for task_scores in scores])


def score_skada_adapter(adapter, source_name, target_name):
    """Accuracies by shot count, of a probe on the adapted features. The source and the shots have equal weight."""
    from sklearn.linear_model import LogisticRegression

    source, target = (read_domain(find_domain(DATA_DIRECTORY, name)) for name in (source_name, target_name))
    domain_ids = np.repeat([1, -2], [len(source), len(target)])
    adapted = adapter.fit_transform(extract_features(source + target).double().numpy(), sample_domain=domain_ids)
    features = dict(zip(source + target, np.real(adapted), strict=True))

    def collect_examples(samples):
        return [features[sample] for sample in samples], [sample.label for sample in samples]

    def score_probe(shot_count, seed):
        shots, unlabeled = split_target(target, None, shot_count, seed)
        weights = np.repeat([1, len(source) / len(shots)], [len(source), len(shots)])
        probe = LogisticRegression(C=1, max_iter=200).fit(*collect_examples(source + shots), weights)
        return probe.score(*collect_examples(unlabeled))

    return {shot_count: [score_probe(shot_count, seed) for seed in SEEDS] for shot_count in (3, 1)}


def measure_ablation():
    variants = {
        "`fast`": {},
        "without the teacher": {"guided": False},
        **{f"without the {term} term": {f"promm.lambda_{term}": 0} for term in PROMM_TERMS},
        "without all four": {f"promm.lambda_{term}": 0 for term in PROMM_TERMS},
    }
    print_header("Ablation, 3 shots", MAIN_TASKS)
    for name, settings in variants.items():
        print_row(name, read_metric(fit_runs(MAIN_TASKS, 3, settings=tuple(settings.items()))))


def measure_end_to_end():
    tasks, settings = MAIN_TASKS[:1], (("backbone", "resnet34.tv_in1k"), ("image_size", 112), ("steps", 500))
    print_runs("ResNet-34, 112 px, 500 steps", tasks, fit_runs(tasks, 3, "full", settings), "full")
    for method in ("source", "promm"):
        runs = fit_runs(tasks, 3, "paper", (*settings, ("method", method)), seeds=[0])
        print_row(f"`paper`, `{method}`, seed 0", read_metric(runs))


def measure_full():
    """Seed 0 only, since this needs a GPU."""
    print_runs("3 shots, seed 0", MAIN_TASKS, fit_runs(MAIN_TASKS, 3, "full", seeds=[0]), "full")
    print_row("`fast`", read_metric(fit_runs(MAIN_TASKS, 3, seeds=[0])))


SECTIONS = {
    "shots": measure_shots,
    "skada": measure_skada,
    "no_shots": measure_without_shots,
    "ablation": measure_ablation,
    "end_to_end": measure_end_to_end,
    "full": measure_full,
}

if __name__ == "__main__":
    DATA_DIRECTORY, section_names = parse_arguments(__doc__, SECTIONS)
    with tempfile.TemporaryDirectory() as WORK_DIRECTORY:
        for section_name in section_names:
            SECTIONS[section_name]()
