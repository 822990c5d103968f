"""The kinds of features that a learner chooses between."""

from collections.abc import Callable
from dataclasses import dataclass

from promm_cli.adaptation.active_learning import ActiveSelector
from promm_cli.adaptation.domain_features import DomainFeatures
from promm_cli.adaptation.model_selection import Screening
from promm_cli.adaptation.teacher import GraphTeacher
from promm_cli.config.recipe import TeacherSettings
from promm_cli.evaluation.estimate import OutOfFoldPredictions


@dataclass(frozen=True)
class Alternative:
    """A second kind of features, which is slow to compute and often not needed."""

    name: str
    screen: Callable[[DomainFeatures, OutOfFoldPredictions], Screening]
    """Its arguments are those of the first candidate."""
    extract_features: Callable[[], DomainFeatures]


class Candidate:
    """A teacher and a selector on one kind of features."""

    def __init__(self, name: str, settings: TeacherSettings, features: DomainFeatures) -> None:
        self.name = name
        self.features = features
        self._base_teacher = self._teacher = GraphTeacher(settings, features)
        self._class_count = features.class_count
        self.selector = ActiveSelector(self._teacher, features)

    def get_teacher(self, class_count: int) -> GraphTeacher:
        if class_count != self._class_count:
            self._teacher, self._class_count = self._base_teacher.with_class_count(class_count), class_count
        return self._teacher
