"""Encoding a domain with its own BatchNorm statistics."""

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from promm_cli.models.device import configure_cudnn

MAX_STATISTICS_IMAGES = 512
CHUNK_SIZE = 128


def fit_batch_statistics(encoder: nn.Module, pixels: Tensor) -> None:
    """Set the running statistics of `encoder` to those of `pixels`, which must be in random order."""
    with configure_cudnn(benchmark=False):
        update_bn([pixels[:MAX_STATISTICS_IMAGES]], encoder, next(encoder.parameters()).device)


@torch.no_grad()
def encode_pixels(encoder: nn.Module, pixels: Tensor) -> Tensor:
    """Features on the CPU. It leaves `encoder` in evaluation mode."""
    device = next(encoder.eval().parameters()).device
    with configure_cudnn(benchmark=False):
        return torch.cat([encoder(chunk.to(device)).cpu() for chunk in pixels.split(CHUNK_SIZE)])


def encode_domain(encoder: nn.Module, pixels: Tensor) -> Tensor:
    """`encode_pixels` after `fit_batch_statistics`."""
    fit_batch_statistics(encoder, pixels)
    return encode_pixels(encoder, pixels)
