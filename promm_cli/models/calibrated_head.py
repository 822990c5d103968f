"""The part of a stored model that follows its encoder, shared by the torch back end and the ONNX export."""

from torch import Tensor, nn

from promm_cli.models.classifier import Head
from promm_cli.models.novelty import NoveltyDetector, compute_logit_scale, compute_pixel_statistics


class CalibratedHead(nn.Module):
    def __init__(self, head: Head, temperature: float, novelty: NoveltyDetector | None) -> None:
        super().__init__()
        self.head = head
        self.temperature = temperature
        self.novelty = novelty
        self.output_names = ["probabilities", "novelty", "statistics"] if novelty else ["probabilities"]

    def forward(self, features: Tensor, images: Tensor) -> tuple[Tensor, ...]:
        logits = self.head(features).logits / self.temperature
        if self.novelty is None:
            return (logits.softmax(dim=1),)
        novelty, statistics = self.novelty(features, compute_pixel_statistics(images))
        return (logits * compute_logit_scale(novelty)).softmax(dim=1), novelty, statistics
