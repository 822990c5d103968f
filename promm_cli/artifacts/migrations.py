"""Upgrades of manifests and unfinished runs from each released format. Files on disk are never rewritten.

A new field needs a step here only where its default would be untrue of an older model.
"""

from collections.abc import Callable, Mapping
from typing import Any

ManifestJson = dict[str, Any]


def _migrate_format_1(values: ManifestJson) -> ManifestJson:
    # Format 1 never withheld the digests, not even from ONNX metadata or the Hub.
    calibration = {**values["calibration"], "basis": "neighbor-agreement"}
    return {**values, "labeled_digests_complete": True, "calibration": calibration}


MIGRATIONS: dict[int, Callable[[ManifestJson], ManifestJson]] = {1: _migrate_format_1}
"""Maps a format version to the function that upgrades it by one."""

FORMAT_VERSION = max(MIGRATIONS) + 1


def migrate_manifest(values: ManifestJson) -> ManifestJson:
    for version in range(values["format_version"], FORMAT_VERSION):
        values = {**MIGRATIONS[version](values), "format_version": version + 1}
    return values


def select_format_1_defaults(identity: Mapping[str, Any]) -> dict[str, Any]:
    """If `identity` is of format 1, its values of the recipe keys whose defaults have changed since."""
    if not identity or "sample_source" in identity:
        return {}
    keys = ("image_size", "patch_features", "min_steps", "teacher.spread", "teacher.rounds")
    return {"sample_source": False, "match_resolution": False} | {key: identity[key] for key in keys if key in identity}
