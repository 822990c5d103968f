"""The measurements that gpu.py runs in subprocesses: `python gpu_worker.py COMMAND OPTIONS`, with JSON in and out."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from plain import load_backbone

import promm_cli
from promm_cli.cli.process_settings import configure_allocator, disable_unused_pot_backends
from promm_cli.inference.onnx_backend import OnnxBackend, create_session
from promm_cli.inference.runtime import import_onnxruntime

WARMUP_BATCH_COUNT = 3


def run_fit(**options: Any) -> dict[str, Any]:
    result = promm_cli.fit(dataset="none", kind="bench", **options)
    return {"model": str(result.model), "recipe": result.recipe, "accuracy": result.accuracy}


def record_step_timestamps(**options: Any) -> list[float]:
    from promm_cli.training.state import TrainingState

    finish_step, timestamps = TrainingState.finish_step, []

    def finish_and_record_step(state: TrainingState) -> None:
        finish_step(state)
        timestamps.append(time.perf_counter())

    TrainingState.finish_step = finish_and_record_step
    run_fit(**options)
    return timestamps


def measure_agreement(model: str, out: str, precision: str, images: str, device: str) -> dict[str, Any]:
    promm_cli.export(model, out=out, precision=precision)
    paths = sorted(Path(images).rglob("*.*"))
    predictors = promm_cli.load(out, device=device), promm_cli.load(model, device=device, exact=True)
    actual, expected = (np.stack([row for _, row in each.predict_probabilities(paths)]) for each in predictors)
    return {
        "count": len(paths),
        "agreement": float((actual.argmax(axis=1) == expected.argmax(axis=1)).mean()),
        "error": float(np.abs(actual - expected).max()),
        "backend": predictors[0].backend.description,
    }


def measure_forward_rates(path: str, backbone: str, batch_count: int, device: str) -> dict[str, float]:
    """Images a second, from decoded images in host memory to outputs in host memory. timm runs at 224 px."""
    backend, session = OnnxBackend(Path(path), device), create_session(Path(path), device)
    batch_size, size = backend.batch_size, backend.manifest.preprocess.size
    images = np.random.default_rng(0).integers(256, size=(batch_size, size, size, 3), dtype=np.uint8)
    net, normalized = load_backbone(backbone).to(device), torch.randn(batch_size, 3, 224, 224)

    device_images = import_onnxruntime().OrtValue.ortvalue_from_numpy(images, device, 0)
    binding = session.io_binding()
    binding.bind_ortvalue_input("images", device_images)
    for output in session.get_outputs():
        binding.bind_output(output.name, device)

    @torch.inference_mode()
    def run_timm(images: np.ndarray) -> object:
        return net(normalized.to(device)).cpu()

    def run_with_binding(images: np.ndarray) -> object:
        device_images.update_inplace(images)
        session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()

    def measure_rate(run_batch: Callable[[np.ndarray], object], map_batches: Callable[..., Any] = map) -> float:
        list(map_batches(run_batch, [images] * WARMUP_BATCH_COUNT))
        start_time = time.perf_counter()
        list(map_batches(run_batch, [images] * batch_count))
        return batch_size * batch_count / (time.perf_counter() - start_time)

    return {
        "timm fp32": measure_rate(run_timm),
        "`run`": measure_rate(lambda images: session.run(None, {"images": images})),
        "I/O binding": measure_rate(run_with_binding),
        "promm's back end": measure_rate(backend.run_batch, backend.map_batches),
    }


def time_prediction(model: str, images: str, device: str) -> tuple[float, int]:
    """Return the seconds and the image count. Like the baseline's, the time starts after timm is imported."""
    start_time = time.perf_counter()
    predictions = promm_cli.load(model, device=device).predict(images)
    return time.perf_counter() - start_time, len(predictions)


COMMANDS: dict[str, Callable[..., object]] = {
    "fit": run_fit,
    "steps": record_step_timestamps,
    "agreement": measure_agreement,
    "forward": measure_forward_rates,
    "predict": time_prediction,
}

if __name__ == "__main__":
    configure_allocator()
    disable_unused_pot_backends()
    print(json.dumps(COMMANDS[sys.argv[1]](**json.loads(sys.argv[2]))))
