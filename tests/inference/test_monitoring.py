"""Novelty, drift and explanations, through the commands."""

import csv
import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter
from support.data import make_fit_options, write_domain

import promm_cli
from promm_cli import PrommError
from promm_cli.artifacts.run_files import EXAMPLES_FILE

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1"


@pytest.fixture(scope="module")
def new_images(tmp_path_factory):
    """Drawn from the target's distribution."""
    return write_domain(tmp_path_factory.mktemp("new"), 20, seed=11, fade=0.3)


def test_novelty_agrees_in_torch_and_onnx_and_separates_an_unknown_class(cli, run, onnx_file, new_images):
    unknown = write_domain("unknown", 10, seed=12, fade=0.3, classes=["sun"])
    results = [
        cli("predict", new_images, unknown, "--model", model, "--novelty", "--exact")
        for model in (run.model, onnx_file)
    ]
    torch_rows, onnx_rows = (list(csv.DictReader(io.StringIO(result.out))) for result in results)
    assert list(onnx_rows[0]) == ["path", "label", "confidence", "error", "novelty", "is_novel"]
    expected = [float(row["novelty"]) for row in torch_rows]
    assert [float(row["novelty"]) for row in onnx_rows] == pytest.approx(expected, abs=0.01)
    is_novel = np.array([row["is_novel"] == "True" for row in onnx_rows])
    assert is_novel[:60].mean() <= 0.1 and is_novel[60:].all()


def test_blank_and_noise_frames_are_novel_and_get_a_low_confidence(onnx_file):
    frames = [np.full((48, 64, 3), level, np.uint8) for level in (0, 128, 255, (70, 90, 185))]
    frames.append(np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8))
    predictions = promm_cli.load(onnx_file).predict(frames)
    assert all(prediction.is_novel and prediction.confidence < 0.5 for prediction in predictions)


@pytest.mark.parametrize("batch", ["new_images", "target"])
def test_drift_accepts_images_from_the_target_distribution(batch, cli, onnx_file, request):
    result = cli("drift", request.getfixturevalue(batch), "--model", onnx_file, "--json")
    values = json.loads(result.out)
    assert (result.status, values["drifted"]) == (0, False) and values["p_value"] > 0.01
    assert values["novel_fraction"] <= 0.1
    assert values["class_prior"] == pytest.approx(values["reference_class_prior"], abs=0.02)


@pytest.mark.parametrize(
    ("corrupt", "symptom"),
    [
        (lambda image: image.filter(ImageFilter.GaussianBlur(1)), "blurrier"),
        (lambda image: ImageEnhance.Brightness(image).enhance(0.5), "darker"),
    ],
)
def test_drift_detects_and_names_a_corruption(corrupt, symptom, cli, onnx_file, new_images):
    Path("batch").mkdir()
    for path in new_images.glob("*/*"):
        corrupt(Image.open(path)).save(f"batch/<b>{path.name}")
    result = cli("drift", Path("batch").absolute(), "--model", onnx_file, "--report", "drift.html")
    page = Path("drift.html").read_text()
    assert result.status == 0 and all(
        "differ from the target" in text and symptom in text for text in (result.out, page)
    )
    assert page.count('src="data:image') == 24 and "<b>" not in page and str(Path.cwd()) not in page


def test_drift_reports_a_changed_class_mix(onnx_file, new_images):
    result = promm_cli.drift(new_images / "sky", model=onnx_file)
    assert result.drifted and result.class_prior == {"berry": 0, "leaf": 0, "sky": 1}


def test_drift_refuses_a_batch_that_is_too_small(onnx_file, new_images):
    with pytest.raises(PrommError, match="at least 10 readable images"):
        promm_cli.drift(new_images / "sky/sky00.png", model=onnx_file)


def test_explain_shows_labeled_images_of_the_predicted_class(run, new_images):
    promm_cli.predict(new_images / "leaf/leaf00.png", model=run.model, explain="why.html")
    page = Path("why.html").read_text()
    assert page.count('src="data:image') == 6 and str(new_images) not in page
    assert re.findall(r"<figcaption>(\w+) \((?:source|target)", page) == ["leaf"] * 4


def test_explain_without_the_index_shows_maps_and_warns(cli, run, onnx_file, new_images):
    Path(shutil.copytree(run.model, "pulled"), EXAMPLES_FILE).unlink()
    command = ["predict", new_images / "leaf/leaf00.png", "--explain", "why.html", "--overwrite", "--model"]
    assert "no similar images" in cli(*command, "pulled").err
    assert "run directory" in cli(*command, onnx_file).err
    assert Path("why.html").read_text().count('src="data:image') == 2


def test_format_1_model_names_what_it_cannot_do(cli, new_images):
    model = FORMAT_1 / "frozen"
    for command in (["drift", new_images], ["predict", new_images, "--novelty"]):
        result = cli(*command, "--model", model)
        assert (result.status, result.out) == (1, "") and "format 1" in result.err
    (prediction,) = promm_cli.load(model).predict(FORMAT_1 / "image.png")
    assert prediction.label and prediction.novelty is prediction.is_novel is None


def test_very_small_target_gives_a_model_without_statistics(source):
    result = promm_cli.fit(source, write_domain("small", 4, seed=5), shots=1, **make_fit_options(steps=2))
    assert promm_cli.load(result.model).manifest.monitoring is None


def test_report_shows_typical_images_and_ends_with_the_training_curves(run):
    page = run.report.read_text()
    assert all(f"<h3>{name}</h3>" in page for name in run.classes)
    assert re.findall(r"<h2>(.*?)</h2>", page)[-1].startswith("Training")
