"""Class prototypes: L2-normalized moving averages of the features (eq. 2 and 7)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from promm_cli.models.distributed import all_reduce_sum


class Prototypes(nn.Module):
    vectors: Tensor

    def __init__(self, initial_vectors: Tensor, momentum: float) -> None:
        super().__init__()
        self.momentum = momentum
        self.register_buffer("vectors", initial_vectors.clone())

    @torch.no_grad()
    def update(self, features: Tensor, labels: Tensor) -> None:
        """Ignore `UNLABELED` samples. The prototype of a class with no sample is unchanged."""
        one_hot = (labels == torch.arange(len(self.vectors), device=labels.device)[:, None]).float()
        totals = all_reduce_sum(torch.cat([one_hot @ features, one_hot.sum(dim=1, keepdim=True)], dim=1))
        sums, counts = totals[:, :-1], totals[:, -1:]
        updated = normalize(torch.lerp(sums / counts.clamp(min=1), self.vectors, self.momentum), dim=1)
        # Not in place: this step's backward pass still needs the previous tensor.
        self.vectors = torch.where(counts > 0, updated, self.vectors)
