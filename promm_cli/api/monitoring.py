"""The stage that stores what `predict --novelty`, `predict --explain` and `drift` need."""

from pathlib import Path

import numpy as np

from promm_cli.adaptation.subsampling import subsample_indices
from promm_cli.api.assessment import Assessment
from promm_cli.artifacts.examples import Example, ExampleIndex, center_features, write_example_index
from promm_cli.artifacts.monitoring import Monitoring
from promm_cli.datasets.image_store import ImageStore
from promm_cli.datasets.task import Task
from promm_cli.models.classifier import Classifier
from promm_cli.training.monitoring import fit_monitoring

MAX_EXAMPLES_PER_DOMAIN = 2048


def add_monitoring(
    model: Classifier, task: Task, assessment: Assessment, store: ImageStore, directory: Path
) -> Monitoring | None:
    """Set `model.novelty`, write the example index in `directory`, and return the record for the manifest."""
    samples = task.target.samples
    model.novelty, monitoring = fit_monitoring(
        assessment.target_features,
        assessment.probabilities,
        task.target.group_ids,
        lambda row: store.preprocess.center_crop(store.load_pixels(samples[row])),
    )
    write_example_index(_build_example_index(task, assessment), directory)
    return monitoring


def _build_example_index(task: Task, assessment: Assessment) -> ExampleIndex:
    source_features, target_features = assessment.source_features.numpy(), assessment.target_features.numpy()
    target_mean, target_rows = target_features.mean(axis=0, dtype=np.float32), task.target.labeled_rows
    domains = [("target", task.target, target_rows, target_features[target_rows], target_mean)]
    if len(source_features):
        source_mean = source_features.mean(axis=0, dtype=np.float32)
        domains.append(("source", task.source, assessment.source_rows.numpy(), source_features, source_mean))
    examples, centered_features = [], []
    for name, domain, rows, features, mean in domains:
        selected = subsample_indices(len(rows), MAX_EXAMPLES_PER_DOMAIN).numpy()
        centered_features.append(center_features(features[selected], mean))
        examples += [
            Example(str(domain.samples[row].path.absolute()), task.classes.names[domain.labels[row]], name)
            for row in rows[selected]
        ]
    return ExampleIndex(examples, np.concatenate(centered_features), target_mean)
