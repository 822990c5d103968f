"""Trains a new head on frozen features before the backbone is unfrozen. Not selectable with `--method`."""

from torch.nn.functional import cross_entropy

from promm_cli.models.classifier import Classifier
from promm_cli.training.batch import Batch, RequiredViews
from promm_cli.training.methods.base import LossTerms
from promm_cli.training.methods.source import Source


class HeadWarmup(Source):
    required_views = RequiredViews(unlabeled=("weak",))

    def forward(self, model: Classifier, batch: Batch, step: int) -> LossTerms:
        terms = super().forward(model, batch, step)
        if len(batch.unlabeled.guide):
            terms["guide"] = cross_entropy(model(batch.unlabeled.weak).logits, batch.unlabeled.guide)
        return terms
