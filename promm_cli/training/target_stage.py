"""The second stage of `small`: self-training on the target, with the source and the shots."""

import copy
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn

from promm_cli.adaptation.cross_validation import NO_FOLD
from promm_cli.adaptation.predictions import TargetPredictions
from promm_cli.config.recipe import Recipe
from promm_cli.datasets.image_store import ImageStore
from promm_cli.datasets.task import UNLABELED, Task
from promm_cli.evaluation.estimate import OutOfFoldPredictions
from promm_cli.features.style_views import StyleAugmentation
from promm_cli.models.backbone import Encoder
from promm_cli.models.batch_statistics import encode_domain, fit_batch_statistics
from promm_cli.models.classifier import Classifier
from promm_cli.models.device import Hardware
from promm_cli.models.runners import create_training_runner
from promm_cli.training.inputs import ImageInputs, Inputs
from promm_cli.training.log import MetricsLog
from promm_cli.training.loop import train_model
from promm_cli.training.methods import create_method
from promm_cli.training.methods.base import MethodContext
from promm_cli.training.sampler import BatchParts, BatchSampler
from promm_cli.training.schedule import resolve_batch_sizes, resolve_step_count
from promm_cli.training.seeding import use_seed
from promm_cli.training.self_teacher import SelfTeacher
from promm_cli.training.state import Learner

MIN_TARGET_STYLE_PROBABILITY = 0.2


@dataclass(frozen=True)
class TargetStage:
    task: Task
    recipe: Recipe
    hardware: Hardware
    store: ImageStore
    """Holds the images that views are cut from."""
    target_pixels: Tensor
    """Each target row as the model sees it in prediction."""
    folds: Tensor
    seed: int

    def train(
        self, model: Classifier[Encoder], source_views: StyleAugmentation, checkpoint: Path, log: MetricsLog | None
    ) -> TargetPredictions:
        """Train `model` in place, and return the predictions of its final teacher."""
        recipe, hardware, labels = self.recipe, self.hardware, torch.from_numpy(self.task.target.labels)
        step_count = resolve_step_count(recipe, self.task)
        teacher = SelfTeacher(recipe, step_count, self.target_pixels, labels, self.folds, self.task.class_count)
        with use_seed(self.seed, hardware.device):
            model.encoder.move_to(hardware.device)
            prototypes = self._initialize_prototypes(model, teacher)
            method = create_method(recipe, MethodContext(step_count, prototypes, prototypes, recipe.label_smoothing))
            sampler = BatchSampler(
                self.task, self._create_inputs(source_views), method.required_views,
                resolve_batch_sizes(recipe, self.task), recipe.balanced, teacher.targets if recipe.guided else None,
                self.seed, teacher.entry_steps.numpy(),
            )  # fmt: skip
            runner = create_training_runner(model.encoder.net, hardware)
            learner = Learner(Classifier(model.encoder, model.head, runner), method, teacher)
            train_model(learner, sampler, recipe, hardware, "Adapting the CNN to the target", checkpoint, log)
        # Training mixed both domains and augmented views into the running statistics.
        fit_batch_statistics(model.encoder, self.target_pixels)
        rows = (self.folds != NO_FOLD).nonzero().flatten()
        out_of_fold = OutOfFoldPredictions(
            rows.numpy(), labels[rows].numpy(), teacher.out_of_fold[rows].numpy(), teacher.fold_classes.numpy()
        )
        return TargetPredictions(teacher.build_teacher(model).predict_probabilities(labels), out_of_fold)

    def _initialize_prototypes(self, model: Classifier[Encoder], teacher: SelfTeacher) -> Tensor:
        teacher.update(0, model)
        features = model.head.forward_in_chunks(encode_domain(model.encoder, self.target_pixels)).features
        sums = teacher.targets.T @ features
        return nn.functional.normalize(
            torch.where(sums.any(dim=1, keepdim=True), sums, model.head.linear.weight.detach())
        )

    def _create_inputs(self, source_views: StyleAugmentation) -> BatchParts[Inputs]:
        source, target, device = self.task.source.samples, self.task.target.samples, self.hardware.device
        # An unresolved polarity shows that color does not carry the class, so the network must not memorize it.
        ambiguity = min(source_views.invert_probability, 1 - source_views.invert_probability)
        target_views = StyleAugmentation(
            source_views.size,
            source_views.dihedral,
            style_probability=max(MIN_TARGET_STYLE_PROBABILITY, ambiguity),
            invert_probability=ambiguity,
        )
        return BatchParts(
            ImageInputs(source, self.store, source_views, device),
            ImageInputs(target, self.store, replace(target_views, always_strong=True), device),
            ImageInputs(target, self.store, target_views, device),
        )


@torch.no_grad()
def resolve_polarity(model: Classifier[Encoder], target_pixels: Tensor, labels: Tensor) -> float:
    """Return the probability with which to invert source images: 0.5 unless the shots favor one polarity.

    If they favor the inverted one, the first convolution of `model` is negated.
    """
    inverted = copy.deepcopy(model)
    _negate_first_convolution(inverted)
    rows = (labels != UNLABELED).nonzero().flatten()
    if not len(rows):
        return 0.5
    plain_likelihoods, inverted_likelihoods = (
        candidate.head(encode_domain(candidate.encoder, target_pixels)[rows])
        .logits.softmax(dim=1)
        .gather(1, labels[rows, None])
        for candidate in (model, inverted)
    )
    gains = inverted_likelihoods - plain_likelihoods
    inverted_fraction = float((gains.relu().sum() + 0.5) / (gains.abs().sum() + 1))
    if inverted_fraction > 0.5:
        _negate_first_convolution(model)
    # A fraction of 0.3 or 0.7 settles the polarity.
    return min(1.0, max(0.0, 0.5 + 2.5 * (inverted_fraction - 0.5)))


def _negate_first_convolution(model: nn.Module) -> None:
    next(module for module in model.modules() if isinstance(module, nn.Conv2d)).weight.neg_()
