"""Compares each export precision with the fp32 torch model on up to `IMAGE_COUNT` labeled images."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from common import sample_images

import promm_cli
from promm_cli.inference.predictor import Predictor
from promm_cli.inference.torch_backend import TorchBackend

IMAGE_COUNT = 1000


def predict_probabilities(predictor, samples):
    return np.array([row for _, row in predictor.predict_probabilities(sample.path for sample in samples)])


def compare_precisions(run, samples, directory):
    reference = Predictor(TorchBackend(run, precision="fp32"))
    expected = predict_probabilities(reference, samples)
    labels = [reference.classes.index(sample.label) for sample in samples]
    name = f"{reference.manifest.backbone.name} at {reference.manifest.preprocess.size} px"
    print(f"| {name} | torch fp32 | | {np.mean(expected.argmax(1) == labels):.1%} | |", flush=True)
    for precision in ("torch, default", "fp32", "fp16", "int8"):
        model = (
            run
            if "torch" in precision
            else promm_cli.export(run, out=directory / "m.onnx", precision=precision, overwrite=True).path
        )
        actual = predict_probabilities(promm_cli.load(model), samples)
        agreement, accuracy = (np.mean(actual.argmax(1) == other) for other in (expected.argmax(1), labels))
        print(
            f"| | {precision} | {agreement:.1%} | {accuracy:.1%} | {np.abs(actual - expected).max():.3f} |", flush=True
        )


if __name__ == "__main__":
    if len(sys.argv) < 3:
        raise SystemExit("usage: exports.py IMAGES RUN...  (labeled images of the runs' target)")
    print("| Model | Form | Same label | Accuracy | Largest change of a probability |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary_directory:
        for run_path in sys.argv[2:]:
            compare_precisions(Path(run_path), sample_images(Path(sys.argv[1]), IMAGE_COUNT), Path(temporary_directory))
