"""Rules that every command shares: no input is replaced, and no score silently counts training images."""

import shutil
from pathlib import Path

import pytest
from support.data import make_fit_flags

import promm_cli
from promm_cli.artifacts.manifest import read_manifest


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "predict labels.csv --model run --out labels.csv",
        "eval labels.csv --model run --report labels.csv",
        "eval labels.csv --model run --report photos/sky/sky00.png",
        "eval photos --model run --report photos/sky/sky00.png",
        "eval photos --model run --report run/manifest.json",
        "eval photos --model run/model.onnx --report run/model.onnx",
        "suggest --tgt labels.csv --budget 1 --out labels.csv",
        "fit --src photos --tgt run/photos --out run",
        "fit --src photos --tgt photos --labels run/labels.csv --out run",
        "fit --src photos --tgt photos --out photos",
        "adapt --model run --tgt photos --out .",
    ],
)
def test_overwrite_never_replaces_an_input(command, cli, run, onnx_file, target):
    shutil.copy(onnx_file, shutil.copytree(run.model, "run"))
    shutil.copytree(target, "photos")
    shutil.copytree(target, "run/photos")
    Path("labels.csv").write_text("path,label\nphotos/sky/sky00.png,sky\n")
    shutil.copy("labels.csv", "run/labels.csv")
    expected = read_all_files()
    flags = make_fit_flags() if command.startswith("fit") else []
    result = cli(*command.split(), "--overwrite", *flags)
    assert result.status != 0 and "Choose another output path" in " ".join(result.err.split())
    assert read_all_files() == expected


def test_eval_of_export_excludes_training_images_or_warns(run, onnx_file, target, caplog):
    shutil.copy(onnx_file, shutil.copytree(run.model, "run"))
    assert promm_cli.evaluate(target, model="run/model.onnx").left_out == 9
    assert "cannot be excluded" not in caplog.text
    assert promm_cli.evaluate(target, model=onnx_file).left_out == 0
    assert "cannot be excluded" in caplog.text


def test_adapt_warns_when_parent_omits_its_digests(run, target, caplog):
    manifest = read_manifest(run.model).redact_provenance()
    Path(shutil.copytree(run.model, "pulled"), "manifest.json").write_text(manifest.model_dump_json())
    child = promm_cli.adapt(target, model="pulled", shots=1, steps=5, device="cpu", settings={"report": False})
    assert "cannot be excluded" in caplog.text and not read_manifest(child.model).labeled_digests_complete
