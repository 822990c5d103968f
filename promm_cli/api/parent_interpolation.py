"""The stage after training in `adapt`: interpolate between the parent's weights and the trained ones."""

import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from promm_cli.adaptation.update_weight import UNKNOWN_SHIFT, compute_update_weight, measure_shift
from promm_cli.api.candidates import TrainedModel
from promm_cli.api.parent_model import ParentModel
from promm_cli.api.teaching import Guidance
from promm_cli.datasets.task import Task
from promm_cli.utils import progress


def interpolate_with_parent(trained: TrainedModel, parent: ParentModel, task: Task, features: Tensor) -> TrainedModel:
    """Modifies `trained.model`. `features` are the parent encoder's output for each target row.

    Interpolated weights keep what the parent learned about images that the new target lacks (Wortsman et al., 2022).
    """
    new_class_count = task.class_count - len(parent.manifest.classes)
    image_count, label_count = len(np.unique(task.target.group_ids)), task.counts.labeled
    shift = _measure_target_shift(parent, features)
    weight = compute_update_weight(shift, image_count, label_count / task.class_count, new_class_count > 0)
    progress.note(
        f"The model is {weight:.0%} of the way from its parent to the trained weights: {image_count} images, "
        f"{label_count} labels, evidence of a shift {shift:.0%}. More images or labels move it further."
    )
    parent_head = copy.deepcopy(parent.classifier.head)
    parent_head.add_classes(new_class_count)
    _interpolate_tensors(trained.model.head, parent_head, weight)
    if not trained.recipe.frozen:
        _interpolate_tensors(trained.model.encoder, parent.classifier.encoder, weight)
    return replace(trained, guidance=_interpolate_guidance(trained.guidance, weight))


@torch.no_grad()
def _measure_target_shift(parent: ParentModel, features: Tensor) -> float:
    if (detector := parent.classifier.novelty) is None:
        return UNKNOWN_SHIFT
    shift = measure_shift(torch.cat([detector.score_features(block)[0] for block in features.split(8192)]))
    # An adapted parent has the statistics of its last target, even if its weights barely moved toward it.
    return max(shift, UNKNOWN_SHIFT) if parent.manifest.parent else shift


def _interpolate_tensors(module: nn.Module, parent: nn.Module, weight: float) -> None:
    parent_tensors = parent.state_dict()
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            tensor.lerp_(parent_tensors[name].to(tensor), 1 - weight)


def _interpolate_guidance(guidance: Guidance, weight: float) -> Guidance:
    """The accuracy estimate rests on the out-of-fold predictions, so they must describe the interpolated model."""
    if guidance.teacher is None:
        return guidance
    parent, teacher = guidance.baseline.probabilities.numpy(), guidance.teacher.out_of_fold
    probabilities = (1 - weight) * parent[teacher.rows] + weight * teacher.probabilities
    fold_classes = np.where(weight < 0.5, parent.argmax(axis=1), teacher.fold_classes)
    out_of_fold = replace(teacher, probabilities=probabilities, fold_classes=fold_classes)
    return replace(guidance, teacher=replace(guidance.teacher, out_of_fold=out_of_fold))
