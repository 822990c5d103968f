"""Saving and loading a classifier's weights as safetensors."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from promm_cli.artifacts.manifest import BackboneSpec, Manifest, verify_weights
from promm_cli.models.backbone import Encoder, restore_encoder
from promm_cli.models.classifier import Classifier, Head
from promm_cli.models.novelty import NoveltyDetector
from promm_cli.utils.errors import PrommError, format_name_list
from promm_cli.utils.files import write_atomically


def save_tensors(tensors: dict[str, Tensor], path: Path) -> None:
    # safetensors rejects tensors that share memory, as the tied weights of some backbones do.
    copies = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    write_atomically(path, save(copies))


def save_classifier(model: Classifier, backbone: BackboneSpec, path: Path) -> None:
    save_tensors(_get_stored_tensors(model, backbone), path)


def load_classifier(directory: Path, manifest: Manifest) -> Classifier[Encoder]:
    tensors = load_file(verify_weights(directory, manifest))
    with torch.random.fork_rng(devices=[]):
        encoder = restore_encoder(manifest.backbone, manifest.preprocess.size)
        model = Classifier(encoder, Head(manifest.head, len(manifest.classes)))
    if manifest.monitoring:
        model.novelty = NoveltyDetector(manifest.head.inputs, manifest.monitoring.component_count)
    expected = _get_stored_tensors(model, manifest.backbone)
    if mismatches := _collect_shapes(tensors) ^ _collect_shapes(expected):
        raise PrommError(
            f"The weights in {directory} do not match its manifest. Missing, unexpected or misshapen tensors: "
            f"{format_name_list(sorted({name for name, _ in mismatches}))}."
        )
    model.load_state_dict(tensors, strict=False)
    return model.eval()


def _collect_shapes(tensors: dict[str, Tensor]) -> set[tuple[str, torch.Size]]:
    return {(name, tensor.shape) for name, tensor in tensors.items()}


def _get_stored_tensors(model: Classifier, backbone: BackboneSpec) -> dict[str, Tensor]:
    omitted_prefix = "encoder." if backbone.by_reference else ()
    return {name: tensor for name, tensor in model.state_dict().items() if not name.startswith(omitted_prefix)}
