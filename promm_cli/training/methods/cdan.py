"""Conditional domain-adversarial training (Long et al., 2018). `entropy_weights` makes it CDAN+E."""

import torch
from torch import Tensor

from promm_cli.models.classifier import Output
from promm_cli.training.methods.base import MethodContext
from promm_cli.training.methods.dann import Dann, DannOptions
from promm_cli.training.methods.losses import compute_entropies

# As in the paper, a wider outer product is replaced by a product of random projections.
MAX_OUTER_PRODUCT_WIDTH = 4096
PROJECTION_WIDTH = 1024


class CdanOptions(DannOptions):
    entropy_weights: bool = False


class Cdan(Dann):
    Options = CdanOptions
    options: CdanOptions
    feature_map: Tensor
    class_map: Tensor

    def __init__(self, options: CdanOptions, context: MethodContext) -> None:
        outer_product_width = context.class_count * context.feature_width
        is_randomized = outer_product_width > MAX_OUTER_PRODUCT_WIDTH
        super().__init__(options, context, PROJECTION_WIDTH if is_randomized else outer_product_width)
        self.is_randomized = is_randomized
        self.register_buffer("feature_map", torch.randn(context.feature_width, PROJECTION_WIDTH))
        self.register_buffer("class_map", torch.randn(context.class_count, PROJECTION_WIDTH))

    def compute_domain_loss(self, source: Output, target: Output, strength: float) -> Tensor:
        logits = torch.cat([source.logits, target.logits]).detach()
        weights = 1 + (-compute_entropies(logits)).exp() if self.options.entropy_weights else None
        return self.discriminator.compute_loss(
            self._condition_features(source), self._condition_features(target), strength, weights
        )

    def _condition_features(self, output: Output) -> Tensor:
        probabilities = output.logits.detach().softmax(dim=1)
        if self.is_randomized:
            return (output.features @ self.feature_map) * (probabilities @ self.class_map) / PROJECTION_WIDTH**0.5
        return (probabilities[:, :, None] * output.features[:, None, :]).flatten(1)
