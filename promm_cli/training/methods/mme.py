"""Minimax entropy (Saito et al., 2019), with both of its updates in one step."""

from promm_cli.models.classifier import Classifier
from promm_cli.training.batch import Batch, RequiredViews
from promm_cli.training.methods.base import LossTerms
from promm_cli.training.methods.ent import EntropyOptions
from promm_cli.training.methods.losses import compute_entropies
from promm_cli.training.methods.reversal import reverse_gradient
from promm_cli.training.methods.source import Source


class Mme(Source):
    """The last layer maximizes the entropy on unlabeled images; all earlier layers minimize it."""

    Options = EntropyOptions
    options: EntropyOptions
    required_views = RequiredViews(unlabeled=("weak",))

    def forward(self, model: Classifier, batch: Batch, step: int) -> LossTerms:
        terms = super().forward(model, batch, step)
        logits = model.head.classify(reverse_gradient(model(batch.unlabeled.weak).features))
        terms["negative_entropy"] = -self.options.lambda_entropy * compute_entropies(logits).mean()
        return terms
