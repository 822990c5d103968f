"""Uploading a model. Files are named one by one, so nothing else in a run directory can leave it."""

from collections.abc import Mapping
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, RepositoryNotFoundError

from promm_cli.artifacts.hub.card import render_model_card
from promm_cli.artifacts.hub.client import call_with_retries, get_status_code, translate_hub_errors
from promm_cli.artifacts.hub.onnx_file import serialize_onnx
from promm_cli.artifacts.manifest import MANIFEST_FILE, ONNX_FILE, WEIGHTS_FILE, Manifest, verify_weights
from promm_cli.utils import progress
from promm_cli.utils.errors import PrommError, format_name_list

CARD_FILE = "README.md"

RepoFiles = Mapping[str, Path | bytes]


def collect_repo_files(directory: Path, manifest: Manifest, repo_id: str, terms: str | None) -> RepoFiles:
    """The files to upload. `manifest` replaces the stored one in each of them."""
    has_onnx = (directory / ONNX_FILE).is_file()
    return {
        CARD_FILE: render_model_card(manifest, repo_id, terms, has_onnx).encode(),
        MANIFEST_FILE: manifest.model_dump_json(indent=1).encode(),
        WEIGHTS_FILE: verify_weights(directory, manifest),
        **({ONNX_FILE: serialize_onnx(directory / ONNX_FILE, manifest)} if has_onnx else {}),
    }


def upload_repo_files(files: RepoFiles, repo_id: str, public: bool, overwrite: bool) -> str:
    """Commit `files` to a new or existing repo, and return its URL."""
    if not get_token():
        raise PrommError("Pushing needs a Hugging Face token with write access. Run `hf auth login`, or set HF_TOKEN.")
    api = HfApi()
    with translate_hub_errors(repo_id, is_write=True):
        replaced_names = _prepare_repo(api, repo_id, public) & {*files, ONNX_FILE}
        if replaced_names and not overwrite:
            raise PrommError(
                f"{repo_id} already holds {format_name_list(sorted(replaced_names))}. "
                "Choose another name, or pass --overwrite to replace them."
            )

        def create_commit() -> None:
            operations: list[CommitOperationAdd | CommitOperationDelete] = [
                *(CommitOperationAdd(name, content) for name, content in files.items()),
                *(CommitOperationDelete(name) for name in replaced_names - files.keys()),  # the old model's export
            ]
            api.create_commit(repo_id, operations, commit_message="Publish a promm model")

        call_with_retries(create_commit)
    return f"{api.endpoint}/{repo_id}"


def _prepare_repo(api: HfApi, repo_id: str, public: bool) -> set[str]:
    """Create the repo or check its visibility, which the Hub ignores for an existing one. Returns its file names."""
    try:
        call_with_retries(lambda: api.create_repo(repo_id, private=not public))
        return set()
    except HfHubHTTPError as create_error:
        # A token or plan that cannot create repos gets 401, 402 or 403, even for one that exists and is writable.
        if get_status_code(create_error) not in (401, 402, 403, 409):
            raise
        try:
            repo = call_with_retries(lambda: api.model_info(repo_id, revision="main"))
        except RepositoryNotFoundError:
            raise create_error from None
    if not repo.private and not public:
        raise PrommError(f"{repo_id} exists and is public. Pass --public to publish there, or choose another name.")
    if repo.private and public:
        progress.warn(f"{repo_id} stays private, since its history would become public too. Change that on the Hub.")
    return {sibling.rfilename for sibling in repo.siblings or ()}
