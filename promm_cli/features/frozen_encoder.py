"""Optimized inference with an encoder whose weights do not change."""

import copy
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from timm.models import VisionTransformer
from torch import nn

from promm_cli.features.batch_norm_folding import fold_batch_norm
from promm_cli.models.backbone import Encoder
from promm_cli.models.device import Hardware, configure_cudnn, restore_thread_count
from promm_cli.utils.parallel import get_cpu_count, map_in_threads

# All GPU calls run on one thread: each thread initializes its own CUDA library handles, and cuDNN's flags are global.
GPU_EXECUTOR = ThreadPoolExecutor(1)


class FrozenEncoder:
    """A thread-safe copy of `encoder`, with its weights in the hardware's dtype."""

    def __init__(self, encoder: Encoder, hardware: Hardware, size: int) -> None:
        self.hardware = hardware
        self._encoder = _copy_with_shared_weights(encoder).eval()
        fold_batch_norm(self._encoder.net)
        self._encoder.move_to(hardware.device).net.to(hardware.dtype)
        self.batch_size = _select_batch_size(encoder, hardware, size)
        self._cpu_semaphore = threading.BoundedSemaphore(get_cpu_count())

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """Map uint8 images [N, H, W, 3] to fp32 features [N, D]."""
        if self.hardware.device.type != "cpu":
            return GPU_EXECUTOR.submit(self._encode_on_gpu, images).result()
        with self._cpu_semaphore:
            return self._encode_images(images)

    def _encode_on_gpu(self, images: np.ndarray) -> np.ndarray:
        with configure_cudnn(benchmark=False):
            return self._encode_images(images)

    @torch.inference_mode()
    def _encode_images(self, images: np.ndarray) -> np.ndarray:
        return self._encoder(torch.from_numpy(images).to(self.hardware.device)).cpu().numpy()


def map_batches[T, R](function: Callable[[T], R], batches: Iterable[T]) -> Iterator[R]:
    """Process whole batches, decoding included, on one thread per core. That is faster than intra-op parallelism."""

    def run_single_threaded(batch: T) -> R:
        torch.set_num_threads(1)  # sets this thread's count, and the default of threads started later
        return function(batch)

    with restore_thread_count():
        yield from map_in_threads(run_single_threaded, batches, get_cpu_count())


def _select_batch_size(encoder: Encoder, hardware: Hardware, size: int) -> int:
    """A CPU batch should fit in the cache; a GPU batch should saturate the device."""
    inverse_area_ratio = (224 / size) ** 2
    if hardware.device.type != "cpu":
        return max(8, min(256, int(128 * inverse_area_ratio)))
    # In fp32, the tokens of two images already saturate a core, and a smaller batch needs less padding.
    is_saturated = isinstance(encoder.net, VisionTransformer) and hardware.precision == "fp32"
    return max(1, min(64, int((2 if is_saturated else 8) * inverse_area_ratio)))


def _copy_with_shared_weights(encoder: Encoder) -> Encoder:
    """Copy the modules and parameter objects but not the storage, which the caller is about to convert."""
    memo = {id(weight): nn.Parameter(weight.data, requires_grad=False) for weight in encoder.parameters()}
    return copy.deepcopy(encoder, memo)
