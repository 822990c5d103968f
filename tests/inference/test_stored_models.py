"""Models and ONNX files of each released format. The fixtures are never regenerated."""

import csv
import json
from pathlib import Path

import onnx
import pytest
from fastapi.testclient import TestClient

import promm_cli
from promm_cli.serving.app import create_app
from promm_cli.serving.middleware import Limits

FIXTURES = Path(__file__).parents[1] / "fixtures"
FORMAT_1, FORMAT_2 = FIXTURES / "format-1", FIXTURES / "format-2"


@pytest.mark.parametrize("model", ["format-1/frozen", "format-1/trained", "format-1-export/trained.onnx"])
def test_format_1_predicts_unchanged(model):
    expected = json.loads((FORMAT_1 / "expected.json").read_text())[Path(model).stem]
    (prediction,) = promm_cli.load(FIXTURES / model, device="cpu", exact=True).predict(FORMAT_1 / "image.png", top_k=3)
    assert dict(prediction.top) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("model", ["run", "model.onnx"])
def test_format_2_predicts_unchanged(model):
    predictor = promm_cli.load(FORMAT_2 / model, device="cpu", exact=True)
    for name, expected in json.loads((FORMAT_2 / "expected.json").read_text()).items():
        (prediction,) = predictor.predict(FORMAT_2 / name, top_k=3)
        assert dict(prediction.top) == pytest.approx(expected["probabilities"], abs=1e-3)
        assert (prediction.label, prediction.novelty) == (
            expected["label"],
            pytest.approx(expected["novelty"], abs=0.01),
        )


def test_export_keeps_the_released_input_and_output_first(onnx_file):
    model = onnx.load(onnx_file)
    assert [value.name for value in model.graph.input] == ["images"]
    assert [value.name for value in model.graph.output] == ["probabilities", "novelty", "statistics"]
    assert {entry.key: entry.value for entry in model.metadata_props}["min_confidence"] == "0.0"


def test_stored_threshold_is_the_default_of_predict_and_serve(cli):
    model, image = FORMAT_2 / "model.onnx", FORMAT_2 / "novel.png"
    outputs = [cli("predict", image, "--model", model, *flags).out for flags in ([], ["--min-confidence", 0])]
    assert [bool(next(csv.DictReader(output.splitlines()))["label"]) for output in outputs] == [False, True]
    predictor, files = promm_cli.load(model), {"files": image.read_bytes()}
    with TestClient(create_app(predictor, Limits())) as client:
        responses = [client.post("/predict", files=files, params=query) for query in ({}, {"min_confidence": 0})]
        assert client.get("/health").json()["min_confidence"] == predictor.manifest.calibration.threshold > 0
    assert [bool(response.json()["predictions"][0]["label"]) for response in responses] == [False, True]
