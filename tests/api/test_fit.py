import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.data import (
    COLORS,
    SMALL_BATCHES,
    make_fit_flags,
    make_fit_options,
    read_weights,
    write_domain,
    write_image,
)

import promm_cli
from promm_cli import PrommError
from promm_cli.adaptation import source_sampling
from promm_cli.artifacts.manifest import read_manifest
from promm_cli.features.frozen_encoder import FrozenEncoder


def test_predict_uses_latest_run_after_fit(cli, source, target):
    fitted = cli("fit", "--src", source, "--tgt", target, "--shots", 3, "--json", *make_fit_flags())
    result = json.loads(fitted.out)
    assert result["model"] == str(Path("runs/shop-street-1"))
    assert result["counts"] == {"source": 36, "labeled": 9, "unlabeled": 63, "skipped": 0}
    assert result["accuracy"] > 0.95 and result["baseline_accuracy"] > 0.8
    assert "9 labeled, 63 unlabeled" in fitted.err
    predicted = cli("predict", target / "sky")
    assert "shop-street-1" in predicted.err
    header, *rows = predicted.out.splitlines()
    assert header == "path,label,confidence,error"
    assert [row.split(",")[1] for row in rows] == ["sky"] * 24


@pytest.mark.parametrize("recipe", ["fast", "full", "paper"])
@pytest.mark.parametrize("shots", [0, 1])
def test_hidden_labels_never_reach_the_model(recipe, shots, source, target):
    labels = write_domain("shots", 1, seed=5, fade=0.3) if shots else None
    for index, path in enumerate(np.random.default_rng(0).permutation(sorted(target.glob("*/*")))):
        directory = Path("scrambled", ("berry", "leaf", "sky")[index % 3])
        directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, directory / f"{index}.png")
    options = {
        "labels": labels,
        "shots": None if shots else 0,
        # At this lr every recipe converges, so the accuracy does not depend on rounding.
        **make_fit_options(recipe, {"head_steps": 20, "lr": 1e-2, **SMALL_BATCHES}, steps=60),
    }
    original, scrambled = (promm_cli.fit(source, data, **options) for data in (target, "scrambled"))
    assert read_weights(original.model) == read_weights(scrambled.model)
    assert original.estimate == scrambled.estimate
    assert original.accuracy > 0.9 > 0.6 > scrambled.accuracy


def test_seed_gives_same_weights_with_cold_and_warm_cache(run, source, target, monkeypatch):
    monkeypatch.setenv("PROMM_CACHE", "empty")
    assert read_weights(promm_cli.fit(source, target, shots=3, **make_fit_options()).model) == read_weights(run.model)
    assert read_weights(promm_cli.fit(source, target, shots=3, **make_fit_options(seed=1)).model) != read_weights(
        run.model
    )


def test_second_fit_uses_cached_features(source, target, monkeypatch):
    options = make_fit_options(settings={"pretrained": True, "strong_views": 20}, backbone="resnet18.a1_in1k")
    first = promm_cli.fit(source, target, shots=3, **options)
    assert len(read_weights(first.model)) < 1e6, "the model refers to the Hub's backbone"
    assert promm_cli.evaluate(target, model=first.model).accuracy == pytest.approx(first.accuracy, abs=0.02)
    encoded, original = [], FrozenEncoder.__call__
    monkeypatch.setattr(FrozenEncoder, "__call__", lambda self, images: encoded.append(1) or original(self, images))
    promm_cli.fit(source, shutil.copytree(target, "moved"), shots=1, seed=7, **options)
    assert not encoded
    write_image(Path("moved/sky/sky00.png"), COLORS["sky"], np.random.default_rng(9))
    promm_cli.fit(source, "moved", shots=1, **options)
    assert encoded


@pytest.mark.parametrize("recipe", ["fast", "full"])
def test_new_classes_and_classes_without_shots(recipe, source):
    target = write_domain("target", 16, seed=2, fade=0.3, classes=COLORS)
    labels = write_domain("labels", 2, seed=3, fade=0.3, classes=("berry", "sun"))
    result = promm_cli.fit(
        source,
        target,
        labels=labels,
        **make_fit_options(recipe, backbone="test_vit", steps=60 if recipe == "fast" else 4),
    )
    assert result.classes == ["berry", "leaf", "sky", "sun"]
    assert result.accuracy > 0.9


def test_fit_without_source_learns_classes_from_target_labels(cli, target):
    result = json.loads(cli("fit", "--tgt", target, "--shots=2", "--json", *make_fit_flags()).out)
    assert result["counts"] == {"source": 0, "labeled": 6, "unlabeled": 66, "skipped": 0}
    assert result["classes"] == ["berry", "leaf", "sky"] and result["accuracy"] > 0.9


def test_several_sources_match_classes_by_name(target):
    write_domain("a", 6, seed=3, classes=("berry", "sky"))
    (write_domain("b", 6, seed=4, classes=("leaf", "sky")) / "sky").rename("b/ SKY")
    result = promm_cli.fit(["a", "b"], target, shots=0, **make_fit_options())
    assert [name.lower() for name in sorted(result.classes, key=str.lower)] == ["berry", "leaf", "sky"]
    assert result.accuracy > 0.9


def test_target_copies_of_source_images_are_not_scored(source, target):
    shutil.copytree(source / "sky", shutil.copytree(target, "target") + "/sky/copies")
    result = promm_cli.fit(source, "target", shots=0, **make_fit_options())
    assert result.counts.unlabeled == 84
    assert json.loads((result.model / "manifest.json").read_text())["metrics"]["count"] == 72


def test_fit_handles_two_classes_and_forty_images():
    two = {"count": 10, "classes": ("berry", "sky")}
    result = promm_cli.fit(
        write_domain("a", seed=0, **two), write_domain("b", seed=1, fade=0.3, **two), shots=1, **make_fit_options()
    )
    assert result.accuracy == 1
    assert result.estimate is None


def test_fit_accepts_fully_labeled_and_unlabeled_targets(source, target):
    labeled = promm_cli.fit(source, target, **make_fit_options(settings={"report": True}))
    assert (labeled.counts.labeled, labeled.counts.unlabeled, labeled.accuracy) == (72, 0, None)
    Path("flat").mkdir()
    for path in target.glob("*/*"):
        shutil.copy(path, "flat")
    flat = promm_cli.fit(source, "flat", **make_fit_options(settings={"report": True}))
    assert (flat.counts.labeled, flat.counts.unlabeled, flat.accuracy) == (0, 72, None)
    assert flat.estimate is None and "not estimated: no target image is labeled" in flat.report.read_text()


def test_finished_run_is_replaced_only_with_overwrite(run, source, target):
    shutil.copytree(run.model, "mine")
    Path("mine/notes.txt").write_text("keep")
    Path("mine/model.onnx").write_text("of the old model")
    with pytest.raises(PrommError, match="--overwrite"):
        promm_cli.fit(source, target, shots=1, **make_fit_options(out="mine"))
    with pytest.raises(PrommError, match="finite"):
        promm_cli.fit(
            source, target, shots=1, **make_fit_options(out="mine", overwrite=True, settings={"head_lr": 1e38})
        )
    assert read_weights("mine") == read_weights(run.model)
    promm_cli.fit(source, target, shots=1, **make_fit_options(out="mine", overwrite=True))
    assert read_weights("mine") != read_weights(run.model)
    assert Path("mine/notes.txt").exists() and not Path("mine/model.onnx").exists()


@pytest.mark.parametrize(
    ("extra_flags", "status", "message"),
    [
        (["--tgt", "nowhere"], 1, "no directory or file 'nowhere'"),
        (["--tgt", "empty"], 1, "contains no images"),
        (["--tgt", "other"], 1, "No classes in common"),
        (["--tgt", "other/sun"], 1, "--shots draws from labeled images"),
        (["--backbone", "resnet43"], 2, "Unknown backbone"),
        (["--backbone", "resnet34.nope"], 2, "Unknown backbone"),
        (["--set", "stepz=3"], 2, "Did you mean 'steps'"),
        (["--set", "promm.tau=3"], 2, "Did you mean 'promm.tau"),
        (["--set", "prom.tau2=0.3"], 2, "Did you mean 'promm'"),
        (["--set", "ema=2"], 2, "'ema' cannot be 2"),
        (["--set", "ema"], 2, "key=value"),
        (["--recipe", "quick"], 2, "no recipe 'quick'"),
        (["--method", "mcl", "--set", "promm.tau2=0.1"], 2, "Use mcl.tau2"),
        (["--method", "dan"], 2, "Did you mean 'dann'"),
        (["--labels", "other"], 2, "not both"),
        (["--device", "cuda:99"], 1, "CUDA device 99 is not available"),
    ],
)
def test_fit_rejects_invalid_arguments_without_creating_run(extra_flags, status, message, cli, source, target):
    Path("empty").mkdir()
    (write_domain("other", 2, seed=0, classes=("sun", "sky")) / "sky").rename("other/day1")
    result = cli("fit", "--src", source, "--tgt", target, "--shots", 1, *make_fit_flags(), *extra_flags)
    assert (result.status, result.out) == (status, "")
    assert message in result.err and result.err.count("Error:") == 1
    assert not Path("runs").exists()


def test_fit_reports_unreachable_backbone_weights(cli_subprocess, source, target, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", "http://127.0.0.1:1")
    monkeypatch.setenv("HF_HOME", "empty")
    result = cli_subprocess("fit", "--src", source, "--tgt", target, "--shots", 1)
    assert result.status == 1 and "backbone weights" in result.err and "network" in result.err
    assert not Path("runs").exists()


def test_recipe_file_sets_keys_and_enables_tensorboard(source, target):
    Path("mine.toml").write_text(
        'extends = "fast"\ntensorboard = true\nlog_every = 5\n[promm]\ntau2 = 0.5\n', "utf-8-sig"
    )
    result = promm_cli.fit(source, target, shots=1, **make_fit_options("mine.toml"))
    recipe = json.loads((result.model / "manifest.json").read_text())["recipe"]
    assert recipe["frozen"] and recipe["methods"]["promm"]["tau2"] == 0.5
    records = [json.loads(line) for line in (result.model / "metrics.jsonl").read_text().splitlines()]
    assert [record["step"] for record in records] == [5, 10, 15, 20, 25, 30]
    assert records[-1]["pseudo_label_accuracy"] > 0.9
    assert any((result.model / "tensorboard").iterdir())


@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_help_imports_neither_torch_nor_numpy(flag, cli_subprocess):
    result = cli_subprocess(flag, python=["-X", "importtime"])
    assert result.status == 0 and "promm" in result.out
    assert "torch" not in result.err and "numpy" not in result.err


def test_demo_is_default_model_only_without_other_runs(cli, run, target):
    for name, kind, created in (("old", "fit", "2020"), ("demo", "demo", "2030"), ("bench", "bench", "2040")):
        manifest = Path(shutil.copytree(run.model, f"runs/{name}"), "manifest.json")
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"kind": kind, "created": created}))
    assert f"Using {Path('runs/old')}" in cli("predict", target / "sky").err
    shutil.rmtree("runs/old")
    assert f"Using {Path('runs/demo')}" in cli("predict", target / "sky").err


def test_large_source_is_sampled_and_still_excluded_from_scores(target, monkeypatch):
    monkeypatch.setattr(source_sampling, "MIN_SAMPLE_SIZE", 48)
    source = write_domain("large", 40, seed=5)
    result = promm_cli.fit(source, target, shots=1, **make_fit_options(settings={"report": True}))
    manifest = read_manifest(result.model)
    assert (manifest.counts.source, manifest.source_sample_size) == (120, 48)
    assert len(manifest.labeled_digests.split()) == 123 and result.accuracy > 0.9
    assert "encoded 48 of the source images" in result.report.read_text()

    whole = promm_cli.fit(source, target, shots=1, **make_fit_options(settings={"sample_source": False}))
    assert read_manifest(whole.model).source_sample_size is None
