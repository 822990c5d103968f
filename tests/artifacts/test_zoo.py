import json

import pytest
from PIL import Image, ImageDraw, ImageFont

import promm_cli
from promm_cli.artifacts.manifest import read_manifest
from promm_cli.utils.files import compute_sha256, get_bundled_directory


def test_zoo_index_matches_its_models(cli):
    entries = json.loads(cli("zoo", "--json").out)["models"]
    assert len(entries) >= 7
    for entry in entries:
        directory = get_bundled_directory("zoo") / entry["name"]
        assert compute_sha256(directory / "model.safetensors") == entry["sha256"]
        assert sum(file.stat().st_size for file in directory.iterdir()) < (
            1e6 if read_manifest(directory).backbone.frozen else 6e6
        )
        assert read_manifest(directory).metrics.accuracy == pytest.approx(entry["accuracy"], abs=1e-4)


@pytest.mark.parametrize("name", ["digits-printed-handwritten", "digits-printed-handwritten-small"])
def test_digit_model_classifies_rendered_digits(name):
    digits = list("0123456789")
    for digit in digits:
        image = Image.new("L", (64, 64), "white")
        ImageDraw.Draw(image).text((32, 32), digit, fill="black", font=ImageFont.load_default(56), anchor="mm")
        image.save(f"{digit}.png")
    predictor = promm_cli.load(name, device="cpu")
    predictions = predictor.predict([f"{digit}.png" for digit in digits])
    assert sum(prediction.label == digit for prediction, digit in zip(predictions, digits, strict=True)) >= 7
