import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from support.data import SMALL_BATCHES, make_fit_options

import promm_cli
from promm_cli import PrommError
from promm_cli.artifacts.manifest import read_manifest
from promm_cli.datasets.images import Preprocess
from promm_cli.exporting import onnx_graph
from promm_cli.exporting.sample_images import read_sample_images

PROJECT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def vit(source, target, tmp_path_factory):
    options = make_fit_options(
        "full", {**SMALL_BATCHES, "crop": 0.8}, backbone="test_vit", steps=5, out=tmp_path_factory.mktemp("vit")
    )
    return promm_cli.fit(source, target, shots=1, **options)


@pytest.mark.parametrize(("kind", "precision"), [("run", "fp16"), ("run", "int8"), ("vit", "fp16"), ("vit", "int8")])
def test_export_is_one_file_that_agrees_and_contains_no_path_or_digest(kind, precision, request, target):
    model = request.getfixturevalue(kind).model
    exported = promm_cli.export(model, out="out/m.onnx", precision=precision)
    assert exported.agreement > 0.97 and list(Path("out").iterdir()) == [exported.path]
    content, digests = exported.path.read_bytes(), read_manifest(model).labeled_digests.split()
    assert not any(str(part).encode() in content for part in (PROJECT, target, "site-packages", "/tmp", *digests))
    onnx.checker.check_model(exported.path)
    graph = onnx.load(exported.path).graph
    assert any(node.op_type == "QuantizeLinear" for node in graph.node) == (precision == "int8")
    head_weights = [tensor for tensor in graph.initializer if re.search(r"head\.(neck|linear)", tensor.name)]
    assert {tensor.data_type for tensor in head_weights} == {onnx.TensorProto.FLOAT}
    actual, expected = (promm_cli.load(path).predict(target) for path in (exported.path, model))
    assert [row.confidence for row in actual] == pytest.approx([row.confidence for row in expected], abs=0.05)


@pytest.mark.parametrize("count", [2, 7, 72])
def test_int8_is_not_checked_on_calibration_images_or_their_copies(count, target):
    paths = sorted(target.glob("*/*"))[:count]
    subsets = read_sample_images(paths * 2, Preprocess(size=32, resize=32), "int8", is_required=True)
    calibration, verification = ({image.tobytes() for image in images} for images in subsets)
    assert calibration and verification and not calibration & verification
    assert len(calibration | verification) == count


def test_export_that_disagrees_leaves_no_file(run, monkeypatch):
    forward = onnx_graph._Network.forward

    def reverse_classes(self, images):
        probabilities, *other_outputs = forward(self, images)
        return probabilities.flip(1), *other_outputs

    monkeypatch.setattr(onnx_graph._Network, "forward", reverse_classes)
    with pytest.raises(PrommError, match="disagrees"):
        promm_cli.export(run.model, out="m.onnx")
    assert not any(Path().iterdir())


def test_export_above_the_file_size_limit_is_refused(run, onnx_file, monkeypatch):
    monkeypatch.setattr(onnx_graph, "MAX_WEIGHT_BYTES", onnx_file.stat().st_size * 2 // 3)
    with pytest.raises(PrommError, match=r"at most 2 GB\. Use --precision fp16"):
        promm_cli.export(run.model, out="m.onnx")
    assert not any(Path().iterdir())


def test_int8_without_target_images_requires_calibrate(cli, run):
    Path(shutil.copytree(run.model, "moved"), "target-sample.json").unlink()
    assert "--calibrate" in cli("export", "--model", "moved", "--precision", "int8").err
    assert json.loads(cli("export", "--model", "moved", "--json").out)["agreement"] == 1
    assert "--overwrite" in cli("export", "--model", "moved").err


def test_documented_snippet_matches_predict(vit):
    path = promm_cli.export(vit.model, out="m.onnx").path
    page = (PROJECT / "docs/deployment.md").read_text()
    snippet = re.search(r"runs this block -->\n```python\n(.*?)```", page, re.S)[1]
    assert len([line for line in snippet.splitlines() if line]) <= 10
    noise, exif = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 12, 4), np.uint8)), Image.Exif()
    exif[0x0112] = 6
    noise.resize((400, 300)).convert("RGB").save("rotated.jpg", exif=exif)
    noise.save("transparent.png")
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
    for expected in promm_cli.load(path).predict(["rotated.jpg", "transparent.png"]):
        command = [sys.executable, "-c", snippet, path, expected.path]
        label, confidence = subprocess.check_output(command, text=True, env=environment).split()
        assert (label, float(confidence)) == (expected.label, pytest.approx(expected.confidence, abs=1e-5))
