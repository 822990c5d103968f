"""ProMM: prototype-based multi-level learning (Huang, Zhu and Chen, 2023). Equation numbers are the paper's."""

from typing import Literal

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor
from torch.nn.functional import cross_entropy

from promm_cli.config.recipe import Fraction, Settings
from promm_cli.datasets.task import UNLABELED
from promm_cli.models.classifier import Classifier
from promm_cli.training.batch import Batch, RequiredViews
from promm_cli.training.methods.base import LossTerms, Method, MethodContext
from promm_cli.training.methods.losses import (
    compute_pseudo_label_loss,
    forward_both_views,
    forward_by_domain,
    forward_labeled,
    select_confident_labels,
)
from promm_cli.training.methods.prototypes import Prototypes
from promm_cli.training.methods.transport import solve_transport_plan


class ProMMOptions(Settings):
    tau1: Fraction = 0.95
    tau2: Fraction = 0.3
    t1: PositiveFloat = 0.05
    t2: PositiveFloat = 0.25
    lambda_pseudo: NonNegativeFloat = 1.0
    lambda_intra: NonNegativeFloat = 1.0
    lambda_inter: NonNegativeFloat = 1.0
    lambda_batch: NonNegativeFloat = 0.1
    batch_linear: bool = True
    batch_prototype: bool = True
    momentum: Fraction = 0.9
    prototypes_from: Literal["target", "source"] = "target"
    ot_reg: PositiveFloat = 1.0
    ot_marginal_reg: PositiveFloat = 1.0
    intra_plan: Literal["hard", "soft"] = "hard"
    inter_over: Literal["classes", "samples"] = "classes"
    warmup: NonNegativeInt = 100
    """In steps; capped at a tenth of the step count."""
    split_domains: bool = False
    """Whether each domain has its own forward pass and its own mean labeled loss."""
    lambda_guide: NonNegativeFloat = 1.0
    guide_fade: Fraction = 0.7
    """The fraction of the steps over which the teacher's weight decays to `guide_floor * lambda_guide`."""
    guide_floor: Fraction = 0.0


class ProMM(Method):
    Options = ProMMOptions
    options: ProMMOptions
    required_views = RequiredViews(unlabeled=("weak", "strong"))
    uses_teacher = True

    def __init__(self, options: ProMMOptions, context: MethodContext) -> None:
        super().__init__(options, context)
        means = context.target_means if options.prototypes_from == "target" else context.source_means
        self.prototypes = Prototypes(means, options.momentum)
        self.warmup_steps = min(options.warmup, context.step_count // 10)

    def forward(self, model: Classifier, batch: Batch, step: int) -> LossTerms:
        options, prototypes = self.options, self.prototypes.vectors
        if options.split_domains:
            source, target, weak, strong = forward_by_domain(model, batch)
            labeled_loss = self.compute_labeled_loss(source.logits, batch.source.labels)
            labeled_loss = labeled_loss + self.compute_labeled_loss(target.logits, batch.target.labels)
        else:
            labeled = forward_labeled(model, batch)
            source, target = labeled.split(len(batch.source), len(batch.target))
            weak, strong = forward_both_views(model, batch)
            labeled_loss = self.compute_labeled_loss(labeled.logits, batch.labels)
        weak_cosines, strong_cosines = weak.features @ prototypes.T, strong.features @ prototypes.T

        inter_loss = compute_inter_loss(
            source.features @ prototypes.T / options.t1, batch.source.labels, options.inter_over
        )
        linear_loss = compute_batch_loss(weak.logits / options.t2, strong.logits / options.t2)
        prototype_loss = compute_batch_loss(weak_cosines / options.t1, strong_cosines / options.t1)
        is_warmed_up = step >= self.warmup_steps
        terms = {
            "labeled": labeled_loss,
            "pseudo": options.lambda_pseudo
            * compute_pseudo_label_loss(strong.logits, select_confident_labels(weak.logits, options.tau1)),
            "inter": is_warmed_up * options.lambda_inter * inter_loss,
            "batch_linear": options.batch_linear * options.lambda_batch * linear_loss,
            "batch_prototype": is_warmed_up * options.batch_prototype * options.lambda_batch * prototype_loss,
        }
        if len(teacher_probabilities := batch.unlabeled.guide):
            weak_loss, strong_loss = (cross_entropy(view.logits, teacher_probabilities) for view in (weak, strong))
            terms["guide"] = self._compute_teacher_weight(step) * (weak_loss + strong_loss) / 2
        # The plan is solved last, since the solver synchronizes with the GPU.
        plan = solve_transport_plan(1 - weak_cosines.T, options.ot_reg, options.ot_marginal_reg)
        terms["intra"] = (
            is_warmed_up * options.lambda_intra * compute_intra_loss(plan, 1 - strong_cosines.T, options.intra_plan)
        )

        self.pseudo_labels = assign_pseudo_labels(weak.logits, plan, options.tau1, options.tau2)
        if options.prototypes_from == "source":
            self.prototypes.update(source.features, batch.source.labels)
        elif step < 0.6 * self.warmup_steps:
            self.prototypes.update(target.features, batch.target.labels)
        else:
            features, labels = [target.features, weak.features], [batch.target.labels, self.pseudo_labels]
            self.prototypes.update(torch.cat(features), torch.cat(labels))
        return terms

    def _compute_teacher_weight(self, step: int) -> float:
        options = self.options
        decay_progress = min(1.0, step / max(1.0, options.guide_fade * self.step_count))
        return options.lambda_guide * (1 - decay_progress * (1 - options.guide_floor))


def assign_pseudo_labels(weak_logits: Tensor, plan: Tensor, tau1: float, tau2: float) -> Tensor:
    """Eq. 6: the classifier's label at confidence >= `tau1`, the plan's at >= `tau2`, else `UNLABELED`."""
    confidence, labels = weak_logits.detach().softmax(dim=1).max(dim=1)
    return torch.where(confidence >= tau1, labels, torch.where(confidence >= tau2, plan.argmax(dim=0), UNLABELED))


def compute_intra_loss(plan: Tensor, strong_cost: Tensor, plan_type: str) -> Tensor:
    """Eq. 8: the weak view's plan applied to the strong view's cost. Both are [class_count, sample_count]."""
    if plan_type == "hard":
        return strong_cost.gather(0, plan.argmax(dim=0, keepdim=True)).mean()
    return (plan * strong_cost).sum() / plan.sum()


def compute_inter_loss(similarities: Tensor, labels: Tensor, softmax_axis: str) -> Tensor:
    """Eq. 9 and 10: source features against the target's prototypes."""
    log_probabilities = similarities.log_softmax(dim=1 if softmax_axis == "classes" else 0)
    return -log_probabilities.gather(1, labels[:, None]).sum() / max(1, len(labels))


def compute_batch_loss(weak_logits: Tensor, strong_logits: Tensor) -> Tensor:
    """Eq. 11 to 13, for one kind of prediction."""
    weak, strong = weak_logits.log_softmax(dim=1), strong_logits.log_softmax(dim=1)
    identity = torch.eye(weak.shape[1], device=weak.device)
    # Normalizing the rows of Pw'Ps equals a softmax of log Pw over the batch, which cannot underflow to 0/0.
    weak_to_strong, strong_to_weak = weak.softmax(dim=0).T @ strong.exp(), strong.softmax(dim=0).T @ weak.exp()
    return ((weak_to_strong - identity).abs().sum() + (strong_to_weak - identity).abs().sum()) / (2 * len(identity))
