"""Gradient reversal, and the domain discriminator that is trained through it."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits


def reverse_gradient(tensor: Tensor, strength: float = 1.0) -> Tensor:
    """Return the same values, with the gradient multiplied by `-strength`."""
    return tensor.detach() - strength * (tensor - tensor.detach())


def compute_reversal_strength(progress: float) -> float:
    """Ganin and Lempitsky's schedule, from 0 to almost 1."""
    return 2 / (1 + math.exp(-10 * progress)) - 1


class Discriminator(nn.Sequential):
    def __init__(self, input_width: int, hidden_width: int) -> None:
        super().__init__(
            nn.Linear(input_width, hidden_width),
            nn.ReLU(),
            nn.Linear(hidden_width, hidden_width),
            nn.ReLU(),
            nn.Linear(hidden_width, 1),
        )

    def forward(self, features: Tensor) -> Tensor:
        # Rescale L2-normalized features to unit variance, which the default initialization assumes.
        return super().forward(features * features.shape[1] ** 0.5)

    def compute_loss(self, source: Tensor, target: Tensor, strength: float, weights: Tensor | None = None) -> Tensor:
        """Average the two domains' losses. `weights` lists source then target, and is normalized per domain."""
        sizes = [len(source), len(target)]
        logits = self(reverse_gradient(torch.cat([source, target]), strength)).squeeze(1)
        is_source = (torch.arange(len(logits), device=logits.device) < len(source)).float()
        losses = binary_cross_entropy_with_logits(logits, is_source, reduction="none")
        weights = torch.ones_like(losses) if weights is None else weights
        domain_losses = [
            (loss * weight).sum() / weight.sum()
            for loss, weight in zip(losses.split(sizes), weights.split(sizes), strict=True)
        ]
        return torch.stack(domain_losses).mean()
