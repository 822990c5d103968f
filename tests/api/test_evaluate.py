import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.data import CLASS_NAMES, COLORS, make_fit_options, write_domain

import promm_cli
from promm_cli.artifacts.manifest import read_manifest


def write_video_frames(directory, clip_count=5, frame_count=4):
    rng = np.random.default_rng(0)
    for name in CLASS_NAMES:
        Path(directory, name).mkdir(parents=True)
        for clip in range(clip_count):
            scene = np.array(COLORS[name]) + rng.normal(0, 20, (8, 8, 3)).repeat(5, axis=0).repeat(5, axis=1)
            for frame in range(frame_count):
                pixels = (scene + rng.normal(0, 2, scene.shape)).clip(0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(Path(directory, name, f"clip{clip}_{frame}.png"))
    return Path(directory)


def read_headline(report):
    return re.search("<h1>(.*)</h1>", Path(report).read_text())[1]


def test_eval_excludes_training_images(cli, run, source, target):
    result = cli("eval", target, "--model", run.model, "--json", "--report", "r.html")
    scores = json.loads(result.out)
    assert (scores["count"], scores["accuracy"], list(scores["per_class"])) == (63, run.accuracy, run.classes)
    assert "given labels for 9" in result.err and "Confusion matrix" in Path("r.html").read_text()
    assert "Worst classes" in cli("eval", target, "--model", run.model).out
    assert "trained on every" in cli("eval", source, "--model", run.model).err


def test_near_duplicates_of_labeled_images_are_not_scored(source):
    frames = write_video_frames("frames")
    for path in frames.glob("*/clip[01]_[01].png"):
        Path("labels", path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, Path("labels", path.parent.name))
    result = promm_cli.fit(source, frames, labels="labels", **make_fit_options())
    assert read_manifest(result.model).metrics.count == 3 * 3 * 4
    assert result.estimate.low < 0.65, "12 frames of 6 clips count as 6 labels"
    for path in frames.glob("*/clip[01]_[01].png"):
        path.unlink()
    evaluation = promm_cli.evaluate(frames, model=result.model)
    assert (evaluation.count, evaluation.left_out) == (3 * 3 * 4, 3 * 2 * 2)
    assert evaluation.interval[0] < 0.75, "36 frames of 9 clips count as 9 labels"


def test_comparison_is_antisymmetric_and_excludes_labels_of_both_models(cli, run, source, target):
    untrained = promm_cli.fit(source, target, shots=1, seed=1, **make_fit_options("paper", {"report": True}, steps=1))
    assert read_headline(untrained.report) == "Adapting did harm."
    assert untrained.estimate is None and "promm eval" in untrained.estimate_advice
    assert untrained.calibration.basis == "none" and untrained.comparison.verdict == "worse"
    forward = promm_cli.evaluate(target, model=run.model, compare=untrained.model, report="r.html")
    backward = promm_cli.evaluate(target, model=untrained.model, compare=run.model)
    assert (forward.comparison.verdict, backward.comparison.verdict) == ("better", "worse")
    assert forward.comparison.difference == pytest.approx(forward.accuracy - backward.accuracy)
    assert forward.left_out == backward.left_out > 9
    assert read_headline("r.html") == "This model is more accurate than the other."
    output = cli("eval", target, "--model", run.model, "--compare", run.model).out
    assert "not known which" in output and "agree on 100.0%" in output


def test_comparison_matches_classes_by_name(run, target):
    classes = ("leaf", "sky", "sun")
    other = promm_cli.fit(
        write_domain("other", 8, seed=5, fade=0.3, classes=classes), target / "sky", shots=0, **make_fit_options()
    )
    comparison = promm_cli.evaluate(target, model=run.model, compare=other.model).comparison
    assert comparison.label_count == 42 and comparison.loss_count == 0


def test_report_is_self_contained(run):
    page = run.report.read_text()
    assert read_headline(run.report) == "The effect of adapting is not known."
    assert "After, by domain" in page and "pseudo label rate" in page
    assert all(address.startswith("data:") for address in re.findall(r'(?:src|href)="([^"]*)"', page))


def test_report_separates_label_errors_and_has_no_absolute_path(source, target, tmp_path):
    source, target = (Path(shutil.copytree(path, tmp_path / "alice" / path.name)) for path in (source, target))
    (source / "sky/sky00.png").rename(source / "leaf/wrong-source.png")
    (target / "sky/sky00.png").rename(target / "berry/wrong-target.png")
    (target / "sky/broken.png").write_text("not an image")
    page = promm_cli.fit(source, target, **make_fit_options(settings={"report": True})).report.read_text()
    section = page.partition("Labels that may be wrong")[2].partition("Skipped files")[0]
    assert re.findall(r"In the \w+|[\w-]+\.png", section) == [
        *("In the target", "wrong-target.png", "In the source", "wrong-source.png")
    ]
    text = re.sub('"data:[^"]*"', "", page)
    assert "broken.png" in text and "alice" not in text and str(tmp_path) not in text


def test_one_label_per_class_gives_useful_confidence_and_no_estimate(source):
    target = write_domain("target", 1, seed=3, fade=0.3)
    result = promm_cli.fit(source, target, **make_fit_options())
    assert result.estimate is None and "suggest --random" in result.estimate_advice
    assert min(prediction.confidence for prediction in promm_cli.load(result.model).predict(target)) > 0.5
