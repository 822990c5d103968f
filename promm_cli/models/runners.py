"""Encoder forward passes in training. Only the encoder is autocast: the head and losses are cheap and need fp32."""

import gc
from collections.abc import Callable
from typing import Any

import torch
from timm.models import ResNet, VisionTransformer
from torch import Tensor, nn

from promm_cli.models import distributed
from promm_cli.models.device import Hardware


class EncoderRunner:
    def __init__(self, dtype: torch.dtype = torch.float32) -> None:
        self._autocast_dtype = None if dtype == torch.float32 else dtype

    def __call__(self, encoder: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        with torch.autocast(
            inputs.device.type, self._autocast_dtype, enabled=self._autocast_dtype is not None, cache_enabled=False
        ):
            return encoder(inputs)

    def reset_step(self) -> None:
        """Called before the first forward pass of each training step."""


class CudaGraphRunner(EncoderRunner):
    """Replays each forward pass as a CUDA graph, since kernel launch overhead exceeds the kernels' run time.

    A graph holds its activations until the backward pass, so each forward pass of a step has its own graph.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__(dtype)
        self._graphs: dict[tuple[int, torch.Size], Any] = {}
        self._pass_count = 0

    def __call__(self, encoder: Any, inputs: Tensor) -> Tensor:
        if not torch.is_grad_enabled():
            return super().__call__(encoder, inputs)
        self._pass_count += 1
        with torch.cuda.device(inputs.device):
            if (key := (self._pass_count, inputs.shape)) not in self._graphs:
                self._graphs[key] = self._capture_graph(encoder, inputs)
            return self._graphs[key](inputs)

    def reset_step(self) -> None:
        self._pass_count = 0

    def _capture_graph(self, encoder: nn.Module, inputs: Tensor) -> Callable[[Tensor], Tensor]:
        weights, run_eagerly = dict(encoder.named_parameters()), super().__call__

        def run_with_weights(images: Tensor, *values: Tensor) -> Tensor:
            parameters = dict(zip(weights, values, strict=True))
            return run_eagerly(lambda images: torch.func.functional_call(encoder, parameters, images), images)

        # The aliases share the weights' storage but are not part of this step's autograd graph.
        aliases = [weight.detach().requires_grad_() for weight in weights.values()]
        saved_buffers = [buffer.clone() for buffer in encoder.buffers()]
        # An earlier stage's graphs are in reference cycles, and destroying one during a capture invalidates it.
        gc.collect()
        # Warm-up passes must change neither BatchNorm's statistics nor the RNG state.
        with torch.random.fork_rng([inputs.device]):
            graph: Any = torch.cuda.make_graphed_callables(
                run_with_weights, (inputs.clone(), *aliases), allow_unused_input=True
            )
        for buffer, value in zip(encoder.buffers(), saved_buffers, strict=True):
            buffer.copy_(value)
        return lambda images: graph(images, *weights.values())


def create_training_runner(net: nn.Module, hardware: Hardware) -> EncoderRunner:
    # Other networks may synchronize with the host in `forward`, which a CUDA graph cannot capture.
    is_capturable = type(net) in (ResNet, VisionTransformer) and distributed.get_world_size() == 1
    return (CudaGraphRunner if is_capturable and hardware.device.type == "cuda" else EncoderRunner)(hardware.dtype)
