"""A timm backbone as an encoder, created from its name or restored from its spec."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from timm.layers import Attention
from timm.models import ResNet, VisionTransformer
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from promm_cli.artifacts.hub.client import download_hub_file
from promm_cli.artifacts.manifest import BackboneSpec
from promm_cli.utils.errors import PrommError, UsageError, format_suggestion

# Mean patch tokens at these fractions of the depth encode texture that the class token does not.
PATCH_DEPTH_FRACTIONS = (0.5, 0.75, 1.0)
PATCH_WEIGHT = 0.5
# timm lists the stem among a network's feature maps, with a reduction below this.
MIN_STAGE_REDUCTION = 4
# The number of fp32 values in the widest x86 vector register.
MAX_SIMD_WIDTH = 16
# timm reports an input size that an architecture does not support with any of these.
SHAPE_ERRORS = (AssertionError, RuntimeError, ValueError)


class Encoder(nn.Module):
    """Maps uint8 images [N, H, W, 3] to features [N, D].

    The feature is the pooled output of `net`, followed by the mean patch token of each of `spec.patch_blocks`.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, spec: BackboneSpec, net: Any) -> None:
        super().__init__()
        self.spec = spec
        self.net = net
        self.register_buffer("mean", torch.tensor(spec.mean) * 255, persistent=False)
        self.register_buffer("std", torch.tensor(spec.std) * 255, persistent=False)
        _skip_unused_tokens(net, spec.patch_blocks)

    def forward(self, images: Tensor) -> Tensor:
        # Broadcasting over a whole row vectorizes; broadcasting over 3 channels does not.
        mean, std = (values.repeat(images.shape[2], 1) for values in (self.mean, self.std))
        # NHWC data permuted to NCHW is already in the channels-last memory format.
        pixels = ((images.float() - mean) / std).permute(0, 3, 1, 2).to(next(self.net.parameters()).dtype)
        if not self.spec.patch_blocks:
            return self.net(pixels).float()
        tokens, layers = self.net.forward_intermediates(pixels, self.spec.patch_blocks, norm=True, output_fmt="NLC")
        parts = [self.net.forward_head(tokens, pre_logits=True), *(layer.mean(dim=1) for layer in layers)]
        pooled, *patches = (nn.functional.normalize(part.float(), dim=1) for part in parts)
        return torch.cat([pooled, *(PATCH_WEIGHT * part for part in patches)], dim=1)

    def keep_leading_blocks(self, block_count: int | None) -> None:
        """Remove all but the first `block_count` blocks of each stage of a ResNet. None removes nothing."""
        if block_count is None:
            return
        if not isinstance(self.net, ResNet):
            raise UsageError(f"block_count needs a ResNet, not {self.spec.name}. Set self_training.block_count=0.")
        for stage in (self.net.layer1, self.net.layer2, self.net.layer3, self.net.layer4):
            if isinstance(stage, nn.Sequential):  # a removed stage is nn.Identity
                del stage[block_count:]
        self.spec = self.spec.model_copy(update={"block_count": block_count})

    def unfuse_attention(self) -> None:
        for module in self.net.modules():
            if hasattr(module, "fused_attn"):
                module.fused_attn = False

    def move_to(self, device: torch.device) -> Encoder:
        if device.type == "cpu":
            # On a CPU, two matrix products take about half the time of torch's fused attention.
            self.unfuse_attention()
            _replace_pointwise_strides(self.net)
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def create_encoder(
    name: str,
    size: int,
    frozen: bool,
    pretrained: bool,
    patches: bool | Sequence[float],
    stage_count: int | None = None,
) -> Encoder:
    """Create the timm backbone `name[@revision]` for `size` px images, with the revision pinned in its spec.

    `patches` appends the mean patch tokens at these fractions of a ViT's depth to its feature; True means
    `PATCH_DEPTH_FRACTIONS`. `stage_count` keeps only that many stages (blocks, in a ViT) after the stem.
    """
    name, _, revision = name.removeprefix("timm/").partition("@")
    config = _get_pretrained_config(name)
    weights_path = None
    if pretrained:
        if not config.hf_hub_id:
            raise UsageError(f"timm has no weights on the Hub for '{name}'. Choose another --backbone.")
        weights_path = _download_weights(config.hf_hub_id, revision or None)
    with _ZeroInitialization() if weights_path else nullcontext():
        net = _create_network(name, size, weights_path, stage_count)
    depth = len(net.blocks) if type(net) is VisionTransformer else 0
    fractions = (PATCH_DEPTH_FRACTIONS if patches is True else patches or ()) if depth else ()
    spec = BackboneSpec(
        name=f"{config.architecture}.{config.tag}" if config.tag else name,
        hub_id=config.hf_hub_id if weights_path else None,
        revision=weights_path.parent.name if weights_path else None,
        frozen=frozen,
        patch_blocks=sorted({max(1, round(depth * part)) - 1 for part in fractions}),
        stage_count=stage_count,
        mean=config.mean,
        std=config.std,
    )
    return Encoder(spec, net)


def restore_encoder(spec: BackboneSpec, size: int) -> Encoder:
    """Create the encoder of a stored model. The caller loads the weights unless `spec.by_reference`."""
    weights_path = (
        _download_weights(_get_pretrained_config(spec.name).hf_hub_id, spec.revision) if spec.by_reference else None
    )
    with _ZeroInitialization():
        encoder = Encoder(spec, _create_network(spec.name, size, weights_path, spec.stage_count))
    encoder.keep_leading_blocks(spec.block_count)
    return encoder


def measure_feature_width(encoder: Encoder, size: int) -> int:
    try:
        with torch.no_grad():
            return int(encoder.eval()(torch.zeros(1, size, size, 3, dtype=torch.uint8)).shape[1])
    except SHAPE_ERRORS as error:
        raise _make_image_size_error(encoder.spec.name, size, error) from error


class _ZeroInitialization(TorchFunctionMode):
    """Replaces random initialization with zeros: sampling weights takes longer than loading them.

    Uninitialized memory would not do, since `torch.nn.init.trunc_normal_` resamples until all values are in range.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", None) not in ("uniform_", "normal_", "kaiming_uniform_", "erfinv_"):
            return func(*args, **kwargs)
        tensor = args[0] if args else kwargs["tensor"]
        tensor.detach().zero_()
        return tensor


def _get_pretrained_config(name: str) -> Any:
    try:
        config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # a known architecture with an unknown tag
        config = None
    if config is None:
        hint = format_suggestion(name, timm.list_pretrained()) or " Expected a timm name, such as resnet34.tv_in1k."
        raise UsageError(f"Unknown backbone '{name}'.{hint}")
    return config


def _download_weights(hub_id: str, revision: str | None) -> Path:
    try:
        return download_hub_file(hub_id, "model.safetensors", revision, prefer_cached=True)
    except PrommError as error:
        raise PrommError(f"Cannot download the backbone weights. {error}") from None


def _create_network(name: str, size: int, weights_path: Path | None, stage_count: int | None) -> Any:
    options: dict[str, Any] = {"num_classes": 0}
    config = _get_pretrained_config(name)
    if config.fixed_input_size:
        options["img_size"] = size
    if weights_path:
        # With an explicit file, timm resizes the tensors for `img_size` and never falls back to a pickle.
        options |= {"pretrained": True, "pretrained_cfg_overlay": {"file": str(weights_path), "custom_load": False}}
    try:
        net = timm.create_model(name, **options)
    except SHAPE_ERRORS as error:
        if config.fixed_input_size and size != config.input_size[-1]:
            raise _make_image_size_error(name, size, error) from error
        raise
    if stage_count is not None:
        _truncate_network(net, name, stage_count)
    return net


def _make_image_size_error(name: str, size: int, cause: Exception) -> UsageError:
    detail = str(cause).strip().rpartition("\n")[2].strip().removesuffix(".") or type(cause).__name__
    native_size = _get_pretrained_config(name).input_size[-1]
    return UsageError(f"{name} does not support {size} px images ({detail}). Pass --image-size {native_size}.")


def _truncate_network(net: Any, name: str, stage_count: int) -> None:
    """Remove the stages after the first `stage_count`, and pool the output of the last remaining one."""
    indices = [index for index, info in enumerate(net.feature_info) if info["reduction"] >= MIN_STAGE_REDUCTION]
    if not 1 <= stage_count <= len(indices):
        raise UsageError(f"stage_count must be between 1 and {len(indices)} for {name}, got {stage_count}.")
    pool_type = net.global_pool if isinstance(getattr(net, "global_pool", None), str) else "avg"
    try:
        net.prune_intermediate_layers([indices[stage_count - 1]], prune_head=False)
        net.reset_classifier(0, pool_type)  # pruning removes the pooling layer
    except AssertionError as error:
        raise UsageError(
            f"timm cannot truncate {name} to stage_count={stage_count}: {error} Choose another --backbone."
        ) from error


def _skip_unused_tokens(net: Any, patch_blocks: Sequence[int]) -> None:
    """Where only the class token of a ViT's last block is read, project and transform that token alone."""
    if type(net) is not VisionTransformer or net.global_pool != "token" or len(net.blocks) - 1 in patch_blocks:
        return
    if type(block := net.blocks[-1]) is Block and type(block.attn) is Attention:
        for layer in (block.attn.proj, block.mlp):
            layer.register_forward_pre_hook(_select_class_token)


def _select_class_token(module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][:, :1]


def _replace_pointwise_strides(net: nn.Module) -> None:
    """Rewrite each strided 1x1 convolution with few input channels as a slice and a stride-1 convolution.

    oneDNN's channels-last weight gradient for it writes out of bounds when the channels do not fill a vector register.
    """
    for conv in net.modules():
        if not isinstance(conv, nn.Conv2d) or conv.in_channels >= MAX_SIMD_WIDTH:
            continue
        if conv.kernel_size == (1, 1) and conv.padding == (0, 0) and conv.stride != (1, 1):
            conv.register_forward_pre_hook(partial(_subsample_input, conv.stride))
            conv.stride = (1, 1)


def _subsample_input(stride: tuple[int, ...], module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][:, :, :: stride[0], :: stride[1]].contiguous(memory_format=torch.channels_last)
