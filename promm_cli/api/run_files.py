"""The files of a finished run, apart from its weights."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from promm_cli import __version__
from promm_cli.adaptation.projection import l2_normalize
from promm_cli.adaptation.subsampling import subsample_indices
from promm_cli.api.assessment import Assessment
from promm_cli.api.candidates import TrainedModel
from promm_cli.api.parent_model import ParentModel
from promm_cli.artifacts.manifest import WEIGHTS_FILE, Manifest, Parent
from promm_cli.artifacts.monitoring import Monitoring
from promm_cli.artifacts.run_files import REPORT_FILE, TARGET_FILE
from promm_cli.datasets.task import UNLABELED, DomainData, Task
from promm_cli.evaluation.label_errors import LabelError
from promm_cli.evaluation.metrics import compute_score
from promm_cli.training.log import LogRecord
from promm_cli.utils.files import compute_sha256, write_atomically

TARGET_SAMPLE_SIZE = 512


def build_manifest(
    directory: Path,
    trained: TrainedModel,
    task: Task,
    assessment: Assessment,
    *,
    kind: str,
    shots: int | None,
    seed: int,
    parent: ParentModel | None,
    encoded_source_count: int,
    labeled_digests: set[str],
    monitoring: Monitoring | None,
) -> Manifest:
    """The weights must already be in `directory`."""
    model, recipe = trained.model, trained.recipe
    return Manifest(
        kind=kind,
        created=datetime.now(UTC).isoformat(timespec="microseconds"),
        classes=task.classes.names,
        backbone=model.encoder.spec,
        head=model.head.spec,
        preprocess=trained.extractor.store.preprocess,
        calibration=assessment.calibration,
        monitoring=monitoring,
        weights_sha256=compute_sha256(directory / WEIGHTS_FILE),
        counts=task.counts,
        source_sample_size=encoded_source_count if encoded_source_count < len(task.source) else None,
        shots=shots,
        seed=seed,
        metrics=assessment.metrics,
        candidates=trained.candidates,
        selection_reason=trained.selection_reason,
        parent=Parent(name=parent.public_name, weights_sha256=parent.manifest.weights_sha256) if parent else None,
        recipe={**recipe.model_dump(), "name": recipe.public_name},
        versions={"promm": __version__, **{name: version(name) for name in ("torch", "timm", "POT", "pillow")}},
        labeled_digests=" ".join(sorted(labeled_digests)),
        labeled_digests_complete=parent.manifest.labeled_digests_complete if parent else True,
    )


def write_target_sample(directory: Path, target: DomainData) -> None:
    samples = target.select_samples(subsample_indices(len(target), TARGET_SAMPLE_SIZE).tolist())
    write_atomically(directory / TARGET_FILE, json.dumps([str(sample.path.absolute()) for sample in samples], indent=0))


def write_run_report(
    directory: Path,
    manifest: Manifest,
    task: Task,
    assessment: Assessment,
    label_errors: Sequence[LabelError],
    history: Sequence[LogRecord],
) -> None:
    from promm_cli.reporting.charts import FeatureSample
    from promm_cli.reporting.report import ReportData, write_report

    given, hidden, probabilities = task.target.labels, assessment.hidden_labels, assessment.probabilities
    target_labels = np.select([given != UNLABELED, hidden != UNLABELED], [given, hidden], probabilities.argmax(axis=1))
    source_map, target_map = assessment.maps
    features = FeatureSample(
        l2_normalize(torch.cat([source_map.initial_features, target_map.initial_features])).numpy(),
        torch.cat([source_map.final_features, target_map.final_features]).numpy(),
        np.concatenate([task.source.labels[source_map.rows.numpy()], target_labels[target_map.rows.numpy()]]),
        np.repeat([False, True], [len(source_map.rows), len(target_map.rows)]),
    )
    rows = task.target.unlabeled_rows if task.counts.unlabeled else task.target.labeled_rows
    score = compute_score(probabilities, hidden, task.classes.names, task.target.group_ids)
    data = ReportData(
        manifest, task.target.select_samples(rows), probabilities[rows], hidden[rows], score, task.skipped,
        label_errors, assessment.metrics, features, history,
    )  # fmt: skip
    write_report(data, directory / REPORT_FILE)
