"""FixMatch (Sohn et al., 2020), which is ProMM's base loss."""

from pydantic import NonNegativeFloat

from promm_cli.config.recipe import Fraction, Settings
from promm_cli.models.classifier import Classifier
from promm_cli.training.batch import Batch, RequiredViews
from promm_cli.training.methods.base import LossTerms
from promm_cli.training.methods.losses import compute_pseudo_label_loss, forward_both_views, select_confident_labels
from promm_cli.training.methods.source import Source


class FixMatchOptions(Settings):
    tau1: Fraction = 0.95
    lambda_pseudo: NonNegativeFloat = 1.0


class FixMatch(Source):
    Options = FixMatchOptions
    options: FixMatchOptions
    required_views = RequiredViews(unlabeled=("weak", "strong"))

    def forward(self, model: Classifier, batch: Batch, step: int) -> LossTerms:
        terms = super().forward(model, batch, step)
        weak, strong = forward_both_views(model, batch)
        self.pseudo_labels = select_confident_labels(weak.logits, self.options.tau1)
        terms["pseudo"] = self.options.lambda_pseudo * compute_pseudo_label_loss(strong.logits, self.pseudo_labels)
        return terms
