"""Unbalanced optimal transport between prototypes and samples (eq. 3 to 5)."""

import math
import warnings

import numpy as np
import torch
from torch import Tensor

from promm_cli.utils.errors import PrommError


def solve_transport_plan(cost: Tensor, reg: float, marginal_reg: float) -> Tensor:
    """Return the plan for a [class_count, sample_count] cost, with uniform marginals and no gradient."""
    from ot.unbalanced import sinkhorn_unbalanced

    # Solve on the host: MPS has no float64, and on CUDA the solver would synchronize at each iteration.
    cost_matrix = cost.detach().cpu().double().numpy()
    if not np.isfinite(cost_matrix).all():
        return cost.detach()  # the training loop reports the non-finite loss
    row_marginal, column_marginal = (np.full(count, 1 / count) for count in cost_matrix.shape)
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        plan = sinkhorn_unbalanced(
            row_marginal, column_marginal, cost_matrix, reg, marginal_reg, reg_type="kl", numItermax=200, stopThr=1e-7
        )
    # On a numerical error POT only warns. The optimal plan has at least this mass.
    min_mass = math.exp(-cost_matrix.max() / (2 * marginal_reg + reg))
    if any("Numerical" in str(warning.message) for warning in caught_warnings) or not plan.sum() >= min_mass / 2:
        raise PrommError(f"The Sinkhorn solver failed numerically at ot_reg={reg}. Increase ot_reg.")
    return torch.from_numpy(plan).to(cost)
