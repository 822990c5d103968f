"""Entropy minimization (Grandvalet and Bengio, 2004)."""

from pydantic import NonNegativeFloat

from promm_cli.config.recipe import Settings
from promm_cli.models.classifier import Classifier
from promm_cli.training.batch import Batch, RequiredViews
from promm_cli.training.methods.base import LossTerms
from promm_cli.training.methods.losses import compute_entropies
from promm_cli.training.methods.source import Source


class EntropyOptions(Settings):
    lambda_entropy: NonNegativeFloat = 0.1


class Ent(Source):
    Options = EntropyOptions
    options: EntropyOptions
    required_views = RequiredViews(unlabeled=("weak",))

    def forward(self, model: Classifier, batch: Batch, step: int) -> LossTerms:
        terms = super().forward(model, batch, step)
        terms["entropy"] = self.options.lambda_entropy * compute_entropies(model(batch.unlabeled.weak).logits).mean()
        return terms
