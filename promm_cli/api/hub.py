"""`push`, `pull` and `zoo`."""

import shutil
from dataclasses import replace
from pathlib import Path

from promm_cli.artifacts.hub.client import download_hub_file
from promm_cli.artifacts.hub.pull import pull_onnx
from promm_cli.artifacts.manifest import MANIFEST_FILE, BackboneSpec, read_manifest, verify_weights
from promm_cli.artifacts.resolve import resolve_model, resolve_published_model
from promm_cli.artifacts.runs import Destination, stage_run_files
from promm_cli.artifacts.zoo import ZooEntry, load_zoo_entries
from promm_cli.utils.errors import UsageError
from promm_cli.utils.files import StrPath


def zoo() -> list[ZooEntry]:
    """List the pretrained models that ship with promm."""
    return load_zoo_entries()


def push(
    repo_id: str,
    model: StrPath,
    *,
    public: bool = False,
    terms: str | None = None,
    overwrite: bool = False,
    keep_provenance: bool = False,
) -> str:
    """Publish a model's weights, manifest, ONNX file and card, and return the repo's URL.

    Args:
        repo_id: `owner/name` on the Hugging Face Hub.
        model: A run directory, zoo name or Hub repo id.
        public: Create the repo as public, or allow pushing to an existing public one.
        terms: The training data's credit and terms, for the model card.
        overwrite: Replace the model and README of an existing repo.
        keep_provenance: Also publish the digests of the labeled images and the repo id of the parent model.
    """
    from promm_cli.artifacts.hub.publish import collect_repo_files, upload_repo_files

    if repo_id.count("/") != 1:
        raise UsageError(f"'{repo_id}' is not a Hub repo id of the form owner/name.")
    resolved = resolve_model(model)
    directory = resolved.require_directory("push")
    manifest = read_manifest(directory)
    if not keep_provenance:
        manifest = manifest.redact_provenance()
    files = collect_repo_files(directory, manifest, repo_id, terms or _get_zoo_terms(resolved.public_name))
    return upload_repo_files(files, repo_id, public, overwrite)


def pull(name: str, *, out: StrPath | None = None, overwrite: bool = False) -> Path:
    """Cache a zoo or Hub model with its backbone, and return the model's directory.

    Args:
        name: A zoo name, or `owner/name[@revision]`.
        out: A new or empty directory to copy the model and its ONNX file to.
        overwrite: Replace the model in `out`. Files that promm did not write are kept.
    """
    if Path(name).exists():
        raise UsageError(f"{name} is a local path already. `pull` takes a zoo name or a Hub repo id.")
    destination = Destination(name, Path(out) if out else None, resume=False, overwrite=overwrite)
    destination.check()
    directory = resolve_published_model(name).path
    manifest = read_manifest(directory)
    _cache_backbone(manifest.backbone)
    if not out:
        return directory
    onnx_file = pull_onnx(name, directory) if "/" in name else None
    with stage_run_files(replace(destination, inputs=[directory]), identity={}) as work_directory:
        for file in filter(None, (verify_weights(directory, manifest), onnx_file, directory / MANIFEST_FILE)):
            shutil.copyfile(file, work_directory / file.name)
    return Path(out)


def _get_zoo_terms(name: str | None) -> str | None:
    return next((f"{entry.credit}. {entry.terms}." for entry in zoo() if entry.name == name), None)


def _cache_backbone(backbone: BackboneSpec) -> None:
    if backbone.by_reference and backbone.hub_id:
        download_hub_file(backbone.hub_id, "model.safetensors", backbone.revision)
