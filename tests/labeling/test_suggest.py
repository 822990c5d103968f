import re
import shutil
from collections import Counter
from pathlib import Path

import pytest
from support.data import CLASS_NAMES, make_fit_options
from support.labeling import get_true_label, read_rows, write_rows

import promm_cli
from promm_cli import PrommError
from promm_cli.adaptation.model_selection import Screening
from promm_cli.datasets.samples import Sample
from promm_cli.labeling.answers import Answer
from promm_cli.labeling.random_sampling import RandomSampler


def fill_labels(file, count):
    rows = read_rows(file)
    for row in rows[:count]:
        row["label"] = get_true_label(row["path"])
    write_rows(file, rows)
    return rows


def test_two_rounds_carry_labels_into_file_that_fit_reads(cli, run, source, target):
    assert cli("suggest", "--tgt", target, "--budget", 6, "--model", run.model, "--out", "todo/one.csv").status == 0
    assert [list(row) for row in read_rows("todo/one.csv")] == [["path", "label", "predicted", "sampling"]] * 6
    assert Path("todo/one.html").read_text().count("<img") == 6
    fill_labels("todo/one.csv", 4)
    promm_cli.suggest(target, 3, "two.csv", model=run.model, labels="todo/one.csv")
    rows = read_rows("two.csv")
    assert [bool(row["label"]) for row in rows] == [False] * 3 + [True] * 4
    assert len({row["path"] for row in rows}) == 7 and {row["sampling"] for row in rows} == {"active"}
    assert promm_cli.fit(source, target, labels="two.csv", **make_fit_options()).counts.labeled == 4


def test_selection_without_classes_covers_clusters_and_never_repeats(target, recipe):
    assert set(map(get_true_label, promm_cli.suggest(target, 6, "a.csv", recipe=recipe).images)) == set(CLASS_NAMES)
    assert len(set(promm_cli.suggest(target, 999, "a.csv", recipe=recipe).images)) == 66
    with pytest.raises(PrommError, match="nothing to select"):
        promm_cli.suggest(target, 1, "a.csv", recipe=recipe)


def test_source_gives_guesses_in_first_round(source, target, recipe):
    promm_cli.suggest(target, 9, "labels.csv", src=source, recipe=recipe)
    assert sum(row["predicted"] == get_true_label(row["path"]) for row in read_rows("labels.csv")) >= 7


def test_model_guesses_equal_predict(run, target):
    first_image = next(target.glob("berry/*"))
    write_rows("labels.csv", [{"path": first_image, "label": "sky"}])
    images = promm_cli.suggest(target, 30, "labels.csv", model=run.model).images
    expected = [prediction.label for prediction in promm_cli.load(run.model).predict(images)]
    assert [row["predicted"] for row in read_rows("labels.csv")[1:]] == expected


@pytest.mark.parametrize("overwrite", [False, True])
def test_existing_file_keeps_labels_skips_and_user_columns(target, recipe, overwrite):
    promm_cli.suggest(target, 6, "labels.csv", recipe=recipe)
    rows = [row | {"note": f"é, {index}"} for index, row in enumerate(fill_labels("labels.csv", 3))]
    rows[3]["label"] = "skip"
    write_rows("labels.csv", rows)
    result = promm_cli.suggest(target, 99 if overwrite else 5, "labels.csv", recipe=recipe, overwrite=overwrite)
    updated = read_rows("labels.csv")
    assert updated[:4] == rows[:4] and [row["note"] for row in updated[:6]] == [row["note"] for row in rows]
    assert len(result.images) == (68 if overwrite else 5) and len(updated) == (72 if overwrite else 11)
    captions = re.findall(r"Row (\d+)</b> (\S+)", result.sheet.read_text())
    assert captions == [(str(n), Path(row["path"]).name) for n, row in enumerate(updated, 2) if not row["label"]]


def test_overwrite_repeats_same_selection(target, recipe):
    promm_cli.suggest(target, 4, "labels.csv", random=2, recipe=recipe)
    expected = Path("labels.csv").read_bytes()
    promm_cli.suggest(target, 4, "labels.csv", random=2, recipe=recipe, overwrite=True)
    assert Path("labels.csv").read_bytes() == expected


def test_random_rows_are_marked_and_have_no_guess(cli, source, target, recipe):
    arguments = ("suggest", "--tgt", target, "--src", source, "--recipe", recipe, "--out", "labels.csv")
    assert cli(*arguments, "--budget", 3, "--random", 4).status == 0
    actual = [(row["sampling"], bool(row["predicted"])) for row in read_rows("labels.csv")]
    assert actual == [("active", True)] * 3 + [("random", False)] * 4
    fill_labels("labels.csv", 7)
    assert cli(*arguments, "--random", 5).status == 0
    assert [row["sampling"] for row in read_rows("labels.csv") if not row["label"]] == ["random"] * 5


def test_random_sample_includes_selected_rows_at_their_rate():
    images = [Sample(Path(f"{row}.png"), digest=str(row)) for row in range(100)]
    counts = Counter()
    for seed in range(200):
        sampler, answers = RandomSampler(images, range(100), seed), {}
        for _ in range(2):
            answers = {row: Answer("cat", sampling="active") for row in range(30)} | answers
            answers |= sampler.draw_rows(answers, 10)
        assert all(answers[row].label == "cat" for row in range(30))
        counts.update(row < 30 for row, answer in answers.items() if answer.sampling == "random")
    assert counts[True] / counts.total() == pytest.approx(0.3, abs=0.02)


def test_label_of_copy_counts_for_image(target, recipe):
    copy = shutil.copy(target / "sky/sky00.png", "copy.png")
    write_rows("labels.csv", [{"path": copy, "label": "sky"}])
    images = promm_cli.suggest(target, 99, "labels.csv", recipe=recipe).images
    assert len(images) == 71 and target / "sky/sky00.png" not in images


def test_named_columns_are_edited_in_place(cli, target, recipe):
    write_rows("labels.csv", [{"photo": target / "sky/sky00.png", "verdict": "sky"}])
    columns = ("--path-column", "photo", "--label-column", "verdict")
    assert (
        cli("suggest", "--tgt", target, "--budget", 2, "--recipe", recipe, "--out", "labels.csv", *columns).status == 0
    )
    rows = read_rows("labels.csv")
    assert list(rows[0]) == ["photo", "verdict", "predicted", "sampling"]
    assert [row["verdict"] for row in rows] == ["sky", "", ""]


def test_inputs_and_foreign_files_are_never_replaced(run, target, recipe):
    write_rows("list.csv", [{"path": path} for path in target.glob("*/*")])
    write_rows("budget.csv", [{"month": "May", "cost": 3}])
    promm_cli.predict([target], model=run.model, out="results.csv")
    Path("notes.html").write_text("<p>Notes</p>")
    expected = {path: path.read_bytes() for path in Path().glob("*.*")}
    for out, message in (
        ("list.csv", "also an input"),
        ("budget.csv", "no header with a path column"),
        ("results.csv", "results.csv"),
        ("notes.csv", "not a contact sheet"),
        ("notes.html", "must end in .csv"),
    ):
        with pytest.raises(PrommError, match=message):
            promm_cli.suggest("list.csv", 2, out, recipe=recipe, overwrite=True)
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == expected


def test_other_class_gives_no_warning_in_fit(source, target, caplog):
    labels = {"berry": "berry", "leaf": "leaf", "sky": "Other"}
    write_rows(
        "labels.csv", [{"path": path, "label": labels[path.parent.name]} for path in target.glob("*/*0[01].png")]
    )
    result = promm_cli.fit(source, target, labels="labels.csv", **make_fit_options())
    assert result.classes == [*CLASS_NAMES, "Other"] and not caplog.messages


def test_small_cnn_guesses_where_auto_prefers_it(source, target, recipe, monkeypatch):
    Path("cnn.toml").write_text('extends = "small"\npretrained = false\nsteps = 2\n')
    Path("auto.toml").write_text(f'{recipe.read_text()}alternative = "cnn.toml"\n')
    promm_cli.suggest(target, 6, "frozen.csv", src=source, recipe=recipe)
    for prefers_cnn in (False, True):
        screening = Screening(prefers_cnn, prefers_cnn, "")
        monkeypatch.setattr("promm_cli.api.labeling_stages.screen_candidates", lambda *_, result=screening: result)
        promm_cli.suggest(target, 6, out := f"{prefers_cnn}.csv", src=source, recipe="auto.toml")
        assert (read_rows(out) != read_rows("frozen.csv")) == prefers_cnn
