import json
import shutil
from pathlib import Path

import onnx
import pytest
from support.fake_hub import Failure, FakeHub, FakeRepo

import promm_cli
from promm_cli import PrommError
from promm_cli.artifacts.hub.card import render_model_card
from promm_cli.artifacts.manifest import read_manifest

REPO = "test/model"
MODEL = Path(__file__).parents[1] / "fixtures/format-1/trained"
MODEL_FILES = {file.name: file.read_bytes() for file in MODEL.iterdir()}


@pytest.fixture
def hub(start_http_server, monkeypatch):
    import huggingface_hub.constants

    server = start_http_server(FakeHub)
    server.repos, server.lfs_objects, server.failures = {}, {}, []
    # The client copies these from the environment when it is imported.
    constants = {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(Path("hf").absolute()),
        "HF_TOKEN_PATH": str(Path("no-token").absolute()),
        "HF_HUB_DISABLE_XET": True,
        "HF_HUB_OFFLINE": False,
    }
    for name, value in constants.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
    monkeypatch.setenv("HF_TOKEN", "hf_test")
    assert huggingface_hub.HfApi().endpoint == server.url
    assert huggingface_hub.hf_hub_url(REPO, "file").startswith(server.url)
    return server


def stop_server(server):
    server.shutdown()
    server.server_close()


def read_files(directory):
    return {file.name: file.read_bytes() for file in Path(directory).iterdir()}


def test_push_then_pull_round_trips_without_local_names(hub, cli, run, onnx_file, target):
    shutil.copy(onnx_file, Path(shutil.copytree(run.model, "mine"), "model.onnx"))
    assert cli("push", REPO, "--model", "mine").status == 0
    repo = hub.repos[REPO]
    assert repo.private and len(hub.lfs_objects) == 2
    assert sorted(repo.files) == [".gitattributes", "README.md", "manifest.json", "model.onnx", "model.safetensors"]
    secrets = (b"sky00", b"street", b"/tmp", b"license:")
    assert not any(secret in content for content in repo.files.values() for secret in secrets)
    assert cli("pull", f"{REPO}@{repo.main}", "--out", "pulled").status == 0
    for pulled, original in (("pulled", run.model), ("pulled/model.onnx", onnx_file)):
        assert promm_cli.load(pulled).predict(target) == promm_cli.load(original).predict(target)
    assert cli("push", REPO, "--model", run.model, "--overwrite").status == 0
    assert "model.onnx" not in repo.files


@pytest.mark.parametrize("flags", [[], ["--public"], ["--keep-provenance"]])
def test_digests_and_private_parent_are_pushed_only_on_request(flags, hub, cli):
    manifest = json.loads(MODEL_FILES["manifest.json"]) | {"parent": {"name": "acme/secret", "weights_sha256": "0"}}
    Path(shutil.copytree(MODEL, "mine"), "manifest.json").write_text(json.dumps(manifest))
    format_1_export = onnx.ModelProto()
    onnx.helper.set_model_props(format_1_export, {"promm_manifest": json.dumps(manifest)})
    onnx.save(format_1_export, "mine/model.onnx")
    local_files = read_files("mine")
    assert cli("push", REPO, "--model", "mine", *flags).status == 0
    secrets = [b"secret", *manifest["labeled_digests"].encode().split()]
    leaking = {name for name, content in hub.repos[REPO].files.items() if any(s in content for s in secrets)}
    assert leaking == ({"README.md", "manifest.json", "model.onnx"} if "--keep-provenance" in flags else set())
    assert read_files("mine") == local_files


def test_export_of_another_model_is_not_pushed(hub, onnx_file):
    shutil.copy(onnx_file, Path(shutil.copytree(MODEL, "mine"), "model.onnx"))
    with pytest.raises(PrommError, match="another model"):
        promm_cli.push(REPO, "mine")
    assert not hub.repos


@pytest.mark.parametrize("name", ["README.md", "model.onnx", "model.safetensors"])
def test_push_replaces_files_only_with_overwrite(name, hub):
    repo = hub.repos[REPO] = FakeRepo(files={name: b"original", "notes.txt": b"original"})
    with pytest.raises(PrommError, match=f"{name}.*--overwrite"):
        promm_cli.push(REPO, MODEL)
    assert len(repo.commits) == 1
    promm_cli.push(REPO, MODEL, overwrite=True)
    assert [name for name, content in repo.files.items() if content == b"original"] == ["notes.txt"]


def test_existing_public_repo_needs_public_flag(hub):
    repo = hub.repos[REPO] = FakeRepo(private=False)
    with pytest.raises(PrommError, match="--public"):
        promm_cli.push(REPO, MODEL, overwrite=True)
    assert len(repo.commits) == 1
    promm_cli.push("test/new", MODEL, public=True)
    assert not hub.repos["test/new"].private


def test_missing_token_and_missing_repo_give_messages(hub, cli, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    assert "hf auth login" in cli("push", REPO, "--model", MODEL).err and not hub.repos
    assert "has no repo" in cli("pull", REPO).err


@pytest.mark.parametrize("status", [401, 402, 403])
def test_push_to_existing_repo_needs_no_permission_to_create(status, hub):
    hub.repos[REPO] = FakeRepo()
    hub.failures.append(Failure("repos/create", status))
    promm_cli.push(REPO, MODEL)
    assert hub.repos[REPO].files["model.safetensors"] == MODEL_FILES["model.safetensors"]


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        (Failure("POST /api/(repos|models)", 403, "You have read access only"), "cannot write.*read-only"),
        (Failure("repos/create", 401, "Invalid username or password."), "cannot write.*valid"),
        (Failure("preupload", 403, "You have read access only"), "cannot write.*read-only"),
        (Failure("objects/batch", 403, "Private repository storage limit reached"), "storage or plan limit"),
        (Failure("objects/batch", 403, headers={"X-Error-Code": "StorageLimitReached"}), "storage or plan limit"),
        (Failure("repos/create", 402, "Payment required"), "storage or plan limit"),
        (Failure("commit", 400, "Invalid file name"), "HTTP 400: Invalid file name"),
        (Failure("repos/create", 503), "HTTP 503.*later"),
    ],
)
def test_push_failure_names_its_cause(failure, message, hub):
    hub.failures.append(failure)
    with pytest.raises(PrommError, match=message):
        promm_cli.push(REPO, MODEL)


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        (Failure("resolve", 401, headers={"X-Error-Code": "GatedRepo"}), "is gated"),
        (Failure("resolve", 403, headers={"X-Error-Code": "GatedRepo"}), "is gated"),
        (Failure("resolve", 400, "Invalid revision"), "HTTP 400: Invalid revision"),
        (Failure("resolve", 429), "HTTP 429.*later"),
    ],
)
def test_pull_failure_names_its_cause(failure, message, hub):
    hub.failures.append(failure)
    with pytest.raises(PrommError, match=message):
        promm_cli.pull(REPO)


@pytest.mark.parametrize("status", [429, 503])
def test_transient_failures_are_retried(status, hub):
    patterns = ("repos/create", "commit/main", "HEAD .*manifest", "HEAD .*safetensors")
    hub.failures += [Failure(pattern, status, count=2) for pattern in patterns]
    promm_cli.push(REPO, MODEL)
    assert read_files(promm_cli.pull(REPO))["model.safetensors"] == MODEL_FILES["model.safetensors"]
    assert not any(failure.count for failure in hub.failures)


def test_only_cached_model_works_offline(hub, cli):
    hub.repos[REPO] = FakeRepo(files=MODEL_FILES)
    promm_cli.pull(REPO)
    stop_server(hub)
    result = cli("predict", MODEL.parent / "image.png", "--model", REPO)
    assert result.status == 0 and "cached copy" in result.err
    result = cli("pull", "test/other", "--out", "other")
    assert result.status == 1 and "network" in result.err and not Path("other").exists()


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        ("model.safetensors", lambda content: content[:-9], "checksum"),
        ("model.safetensors", lambda content: content[:-1] + b"!", "checksum"),
        ("manifest.json", lambda content: content[:99], "Invalid JSON"),
        ("manifest.json", lambda content: content.replace(b'"name": "', b'"name": "hf-hub:x/', 1), "backbone.name"),
        ("manifest.json", lambda content: content.replace(b'"format_version": 1', b'"format_version": 99'), "Upgrade"),
    ],
    ids=["truncated weights", "altered weights", "truncated manifest", "remote backbone", "newer format"],
)
def test_failed_update_keeps_cached_copy_and_output(name, corrupt, message, hub):
    repo = hub.repos[REPO] = FakeRepo(files=MODEL_FILES)
    promm_cli.pull(REPO, out="pulled")
    repo.add_commit(MODEL_FILES | {name: corrupt(MODEL_FILES[name])})
    with pytest.raises(PrommError, match=message):
        promm_cli.pull(REPO, out="pulled", overwrite=True)
    stop_server(hub)
    assert read_files("pulled") == read_files(promm_cli.pull(REPO)) == MODEL_FILES


def test_interrupted_update_keeps_cached_copy(hub):
    repo = hub.repos[REPO] = FakeRepo(files=MODEL_FILES)
    snapshot = promm_cli.pull(REPO)
    repo.add_commit(MODEL_FILES | {"manifest.json": MODEL_FILES["manifest.json"] + b"\n"})
    hub.failures.append(Failure("safetensors", 503))
    with pytest.raises(PrommError, match="503"):
        promm_cli.pull(REPO)
    stop_server(hub)
    assert promm_cli.pull(REPO) == snapshot


@pytest.mark.parametrize("name", MODEL_FILES)
def test_corrupt_cached_file_is_downloaded_again(name, hub):
    hub.repos[REPO] = FakeRepo(files=MODEL_FILES)
    (promm_cli.pull(REPO) / name).write_bytes(b"corrupt")
    assert read_files(promm_cli.pull(REPO)) == MODEL_FILES


def test_pull_overwrites_only_a_run_and_removes_its_old_files(hub, run):
    hub.repos[REPO] = FakeRepo(files=MODEL_FILES)
    Path(shutil.copytree(run.model, "mine"), "notes.txt").write_bytes(b"user")
    Path("mine/model-int8.onnx").touch()
    with pytest.raises(PrommError, match="--overwrite"):
        promm_cli.pull(REPO, out="mine")
    with pytest.raises(PrommError, match="is not a run"):
        promm_cli.pull(REPO, out=".", overwrite=True)
    with pytest.raises(PrommError, match="is also an input"):
        promm_cli.pull(REPO, out=promm_cli.pull(REPO), overwrite=True)
    promm_cli.pull(REPO, out="mine", overwrite=True)
    assert read_files("mine") == MODEL_FILES | {"notes.txt": b"user"}


def test_model_card_escapes_markup_in_class_names():
    manifest = read_manifest(MODEL).model_copy(update={"classes": ["<b>x</b>", "[a](b)|`c`"]})
    card = render_model_card(manifest, REPO, None, has_onnx=False)
    assert "<b>" not in card and "[a]" not in card and "9 (3 per class)" in card


def test_zoo_can_be_published(hub, cli):
    assert cli("zoo", "--publish", "test").status == 0
    assert set(hub.repos) == {f"test/{entry.name}" for entry in promm_cli.zoo()}
    assert b"PACS by Li" in hub.repos["test/pacs-photo-sketch"].files["README.md"]
    assert "--overwrite" in cli("zoo", "--publish", "test").err
    assert cli("zoo", "--publish", "test", "--overwrite").status == 0
