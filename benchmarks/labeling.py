"""The selection of `label` and `suggest`, with a simulated labeler."""

import numpy as np
import torch
from cached_features import extract_task_features, get_extractor, read_domain
from common import FIELD_TASKS, MAIN_TASKS, SEEDS, find_domain, parse_arguments, print_header, print_row

from promm_cli.adaptation.active_learning import ActiveSelector
from promm_cli.adaptation.domain_features import DomainFeatures
from promm_cli.adaptation.teacher import GraphTeacher
from promm_cli.config.recipe import load_recipe
from promm_cli.datasets.task import UNLABELED
from promm_cli.labeling.question_queue import RANDOM_INTERVAL

TASKS = FIELD_TASKS + MAIN_TASKS
MAX_SOURCE_IMAGES, MAX_TARGET_IMAGES = 500, 1000
# Labels a class at each refit. The page refits after every answer.
REFIT_BUDGETS = (1, 2, 3, 4, 5, 7, 10, 15, 20)
REPORTED_BUDGETS = (1, 2, 3, 5, 10, 20)
RANDOM_DRAW_COUNT, OTHER_DRAW_COUNT = 2, 10
KNOWN_IMAGE_COUNT, UNKNOWN_IMAGE_COUNT = 700, 50
OTHER_TASKS = [FIELD_TASKS[1], FIELD_TASKS[3]]


class Simulation:
    """The last third of the target is held out: it is unlabeled data for the teacher, and is never selected."""

    def __init__(self, source, target, seed, has_other=False):
        names = sorted({sample.label for sample in source})
        indices = {name: index for index, name in enumerate(names)}
        source_labels = torch.tensor([indices[sample.label] for sample in source])
        self.truth = torch.tensor([indices.get(sample.label, len(names)) for sample in target])
        self.class_count, self.pool_size = len(names), 2 * len(target) // 3
        (source_features, target_features), width = extract_task_features(source, target), get_extractor().pooled_width
        features = DomainFeatures(source_features, source_labels, target_features, len(names) + has_other, width)
        self.teacher = GraphTeacher(load_recipe("fast", {}).teacher, features)
        self.selector = ActiveSelector(self.teacher, features)
        self.rng = np.random.default_rng([seed, 1])

    def predict_probabilities(self, rows):
        labels = torch.full_like(self.truth, UNLABELED)
        labels[rows] = self.truth[rows]
        return self.teacher.predict_probabilities(labels)

    def score_held_out(self, probabilities):
        return float((probabilities.argmax(dim=1) == self.truth)[self.pool_size :].float().mean())

    def draw_randomly(self, budgets):
        """Yield the budget, the labeled rows and the teacher's probabilities."""
        order = self.rng.permutation(self.pool_size).tolist()
        for budget in budgets:
            rows = order[: budget * self.class_count]
            yield budget, rows, self.predict_probabilities(rows)

    def select_actively(self, budgets, has_random=False):
        """Like `draw_randomly`. With `has_random`, every RANDOM_INTERVAL-th label is random, as on the page."""
        rows, probabilities = [], self.predict_probabilities([])
        for budget in budgets:
            total = min(budget * self.class_count, self.pool_size)
            random_count = has_random * (total // RANDOM_INTERVAL - len(rows) // RANDOM_INTERVAL)
            answered, candidates = torch.tensor(rows, dtype=torch.int64), self._list_unlabeled(rows)
            references = answered[self.truth[answered] < self.class_count]
            count = total - len(rows) - random_count
            rows = rows + self.selector.select_rows(count, candidates, answered, references, probabilities)
            rows += self.rng.permutation(self._list_unlabeled(rows).numpy())[:random_count].tolist()
            probabilities = self.predict_probabilities(rows)
            yield budget, rows, probabilities

    def _list_unlabeled(self, rows):
        return torch.from_numpy(np.setdiff1d(np.arange(self.pool_size), np.array(rows, dtype=np.int64)))


def sample_domain(data, name, count, rng):
    samples = list({sample.digest: sample for sample in read_domain(find_domain(data, name))}.values())
    return [samples[index] for index in rng.permutation(len(samples))[:count]]


def measure_curve(data):
    def score_rules(sources, target, seed):
        rng = np.random.default_rng(seed)
        source = sample_domain(data, sources[0], MAX_SOURCE_IMAGES, rng)
        simulation = Simulation(source, sample_domain(data, target, MAX_TARGET_IMAGES, rng), seed)

        def score_steps(steps):
            return [simulation.score_held_out(result) for budget, _, result in steps if budget in REPORTED_BUDGETS]

        random_scores = [score_steps(simulation.draw_randomly(REPORTED_BUDGETS)) for _ in range(RANDOM_DRAW_COUNT)]
        return [
            np.mean(random_scores, axis=0),
            score_steps(simulation.select_actively(REFIT_BUDGETS)),
            score_steps(simulation.select_actively(REFIT_BUDGETS, has_random=True)),
        ]

    # Tasks, seeds, rules, budgets.
    scores = np.array([[score_rules(*task, seed) for seed in SEEDS] for task in TASKS])
    names = ("random", "selected", "selected, one in four random")
    print(f"\n| Labels a class | {' | '.join(map(str, REPORTED_BUDGETS))} |\n|{'---|' * (len(REPORTED_BUDGETS) + 1)}")
    for name, means in zip(names, 100 * scores.mean(axis=(0, 1)), strict=True):
        print(f"| {name} | {' | '.join(f'{mean:.1f}' for mean in means)} |")
    print_header("Labels a class", TASKS)
    for rule, budget in ((0, 5), (0, 10), (1, 5), (2, 5)):
        print_row(f"{budget} {names[rule]}", scores[:, :, rule, REPORTED_BUDGETS.index(budget)])
    differences = 100 * (scores[:, :, 1, REPORTED_BUDGETS.index(5)] - scores[:, :, 0, REPORTED_BUDGETS.index(10)])
    standard_error = differences.std(ddof=1) / np.sqrt(differences.size)
    print(f"\n5 selected minus 10 random: {differences.mean():+.1f}, standard error {standard_error:.1f}")


def measure_other(data):
    def score_rules(sources, target, seed):
        rng = np.random.default_rng(seed)
        samples = sample_domain(data, target, KNOWN_IMAGE_COUNT, rng)
        samples += sample_domain(data, f"{target}-unknown", UNKNOWN_IMAGE_COUNT, rng)
        source = sample_domain(data, sources[0], MAX_SOURCE_IMAGES, rng)
        simulation = Simulation(source, [samples[i] for i in rng.permutation(len(samples))], seed, has_other=True)
        is_other = simulation.truth == simulation.class_count

        def score_last_step(steps):
            *_, (_, rows, probabilities) = steps
            is_found = probabilities.argmax(dim=1) == simulation.class_count
            recall = is_found[simulation.pool_size :][is_other[simulation.pool_size :]].float().mean()
            return float(is_other[rows].float().mean()), float(recall)

        random_scores = [score_last_step(simulation.draw_randomly([5])) for _ in range(OTHER_DRAW_COUNT)]
        return [*np.mean(random_scores, axis=0), *score_last_step(simulation.select_actively(range(1, 6)))]

    scores = np.array([[score_rules(*task, seed) for seed in SEEDS] for task in OTHER_TASKS])
    print_header("5 labels a class", OTHER_TASKS)
    names = [f"{rule}: {name}" for rule in ("random", "selected") for name in ("labels that are `other`", "its recall")]
    for index, name in enumerate(names):
        print_row(name, scores[:, :, index], digits=0)


if __name__ == "__main__":
    sections = {"curve": measure_curve, "other": measure_other}
    data_directory, selected_names = parse_arguments(__doc__, sections)
    for section_name in selected_names:
        sections[section_name](data_directory)
