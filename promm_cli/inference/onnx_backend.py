"""Running an `.onnx` file in ONNX Runtime. Nothing here imports torch."""

import ctypes
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from promm_cli.artifacts.manifest import ONNX_MANIFEST_KEY, parse_manifest
from promm_cli.inference.runtime import import_onnxruntime
from promm_cli.utils.errors import PrommError, UsageError
from promm_cli.utils.parallel import get_cpu_count, map_in_threads

CPU_PROVIDER, CUDA_PROVIDER = "CPUExecutionProvider", "CUDAExecutionProvider"
# Every core decodes, but each running batch holds its activations in GPU memory.
MAX_CUDA_BATCH_COUNT = 2


class OnnxBackend:
    def __init__(self, path: Path, device: str = "auto") -> None:
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
            raise UsageError(f"For an .onnx model, --device takes auto, cpu, cuda or cuda:N, not '{device}'.")
        self._session = create_session(path, device)
        # The runtime falls back to the CPU silently. Only the session reports the provider in use.
        provider = self._session.get_providers()[0]
        if device.startswith("cuda") and provider != CUDA_PROVIDER:
            raise PrommError(
                f"ONNX Runtime cannot use CUDA for --device {device}. Check the NVIDIA driver and that "
                "onnxruntime-gpu[cuda,cudnn] is installed, or pass --device cpu."
            )
        metadata = self._session.get_modelmeta().custom_metadata_map
        if ONNX_MANIFEST_KEY not in metadata:
            raise PrommError(f"{path} was not written by `promm export`: its metadata has no '{ONNX_MANIFEST_KEY}'.")
        self.manifest = parse_manifest(metadata[ONNX_MANIFEST_KEY], path)
        self.description = f"ONNX Runtime with {provider}"
        cpu_batch_size = max(1, min(32, 2 * 224**2 // self.manifest.preprocess.size**2))
        self.batch_size = 64 if provider == CUDA_PROVIDER else cpu_batch_size
        self._run_limit = (
            threading.BoundedSemaphore(MAX_CUDA_BATCH_COUNT) if provider == CUDA_PROVIDER else nullcontext()
        )

    def run_batch(self, images: np.ndarray, min_confidence: float | np.ndarray = 0.0) -> list[np.ndarray]:
        with self._run_limit:
            return self._session.run(None, {"images": images})

    def map_batches[T, R](self, function: Callable[[T], R], batches: Iterable[T]) -> Iterator[R]:
        return map_in_threads(function, batches, get_cpu_count())


def create_session(path: Path, device: str) -> Any:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Each core processes whole batches, decoding included.
    options.intra_op_num_threads = 1
    providers: list[Any] = [CPU_PROVIDER]
    with redirect_stdout(sys.stderr):  # the runtime prints its diagnostics to stdout
        if device != "cpu" and CUDA_PROVIDER in onnxruntime.get_available_providers() and _has_nvidia_driver():
            onnxruntime.preload_dlls()
            # With TF32, an fp32 export would not agree with torch.
            providers.insert(0, (CUDA_PROVIDER, {"device_id": int(device.partition(":")[2] or 0), "use_tf32": 0}))
        try:
            return onnxruntime.InferenceSession(path, options, providers)
        except Exception as error:  # the runtime's errors share no base class
            raise PrommError(f"ONNX Runtime cannot load {path}: {error}") from None


def _has_nvidia_driver() -> bool:
    """Checked first, because loading CUDA's libraries takes longer than classifying an image."""
    try:
        return bool(ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False
