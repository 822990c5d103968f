import csv
import io
import json
import re
import shutil
from pathlib import Path

import pytest

import promm_cli
from promm_cli import PrommError


def test_predict_writes_a_row_for_each_input_and_continues_after_errors(cli, onnx_file, target):
    shutil.copy(target / "sky/sky00.png", "=1+1.png")
    Path("bad.jpg").write_text("no")
    Path("list.txt").write_text(f"{target}/leaf/leaf00.png\nmissing.png\n")
    inputs = ["=1+1.png", "bad.jpg", "list.txt", f"{target}/b*/*0[01].png"]
    result = cli("predict", *inputs, "--model", onnx_file, "--top-k", 2)
    rows = list(csv.DictReader(io.StringIO(result.out)))
    assert result.status == 1 and list(rows[0]) == ["path", "label", "confidence", "error", "label_2", "confidence_2"]
    assert [row["label"] for row in rows] == ["sky", "", "leaf", "", "berry", "berry"]
    assert [bool(row["error"]) for row in rows] == [not row["label"] for row in rows]
    assert rows[0]["path"] == "./=1+1.png" and rows[0]["label_2"] in ("berry", "leaf")


def test_min_confidence_keeps_best_guess_and_out_needs_overwrite(cli, onnx_file, target):
    command = ["predict", target / "sky/sky00.png", "--model", onnx_file, "--out", "rows.jsonl"]
    assert cli(*command, "--min-confidence", 1).status == 0
    assert cli(*command).status == 1
    row = json.loads(Path("rows.jsonl").read_text())
    assert (row["label"], row["best_guess"]) == (None, "sky")


@pytest.mark.parametrize("inputs", [["imagse"], ["images", "imagse"], ["images/*.jpg"], ["empty"], ["moved.txt"]])
def test_failed_predict_keeps_previous_results(inputs, cli, onnx_file, target):
    shutil.copytree(target / "sky", "images")
    Path("empty").mkdir()
    Path("moved.txt").write_text("elsewhere/a.png\nelsewhere/b.png\n")
    Path("results.csv").write_text("previous")
    assert cli("predict", *inputs, "--model", onnx_file, "--out", "results.csv", "--overwrite").status == 1
    assert Path("results.csv").read_text() == "previous" and not list(Path().glob(".*"))


@pytest.mark.parametrize("argument", ["labels.csv", "./link.csv", "*.csv"])
def test_out_is_never_an_input(argument, onnx_file, target):
    content = f"path,label\n{target}/sky/sky00.png,sky\n"
    Path("labels.csv").write_text(content)
    Path("link.csv").symlink_to("labels.csv")
    with pytest.raises(PrommError, match="also an input"):
        promm_cli.predict(argument, model=onnx_file, out="labels.csv", overwrite=True)
    assert Path("labels.csv").read_text() == content


def test_predict_function_returns_predictions_or_writes_the_commands_output(cli, onnx_file, target):
    result = promm_cli.predict(target, model=onnx_file)
    assert result.predictions == promm_cli.load(onnx_file).predict(target)
    assert (result.count, result.class_counts) == (72, {"berry": 24, "leaf": 24, "sky": 24})
    promm_cli.predict(target, model=onnx_file, out="rows.csv", top_k=9)
    assert Path("rows.csv").read_text() == cli("predict", target, "--model", onnx_file, "--top-k", 9).out


@pytest.mark.parametrize("command", ["predict", "eval"])
def test_onnx_model_imports_no_torch(command, cli_subprocess, onnx_file, target):
    result = cli_subprocess(command, target, "--model", onnx_file, "--device", "cpu", python=["-X", "importtime"])
    assert result.status == 0 and "CPUExecutionProvider" in result.err
    assert not re.search(r"\| +(torch|sklearn|huggingface_hub|onnx)$", result.err, re.M)


def test_json_output_is_label_studio_tasks(onnx_file, target):
    promm_cli.predict(target / "sky/sky00.png", model=onnx_file, out="tasks.json")
    (task,) = json.loads(Path("tasks.json").read_text())
    assert task["predictions"][0]["result"][0]["value"] == {"choices": ["sky"]}
