"""The labeled-only baseline: S+T or SRC in the papers' tables."""

from promm_cli.models.classifier import Classifier
from promm_cli.training.batch import Batch
from promm_cli.training.methods.base import LossTerms, Method
from promm_cli.training.methods.losses import forward_labeled


class Source(Method):
    def forward(self, model: Classifier, batch: Batch, step: int) -> LossTerms:
        return {"labeled": self.compute_labeled_loss(forward_labeled(model, batch).logits, batch.labels)}
