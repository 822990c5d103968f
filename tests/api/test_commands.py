"""`adapt`, `eval` and the report."""

import csv
import shlex
import shutil
from pathlib import Path

import pytest
from support.data import (
    COLORS,
    OFFLINE_SETTINGS,
    SMALL_BATCHES,
    make_fit_flags,
    make_fit_options,
    read_weights,
    write_domain,
)

import promm_cli
from promm_cli import PrommError
from promm_cli.artifacts.manifest import read_manifest


def rows(file):
    return list(csv.DictReader(Path(file).read_text("utf-8-sig").splitlines()))


def test_adapt_adds_classes_without_changing_parent(run):
    before, night = read_weights(run.model), write_domain("night", 16, seed=4, fade=0.5, classes=COLORS)
    result = promm_cli.adapt(night, model=run.model, shots=2, steps=100)
    assert result.classes == [*run.classes, "sun"] and result.counts.source == 0
    assert result.accuracy > 0.9 > result.baseline_accuracy
    assert read_weights(run.model) == before
    assert read_manifest(result.model).parent.weights_sha256 == read_manifest(run.model).weights_sha256
    with pytest.raises(PrommError, match="never changes"):
        promm_cli.adapt(night, model=run.model, out=run.model, overwrite=True)


@pytest.mark.parametrize("method", ["promm", "rot-consistency", "mme"])
def test_adapt_without_labels_trains_the_backbone_only_if_the_parent_did(method, run, source, target):
    trained = promm_cli.fit(source, target, shots=1, **make_fit_options("paper", SMALL_BATCHES, steps=2))
    for parent, frozen in ((run, True), (trained, False)):
        child = promm_cli.adapt(source, model=parent.model, shots=0, method=method, steps=3, settings=OFFLINE_SETTINGS)
        first = [promm_cli.load(each.model).backend.model.encoder.net.bn1.weight for each in (parent, child)]
        assert first[0].equal(first[1]) == frozen


@pytest.mark.parametrize(
    "change", [{"backbone": "resnet18"}, {"recipe": "paper", "settings": {"frozen": False}}, {"method": "dann"}]
)
def test_adapt_rejects_incompatible_options(change, run, target):
    with pytest.raises(PrommError, match="`adapt`"):
        promm_cli.adapt(target, model=run.model, shots=0, **change)


def test_report_escapes_names_and_flags_wrong_label(cli, source, target):
    name = "=[red]<i>$x^$"
    for original, copy in ((source, "a"), (target, "b")):
        Path(shutil.copytree(original, copy), "sky").rename(Path(copy, name))
    Path("a/leaf/leaf00.png").rename("a/berry/<u>wrong.png")
    fitted = cli("fit", "--src", "a", "--tgt", "b", "--shots", 2, *make_fit_flags(settings={"report": True}))
    page = Path("runs/a-b-1/report.html").read_text()
    assert name in fitted.err and "<u>" not in page and "=[red]&lt;i&gt;$x^$" in page
    assert "Labeled berry, predicted leaf" in page
    cli("predict", "b", "--out", "guesses.csv")
    assert rows("guesses.csv")[0]["label"] == f"'{name}"
    assert promm_cli.evaluate("guesses.csv").accuracy == 1, "what predict writes is a valid label file"


def test_demo_fits_generated_digits_and_its_next_command_runs(cli, monkeypatch):
    small_model = {"backbone": "resnet18.a1_in1k", "image_size": 32, "steps": 12}
    monkeypatch.setattr(
        "promm_cli.api.demo.fit", lambda *data, **options: promm_cli.fit(*data, **options | small_model)
    )
    output = cli("demo")
    manifest = read_manifest(Path("runs/printed-handwritten-1"))
    assert (manifest.kind, manifest.counts.source, manifest.counts.labeled) == ("demo", 480, 30)
    assert manifest.candidates and manifest.metrics.accuracy > 0.4
    predicted = cli(*shlex.split(output.out.partition("Next: promm ")[2]))
    assert len(predicted.out.splitlines()) == 1 + 20


def test_process_flushes_output_and_exits_cleanly(cli_subprocess, run, target):
    result = cli_subprocess("predict", target, "--model", run.model)
    assert (result.status, len(result.out.splitlines())) == (0, 73)
    assert [line.split()[0] for line in result.err.splitlines() if "unlike" not in line] == ["Running"]
    assert cli_subprocess("predict", target, "--top-k", 0).status == 2
