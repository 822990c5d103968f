import json
from pathlib import Path

import pytest

import promm_cli
from promm_cli.datasets.sources import read_data

FLAGS = ("--path-column", "photo", "--label-column", "kind")


@pytest.fixture
def table(target):
    rows = (f"{path},{path.parent.name},3\n" for path in sorted(target.glob("*/*1?.png")))
    Path("table.csv").write_text("photo,kind,age\n" + "".join(rows))
    return "table.csv"


def test_eval_names_flags_and_then_uses_them(cli, run, table):
    result = cli("eval", table, "--model", run.model)
    assert result.status == 1 and "--path-column" in result.err
    result = json.loads(cli("eval", table, "--model", run.model, "--json", *FLAGS).out)
    assert result["count"] + result["left_out"] == 30


def test_preannotations_resolve_to_their_images(cli, run, table, target):
    assert cli("predict", table, "--model", run.model, "--out", "tasks.json", *FLAGS).status == 0
    tasks = json.loads(Path("tasks.json").read_text())
    for task in tasks:
        task["annotations"] = task.pop("predictions")
    Path("export.json").write_text(json.dumps(tasks))
    paths = sorted(target.glob("*/*1?.png"))
    expected = [(item.path, item.label) for item in promm_cli.load(run.model).predict(paths)]
    assert [(str(sample.path), sample.label) for sample in read_data("export.json", target)] == expected


def test_evaluate_takes_columns_and_scores_test_split(run, table):
    header, *rows = Path(table).read_text().splitlines()
    splits = (f"{row},{'test' if index < 12 else 'train'}" for index, row in enumerate(rows))
    Path(table).write_text("\n".join([f"{header},split", *splits]))
    result = promm_cli.evaluate(table, model=run.model, path_column="photo", label_column="kind")
    assert result.count + result.left_out == 12
