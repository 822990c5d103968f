"""Static 8-bit quantization. Scales are fixed at export, so an image's output never depends on its batch."""

import copy
import tempfile
from itertools import dropwhile
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from promm_cli.artifacts.manifest import Manifest
from promm_cli.exporting.onnx_graph import export_module, make_example_images, suppress_warnings
from promm_cli.inference.onnx_backend import create_session
from promm_cli.inference.runtime import import_onnxruntime
from promm_cli.models.backbone import Encoder
from promm_cli.models.calibrated_head import CalibratedHead
from promm_cli.utils.errors import PrommError

SMOOTHING_ALPHA = 0.6
# A transformer's first block stays in fp32. On drawings it alone causes half of the error.
FP32_MATMUL_COUNT = 4
CONVOLUTIONAL_OP_TYPES = ("Conv", "Add", "Relu", "MaxPool")
CALIBRATION_BATCH_SIZE = 4


def build_int8_graph(encoder: Encoder, head: CalibratedHead, manifest: Manifest, images: np.ndarray) -> onnx.ModelProto:
    """The encoder is quantized as a graph of its own, so no node of the head can be selected."""
    batches = torch.from_numpy(images).split(CALIBRATION_BATCH_SIZE)
    example_images = make_example_images(manifest)
    encoder_graph = export_module(_smooth_encoder(encoder, batches), {"images": example_images}, ["features"])
    nodes = _select_nodes(encoder_graph.graph)
    if not nodes:
        raise PrommError(f"{manifest.backbone.name} has no layer that promm can quantize. Use a higher --precision.")
    with tempfile.TemporaryDirectory() as directory:
        quantized_path = _quantize_nodes(encoder_graph, nodes, batches, Path(directory))
        quantized_graph = onnx.load(quantized_path)
        head = _compensate_novelty(head, encoder, quantized_path, batches)
    examples = {"features": torch.zeros(len(example_images), manifest.head.inputs), "images": example_images}
    return _append_head(quantized_graph, export_module(head, examples, head.output_names))


def _select_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """A transformer's products with weights, or else a CNN's layers from its first convolution on."""
    weight_names = {tensor.name for tensor in graph.initializer}
    matmuls = [node for node in graph.node if node.op_type == "MatMul" and node.input[1] in weight_names]
    from_first_convolution = dropwhile(lambda node: node.op_type != "Conv", graph.node)
    return matmuls[FP32_MATMUL_COUNT:] or [
        node for node in from_first_convolution if node.op_type in CONVOLUTIONAL_OP_TYPES
    ]


def _quantize_nodes(
    model: onnx.ModelProto, nodes: list[onnx.NodeProto], batches: tuple[Tensor, ...], directory: Path
) -> Path:
    quantization = import_onnxruntime("onnxruntime.quantization")
    input_path, output_path = directory / "fp32.onnx", directory / "int8.onnx"
    onnx.save(model, input_path)
    with suppress_warnings():
        quantization.quantize_static(
            input_path,
            output_path,
            _CalibrationReader(batches),
            op_types_to_quantize=list({node.op_type for node in nodes}),
            nodes_to_quantize=[node.name for node in nodes],
            per_channel=True,
            reduce_range=True,  # full 8-bit weights overflow on x86 processors that lack VNNI
            activation_type=quantization.QuantType.QUInt8,
            extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul"]},
        )
    return output_path


@torch.no_grad()
def _compensate_novelty(
    head: CalibratedHead, encoder: Encoder, quantized_path: Path, batches: tuple[Tensor, ...]
) -> CalibratedHead:
    head = copy.deepcopy(head)
    if head.novelty:
        session = create_session(quantized_path, "cpu")
        quantized = np.concatenate([session.run(None, {"images": batch.numpy()})[0] for batch in batches])
        head.novelty.compensate_rounding(torch.cat([encoder(batch) for batch in batches]), torch.from_numpy(quantized))
    return head


def _append_head(encoder_model: onnx.ModelProto, head_model: onnx.ModelProto) -> onnx.ModelProto:
    """The head's inputs keep their names, which connects them to the encoder's input and output."""
    head = onnx.compose.add_prefix_graph(head_model.graph, "head.", rename_inputs=False, rename_outputs=False)
    graph = encoder_model.graph
    graph.node.extend(head.node)
    graph.initializer.extend(head.initializer)
    graph.ClearField("output")
    graph.output.extend(head.output)
    return encoder_model


class _CalibrationReader:
    """Implements the runtime's `CalibrationDataReader` protocol."""

    def __init__(self, batches: tuple[Tensor, ...]) -> None:
        self._feeds = ({"images": batch.numpy()} for batch in batches)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


class _SmoothedLinear(nn.Module):
    """SmoothQuant (Xiao et al., 2023): moves part of the range of outlier input channels into the weights."""

    factors: Tensor

    def __init__(self, linear: nn.Linear, input_maxima: Tensor) -> None:
        super().__init__()
        weight_maxima = linear.weight.abs().amax(dim=0).clamp(min=1e-4)
        scales = input_maxima.clamp(min=1e-4) ** SMOOTHING_ALPHA / weight_maxima ** (1 - SMOOTHING_ALPHA)
        linear.weight *= scales
        self.linear = linear
        self.register_buffer("factors", 1 / scales)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.linear(inputs * self.factors)


@torch.no_grad()
def _smooth_encoder(encoder: Encoder, batches: tuple[Tensor, ...]) -> Encoder:
    encoder = copy.deepcopy(encoder)
    encoder.unfuse_attention()
    layer_names = {module: name for name, module in encoder.named_modules() if type(module) is nn.Linear}
    input_maxima: dict[nn.Linear, Tensor] = {}

    def record_maxima(layer: nn.Linear, inputs: tuple[Tensor]) -> None:
        maxima = inputs[0].abs().flatten(end_dim=-2).amax(dim=0)
        input_maxima[layer] = torch.maximum(maxima, input_maxima.get(layer, maxima))

    hooks = [layer.register_forward_pre_hook(record_maxima) for layer in layer_names]
    for batch in batches if layer_names else ():
        encoder(batch)
    for hook in hooks:
        hook.remove()
    for layer, maxima in input_maxima.items():
        encoder.set_submodule(layer_names[layer], _SmoothedLinear(layer, maxima))
    return encoder
