"""The training stage: one recipe or, with `auto`, the better of two."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from torch.nn.functional import normalize

from promm_cli.adaptation.domain_features import DomainFeatures
from promm_cli.adaptation.model_selection import (
    measure_cnn_weight,
    screen_candidates,
    screen_source_model,
    select_candidate,
)
from promm_cli.adaptation.predictions import TargetPredictions
from promm_cli.adaptation.self_training import SHARPENING_EXPONENT
from promm_cli.api.parent_model import ParentModel
from promm_cli.api.preparation import create_extractor
from promm_cli.api.teaching import Guidance, fit_teacher
from promm_cli.artifacts.manifest import Candidate
from promm_cli.artifacts.run_files import CHECKPOINT_FILE
from promm_cli.config.recipe import Recipe
from promm_cli.datasets.task import ByDomain, Task
from promm_cli.features.extractor import FeatureExtractor
from promm_cli.models.backbone import Encoder
from promm_cli.models.classifier import Classifier
from promm_cli.models.device import select_hardware, use_single_thread
from promm_cli.training.log import MetricsLog
from promm_cli.training.schedule import resolve_step_count
from promm_cli.training.small import SmallTrainer
from promm_cli.training.student import StudentTrainer
from promm_cli.utils import progress

ALTERNATIVE_CHECKPOINT_FILE = "checkpoint-alternative.safetensors"
# Up to this product of classes and images, operators on cached features are too small to split across threads.
MAX_SINGLE_THREAD_SIZE = 500_000


@dataclass(frozen=True)
class TrainedModel:
    model: Classifier[Encoder]
    recipe: Recipe
    extractor: FeatureExtractor
    """Of the model's encoder before training."""
    guidance: Guidance
    candidates: list[Candidate] = field(default_factory=list)
    selection_reason: str | None = None


def train_best_candidate(
    task: Task,
    encoded_task: Task,
    recipe: Recipe,
    alternative: Recipe | None,
    extractor: FeatureExtractor,
    features: DomainFeatures,
    parent: ParentModel | None,
    seed: int,
    directory: Path,
    log: MetricsLog | None,
) -> TrainedModel:
    """Train with `recipe`, unless the data favors `alternative`.

    `extractor` and `features` belong to `recipe`. `encoded_task` has only the source rows that `features` holds.
    """
    is_self_training = recipe.self_training.rounds > 0
    with _limit_threads(encoded_task):
        teacher_recipe = recipe.model_copy(update={"guided": False}) if is_self_training else recipe
        guidance = fit_teacher(encoded_task, features, teacher_recipe, extractor.hardware, seed)
    if is_self_training:
        trainer = SmallTrainer(task, recipe, lambda: extractor, seed)
        result = trainer.train(parent.classifier if parent else None, directory / CHECKPOINT_FILE, log)
        return TrainedModel(result.model, result.recipe, extractor, replace(guidance, teacher=result.predictions))

    candidates, reason = [], None
    if alternative:
        frozen = guidance.teacher or guidance.baseline
        hardware = select_hardware(str(extractor.hardware.device), alternative.precision)
        trainer = SmallTrainer(task, alternative, lambda: create_extractor(alternative, hardware, seed), seed)
        screening = screen_candidates(features, frozen.out_of_fold, trainer.measure_source_accuracy)
        if screening.tries_cnn and not task.counts.labeled:
            screening = screen_source_model(screening, trainer.predict_with_source_model())
        candidates, reason = [_describe_candidate(recipe, frozen)], screening.reason
        if screening.tries_cnn:
            result = trainer.train(None, directory / ALTERNATIVE_CHECKPOINT_FILE, log)
            candidates.append(_describe_candidate(alternative, result.predictions))
            folds = trainer.folds.numpy()
            selection = select_candidate(screening, frozen.out_of_fold, result.predictions.out_of_fold, folds)
            reason = selection.reason
            if selection.prefers_cnn:
                guidance = replace(guidance, teacher=replace(result.predictions, out_of_fold=selection.out_of_fold))
                progress.note(f"Selected {alternative.name}. {reason}")
                return TrainedModel(result.model, result.recipe, trainer.extractor, guidance, candidates, reason)
            cnn_probabilities = trainer.predict_target(result.model)
            rows = task.target.unlabeled_rows  # both candidates have fitted the others
            weight = measure_cnn_weight(frozen.probabilities[rows], cnn_probabilities[rows]) if len(rows) else 0.0
            mixture = TargetPredictions(frozen.probabilities.lerp(cnn_probabilities, weight), selection.out_of_fold)
            guidance = replace(guidance, teacher=mixture)
            reason += f" The CNN is distilled into the head with weight {weight:.0%}."
        progress.note(f"Selected {recipe.name}. {reason}")

    initial_features = ByDomain(features.source, features.target)
    targets = guidance.teacher_probabilities
    if targets is not None and not parent:
        # A head underfits the teacher's diffuse mixture. In `adapt`, the soft targets keep it near its parent.
        targets = normalize(targets**SHARPENING_EXPONENT, p=1, dim=1)
    student_recipe = recipe.model_copy(update={"steps": resolve_step_count(recipe, task)})  # as the plan states
    student = StudentTrainer(encoded_task, student_recipe, extractor, initial_features, targets, seed)
    with _limit_threads(encoded_task) if recipe.frozen else nullcontext():
        model = student.train(parent.classifier.head if parent else None, directory / CHECKPOINT_FILE, log)
    return TrainedModel(model, recipe, extractor, guidance, candidates, reason)


def _describe_candidate(recipe: Recipe, predictions: TargetPredictions) -> Candidate:
    is_correct = predictions.out_of_fold.probabilities.argmax(axis=1) == predictions.out_of_fold.labels
    accuracy = float(is_correct.mean()) if len(is_correct) else None
    return Candidate(recipe=recipe.public_name, accuracy=accuracy, label_count=len(is_correct))


def _limit_threads(task: Task) -> AbstractContextManager[None]:
    is_small = task.class_count * (len(task.source) + len(task.target)) <= MAX_SINGLE_THREAD_SIZE
    return use_single_thread() if is_small else nullcontext()
