"""Self-training: a teacher that is rebuilt on the model's own features at the start of each round.

Some shots are used from the start. The others enter training fold by fold,
and each fold is predicted just before it enters. That gives out-of-fold
predictions from a single training run (progressive validation; Blum, Kalai and Langford, 1999).
"""

import copy

import torch
from torch import Tensor

from promm_cli.adaptation.cross_validation import NO_FOLD
from promm_cli.adaptation.head_teacher import HeadTeacher, select_confident_targets
from promm_cli.config.recipe import Recipe
from promm_cli.datasets.task import UNLABELED
from promm_cli.models.batch_statistics import encode_domain, encode_pixels
from promm_cli.models.classifier import Classifier

# Self-training can swap whole classes unless each starts with this many labels.
MIN_INITIAL_LABELS = 2
# The fraction of the rounds after which each validation fold enters training. Further folds repeat this sequence.
FOLD_ENTRY_FRACTIONS = (1 / 3, 1 / 2)
# The fraction of each class that gets a pseudo-label, in the first round and in the last.
FIRST_FRACTION, LAST_FRACTION = 0.5, 0.9


class SelfTeacher:
    def __init__(
        self, recipe: Recipe, step_count: int, pixels: Tensor, labels: Tensor, folds: Tensor, class_count: int
    ) -> None:
        """`pixels`, `labels` and `folds` have one entry for each target row. A row with NO_FOLD enters at once."""
        self._settings, self._pixels, self._labels = recipe.teacher, pixels, labels
        self._dihedral = recipe.self_training.dihedral is True
        self._has_fold = folds != NO_FOLD
        round_starts = torch.arange(recipe.self_training.rounds) * step_count // recipe.self_training.rounds
        self._round_starts: set[int] = set(round_starts.tolist())
        entry_rounds = (torch.tensor(FOLD_ENTRY_FRACTIONS) * len(round_starts)).round().long()
        fold_steps = round_starts[entry_rounds.clamp(max=len(round_starts) - 1)]
        self.entry_steps = fold_steps[folds % len(fold_steps)] * self._has_fold
        """The first step at which each row's label may be used."""
        self.targets = torch.zeros(len(labels), class_count)
        """The current soft label of each row. It is updated in place."""
        self.out_of_fold = torch.zeros(len(labels), class_count)
        self._validation_steps: list[int] = self.entry_steps[self._has_fold].unique().tolist()
        self.fold_classes = torch.zeros(len(self._validation_steps), len(labels), dtype=torch.int64)
        """The class of every row, as predicted just before each fold enters."""

    @property
    def state(self) -> dict[str, Tensor]:
        """The tensors that a checkpoint must hold."""
        return {"targets": self.targets, "out_of_fold": self.out_of_fold, "fold_classes": self.fold_classes}

    def get_active_labels(self, step: int) -> Tensor:
        return torch.where(self.entry_steps <= step, self._labels, UNLABELED)

    def update(self, step: int, model: Classifier) -> None:
        """Rebuild the teacher from `model` if a round starts at `step`."""
        if step not in self._round_starts:
            return
        teacher = self.build_teacher(model)
        if (entering := self._has_fold & (self.entry_steps == step)).any():
            # The teacher may use the labels of later folds: only the network's weights persist.
            other_labels = self._labels.masked_fill(entering, UNLABELED)
            probabilities = teacher.predict_probabilities(other_labels)
            self.out_of_fold[entering] = probabilities[entering]
            self.fold_classes[self._validation_steps.index(step)] = probabilities.argmax(dim=1)
        fraction = FIRST_FRACTION + (LAST_FRACTION - FIRST_FRACTION) * step / max(1, *self._round_starts)
        distributions = teacher.predict_probabilities(self.get_active_labels(step))
        self.targets.copy_(select_confident_targets(distributions, fraction))

    def build_teacher(self, model: Classifier) -> HeadTeacher:
        """Where orientation carries no information, the mean of four views is more accurate than the model."""
        encoder, head, pixels = copy.deepcopy(model.encoder), copy.deepcopy(model.head).cpu(), self._pixels
        views = [pixels.rot90(1, (1, 2)), pixels.rot90(2, (1, 2)), pixels.transpose(1, 2)] if self._dihedral else []
        features = [encode_domain(encoder, pixels), *(encode_pixels(encoder, view.contiguous()) for view in views)]
        logits = [head.forward_in_chunks(view_features).logits for view_features in features]
        return HeadTeacher(self._settings, torch.stack(features).mean(dim=0), torch.stack(logits).mean(dim=0))


def select_validation_folds(labels: Tensor, folds: Tensor) -> Tensor:
    """Renumber `folds` from 0, after giving NO_FOLD to the leading ones that training needs from the start."""
    is_labeled = labels != UNLABELED
    required_count = MIN_INITIAL_LABELS * len(labels[is_labeled].unique())
    first_fold = 1
    while first_fold <= folds.max() and int((is_labeled & (folds < first_fold)).sum()) < required_count:
        first_fold += 1
    return torch.where(folds >= first_fold, folds - first_fold, NO_FOLD)
