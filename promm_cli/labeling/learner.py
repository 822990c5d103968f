"""The guesses and the selection of images, for any answers. `suggest` and the page share them."""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from promm_cli.adaptation.cross_validation import assign_folds, predict_out_of_fold
from promm_cli.adaptation.domain_features import DomainFeatures
from promm_cli.adaptation.model_selection import MIN_LABEL_COUNT, Screening, select_candidate
from promm_cli.artifacts.manifest import Estimate
from promm_cli.config.recipe import TeacherSettings
from promm_cli.datasets.markers import is_other_class
from promm_cli.datasets.near_duplicates import group_domain
from promm_cli.datasets.task import Task
from promm_cli.evaluation.estimate import OutOfFoldPredictions, estimate_accuracy, weight_labels
from promm_cli.labeling.answers import Answers, collect_classes, encode_labels
from promm_cli.labeling.candidate import Alternative, Candidate
from promm_cli.labeling.guesses import Guesses


class Learner:
    """The `add_` methods and `group_near_duplicates` may run in one thread while another calls the rest."""

    def __init__(
        self,
        settings: TeacherSettings,
        task: Task,
        parent_rows: Collection[int] = (),
        alternative: Alternative | None = None,
    ) -> None:
        """`parent_rows` are the target rows whose labels the parent model was trained on."""
        self._settings = settings
        self._base_classes = task.classes.names
        self._target = task.target
        self._parent_rows = set(parent_rows)
        self._candidates: list[Candidate] = []
        self._chosen_index = 0
        self.alternative = alternative
        self._screening: Screening | None = None
        self._first_out_of_fold: OutOfFoldPredictions | None = None
        self._next_screening_label_count = 0

    @property
    def teacher_name(self) -> str | None:
        return self._candidates[self._chosen_index].name if self._candidates else None

    def add_teacher(self, name: str, features: DomainFeatures) -> None:
        self._candidates.append(Candidate(name, self._settings, features))

    def group_near_duplicates(self) -> None:
        """Until this is called, cross-validation treats near duplicates as independent."""
        self._target = group_domain(self._target)

    @property
    def is_screening_due(self) -> bool:
        """The alternative is considered after the first cross-validation, and again whenever the labels double."""
        out_of_fold = self._first_out_of_fold
        is_open = self.alternative is not None and len(self._candidates) == 1
        return is_open and out_of_fold is not None and len(out_of_fold.rows) >= self._next_screening_label_count

    def add_alternative_teacher(self) -> bool:
        """Add it if `auto` would try it on the labels of the last `choose_teacher`. Returns whether it was added."""
        if self.alternative and (out_of_fold := self._first_out_of_fold) and self.is_screening_due:
            self._next_screening_label_count = max(MIN_LABEL_COUNT, 2 * len(out_of_fold.rows))
            self._screening = self.alternative.screen(self._candidates[0].features, out_of_fold)
            if self._screening.tries_cnn:
                self.add_teacher(self.alternative.name, self.alternative.extract_features())
                return True
        return False

    def predict_classes(self, answers: Answers) -> Guesses | None:
        """None while fewer than two classes are known. A parent model guesses until there is a label that it lacks."""
        candidate, (class_names, labels) = self._candidates[self._chosen_index], self._encode_answers(answers)
        has_new_label = any(answer.label and row not in self._parent_rows for row, answer in answers.items())
        if (parent_logits := self._candidates[0].features.parent_logits) is not None and not has_new_label:
            return Guesses(self._base_classes, parent_logits.softmax(dim=1))
        if len(class_names) < 2:
            return None
        return Guesses(class_names, candidate.get_teacher(len(class_names)).predict_probabilities(labels))

    def select_rows(self, answers: Answers, guesses: Guesses | None, count: int) -> list[int]:
        """The `count` most useful rows that are not in `answers`, best first."""
        answered = torch.tensor(sorted(answers), dtype=torch.int64)
        is_candidate = torch.ones(len(self._target), dtype=torch.bool).index_fill_(0, answered, False)
        references = [row for row, answer in answers.items() if answer.label and not is_other_class(answer.label)]
        return self._candidates[self._chosen_index].selector.select_rows(
            count,
            candidates=is_candidate.nonzero().flatten(),
            answered=answered,
            references=torch.tensor(sorted(references), dtype=torch.int64),
            probabilities=guesses.probabilities if guesses else None,
        )

    def choose_teacher(self, answers: Answers) -> OutOfFoldPredictions | None:
        """Cross-validate the teachers and keep the better one, as `auto` does. The result includes that choice."""
        class_names, labels = self._encode_answers(answers)
        if (class_count := len(class_names)) < 2:
            return None
        predictors = [candidate.get_teacher(class_count).predict_probabilities for candidate in list(self._candidates)]
        folds = assign_folds(labels, self._target.group_ids, has_source=bool(self._base_classes))
        self._first_out_of_fold, *others = predict_out_of_fold(predictors, labels, folds, class_count)
        if not (others and self._screening):
            return self._first_out_of_fold
        selection = select_candidate(self._screening, self._first_out_of_fold, others[0], folds.numpy())
        self._chosen_index = int(selection.prefers_cnn)
        return selection.out_of_fold

    def estimate_accuracy(
        self, answers: Answers, guesses: Guesses, out_of_fold: OutOfFoldPredictions
    ) -> Estimate | None:
        """`guesses` and `out_of_fold` are the results for these `answers`."""
        group_ids, predicted = self._target.group_ids, guesses.class_indices
        sampling = np.full(len(group_ids), "", dtype=object)
        sampling[list(answers)] = [answer.sampling or "" for answer in answers.values()]
        # No fold can withhold a label from the parent, so its rows are left out like the selected ones.
        sampling[np.isin(group_ids, group_ids[list(self._parent_rows)])] = "active"
        weighted = weight_labels(out_of_fold, predicted, self._encode_answers(answers)[1].numpy(), sampling, group_ids)
        return estimate_accuracy(out_of_fold, predicted, weighted)

    def _encode_answers(self, answers: Answers) -> tuple[list[str], Tensor]:
        classes = collect_classes(self._base_classes, answers)
        return classes.names, torch.from_numpy(encode_labels(answers, classes, len(self._target)))
