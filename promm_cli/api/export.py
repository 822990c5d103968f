"""`export`: a model as one ONNX file, verified against the torch model."""

import random
from dataclasses import dataclass
from pathlib import Path

from promm_cli.artifacts.manifest import ONNX_FILE
from promm_cli.artifacts.resolve import ResolvedModel, resolve_model
from promm_cli.artifacts.run_files import read_target_sample
from promm_cli.datasets.columns import use_columns
from promm_cli.datasets.sources import read_data
from promm_cli.exporting.onnx_graph import build_onnx_graph, check_weight_size, set_model_metadata
from promm_cli.exporting.quantization import build_int8_graph
from promm_cli.exporting.sample_images import read_sample_images
from promm_cli.exporting.verification import TOLERANCES, check_agreement, compute_outputs
from promm_cli.inference.torch_backend import TorchBackend
from promm_cli.utils import progress
from promm_cli.utils.errors import UsageError
from promm_cli.utils.files import StrPath, check_output_file, replace_atomically


@dataclass(frozen=True)
class ExportResult:
    path: Path
    precision: str
    agreement: float
    """Top-1 agreement with the torch model in fp32."""
    checked: int
    """The number of images that `agreement` was measured on."""


def export(
    model: StrPath | None = None,
    *,
    out: StrPath | None = None,
    precision: str = "fp32",
    calibrate: StrPath | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    overwrite: bool = False,
) -> ExportResult:
    """Write a model as one ONNX file. Nothing is written if the file disagrees with the torch model.

    Args:
        model: A run directory, zoo name or Hub repo id. Default: `PROMM_MODEL`, else the latest run.
        out: The `.onnx` file to write. Default: `model.onnx` or `model-<precision>.onnx` in the run directory.
        precision: `fp32`, `fp16` or `int8`.
        calibrate: Target images for the check and for the int8 scales. Default: the run's.
        path_column: The column of paths, if `calibrate` is a label file. Default: detected.
        label_column: Its column of labels. Default: detected.
        overwrite: Replace an existing `out`.
    """
    if precision not in TOLERANCES:
        raise UsageError(f"--precision takes fp32, fp16 or int8, not '{precision}'.")
    resolved_model = resolve_model(model)
    directory = resolved_model.require_directory("export")
    path = Path(out) if out else _get_default_path(resolved_model, precision)
    if path.suffix.lower() != ".onnx":
        raise UsageError(f"--out must end in .onnx, not '{path.name}'.")
    check_output_file(path, [directory], overwrite)

    reference = TorchBackend(directory, "cpu", "fp32")
    manifest, encoder = reference.manifest, reference.model.encoder
    check_weight_size(reference.model, manifest, precision)
    with use_columns(path_column, label_column):
        image_paths = _list_target_images(directory, calibrate)
    calibration_images, check_images = read_sample_images(
        image_paths, manifest.preprocess, precision, is_required=bool(calibrate)
    )
    with progress.track("Exporting and checking", 3) as advance, replace_atomically(path) as temporary_path:
        expected_outputs = compute_outputs(reference, check_images)
        advance(1)
        if precision == "fp16":
            encoder.net.half()
        if precision == "int8":
            graph = build_int8_graph(encoder, reference.head, manifest, calibration_images)
        else:
            graph = build_onnx_graph(encoder, reference.head, manifest)
        temporary_path.write_bytes(set_model_metadata(graph, manifest, precision).SerializeToString())
        advance(1)
        agreement = check_agreement(temporary_path, check_images, expected_outputs, precision)
        advance(1)
    return ExportResult(path, precision, agreement, len(check_images))


def _get_default_path(model: ResolvedModel, precision: str) -> Path:
    name = model.public_name
    path = Path(f"{name.partition('@')[0].split('/')[-1]}.onnx") if name else model.path / ONNX_FILE
    return path if precision == "fp32" else path.with_stem(f"{path.stem}-{precision}")


def _list_target_images(directory: Path, calibrate: StrPath | None) -> list[Path]:
    """Shuffled, so that the calibration and verification images both cover every class."""
    if calibrate:
        paths = [sample.path for sample in read_data(calibrate, requires_labels=False)]
    else:
        paths = read_target_sample(directory)
    random.Random(0).shuffle(paths)
    return paths
