"""The model format: everything about a model but its weights. It holds no path and no file name."""

import json
import reprlib
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, ValidationError

from promm_cli.artifacts.migrations import FORMAT_VERSION, migrate_manifest
from promm_cli.artifacts.monitoring import Monitoring
from promm_cli.datasets.counts import Counts
from promm_cli.datasets.images import Preprocess
from promm_cli.utils.errors import PrommError
from promm_cli.utils.files import compute_sha256
from promm_cli.utils.records import Record

MANIFEST_FILE = "manifest.json"
WEIGHTS_FILE = "model.safetensors"
ONNX_FILE = "model.onnx"
ONNX_MANIFEST_KEY = "promm_manifest"


class BackboneSpec(Record):
    # A plain timm name: a prefix such as `hf-hub:` would let a pulled manifest choose what gets loaded.
    name: str = Field(pattern=r"^[\w.-]+$")
    hub_id: str | None
    revision: str | None = Field(pattern=r"^[0-9a-f]{40}$")
    frozen: bool
    patch_blocks: list[int]
    """The transformer blocks whose mean patch tokens are concatenated with the pooled feature."""
    stage_count: PositiveInt | None = None
    """The number of stages kept after the stem. None is the whole network."""
    block_count: PositiveInt | None = None
    """The number of blocks kept in each stage. None is all of them."""
    mean: tuple[float, float, float]
    std: tuple[float, float, float]

    @property
    def by_reference(self) -> bool:
        """Whether the weights are the Hub's own, and so omitted from the weights file."""
        return self.frozen and self.revision is not None


class HeadSpec(Record):
    inputs: PositiveInt
    width: PositiveInt
    temperature: PositiveFloat


class Calibration(Record):
    temperature: PositiveFloat = 1.0
    basis: Literal["none", "cross-validation", "held-out", "neighbor-agreement"] = "none"
    """The evidence for `temperature`: no labels, the run's own, those of `calibrate`, or format 1's heuristic."""
    label_count: int = 0
    threshold: float | None = Field(default=None, ge=0, le=1)
    """The default `min_confidence`. It reaches `target_precision` with 90% confidence."""
    target_precision: float | None = None


class Estimate(Record):
    """Accuracy on the unlabeled target, from cross-validation on the labeled target, with a 90% interval."""

    accuracy: float
    low: float
    high: float
    label_count: int = 0
    """0 in format 1, whose estimate rests on neighbor agreement."""


class Comparison(Record):
    """A paired test of a model against another."""

    verdict: Literal["better", "worse", "unknown"]
    difference: float | None
    """The model's accuracy minus the other's. None without labels."""
    p_value: float
    label_count: int
    effective_label_count: int | None = None
    """The number of independent random labels that they are worth."""
    win_count: int
    """Labeled images on which only the model is right."""
    loss_count: int
    disagreement: float
    """The fraction of all images that the two classify differently."""
    required_label_count: int | None
    """About this many random labels would show `detectable_difference`. None if no more are needed."""
    detectable_difference: float | None


class Metrics(Record):
    """The measured figures are None unless the target had hidden labels."""

    accuracy: float | None = None
    baseline_accuracy: float | None = None
    teacher_accuracy: float | None = None
    mean_class_accuracy: float | None = None
    ece: float | None = None
    count: int = 0
    estimate: Estimate | None = None
    baseline_estimate: Estimate | None = None
    estimate_advice: str | None = None
    """Why there is no estimate, and how to get one."""
    comparison: Comparison | None = None
    """Against the baseline. None in format 1."""


class Candidate(Record):
    """A recipe that `auto` tried."""

    recipe: str
    accuracy: float | None
    """On `label_count` held-out target labels. None if there were none."""
    label_count: int


class Parent(Record):
    name: str | None
    """The zoo name or Hub id, where it had one."""
    weights_sha256: str


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    kind: str
    created: str
    classes: list[str] = Field(min_length=2)
    backbone: BackboneSpec
    head: HeadSpec
    preprocess: Preprocess
    calibration: Calibration
    monitoring: Monitoring | None = None
    """None in format 1, and for a very small target."""
    weights_sha256: str
    counts: Counts
    source_sample_size: PositiveInt | None = None
    """The source images that the frozen backbone encoded. None is all of them."""
    shots: int | None
    seed: int
    metrics: Metrics
    candidates: list[Candidate] = Field(default_factory=list)
    selection_reason: str | None = None
    parent: Parent | None = None
    recipe: dict[str, Any]
    versions: dict[str, str]
    labeled_digests: str
    """Truncated digests of the images that had labels in training, space-separated, so that no score counts them."""
    labeled_digests_complete: bool = True
    """False if digests were withheld from this model or from an ancestor."""

    def redact_provenance(self) -> Self:
        """A copy for use outside the run directory: no image digests, and no parent name but a zoo model's."""
        parent = self.parent
        if parent and parent.name and "/" in parent.name:
            parent = parent.model_copy(update={"name": None})
        is_complete = self.labeled_digests_complete and not self.labeled_digests
        return self.model_copy(
            update={"parent": parent, "labeled_digests": "", "labeled_digests_complete": is_complete}
        )


class _ManifestHeader(Record):
    format_version: PositiveInt = Field(strict=True)


def truncate_digest(digest: str) -> str:
    return digest[:12]


def parse_manifest(text: str | bytes, origin: object) -> Manifest:
    """Parse a manifest of any released format. `origin` names its file or model in error messages."""
    try:
        version = _ManifestHeader.model_validate_json(text).format_version
        if version > FORMAT_VERSION:
            raise PrommError(
                f"{origin} has model format {version}, and this promm reads formats up to {FORMAT_VERSION}. "
                "Upgrade promm."
            )
        return Manifest.model_validate(migrate_manifest(json.loads(text)))
    except ValidationError as error:
        raise PrommError(f"The manifest of {origin} is invalid: {_describe_first_error(error)}.") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise PrommError(f"The manifest of {origin} is not valid format {version}: {error!r}.") from error


def read_manifest(directory: Path, name: str | None = None) -> Manifest:
    if not (directory / MANIFEST_FILE).is_file():
        raise PrommError(f"{directory} has no {MANIFEST_FILE}. If its run was interrupted, repeat it with --resume.")
    return parse_manifest((directory / MANIFEST_FILE).read_bytes(), name or directory)


def verify_weights(directory: Path, manifest: Manifest, name: str | None = None) -> Path:
    file = directory / WEIGHTS_FILE
    if not file.is_file():
        raise PrommError(f"{name or directory} has no {WEIGHTS_FILE}.")
    if compute_sha256(file) != manifest.weights_sha256:
        raise PrommError(f"{WEIGHTS_FILE} of {name or directory} is corrupt: its checksum is not weights_sha256.")
    return file


def _describe_first_error(error: ValidationError) -> str:
    details = error.errors()[0]
    key = ".".join(map(str, details["loc"]))
    if details["type"] == "missing":
        return f"{key} is missing"
    return f"{key}: {details['msg']}, got {reprlib.repr(details['input'])}" if key else details["msg"]
