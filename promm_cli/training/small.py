"""Training a model with the `small` recipe, from the source stage or from a parent."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from promm_cli.adaptation.cross_validation import NO_FOLD, assign_folds
from promm_cli.adaptation.predictions import TargetPredictions
from promm_cli.config.recipe import Recipe
from promm_cli.datasets.task import UNLABELED, Task
from promm_cli.features.extractor import FeatureExtractor
from promm_cli.features.style_views import StyleAugmentation
from promm_cli.models.backbone import Encoder
from promm_cli.models.batch_statistics import encode_domain
from promm_cli.models.classifier import Classifier
from promm_cli.training.log import MetricsLog
from promm_cli.training.self_teacher import select_validation_folds
from promm_cli.training.source_stage import SourceStage, create_view_store, load_pixels
from promm_cli.training.target_stage import TargetStage, resolve_polarity
from promm_cli.utils.errors import UsageError


@dataclass(frozen=True)
class SmallResult:
    model: Classifier[Encoder]
    recipe: Recipe
    """With `self_training.dihedral` resolved, so that `adapt` inherits it."""
    predictions: TargetPredictions


@dataclass(frozen=True)
class SmallTrainer:
    task: Task
    recipe: Recipe
    create_extractor: Callable[[], FeatureExtractor]
    """Provides the initial encoder. It is called only when needed, since `auto` often skips the CNN."""
    seed: int

    @cached_property
    def extractor(self) -> FeatureExtractor:
        extractor = self.create_extractor()
        if not any(isinstance(module, torch.nn.BatchNorm2d) for module in extractor.encoder.modules()):
            raise UsageError(f"The recipe {self.recipe.name} needs a CNN with BatchNorm, not {self.recipe.backbone}.")
        return extractor

    @cached_property
    def folds(self) -> Tensor:
        target = self.task.target
        return assign_folds(torch.from_numpy(target.labels), target.group_ids, has_source=True)

    def measure_source_accuracy(self) -> float:
        return self.source_stage.measure_source_accuracy()

    @cached_property
    def source_stage(self) -> SourceStage:
        return SourceStage(self.task, self.recipe, self.extractor, self.seed)

    @cached_property
    def target_pixels(self) -> Tensor:
        return load_pixels(self.extractor.store, self.task.target.samples)

    def predict_with_source_model(self) -> Tensor:
        """Class probabilities of each target row after the source stage."""
        return self.predict_target(self.source_stage.load_model())

    def predict_target(self, model: Classifier[Encoder]) -> Tensor:
        """Class probabilities of each target row. It gives `model` the target's BatchNorm statistics."""
        return model.head.forward_in_chunks(encode_domain(model.encoder, self.target_pixels)).logits.softmax(dim=1)

    def train(self, parent: Classifier[Encoder] | None, checkpoint: Path, log: MetricsLog | None) -> SmallResult:
        """Start from `parent`, or else from the source stage, and resume from `checkpoint` if it exists."""
        recipe, labels = self.recipe, torch.from_numpy(self.task.target.labels)
        validation_folds = select_validation_folds(labels, self.folds)
        if parent:
            model, store = copy.deepcopy(parent), create_view_store(recipe)
            model.head.add_classes(self.task.class_count - model.head.linear.out_features)
            source_views = StyleAugmentation(recipe.image_size, dihedral=recipe.self_training.dihedral is True)
        elif len(self.task.source):
            model, store = self.source_stage.load_model(), self.source_stage.store
            same_polarity = self.source_stage.invariances.same_polarity
            initial_labels = labels.masked_fill(validation_folds != NO_FOLD, UNLABELED)
            invert_probability = 0.0 if same_polarity else resolve_polarity(model, self.target_pixels, initial_labels)
            source_views = self.source_stage.create_augmentation(invert_probability)
        else:
            raise UsageError(f"The recipe {recipe.name} needs source images. Pass --src, or use --recipe fast.")
        settings = recipe.self_training.model_copy(update={"dihedral": source_views.dihedral})
        recipe = recipe.model_copy(update={"self_training": settings})
        stage = TargetStage(
            self.task, recipe, self.extractor.hardware, store, self.target_pixels, validation_folds, self.seed
        )
        predictions = stage.train(model, source_views, checkpoint, log)
        return SmallResult(model.eval(), recipe, predictions)
