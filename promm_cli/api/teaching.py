"""The stages between a task and training: features, then the baseline and the teacher."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from promm_cli.adaptation.baseline import Baseline
from promm_cli.adaptation.cross_validation import assign_folds, cross_validate_source
from promm_cli.adaptation.domain_features import DomainFeatures
from promm_cli.adaptation.predictions import TargetPredictions, predict_target
from promm_cli.adaptation.source_sampling import encode_source_sample
from promm_cli.adaptation.teacher import GraphTeacher
from promm_cli.api.parent_model import ParentModel
from promm_cli.api.preparation import create_extractor
from promm_cli.config.recipe import Recipe
from promm_cli.datasets.task import DomainData, Task
from promm_cli.evaluation.estimate import OutOfFoldPredictions
from promm_cli.evaluation.label_errors import DomainName, LabelError, find_label_errors
from promm_cli.features.extractor import FeatureExtractor
from promm_cli.features.resolution import select_source_view
from promm_cli.models.device import Hardware
from promm_cli.utils import progress


@dataclass(frozen=True)
class Guidance:
    baseline: TargetPredictions
    teacher: TargetPredictions | None
    """None unless the recipe is guided."""
    label_errors: list[LabelError]

    @property
    def teacher_probabilities(self) -> Tensor | None:
        return self.teacher.probabilities if self.teacher else None


def encode_task(
    extractor: FeatureExtractor, task: Task, recipe: Recipe, parent: ParentModel | None = None
) -> tuple[Task, DomainFeatures]:
    """Return `task` with only the encoded source rows, and its features. `extractor` holds any parent's encoder."""
    view = "plain"
    if recipe.guided and recipe.match_resolution and extractor.encoder.spec.frozen:
        view = select_source_view(task.source.samples, task.target.samples, extractor.store.preprocess.resize)
    if view != "plain":
        progress.note("The target's images are much smaller, so the source is encoded at their resolution.")

    def encode_source_rows(rows: Tensor) -> Tensor:
        return extractor.extract_features(task.source.select_samples(rows.tolist()), "Encoding the source", view)

    labels, width = torch.from_numpy(task.source.labels), extractor.pooled_width
    if recipe.frozen and recipe.sample_source:
        rows, source = encode_source_sample(labels, task.class_count, width, encode_source_rows)
    else:
        source = encode_source_rows(rows := torch.arange(len(labels)))
    if len(rows) < len(labels):
        progress.note(f"Encoded {len(rows)} of {len(labels)} source images, since more would gain little.")
    target = extractor.extract_features(task.target.samples, "Encoding the target")
    parent_logits = parent.predict_logits(target, task.class_count) if parent else None
    features = DomainFeatures(source, labels[rows], target, task.class_count, width, parent_logits)
    return replace(task, source=task.source.select_rows(rows.numpy())), features


def fit_teacher(task: Task, features: DomainFeatures, recipe: Recipe, hardware: Hardware, seed: int) -> Guidance:
    """`features` are the initial encoder's. The teacher of a trained backbone uses its own frozen one."""
    teacher_features = features
    if recipe.guided and not recipe.frozen:
        extractor = create_extractor(derive_teacher_recipe(recipe), hardware, seed)
        progress.note(f"The teacher uses {recipe.teacher.backbone}.")
        teacher_features = encode_task(extractor, task, recipe)[1]
        teacher_features = replace(teacher_features, parent_logits=features.parent_logits)
    labels = torch.from_numpy(task.target.labels)
    folds = assign_folds(labels, task.target.group_ids, len(task.source) > 0 or features.parent_logits is not None)
    with progress.track("Propagating labels" if recipe.guided else "Fitting the baseline", 1) as advance:
        teacher = GraphTeacher(recipe.teacher, teacher_features)
        baseline = teacher.baseline if teacher_features is features else Baseline(features)
        results = predict_target([baseline, teacher] if recipe.guided else [baseline], labels, folds, task.class_count)
        advance(1)
    label_errors = _find_domain_label_errors(task.target, results[-1].out_of_fold, "target", task.source.labels)
    if len(task.source):
        source_predictions = cross_validate_source(teacher_features, task.source.group_ids)
        label_errors += _find_domain_label_errors(task.source, source_predictions, "source")
    return Guidance(results[0], results[1] if recipe.guided else None, label_errors)


def derive_teacher_recipe(recipe: Recipe) -> Recipe:
    backbone = recipe.teacher.model_dump(include={"backbone", "image_size"})
    overrides = {"frozen": True, "patch_features": True, "crop": 1.0, "image_memory_mb": 0}
    return recipe.model_copy(update=backbone | overrides)


def _find_domain_label_errors(
    domain: DomainData, predictions: OutOfFoldPredictions, name: DomainName, source_labels: Iterable[int] = ()
) -> list[LabelError]:
    """A row is not judged if no other group has its class, since then no fit could predict it."""
    first_rows = np.unique(domain.group_ids[predictions.rows], return_index=True)[1]
    classes, group_counts = np.unique(predictions.labels[first_rows], return_counts=True)
    is_judged = np.isin(predictions.labels, [*classes[group_counts > 1], *source_labels])
    samples = domain.select_samples(predictions.rows[is_judged])
    return find_label_errors(samples, predictions.labels[is_judged], predictions.probabilities[is_judged], name)
