"""What a session shows. An image's `id` is its digest, so a page from an earlier session cannot mislabel another."""

from dataclasses import dataclass

from promm_cli.artifacts.manifest import Estimate
from promm_cli.labeling.background_jobs import JobStatus


@dataclass(frozen=True)
class ImageView:
    id: str
    name: str
    label: str | None = None
    is_skipped: bool = False
    is_random: bool = False


@dataclass(frozen=True)
class Question:
    image: ImageView
    guesses: list[str]
    """The most probable classes first. Empty for a random image, so that the answer is independent of the model."""
    is_pinned: bool
    """No refit removes it from the queue, so the page may show it."""


@dataclass(frozen=True)
class ClassView:
    name: str
    label_count: int
    predicted_count: int
    """Unanswered images that the teacher assigns to the class."""
    example_ids: list[str]
    is_fixed: bool
    is_other: bool


@dataclass(frozen=True)
class AnswerCounts:
    images: int
    labeled: int
    random: int
    skipped: int
    lost: int


@dataclass(frozen=True)
class TeacherView:
    is_ready: bool
    is_refitting: bool
    name: str | None
    estimate: Estimate | None
    error: str | None
    encoding: JobStatus | None
    """The job that computes features, unless all are done."""


@dataclass(frozen=True)
class RunView:
    model: str
    estimate: Estimate | None
    label_count: int
    has_report: bool


@dataclass(frozen=True)
class SessionState:
    label_file: str
    file_error: str | None
    """While the label file cannot be read, the other fields show its last valid content."""
    counts: AnswerCounts
    classes: list[ClassView]
    questions: list[Question]
    teacher: TeacherView
    training: JobStatus | None
    run: RunView | None


@dataclass(frozen=True)
class ImagePage:
    images: list[ImageView]
    total_count: int
