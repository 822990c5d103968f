"""The length of a run, its batch sizes and its learning rates."""

import math

from torch import nn

from promm_cli.config.recipe import Recipe
from promm_cli.datasets.task import Task
from promm_cli.training.sampler import BatchParts

# With `min_steps = "auto"`, a run has at least one step for each target image, within these bounds.
AUTO_MIN_STEPS_LOW, AUTO_MIN_STEPS_HIGH = 150, 300


def resolve_batch_sizes(recipe: Recipe, task: Task) -> BatchParts[int]:
    """An `auto` size grows with the classes, and never exceeds the number of images."""
    min_size, max_size = (128, 512) if recipe.frozen else (48, 128)
    unlabeled = min(max_size, max(min_size, 2 * task.class_count))

    def resolve_size(setting: int | str, auto: int, available: int) -> int:
        return setting if isinstance(setting, int) else max(2, min(auto, available))

    return BatchParts(
        resolve_size(recipe.source_batch, unlabeled // 3, len(task.source)),
        resolve_size(recipe.labeled_batch, unlabeled // 6, task.counts.labeled),
        resolve_size(recipe.unlabeled_batch, unlabeled, len(task.target)),
    )


def resolve_step_count(recipe: Recipe, task: Task) -> int:
    """`auto` is `epochs` passes over the larger of the two domains."""
    if isinstance(recipe.steps, int):
        return recipe.steps
    sizes = resolve_batch_sizes(recipe, task)
    per_epoch = max(len(task.target) / sizes.unlabeled, len(task.source) / max(sizes.source, sizes.unlabeled))
    min_steps = recipe.min_steps
    if min_steps == "auto":
        min_steps = min(AUTO_MIN_STEPS_HIGH, max(AUTO_MIN_STEPS_LOW, len(task.target)))
    return min(recipe.max_steps, max(min_steps, math.ceil(recipe.epochs * per_epoch)))


def resolve_strong_view_count(recipe: Recipe, task: Task) -> int:
    """Each costs a pass of the backbone, so `auto` covers a sixteenth of the target, and at most 32 images."""
    return recipe.strong_views if recipe.strong_views != "auto" else min(32, math.ceil(len(task.target) / 16))


def resolve_backbone_lr(recipe: Recipe, encoder: nn.Module) -> float:
    """BatchNorm networks need a much higher learning rate than transformers."""
    if recipe.lr != "auto":
        return recipe.lr
    if recipe.optimizer == "sgd":
        return 1e-3
    return 2e-4 if any(isinstance(module, nn.BatchNorm2d) for module in encoder.modules()) else 1.5e-5


def compute_lr_multiplier(schedule: str, step: int, steps: int) -> float:
    if schedule == "inverse":
        return float((1 + 1e-4 * step) ** -0.75)
    if schedule == "step":
        return 1.0 if step < 0.8 * steps else 0.1
    return min(1.0, (step + 1) / (0.05 * steps)) * (1 + math.cos(math.pi * step / steps)) / 2
