"""Checking and redacting the ONNX file that accompanies a model on the Hub."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from promm_cli.artifacts.manifest import ONNX_MANIFEST_KEY, Manifest, parse_manifest
from promm_cli.utils.errors import PrommError


def load_matching_onnx(file: Path, manifest: Manifest) -> onnx.ModelProto:
    """Raise unless `file` is an export of the model that `manifest` describes."""
    try:
        model = onnx.load(file, load_external_data=False)
    except DecodeError:
        raise PrommError(f"{file} is not a valid ONNX file. Export it again, or remove it.") from None
    embedded = [parse_manifest(entry.value, file) for entry in _list_manifest_entries(model)]
    expected = (manifest.weights_sha256, manifest.calibration)
    if [(other.weights_sha256, other.calibration) for other in embedded] != [expected]:
        raise PrommError(f"{file} was exported from another model. Export it again, or remove it.")
    return model


def serialize_onnx(file: Path, manifest: Manifest) -> bytes:
    """The content of `file` with `manifest` as its embedded manifest. A format-1 export holds image digests there."""
    model = load_matching_onnx(file, manifest)
    _list_manifest_entries(model)[0].value = manifest.model_dump_json()
    return model.SerializeToString()


def _list_manifest_entries(model: onnx.ModelProto) -> list[onnx.StringStringEntryProto]:
    return [entry for entry in model.metadata_props if entry.key == ONNX_MANIFEST_KEY]
