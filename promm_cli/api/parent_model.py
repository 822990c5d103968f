"""The stored model that `adapt` and `suggest --model` start from."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from promm_cli.artifacts.manifest import Manifest
from promm_cli.models.backbone import Encoder
from promm_cli.models.classifier import Classifier


@dataclass(frozen=True)
class ParentModel:
    classifier: Classifier[Encoder]
    manifest: Manifest
    public_name: str | None
    """Its zoo name or Hub id."""
    directory: Path

    def predict_logits(self, features: Tensor, class_count: int) -> Tensor:
        """Calibrated logits of `class_count` classes; -inf for those that the parent lacks."""
        logits = self.classifier.head.forward_in_chunks(features).logits / self.manifest.calibration.temperature
        return torch.nn.functional.pad(logits, (0, class_count - logits.shape[1]), value=-torch.inf)
