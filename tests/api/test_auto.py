"""The `small` and `auto` recipes, end to end."""

import json
import os
import signal
from pathlib import Path

import pytest
from support.data import read_weights, write_striped_task

import promm_cli
from promm_cli.api.training_options import resolve_candidates
from promm_cli.artifacts.manifest import read_manifest
from promm_cli.training.source_stage import SourceStage
from promm_cli.training.state import TrainingState

BATCH_SIZES = {"source_batch": 8, "labeled_batch": 4, "unlabeled_batch": 8}


def make_small_options(steps=24, **settings):
    return {
        "recipe": "small",
        "steps": steps,
        "device": "cpu",
        "settings": {"report": False, **BATCH_SIZES, **settings},
    }


@pytest.fixture(scope="module")
def stripes(tmp_path_factory):
    return write_striped_task(tmp_path_factory.mktemp("stripes"))


@pytest.fixture(scope="module")
def small_run(stripes, tmp_path_factory):
    return promm_cli.fit(*stripes, shots=3, out=tmp_path_factory.mktemp("small"), **make_small_options())


def test_small_model_loads_exports_and_adapts(small_run, stripes):
    manifest = read_manifest(small_run.model)
    assert (manifest.backbone.stage_count, manifest.backbone.block_count) == (3, 1)
    assert manifest.recipe["self_training"]["dihedral"] is False, "a quarter turn changes the class"
    assert small_run.accuracy > 0.9
    exported = promm_cli.export(small_run.model, out="small.onnx")
    assert promm_cli.evaluate(stripes[1], model=exported.path).accuracy == pytest.approx(small_run.accuracy)
    adapted = promm_cli.adapt(stripes[1], model=small_run.model, shots=1, steps=6, settings={"report": False})
    assert adapted.recipe == "small" and adapted.accuracy > 0.9


def test_small_resumes_to_same_weights_and_reuses_source_stage(small_run, stripes, monkeypatch):
    monkeypatch.setattr(SourceStage, "_train_weights", lambda *arguments: pytest.fail("the source stage is cached"))
    finish_step = TrainingState.finish_step

    def interrupt(state):
        finish_step(state)
        if state.step == 10:
            os.kill(os.getpid(), signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingState, "finish_step", interrupt)
        promm_cli.fit(*stripes, shots=3, **make_small_options())
    resumed = promm_cli.fit(*stripes, shots=3, resume=True, **make_small_options())
    assert read_weights(resumed.model) == read_weights(small_run.model)
    assert resumed.estimate == small_run.estimate


def test_auto_selects_cnn_where_frozen_features_fail(stripes):
    Path("mine.toml").write_text('extends = "auto"\nbackbone = "test_resnet"\npretrained = false\nimage_size = 32\n')
    result = promm_cli.fit(*stripes, shots=0, recipe="mine.toml", steps=24, device="cpu", settings=BATCH_SIZES)
    assert result.recipe == "small" and [candidate.recipe for candidate in result.candidates] == ["custom", "small"]
    assert result.accuracy > 0.9 > result.baseline_accuracy
    assert read_manifest(result.model).selection_reason in result.report.read_text().replace("&#39;", "'")


def test_auto_skips_cnn_where_frozen_features_suffice(cli, source, target, monkeypatch):
    monkeypatch.setattr(SourceStage, "__init__", lambda *arguments: pytest.fail("the CNN is not needed"))
    flags = ["--recipe=auto", "--backbone=test_resnet", "--image-size=32", "--steps=30", "--set=pretrained=false"]
    output = cli("fit", "--src", source, "--tgt", target, "--shots=4", "--json", *flags)
    result = json.loads(output.out)
    assert result["recipe"] == "fast" and result["candidates"] == [{"recipe": "fast", "accuracy": 1, "label_count": 12}]
    assert "Selected fast" in output.err


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "small"),
        ({"settings": {"report": False, "promm.tau2": 0.4}}, "small"),
        ({"backbone": "resnet34.tv_in1k"}, None),
        ({"image_size": 112}, None),
        ({"steps": 10}, None),
        ({"method": "mme"}, None),
        ({"settings": {"frozen": False}}, None),
        ({"recipe": "mine.toml"}, None),
    ],
)
def test_model_options_without_recipe_keep_single_recipe(options, expected):
    Path("mine.toml").write_text("epochs = 3\n")
    recipe, alternative = resolve_candidates({"device": "cpu", **options})
    assert recipe.patch_features and (alternative and alternative.name) == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, 196), ({"backbone": "resnet34.tv_in1k"}, 224), ({"recipe": "full"}, 224), ({"image_size": 112}, 112)],
)
def test_only_frozen_default_backbone_gets_smaller_images(options, expected):
    assert resolve_candidates({"device": "cpu", **options})[0].image_size == expected
