"""Maps of the image regions that support a class, for any timm network that lists its feature maps."""

import math
from typing import Any

import torch
from timm.layers import Attention
from timm.models import VisionTransformer
from torch import Tensor, nn

from promm_cli.models.backbone import Encoder
from promm_cli.models.classifier import Classifier
from promm_cli.utils.errors import PrommError

MIN_GRID_SIZE = 6
# The last block's patch tokens may not reach the output, so other transformers are probed before it.
TRANSFORMER_DEPTH_FRACTION = 0.75


def compute_saliency(model: Classifier[Encoder], image: Tensor, class_index: int) -> tuple[Tensor, Tensor]:
    """Return the encoder's feature and a map [rows, columns] for one uint8 image [H, W, 3].

    In a ViT with a class token, a cell is that token's last attention to the patch, times its gradient (Chefer et
    al., 2021). In any other network, it is the first-order loss in the log odds of `class_index` if the cell's
    activation were replaced by the mean of all cells.
    """
    net = model.encoder.net
    if isinstance(net, VisionTransformer) and net.global_pool == "token" and isinstance(net.blocks[-1].attn, Attention):
        model.encoder.unfuse_attention()  # only the unfused form passes its attention weights through `attn_drop`
        feature, attention, gradient = _compute_layer_gradient(model, net.blocks[-1].attn.attn_drop, image, class_index)
        relevance = (attention * gradient)[:, 0].clamp(min=0).mean(dim=0)
        return feature, _arrange_as_grid(net, relevance[:, None])[..., 0]
    feature, *tensors = _compute_layer_gradient(model, _select_layer(model.encoder, len(image)), image, class_index)
    cells, gradient = (_arrange_as_grid(net, tensor) for tensor in tensors)
    return feature, ((cells - cells.mean(dim=(0, 1))) * gradient).sum(dim=2)


def _compute_layer_gradient(
    model: Classifier[Encoder], layer: nn.Module, image: Tensor, class_index: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the encoder's feature, the output of `layer`, and the gradient of the class's log odds at that output."""
    activations = []

    def capture_activation(module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        activations.append(output.detach().requires_grad_())
        return activations[0].clone()  # the next layer may work in place

    model.requires_grad_(False)
    with torch.enable_grad(), layer.register_forward_hook(capture_activation):
        features = model.encoder(image[None])
        logits = model.head(features).logits[0]
        other_logits = torch.cat([logits[:class_index], logits[class_index + 1 :]])
        (gradient,) = torch.autograd.grad(logits[class_index] - other_logits.logsumexp(dim=0), activations[0])
    return features.detach()[0], activations[0].detach()[0], gradient[0]


def _select_layer(encoder: Encoder, image_size: int) -> nn.Module:
    """The deepest feature map with at least `MIN_GRID_SIZE` cells a side."""
    modules = dict(encoder.net.named_modules())
    # A truncated network still lists its removed stages.
    stages = [info for info in getattr(encoder.net, "feature_info", ()) if _has_module(modules, info["module"])]
    if not stages:
        raise PrommError(f"--explain does not support {encoder.spec.name}: timm lists no feature maps for it.")
    if len({info["reduction"] for info in stages}) == 1:
        return modules[stages[max(0, math.floor(len(stages) * TRANSFORMER_DEPTH_FRACTION) - 1)]["module"]]
    fine_stages = [info for info in stages if image_size / info["reduction"] >= MIN_GRID_SIZE]
    return modules[(fine_stages[-1] if fine_stages else stages[0])["module"]]


def _has_module(modules: dict[str, nn.Module], name: str) -> bool:
    return bool(name) and name in modules and not isinstance(modules[name], nn.Identity)


def _arrange_as_grid(net: nn.Module, values: Tensor) -> Tensor:
    """One image's activations as [rows, columns, channels]."""
    if values.ndim == 2:  # tokens, of which the class and register tokens come first
        side = math.isqrt(len(values) - getattr(net, "num_prefix_tokens", 0))
        return values[-(side**2) :].reshape(side, side, -1)
    is_channels_last = values.shape[0] == values.shape[1] != values.shape[2]
    return values if is_channels_last else values.permute(1, 2, 0)
