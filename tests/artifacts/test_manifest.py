import json
from pathlib import Path

import pytest

from promm_cli.artifacts.manifest import Parent, parse_manifest, read_manifest
from promm_cli.artifacts.migrations import FORMAT_VERSION
from promm_cli.utils.errors import PrommError

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1/frozen"


def read_format_1_json():
    return json.loads((FORMAT_1 / "manifest.json").read_bytes())


def test_format_1_migrates_and_round_trips():
    original, manifest = read_format_1_json(), read_manifest(FORMAT_1)
    assert (original["format_version"], manifest.format_version) == (1, FORMAT_VERSION)
    assert manifest.calibration.temperature == original["calibration"]["temperature"]
    assert manifest.labeled_digests == original["labeled_digests"] and manifest.labeled_digests_complete
    assert parse_manifest(manifest.model_dump_json(), "copy") == manifest


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"head": {"inputs": 8, "width": -1, "temperature": 1}}, r"head\.width: .*greater than 0, got -1"),
        ({"head": {"inputs": 8, "temperature": 1}}, r"head\.width is missing"),
        ({"format_version": "1"}, "format_version: .*got '1'"),
        ({"format_version": 0}, "format_version: .*got 0"),
        ({"format_version": FORMAT_VERSION + 1}, "Upgrade promm"),
        ({"metrics": 3}, "manifest of model"),
    ],
)
def test_invalid_manifest_error_names_key_and_value(changes, message):
    with pytest.raises(PrommError, match=message):
        parse_manifest(json.dumps(read_format_1_json() | changes), "model")


@pytest.mark.parametrize("content", [b"", b'{"format_version": 1, "ki', b"[]", b"\xff\xfe"])
def test_manifest_that_is_no_json_object_is_rejected(content):
    with pytest.raises(PrommError, match="manifest of model is invalid"):
        parse_manifest(content, "model")


@pytest.mark.parametrize(("name", "expected"), [("owner/secret@v1", None), ("pacs-photo-sketch", "pacs-photo-sketch")])
def test_redaction_removes_digests_and_hub_parent_name(name, expected):
    manifest = read_manifest(FORMAT_1).model_copy(update={"parent": Parent(name=name, weights_sha256="0")})
    redacted = manifest.redact_provenance()
    assert (redacted.parent.name, redacted.labeled_digests, redacted.labeled_digests_complete) == (expected, "", False)
    assert redacted.redact_provenance() == redacted
