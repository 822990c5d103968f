"""Recovering the image digests that an exported or published model omits."""

from contextlib import suppress
from pathlib import Path

from promm_cli.artifacts.manifest import Manifest, read_manifest
from promm_cli.artifacts.run_index import list_finished_runs
from promm_cli.utils import progress
from promm_cli.utils.errors import PrommError
from promm_cli.utils.files import get_bundled_directory


def restore_labeled_digests(manifest: Manifest, model_path: Path) -> Manifest:
    """`manifest` with the digests of its original run, if that holds `model_path`, is a known run or is in the zoo."""
    if manifest.labeled_digests_complete or manifest.labeled_digests:
        return manifest
    for directory in (model_path.parent, *list_finished_runs(), *get_bundled_directory("zoo").glob("*/")):
        with suppress(PrommError):
            original = read_manifest(directory)
            is_same_run = (original.weights_sha256, original.created) == (manifest.weights_sha256, manifest.created)
            if is_same_run and original.labeled_digests:
                fields = original.model_dump(include={"labeled_digests", "labeled_digests_complete"})
                return manifest.model_copy(update=fields)
    return manifest


def find_labeled_digests(manifest: Manifest, model_path: Path) -> set[str]:
    """The truncated digests of the images that a score must exclude. Warns if some are unknown."""
    manifest = restore_labeled_digests(manifest, model_path)
    warn_if_digests_incomplete(manifest)
    return set(manifest.labeled_digests.split())


def warn_if_digests_incomplete(manifest: Manifest) -> None:
    if not manifest.labeled_digests_complete:
        progress.warn(
            "The model does not list all of its labeled training images, so they cannot be excluded. "
            "If the data contains any, the score is too high. Its original run directory lists them."
        )
