"""The classifier: an encoder, then a linear neck, L2 normalization and a bias-free linear layer."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from promm_cli.artifacts.manifest import HeadSpec
from promm_cli.models.novelty import NoveltyDetector
from promm_cli.models.runners import EncoderRunner


class Output(NamedTuple):
    features: Tensor
    logits: Tensor

    def split(self, *sizes: int) -> list[Output]:
        return [Output(*parts) for parts in zip(self.features.split(sizes), self.logits.split(sizes), strict=True)]


class Head(nn.Module):
    centre: Tensor  # spelled as in the stored tensor key
    scale: Tensor

    def __init__(self, spec: HeadSpec, class_count: int) -> None:
        super().__init__()
        self.spec = spec
        self.register_buffer("centre", torch.zeros(spec.inputs))
        self.register_buffer("scale", torch.ones(()))
        self.neck = nn.Linear(spec.inputs, spec.width)
        self.linear = nn.Linear(spec.width, class_count, bias=False)

    def fit_standardization(self, encoder_features: Tensor) -> None:
        """Standardize inputs to zero mean and unit mean variance, so one learning rate suits every backbone."""
        self.centre.copy_(encoder_features.mean(dim=0))
        self.scale.copy_(1 / encoder_features.var(dim=0, correction=0).mean().sqrt().clamp(min=1e-6))

    def add_classes(self, count: int) -> None:
        weight = self.linear.weight.detach()
        self.linear.weight = nn.Parameter(torch.cat([weight, weight.new_zeros(count, self.spec.width)]))
        self.linear.out_features += count

    def classify(self, features: Tensor) -> Tensor:
        return self.linear(features) / self.spec.temperature

    def forward(self, encoder_features: Tensor) -> Output:
        features = nn.functional.normalize(self.neck((encoder_features.float() - self.centre) * self.scale), dim=1)
        return Output(features, self.classify(features))

    @torch.no_grad()
    def forward_in_chunks(self, encoder_features: Tensor) -> Output:
        """Run `forward` in chunks and without gradients, for any number of rows."""
        return Output(*map(torch.cat, zip(*map(self, encoder_features.split(4096)), strict=True)))


class Classifier[E: nn.Module](nn.Module):
    """An encoder and a head. When training on cached features, the encoder is `nn.Identity`."""

    def __init__(self, encoder: E, head: Head, runner: EncoderRunner | None = None) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = head
        self.runner = runner or EncoderRunner()
        self.novelty: NoveltyDetector | None = None  # fitted after training

    def forward(self, inputs: Tensor) -> Output:
        return self.head(self.runner(self.encoder, inputs))
