"""The images of a labeling job, with its label file."""

from dataclasses import dataclass

from promm_cli.datasets.task import Task
from promm_cli.labeling.label_store import LabelStore
from promm_cli.labeling.random_sampling import RandomSampler


@dataclass(frozen=True)
class LabelingTask:
    task: Task
    """Its classes are those of the source or the model. Its target has no labels, since `store` holds them."""
    declared_classes: list[str]
    store: LabelStore
    sampler: RandomSampler
