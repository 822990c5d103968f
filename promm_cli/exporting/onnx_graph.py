"""A classifier as an ONNX graph: uint8 images in, calibrated probabilities out."""

import json
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from promm_cli.artifacts.manifest import ONNX_MANIFEST_KEY, Manifest
from promm_cli.models.backbone import Encoder
from promm_cli.models.calibrated_head import CalibratedHead
from promm_cli.utils.errors import PrommError

OPSET_VERSION = 20
# Protocol Buffers cannot serialize 2 GiB. The remainder is for the nodes and the metadata.
MAX_WEIGHT_BYTES = 2_100_000_000
RESIZE_RULE = (
    "Decode (a JPEG with Pillow's draft at {resize} px), apply the EXIF rotation, composite transparency on white, "
    "resize to {resize}x{resize} with Pillow's bicubic filter, crop the central {size}x{size}. "
    "The input is uint8 RGB: batch, height, width, channel."
)


class _Network(nn.Module):
    def __init__(self, encoder: Encoder, head: CalibratedHead) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = head

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.head(self.encoder(images), images)


def check_weight_size(model: nn.Module, manifest: Manifest, precision: str) -> None:
    """An int8 export is made from an fp32 graph, so it has the limit of fp32."""
    value_count = sum(tensor.numel() for tensor in model.state_dict().values())
    byte_count = value_count * (2 if precision == "fp16" else 4)
    if byte_count > MAX_WEIGHT_BYTES:
        alternative = "--precision fp16" if 2 * value_count <= MAX_WEIGHT_BYTES else "a smaller --backbone"
        raise PrommError(
            f"The {precision} export of {manifest.backbone.name} needs a graph with {byte_count / 1e9:.1f} GB of "
            f"weights, and one ONNX file holds at most 2 GB. Use {alternative}, or run the model directory in torch."
        )


def build_onnx_graph(encoder: Encoder, head: CalibratedHead, manifest: Manifest) -> onnx.ModelProto:
    encoder.unfuse_attention()  # the fused form exports guards for attention masks, which are never passed
    return export_module(_Network(encoder, head), {"images": make_example_images(manifest)}, head.output_names)


def make_example_images(manifest: Manifest) -> Tensor:
    return torch.zeros(2, manifest.preprocess.size, manifest.preprocess.size, 3, dtype=torch.uint8)


def export_module(module: nn.Module, examples: Mapping[str, Tensor], output_names: Sequence[str]) -> onnx.ModelProto:
    """`examples` holds one tensor for each input, by name. Their first dimension becomes the dynamic batch size."""
    batch = torch.export.Dim("batch")
    try:
        with suppress_warnings():
            program = torch.onnx.export(
                module.eval(),
                tuple(examples.values()),
                input_names=list(examples),
                output_names=list(output_names),
                dynamic_shapes=[{0: batch} for _ in examples],
                opset_version=OPSET_VERSION,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise PrommError(f"torch cannot export this backbone to ONNX: {cause}") from error
    assert program is not None
    return program.model_proto


def set_model_metadata(model: onnx.ModelProto, manifest: Manifest, precision: str) -> onnx.ModelProto:
    """Replaces the exporter's metadata, which contains local paths."""
    graph = model.graph
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer]
    for part in parts:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    preprocess = manifest.preprocess.model_dump()
    metadata = {
        "classes": json.dumps(manifest.classes),
        **{name: str(pixels) for name, pixels in preprocess.items()},
        "resize_rule": RESIZE_RULE.format(**preprocess),
        "precision": precision,
        "min_confidence": str(manifest.calibration.threshold or 0.0),
        ONNX_MANIFEST_KEY: manifest.redact_provenance().model_dump_json(),
    }
    onnx.helper.set_model_props(model, metadata)
    return model


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """The warnings of the exporter and the quantizer concern their internals, and users cannot act on them."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous_level)
