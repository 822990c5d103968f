"""The base class of adaptation methods."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from promm_cli.config.recipe import Settings
from promm_cli.models.classifier import Classifier
from promm_cli.training.batch import Batch, RequiredViews

LossTerms = dict[str, Tensor]


@dataclass(frozen=True)
class MethodContext:
    """A method's initial values. The means are L2-normalized features [class_count, feature_width]."""

    step_count: int
    source_means: Tensor
    target_means: Tensor
    label_smoothing: float = 0.0

    @property
    def class_count(self) -> int:
        return self.target_means.shape[0]

    @property
    def feature_width(self) -> int:
        return self.target_means.shape[1]


class Method(nn.Module):
    """Maps a batch to named, weighted loss terms. Its parameters and buffers are trained and saved."""

    Options: ClassVar[type[Settings]] = Settings
    required_views: ClassVar[RequiredViews] = RequiredViews()
    requires_source: ClassVar[bool] = False
    uses_teacher: ClassVar[bool] = False

    def __init__(self, options: Any, context: MethodContext) -> None:
        super().__init__()
        self.options = options
        self.step_count = context.step_count
        self._label_smoothing = context.label_smoothing
        self.pseudo_labels: Tensor | None = None
        """The last batch's pseudo-labels, for logging. `UNLABELED` where none was assigned."""

    def forward(self, model: Classifier, batch: Batch, step: int) -> LossTerms:
        raise NotImplementedError

    def compute_labeled_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The mean cross-entropy. It is 0 for an empty batch, where `cross_entropy` returns NaN."""
        total = nn.functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=self._label_smoothing)
        return total / max(1, len(labels))
