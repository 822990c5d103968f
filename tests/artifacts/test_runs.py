import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

from promm_cli.api.training_options import read_resumed_defaults, resolve_candidates
from promm_cli.artifacts.manifest import read_manifest
from promm_cli.artifacts.provenance import find_labeled_digests
from promm_cli.artifacts.resolve import resolve_model
from promm_cli.artifacts.run_files import read_target_sample
from promm_cli.artifacts.runs import Destination, open_run
from promm_cli.config.recipe import flatten_recipe
from promm_cli.utils.errors import PrommError
from promm_cli.utils.files import write_atomically

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1/frozen"
IDENTITY = {"seed": 0, "key added in format 2": 1}


def write_files(*names, content="user"):
    for name in names:
        write_atomically(Path(name), content)


def read_tree(directory):
    return {str(p.relative_to(directory)): p.read_bytes() for p in Path(directory).rglob("*") if p.is_file()}


def create_run(out=None, *, kind="fit", resume=False, overwrite=False, inputs=(), error=None):
    with open_run(Destination("task", out and Path(out), resume, overwrite, inputs), IDENTITY) as work_directory:
        write_files(work_directory / "model.safetensors", content="new")
        if error:
            raise error
        changes = {"kind": kind, "created": datetime.now(UTC).isoformat(timespec="microseconds")}
        manifest = read_manifest(FORMAT_1).model_copy(update=changes)
        write_atomically(work_directory / "manifest.json", manifest.model_dump_json())
    return work_directory.parent


@pytest.mark.parametrize("flags", [{}, {"overwrite": True}, {"resume": True}])
@pytest.mark.parametrize(
    "names",
    [
        ["unfinished/sketch.png"],
        ["unfinished/report.html"],
        ["unfinished/identity.json", "unfinished/sketch.png"],
        ["unfinished"],
        ["report.html"],
        ["manifest.json"],
    ],
)
def test_directory_that_is_not_a_run_is_left_untouched(names, flags):
    write_files(*(f"art/{name}" for name in names), content='{"format_version": 1}')
    expected = read_tree("art")
    with pytest.raises(PrommError, match=r"did not write|is not a run"):
        create_run("art", **flags)
    assert read_tree("art") == expected


def test_overwrite_removes_all_old_run_files_and_no_user_file():
    shutil.copytree(FORMAT_1, "run")
    stale = ("model-int8.onnx", "model.onnx", "report.html", "metrics.jsonl", "tensorboard/events.out.tfevents.1")
    write_files(*(f"run/{name}" for name in (*stale, "notes.txt", "tensorboard/plot.png")))
    create_run("run", overwrite=True)
    assert sorted(read_tree("run")) == ["manifest.json", "model.safetensors", "notes.txt", "tensorboard/plot.png"]
    assert Path("run/model.safetensors").read_text() == "new" and not Path("run/unfinished").exists()


def test_failed_overwrite_keeps_old_run():
    shutil.copytree(FORMAT_1, "run")
    with pytest.raises(MemoryError):
        create_run("run", overwrite=True, error=MemoryError())
    assert read_tree("run") == read_tree(FORMAT_1)


def test_failure_removes_only_directory_that_it_created():
    Path("empty").mkdir()
    for out in ("empty", "new"):
        with pytest.raises(MemoryError):
            create_run(out, error=MemoryError())
    assert [path.name for path in Path().iterdir()] == ["empty"]


def test_run_that_contains_an_input_is_not_overwritten():
    write_files(create_run("run") / "labels.csv")
    with pytest.raises(PrommError, match="contains the input"):
        create_run("run", overwrite=True, inputs=["run/labels.csv"])


def test_unfinished_format_1_run_is_recognized():
    names = (".lock", "checkpoint.safetensors", "metrics.jsonl", ".0a1b2c3d.checkpoint.safetensors", "identity.json")
    write_files(*(f"old/unfinished/{name}" for name in names), content=json.dumps({"seed": 0}))
    with pytest.raises(PrommError, match="--resume"):
        create_run("old")
    create_run("old", resume=True)
    assert sorted(read_tree("old")) == ["manifest.json", "metrics.jsonl", "model.safetensors"]


@pytest.mark.parametrize("content", ['{"se', "", "[]", "{}"])
def test_corrupt_identity_is_not_resumed(content):
    write_files("runs/task-1/unfinished/identity.json", content=content)
    with pytest.raises(PrommError, match=r"identity\.json is corrupt"):
        create_run(resume=True)
    assert create_run("runs/task-1", overwrite=True) == resolve_model(None).path


@pytest.mark.parametrize("content", ['["a.png", "b', "{}", "[1]"])
def test_corrupt_target_sample_gives_message(content):
    write_files("run/target-sample.json", content=content)
    with pytest.raises(PrommError, match=r"target-sample\.json is not a JSON list"):
        read_target_sample(Path("run"))


def test_latest_run_includes_runs_written_with_out(caplog):
    first = create_run()
    for out in ("elsewhere", "runs/nested/run"):
        assert create_run(out) == resolve_model(None).path
    create_run("benchmark", kind="bench")
    create_run(kind="demo")
    assert resolve_model(None).path == Path("runs/nested/run")
    shutil.rmtree("runs/nested")
    shutil.rmtree("elsewhere")
    assert resolve_model(None).path == first and "moved or deleted" in caplog.text


@pytest.mark.parametrize("name", ["models/v3", "runs/missing", "exports/model.onnx", Path("other/v3")])
def test_mistyped_path_is_not_sent_to_hub(name, monkeypatch):
    Path("models/v2").mkdir(parents=True)
    monkeypatch.setattr("promm_cli.artifacts.resolve.pull_repo", lambda repo_id: Path("pulled"))
    with pytest.raises(PrommError, match="There is no model"):
        resolve_model(name)
    assert resolve_model("models/v3@main").path == resolve_model("owner/v3").path == Path("pulled")


def test_redacted_digests_come_from_original_run_or_give_warning(caplog):
    manifest = read_manifest(create_run("run"))
    expected = set(manifest.labeled_digests.split())
    assert find_labeled_digests(manifest.redact_provenance(), Path("exported.onnx")) == expected
    shutil.rmtree("runs")
    assert find_labeled_digests(manifest.redact_provenance(), Path("run/model.onnx")) == expected
    assert not caplog.text
    assert find_labeled_digests(manifest.redact_provenance(), Path("exported.onnx")) == set()
    assert "cannot be excluded" in caplog.text


def test_unfinished_run_of_format_1_resumes_with_its_own_defaults():
    identity = {"image_size": 224, "patch_features": True, "min_steps": 300, "teacher.spread": 0.9, "frozen": True}
    write_files("runs/task-1/unfinished/identity.json", content=json.dumps(identity))

    def resolve_recipes(resume, **options):
        defaults = read_resumed_defaults(Destination("task", None, resume, overwrite=False))
        return resolve_candidates({"device": "cpu", **options}, defaults)

    recipe, alternative = resolve_recipes(resume=True)
    assert flatten_recipe(recipe.model_dump()).items() >= identity.items()
    assert alternative is None and not recipe.sample_source
    assert resolve_recipes(resume=True, image_size=112)[0].image_size == 112
    assert resolve_recipes(resume=False)[0].image_size == 196
