"""Device and precision selection, and context managers for torch's process-wide settings."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from promm_cli.utils import progress
from promm_cli.utils.errors import PrommError, UsageError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.precision]

    def __str__(self) -> str:
        return f"{self.device} in {self.precision}"


def select_hardware(device: str = "auto", precision: str = "auto") -> Hardware:
    torch_device = select_device(device)
    return Hardware(torch_device, _select_precision(torch_device) if precision == "auto" else precision)


def select_device(name: str) -> torch.device:
    """Resolve a `--device` value. `auto` is the first usable one of CUDA, MPS and the CPU."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise UsageError(f"--device must be auto, cpu, cuda, cuda:N or mps, got '{name}'.")
    is_auto = name == "auto"
    if is_auto:
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name)
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise PrommError("The MPS device is not available. Pass --device cpu.")
    if device.type != "cuda":
        return device
    if device.index >= torch.cuda.device_count():
        raise PrommError(f"CUDA device {device.index} is not available. Check the driver, or pass --device cpu.")
    if _has_cuda_kernels(device):
        return device
    if not is_auto:
        raise PrommError(
            f"torch {torch.__version__} has no kernels for {torch.cuda.get_device_name(device)}. "
            "Install a torch build that supports it, or pass --device cpu."
        )
    return torch.device("cpu")


def move_to_device(values: Tensor | np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.is_cpu:
        # A copy from pinned memory does not synchronize with the kernels already queued.
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@contextmanager
def restore_thread_count() -> Iterator[None]:
    thread_count = torch.get_num_threads()
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


@contextmanager
def use_single_thread() -> Iterator[None]:
    with restore_thread_count():
        torch.set_num_threads(1)
        yield


def configure_cudnn(benchmark: bool) -> AbstractContextManager[None]:
    """Disable TF32, with which fp32 results would differ from an export's.

    `benchmark` times the kernels for each new shape. That takes seconds, which only training amortizes.
    """
    cudnn = torch.backends.cudnn
    return cudnn.flags(enabled=cudnn.enabled, benchmark=benchmark, deterministic=cudnn.deterministic, allow_tf32=False)


@cache
def _has_cuda_kernels(device: torch.device) -> bool:
    """Launch one kernel: `torch.cuda.is_available` is also true for a GPU that the torch build does not target."""
    try:
        torch.ones(1, device=device)
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            raise
        progress.warn(
            f"Ignoring {torch.cuda.get_device_name(device)}: torch {torch.__version__} has no kernels for it."
        )
        return False
    return True


def _select_precision(device: torch.device) -> str:
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device) >= (8, 0) else "fp16"
    # Emulated bf16 is slower than fp32.
    return "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"
