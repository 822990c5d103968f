"""Turning answers and guesses into the views of a session."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

import numpy as np

from promm_cli.datasets.markers import is_other_class
from promm_cli.datasets.samples import Sample, Sampling
from promm_cli.datasets.task import Task
from promm_cli.labeling.answers import Answer, Answers
from promm_cli.labeling.class_list import ClassList
from promm_cli.labeling.display_text import to_display_text
from promm_cli.labeling.guesses import Guesses
from promm_cli.labeling.question_queue import PINNED_COUNT
from promm_cli.labeling.views import AnswerCounts, ClassView, ImagePage, ImageView, Question

EXAMPLE_COUNT = 3
GUESS_COUNT = 9


class Presenter:
    def __init__(self, task: Task, classes: ClassList) -> None:
        self._images = task.target.samples
        self._classes = classes
        self._source_examples = {
            name: task.source.select_samples(np.flatnonzero(task.source.labels == index)[:EXAMPLE_COUNT])
            for index, name in enumerate(task.classes)
        }

    def list_source_examples(self) -> list[Sample]:
        return [sample for samples in self._source_examples.values() for sample in samples]

    def count_answers(self, answers: Answers, lost_count: int) -> AnswerCounts:
        labeled = [answer for answer in answers.values() if answer.label]
        random_count = sum(answer.sampling == "random" for answer in labeled)
        skipped_count = sum(answer.is_skipped for answer in answers.values())
        return AnswerCounts(len(self._images), len(labeled), random_count, skipped_count, lost_count)

    def describe_classes(self, answers: Answers, guesses: Guesses | None) -> list[ClassView]:
        rows_by_class = self.group_rows_by_class(answers)
        predicted_counts: Counter[str | None] = Counter()
        if guesses:
            predicted = np.delete(guesses.class_indices, [row for row, answer in answers.items() if answer.is_given])
            for name, count in zip(guesses.class_names, np.bincount(predicted).tolist(), strict=False):
                predicted_counts[self._classes.find_name(name)] += count
        views = []
        for name in self._classes.names:
            rows = rows_by_class[name]
            examples = [self._images[row] for row in rows[:EXAMPLE_COUNT]] + self._source_examples.get(name, [])
            example_ids = [sample.digest for sample in examples[:EXAMPLE_COUNT]]
            flags = self._classes.is_fixed(name), is_other_class(name)
            views.append(ClassView(name, len(rows), predicted_counts[name], example_ids, *flags))
        return views

    def describe_questions(self, questions: Mapping[int, Sampling], guesses: Guesses | None) -> list[Question]:
        views = []
        for index, (row, sampling) in enumerate(questions.items()):
            ranked = guesses.rank_class_names(row, GUESS_COUNT) if guesses and sampling == "active" else []
            names = list(filter(None, map(self._classes.find_name, ranked)))
            views.append(Question(self._describe_image(row, Answer(sampling=sampling)), names, index < PINNED_COUNT))
        return views

    def list_predicted_images(
        self, name: str, guesses: Guesses | None, excluded_rows: Collection[int], count: int
    ) -> ImagePage:
        """The images that the teacher assigns to the class `name`, most confident first."""
        names = [self._classes.find_name(guessed) for guessed in guesses.class_names] if guesses else []
        if guesses is None or name not in names:
            return ImagePage([], 0)
        rows = [row for row in guesses.rank_rows(names.index(name)) if row not in excluded_rows]
        return ImagePage([self._describe_image(row, Answer()) for row in rows[:count]], len(rows))

    def list_answered_images(self, answers: Answers, name: str | None, skipped_only: bool, count: int) -> ImagePage:
        """The last rows of the label file first."""
        if name is None:
            rows = [row for row, answer in answers.items() if (answer.is_skipped if skipped_only else answer.is_given)]
        else:
            rows = self.group_rows_by_class(answers)[name]
        return ImagePage([self._describe_image(row, answers[row]) for row in rows[::-1][:count]], len(rows))

    def group_rows_by_class(self, answers: Answers) -> dict[str | None, list[int]]:
        names = {label: self._classes.find_name(label) for label in {answer.label for answer in answers.values()}}
        groups = defaultdict(list)
        for row, answer in answers.items():
            groups[names[answer.label]].append(row)
        return groups

    def _describe_image(self, row: int, answer: Answer) -> ImageView:
        image, label = self._images[row], self._classes.find_name(answer.label)
        name = to_display_text(image.path.name)
        return ImageView(image.digest, name, label, answer.is_skipped, answer.sampling == "random")
