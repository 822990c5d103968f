"""Downloading a model. Only its manifest, safetensors weights and ONNX file are ever fetched.

Other programs share the Hub's cache, so nothing is deleted from it.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from promm_cli.artifacts.hub.client import (
    COMMIT_PATTERN,
    HubFileNotFoundError,
    HubUnreachableError,
    download_hub_file,
    fetch_commit,
)
from promm_cli.artifacts.manifest import MANIFEST_FILE, ONNX_FILE, WEIGHTS_FILE, read_manifest, verify_weights
from promm_cli.utils import progress
from promm_cli.utils.errors import PrommError
from promm_cli.utils.files import write_atomically


def pull_repo(name: str) -> Path:
    """The verified snapshot directory of `owner/name[@revision]` in the Hub's cache."""
    repo_id, _, revision = name.partition("@")
    revision = revision or "main"
    commit = _resolve_revision(repo_id, revision)
    manifest = _download_verified(repo_id, MANIFEST_FILE, commit, lambda file: read_manifest(file.parent, name))
    snapshot = _download_verified(
        repo_id, WEIGHTS_FILE, commit, lambda file: verify_weights(file.parent, manifest, name).parent
    )
    if revision != commit:
        _update_cached_ref(snapshot, revision)
    return snapshot


def pull_onnx(name: str, snapshot: Path) -> Path | None:
    """The ONNX file of the snapshot that `pull_repo(name)` returned, if the repo has one."""
    from promm_cli.artifacts.hub.onnx_file import load_matching_onnx

    def verify_onnx(file: Path) -> Path:
        load_matching_onnx(file, read_manifest(snapshot))
        return file

    try:
        return _download_verified(name.partition("@")[0], ONNX_FILE, snapshot.name, verify_onnx)
    except HubFileNotFoundError:
        return None


def _resolve_revision(repo_id: str, revision: str) -> str:
    from huggingface_hub import try_to_load_from_cache

    if COMMIT_PATTERN.fullmatch(revision):
        return revision
    try:
        return fetch_commit(repo_id, MANIFEST_FILE, revision)
    except HubUnreachableError:
        cached = try_to_load_from_cache(repo_id, MANIFEST_FILE, revision=revision)
        if not isinstance(cached, str):
            raise
        progress.warn(f"The Hub cannot be reached, so this is the cached copy of {repo_id}.")
        return Path(cached).parent.name


def _download_verified[T](repo_id: str, name: str, commit: str, verify: Callable[[Path], T]) -> T:
    """The result of `verify`. A file that fails it is downloaded once more, since the cached copy may be corrupt."""
    file = download_hub_file(repo_id, name, commit)
    with suppress(PrommError):
        return verify(file)
    return verify(download_hub_file(repo_id, name, commit, force=True))


def _update_cached_ref(snapshot: Path, revision: str) -> None:
    """The client would move the ref before the first file arrives, and so hide a complete older snapshot offline."""
    ref = snapshot.parents[1] / "refs" / revision
    with suppress(OSError):  # a read-only cache
        if not ref.is_file() or ref.read_text() != snapshot.name:
            write_atomically(ref, snapshot.name)
