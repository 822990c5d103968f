"""Domain-adversarial training (Ganin et al., 2016)."""

from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from promm_cli.config.recipe import Settings
from promm_cli.models.classifier import Classifier, Output
from promm_cli.training.batch import Batch, RequiredViews
from promm_cli.training.methods.base import LossTerms, Method, MethodContext
from promm_cli.training.methods.losses import forward_labeled
from promm_cli.training.methods.reversal import Discriminator, compute_reversal_strength


class DannOptions(Settings):
    lambda_domain: NonNegativeFloat = 1.0
    hidden: PositiveInt = 512


class Dann(Method):
    Options = DannOptions
    options: DannOptions
    required_views = RequiredViews(unlabeled=("weak",))
    requires_source = True

    def __init__(self, options: DannOptions, context: MethodContext, input_width: int | None = None) -> None:
        super().__init__(options, context)
        self.discriminator = Discriminator(input_width or context.feature_width, options.hidden)

    def forward(self, model: Classifier, batch: Batch, step: int) -> LossTerms:
        labeled = forward_labeled(model, batch)
        source, _ = labeled.split(len(batch.source), len(batch.target))
        domain_loss = self.compute_domain_loss(
            source, model(batch.unlabeled.weak), compute_reversal_strength(step / self.step_count)
        )
        return {
            "labeled": self.compute_labeled_loss(labeled.logits, batch.labels),
            "domain": self.options.lambda_domain * domain_loss,
        }

    def compute_domain_loss(self, source: Output, target: Output, strength: float) -> Tensor:
        return self.discriminator.compute_loss(source.features, target.features, strength)
