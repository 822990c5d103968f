"""Building a model and its method, and training them on a task."""

import copy
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn

from promm_cli.adaptation.subsampling import subsample_indices
from promm_cli.artifacts.manifest import HeadSpec
from promm_cli.config.recipe import Recipe, Settings
from promm_cli.datasets.task import ByDomain, DomainData, Task
from promm_cli.features.extractor import FeatureExtractor
from promm_cli.features.views import Augmentation
from promm_cli.models.backbone import Encoder
from promm_cli.models.classifier import Classifier, Head
from promm_cli.models.runners import create_training_runner
from promm_cli.training.batch import RequiredViews
from promm_cli.training.inputs import FeatureInputs, ImageInputs, Inputs
from promm_cli.training.log import MetricsLog
from promm_cli.training.loop import train_model
from promm_cli.training.methods import create_method
from promm_cli.training.methods.base import MethodContext
from promm_cli.training.methods.head_warmup import HeadWarmup
from promm_cli.training.sampler import BatchParts, BatchSampler
from promm_cli.training.schedule import resolve_batch_sizes, resolve_step_count, resolve_strong_view_count
from promm_cli.training.seeding import use_seed
from promm_cli.training.state import Learner

MAX_STANDARDIZATION_ROWS = 10_000


@dataclass(frozen=True)
class StudentTrainer:
    task: Task
    recipe: Recipe
    extractor: FeatureExtractor
    """Holds the initial encoder, which training does not modify."""
    features: ByDomain[Tensor]
    """From the initial encoder."""
    teacher_probabilities: Tensor | None
    seed: int

    def train(self, parent_head: Head | None, checkpoint: Path, log: MetricsLog | None) -> Classifier[Encoder]:
        """Start from `parent_head`, or from a new head, and resume from `checkpoint` if it exists."""
        recipe, hardware, encoder = self.recipe, self.extractor.hardware, self.extractor.encoder
        with use_seed(self.seed, hardware.device):
            head = self._create_head(parent_head)
            context = self._build_method_context(head, resolve_step_count(recipe, self.task))
            method = create_method(recipe, context)
            model: Classifier
            if recipe.frozen:
                model, inputs = Classifier(nn.Identity(), head), self._extract_view_features(method.required_views)
            else:
                encoder = copy.deepcopy(encoder).move_to(hardware.device)
                model = Classifier(encoder, head, create_training_runner(encoder.net, hardware))
                inputs = ByDomain(*map(self._create_image_inputs, (self.task.source, self.task.target)))
            sampler = self._create_sampler(inputs, method.required_views)
            train_model(Learner(model, method), sampler, recipe, hardware, "Training", checkpoint, log)
        return Classifier(encoder, head).eval()

    @property
    def _augmentation(self) -> Augmentation:
        return Augmentation(self.extractor.store.preprocess, self.recipe.flip, self.recipe.zoom)

    def _create_head(self, parent_head: Head | None) -> Head:
        recipe, class_count = self.recipe, self.task.class_count
        if parent_head:
            head = copy.deepcopy(parent_head)
            head.add_classes(class_count - head.linear.out_features)
        else:
            spec = HeadSpec(inputs=self.extractor.width, width=recipe.neck_width, temperature=recipe.temperature)
            head = Head(spec, class_count)
            if recipe.frozen or recipe.head_steps:
                features = torch.cat(self.features)
                head.fit_standardization(features[subsample_indices(len(features), MAX_STANDARDIZATION_ROWS)].float())
        # A random head would send large, uninformative gradients into the pretrained backbone.
        if recipe.head_steps and not recipe.frozen and (self.teacher_probabilities is not None or not parent_head):
            replace(self, recipe=recipe.model_copy(update={"frozen": True}))._warm_up_head(head)
        return head

    def _warm_up_head(self, head: Head) -> None:
        method = HeadWarmup(Settings(), self._build_method_context(head, self.recipe.head_steps))
        sampler = self._create_sampler(ByDomain(*map(FeatureInputs, self.features)), method.required_views)
        learner = Learner(Classifier(nn.Identity(), head), method)
        train_model(learner, sampler, self.recipe, self.extractor.hardware, "Warming up the head")

    def _build_method_context(self, head: Head, steps: int) -> MethodContext:
        """A class without shots takes its target mean from the teacher's labels, or else from the source."""
        source, target = (head.forward_in_chunks(features).features for features in self.features)
        labeled, unlabeled = self.task.target.labeled_rows, self.task.target.unlabeled_rows
        source_labels, target_labels = map(torch.from_numpy, (self.task.source.labels, self.task.target.labels))
        default = source_means = _compute_class_means(source, source_labels, head.linear.weight.detach())
        if self.teacher_probabilities is not None:
            pseudo_labels = self.teacher_probabilities[unlabeled].argmax(dim=1)
            default = _compute_class_means(target[unlabeled], pseudo_labels, source_means)
        target_means = _compute_class_means(target[labeled], target_labels[labeled], default)
        return MethodContext(steps, source_means, target_means, self.recipe.label_smoothing)

    def _create_image_inputs(self, domain: DomainData) -> Inputs:
        return ImageInputs(domain.samples, self.extractor.store, self._augmentation, self.extractor.hardware.device)

    def _extract_view_features(self, required: RequiredViews) -> ByDomain[Inputs]:
        extract, target = self.extractor.extract_features, self.task.target
        strong: dict[int, Tensor] = {}
        if "strong" in required.unlabeled:
            # Selected by digest, so that another seed or other shots find the same views in the cache.
            view_count = resolve_strong_view_count(self.recipe, self.task)
            digests = set(sorted({sample.digest for sample in target.samples})[:view_count])
            rows = [row for row, sample in enumerate(target.samples) if sample.digest in digests]
            features = extract(target.select_samples(rows), "Encoding strong views", "strong", self._augmentation)
            strong = dict(zip(rows, features, strict=True))

        def extract_rotations(domain: DomainData) -> list[Tensor]:
            turns = (1, 2, 3) if "rotated" in required.unlabeled else ()
            return [extract(domain.samples, f"Encoding at {90 * turn} degrees", f"turn{turn}") for turn in turns]

        return ByDomain(
            FeatureInputs(self.features.source, rotated=extract_rotations(self.task.source)),
            FeatureInputs(self.features.target, strong, extract_rotations(target)),
        )

    def _create_sampler(self, inputs: ByDomain[Inputs], required: RequiredViews) -> BatchSampler:
        sizes, balanced = resolve_batch_sizes(self.recipe, self.task), self.recipe.balanced
        parts = BatchParts(inputs.source, inputs.target, inputs.target)
        return BatchSampler(self.task, parts, required, sizes, balanced, self.teacher_probabilities, self.seed)


def _compute_class_means(features: Tensor, labels: Tensor, default: Tensor) -> Tensor:
    """Unit-length means. A class without rows gets its row of `default`."""
    sums = torch.zeros_like(default).index_add_(0, labels, features)
    return nn.functional.normalize(torch.where(sums.any(dim=1, keepdim=True), sums, default), dim=1)
