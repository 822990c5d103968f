import json
from pathlib import Path

import pytest
from support.data import read_weights, write_domain

import promm_cli
from promm_cli import PrommError
from promm_cli.artifacts.manifest import read_manifest


@pytest.fixture(scope="module")
def held_out(tmp_path_factory):
    return write_domain(tmp_path_factory.mktemp("held-out"), 20, seed=7, fade=0.3)


def test_threshold_becomes_default_of_new_run_and_its_export(cli, run, held_out):
    original = (run.model / "manifest.json").read_bytes()
    result = json.loads(cli("calibrate", held_out, "--model", run.model, "--target-precision=0.9", "--json").out)
    calibration = read_manifest(Path(result["model"])).calibration
    assert (calibration.basis, calibration.label_count, calibration.threshold) == ("held-out", 60, result["threshold"])
    assert read_weights(result["model"]) == read_weights(run.model)
    assert (run.model / "manifest.json").read_bytes() == original
    assert sum(entry["count"] for entry in result["per_class"].values()) == round(60 * result["coverage"])

    confidences = sorted(prediction.confidence for prediction in promm_cli.load(exact=True).predict(held_out))
    assert confidences[60 - round(60 * result["coverage"])] == pytest.approx(result["threshold"], abs=1e-5)
    predictor, faded = promm_cli.load(promm_cli.export().path), write_domain("faded", 2, seed=8, fade=0.95)
    assert predictor.manifest.calibration == calibration
    assert any(prediction.label is None for prediction in predictor.predict(faded))
    assert all(prediction.label for prediction in predictor.predict(faded, min_confidence=0))


def test_unsupported_precision_stores_no_threshold(cli, run, held_out):
    result = cli("calibrate", held_out, "--model", run.model, "--target-precision=0.99", "--out=new")
    assert result.status == 0 and "cannot support" in result.out and "at least 230" in result.err
    assert read_manifest(Path("new")).calibration.threshold is None


def test_training_images_and_active_rows_are_not_used(run, target):
    rows = [f"{path},{path.parent.name},{'active' if path.parent.name == 'sky' else ''}" for path in target.glob("*/*")]
    Path("labels.csv").write_text("\n".join(["path,label,sampling", *rows]))
    result = promm_cli.calibrate("labels.csv", model=run.model)
    assert (result.label_count, result.left_out) == (42, 6)


def test_invalid_arguments_create_no_run(run, source, held_out, onnx_file):
    for data, options, message in (
        (held_out, {"target_precision": 95}, "between 0 and 1"),
        (held_out, {"out": run.model, "overwrite": True}, "never changes"),
        (held_out, {"model": onnx_file}, "needs a run directory"),
        (source, {}, "trained on every"),
    ):
        with pytest.raises(PrommError, match=message):
            promm_cli.calibrate(data, **{"model": run.model, **options})
    assert not Path("runs").exists()
