"""The stage of `predict --explain`: a saliency map and similar labeled images for each prediction."""

import heapq
from collections.abc import Sequence
from pathlib import Path

import torch

from promm_cli.artifacts.examples import read_example_index
from promm_cli.inference.predictor import Prediction
from promm_cli.inference.torch_backend import TorchBackend
from promm_cli.models.saliency import compute_saliency
from promm_cli.reporting.explanations import Explanation, write_explanations
from promm_cli.utils import progress

MAX_EXPLANATION_COUNT = 200
EXAMPLE_COUNT = 4


def explain_predictions(predictions: Sequence[Prediction], backend: TorchBackend, output_path: Path) -> None:
    index = read_example_index(backend.directory)
    if index is None:
        progress.warn(
            "The page shows no similar images: the model has no index of labeled images that are on this machine. "
            "Only a run directory of model format 2 has one."
        )
    readable = [prediction for prediction in predictions if prediction.error is None]
    selected = readable
    if len(readable) > MAX_EXPLANATION_COUNT:
        progress.note(f"Explaining the {MAX_EXPLANATION_COUNT} least confident of {len(readable)} images.")
        selected = heapq.nsmallest(MAX_EXPLANATION_COUNT, readable, key=lambda prediction: prediction.confidence or 0)
    explanations = []
    with progress.track("Explaining", len(selected)) as advance:
        for prediction in selected:
            (label, confidence), image = prediction.top[0], backend.manifest.preprocess(Path(prediction.path))
            class_index = backend.manifest.classes.index(label)
            feature, saliency = compute_saliency(backend.model, torch.tensor(image), class_index)
            examples = index.find_similar(feature.numpy(), EXAMPLE_COUNT) if index else []
            is_novel = bool(prediction.is_novel)
            explanations.append(
                Explanation(prediction.path, label, confidence, is_novel, image, saliency.numpy(), examples)
            )
            advance(1)
    write_explanations(explanations, len(readable), output_path)
    progress.note(f"Wrote {output_path}.")
