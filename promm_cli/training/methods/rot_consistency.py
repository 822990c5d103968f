"""Rotation prediction with consistency training (Xiao et al., 2020). It needs no target labels."""

import torch
from pydantic import NonNegativeFloat
from torch import nn
from torch.nn.functional import cross_entropy, kl_div

from promm_cli.config.recipe import Settings
from promm_cli.models.classifier import Classifier
from promm_cli.training.batch import Batch, RequiredViews
from promm_cli.training.methods.base import LossTerms, Method, MethodContext
from promm_cli.training.methods.losses import compute_entropies, forward_labeled


class RotationOptions(Settings):
    lambda_rotation: NonNegativeFloat = 0.7
    lambda_consistency: NonNegativeFloat = 0.1
    lambda_entropy: NonNegativeFloat = 0.1
    on_source: bool = True
    """Whether labeled images are also rotated and included in the rotation and consistency terms."""


class RotConsistency(Method):
    Options = RotationOptions
    options: RotationOptions
    required_views = RequiredViews(labeled=("weak", "rotated"), unlabeled=("weak", "rotated"))

    def __init__(self, options: RotationOptions, context: MethodContext) -> None:
        super().__init__(options, context)
        self.rotation_head = nn.Linear(context.feature_width, 4)

    def forward(self, model: Classifier, batch: Batch, step: int) -> LossTerms:
        options, unlabeled = self.options, batch.unlabeled
        labeled = forward_labeled(model, batch, "rotated" if options.on_source else "weak")
        unrotated = model(unlabeled.weak)
        domains = [(model(unlabeled.rotated), unlabeled.turns, unrotated)]
        if options.on_source and len(labeled.logits):
            with torch.no_grad():
                # Without the consistency term, the unrotated forward pass is not needed.
                reference = forward_labeled(model, batch) if options.lambda_consistency else labeled
            domains.append((labeled, batch.labeled("turns"), reference))

        rotation_losses, consistency_losses = [], []
        for rotated, quarter_turns, reference in domains:
            # L2-normalized features need the same temperature as the class logits.
            rotation_logits = self.rotation_head(rotated.features / model.head.spec.temperature)
            rotation_losses.append(cross_entropy(rotation_logits, quarter_turns))
            reference_probabilities = reference.logits.detach().softmax(dim=1)
            consistency_losses.append(
                kl_div(rotated.logits.log_softmax(dim=1), reference_probabilities, reduction="batchmean")
            )
        return {
            "labeled": self.compute_labeled_loss(labeled.logits, batch.labels),
            "rotation": options.lambda_rotation * torch.stack(rotation_losses).sum(),
            "consistency": options.lambda_consistency * torch.stack(consistency_losses).sum(),
            "entropy": options.lambda_entropy * compute_entropies(unrotated.logits).mean(),
        }
