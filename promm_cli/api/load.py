"""`load`: a model, ready to classify images."""

from pathlib import Path

from promm_cli.artifacts.resolve import resolve_model
from promm_cli.inference.backend import Backend
from promm_cli.inference.onnx_backend import OnnxBackend
from promm_cli.inference.predictor import Predictor
from promm_cli.utils import progress
from promm_cli.utils.files import StrPath


def load(model: StrPath | None = None, *, device: str = "auto", exact: bool = False, cached: bool = True) -> Predictor:
    """Load a model for prediction.

    Args:
        model: A run directory, `.onnx` file, zoo name or Hub repo id. Default: `PROMM_MODEL`, else the latest run.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or, except for an `.onnx` file, `mps`.
        exact: Run a torch model in fp32 throughout, which is slower and gives the confidences of an fp32 export.
        cached: Reuse the features that training stored in the cache. Prediction adds none.
    """
    resolved_model = resolve_model(model)
    path = resolved_model.path
    backend: Backend
    if path.is_file():
        backend = OnnxBackend(path, device)
    else:
        from promm_cli.inference.torch_backend import TorchBackend

        backend = TorchBackend(path, device, "fp32" if exact else "auto", cached)
    progress.note(f"Running {backend.description}.")
    return Predictor(backend, Path(resolved_model.public_name or path.resolve()).name)
