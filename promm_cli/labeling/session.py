"""A labeling session: everything that the page can do, without HTTP."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from threading import RLock
from typing import Protocol

from promm_cli.adaptation.domain_features import DomainFeatures
from promm_cli.artifacts.manifest import Estimate
from promm_cli.datasets.image_store import compute_sample_digest
from promm_cli.datasets.samples import Sampling
from promm_cli.labeling.answer_history import AnswerHistory, Change
from promm_cli.labeling.answers import Answer, Answers
from promm_cli.labeling.background_jobs import BackgroundJobs, JobStatus
from promm_cli.labeling.class_list import ClassList
from promm_cli.labeling.display_text import to_display_text
from promm_cli.labeling.labeling_task import LabelingTask
from promm_cli.labeling.learner import Learner
from promm_cli.labeling.presenter import Presenter
from promm_cli.labeling.question_queue import QuestionQueue
from promm_cli.labeling.refitter import Refitter
from promm_cli.labeling.views import ImagePage, RunView, SessionState, TeacherView
from promm_cli.utils.errors import PrommError, UsageError


class TrainedRun(Protocol):
    @property
    def model(self) -> Path: ...
    @property
    def report(self) -> Path | None: ...
    @property
    def estimate(self) -> Estimate | None: ...


@dataclass(frozen=True)
class UndoStep:
    change: Change
    question: tuple[int, Sampling] | None = None
    """Asked again after the undo."""
    renamed: tuple[str, str] | None = None


class LabelingSession[Run: TrainedRun]:
    """Thread-safe. A method that changes answers saves them before it returns, and returns an id for `undo_step`."""

    def __init__(self, job: LabelingTask, learner: Learner, train_model: Callable[[list[str]], Run]) -> None:
        """`train_model` trains on the label file. Its argument lists the classes that the source or model lacks."""
        self.run: Run | None = None
        self._store, self._images = job.store, job.task.target.samples
        self._learner, self._train_model = learner, train_model
        self._lock = RLock()
        self._classes = ClassList(job.task.classes.names, job.declared_classes)
        self._presenter = Presenter(job.task, self._classes)
        self._queue = QuestionQueue(job.sampler)
        self._history = AnswerHistory(job.store)
        self._refitter, self._jobs = Refitter(learner, self._consider_alternative), BackgroundJobs()
        self._rows_by_id = {image.digest: row for row, image in enumerate(self._images)}
        self._paths_by_id = {s.digest: s.path for s in (*self._presenter.list_source_examples(), *self._images)}
        self._undo_steps: dict[str, UndoStep] = {}
        self._answers: Answers = {}
        self._encodings: list[JobStatus] = []
        self._training: JobStatus | None = None
        self._run_view: RunView | None = None
        self._load_answers()

    def start_teacher(self, name: str, extract_features: Callable[[], DomainFeatures]) -> None:
        """Returns at once. Until the features arrive, all questions are random."""

        def add_teacher() -> None:
            self._learner.add_teacher(name, extract_features())
            self._request_refit()
            self._learner.group_near_duplicates()
            self._request_refit()

        with self._lock:
            self._encodings.append(self._jobs.submit_job(add_teacher))

    def get_state(self) -> SessionState:
        with self._lock:
            try:
                self._load_answers()
                file_error, lost_count = None, len(self._history.find_lost_answers())
            except (PrommError, OSError) as error:
                file_error, lost_count = to_display_text(error), 0
            is_refitting, model = self._refitter.is_busy, self._refitter.state
            questions = self._queue.update_questions(self._answers, model.selected_rows)
            encoding = next((job for job in self._encodings if job.state != "done"), None)
            return SessionState(
                label_file=to_display_text(self._store.file),
                file_error=file_error,
                counts=self._presenter.count_answers(self._answers, lost_count),
                classes=self._presenter.describe_classes(self._answers, model.guesses),
                questions=self._presenter.describe_questions(questions, model.guesses),
                teacher=TeacherView(
                    model.is_ready, is_refitting, model.teacher_name, model.estimate, model.error, encoding
                ),
                training=self._training,
                run=self._run_view,
            )

    def find_image_path(self, image_id: str) -> Path | None:
        return self._paths_by_id.get(image_id)

    def list_predicted_images(self, class_name: str, count: int) -> ImagePage:
        """Unanswered images for the grid."""
        with self._lock:
            name, guesses = self._classes.require_name(class_name), self._refitter.state.guesses
            hidden_rows = self._queue.find_hidden_rows(self._answers)
            return self._presenter.list_predicted_images(name, guesses, hidden_rows, count)

    def list_answered_images(self, class_name: str | None, skipped_only: bool, count: int) -> ImagePage:
        with self._lock:
            return self._presenter.list_answered_images(self._answers, class_name, skipped_only, count)

    def answer_image(self, image_id: str, label: str | None) -> str:
        """Answer a question or correct an earlier answer. None skips the image."""
        with self._lock:
            answers, row = self._load_answers(), self._require_row(image_id)
            earlier = answers.get(row)
            sampling = earlier.sampling if earlier else self._queue.get_sampling(row)
            name = None if label is None else self._classes.require_name(label)
            updates = {row: Answer(name, is_skipped=name is None, sampling=sampling)}
            if sampling is None or (earlier and earlier.is_given):
                return self._save_step(updates)
            if sampling == "random":
                updates |= self._queue.find_passed_draws(row, answers)
            step_id = self._save_step(updates, question=(row, sampling))
            self._queue.record_answer(sampling)
            return step_id

    def confirm_images(self, image_ids: Sequence[str], label: str, rejected_ids: Sequence[str] = ()) -> str:
        """Label the images of a grid, except those that have been answered meanwhile. The rejected are asked next."""
        with self._lock:
            answers, name = self._load_answers(), self._classes.require_name(label)
            earlier = {row: answers.get(row, Answer(sampling="active")) for row in map(self._require_row, image_ids)}
            self._queue.reject_guesses(map(self._require_row, rejected_ids))
            return self._save_step({row: replace(old, label=name) for row, old in earlier.items() if not old.is_given})

    def add_class(self, name: str) -> str:
        """Returns the class's spelling, which is that of an existing class if `name` matches one."""
        with self._lock:
            return self._classes.add_name(name)

    def rename_class(self, name: str, new_name: str) -> str:
        """Renaming to another class merges the two."""
        with self._lock:
            answers, name = self._load_answers(), self._classes.require_name(name)
            new_name = self._classes.resolve_new_name(name, new_name)
            is_merge = new_name in self._classes.names
            rows = self._presenter.group_rows_by_class(answers)[name]
            change = self._history.save_answers({row: replace(answers[row], label=new_name) for row in rows})
            self._classes.replace_name(name, None if is_merge and new_name != name else new_name)
            return self._add_undo_step(UndoStep(change, renamed=None if is_merge else (name, new_name)))

    def remove_class(self, name: str) -> None:
        with self._lock:
            answers, name = self._load_answers(), self._classes.require_name(name)
            self._classes.check_editable(name)
            if rows := self._presenter.group_rows_by_class(answers)[name]:
                raise UsageError(
                    f"The class '{name}' has {len(rows)} labels. Rename it to another class to merge them."
                )
            self._classes.replace_name(name, None)

    def undo_step(self, step_id: str) -> None:
        with self._lock:
            if (step := self._undo_steps.get(step_id)) is None:
                raise UsageError("This step was made before promm restarted, so it cannot be undone. Use Review.")
            self._history.revert_change(step.change)
            if step.renamed:
                self._classes.replace_name(*reversed(step.renamed))
            if step.question:
                self._queue.restore_question(*step.question)
            self._load_answers()

    def resolve_lost_answers(self, restore: bool) -> None:
        with self._lock:
            if restore:
                self._history.save_answers(self._history.find_lost_answers())
            self._history.forget_lost_answers()

    def start_training(self) -> None:
        """Train in the background, unless a training is already in progress."""
        with self._lock:
            label_count = sum(answer.label is not None for answer in self._load_answers().values())
            new_classes = [name for name in self._classes.names if not self._classes.is_fixed(name)]

            def train() -> None:
                self.run = run = self._train_model(new_classes)
                self._run_view = RunView(to_display_text(run.model), run.estimate, label_count, run.report is not None)

            if self._training is None or self._training.state in ("done", "failed"):
                self._training = self._jobs.submit_job(train)

    def wait_until_idle(self) -> None:
        """A job may request a refit, and a refit may start the job of the alternative teacher."""
        for _ in range(2):
            self._jobs.wait_until_idle()
            self._refitter.wait_until_idle()

    def close(self) -> None:
        self._jobs.close()
        self._refitter.close()

    def _consider_alternative(self) -> None:
        def add_teacher() -> None:
            if self._learner.add_alternative_teacher():
                self._request_refit()

        with self._lock:
            if self._learner.is_screening_due and self._encodings[-1].state != "waiting":
                self._encodings.append(self._jobs.submit_job(add_teacher))

    def _request_refit(self) -> None:
        with self._lock:
            self._refitter.request_refit(self._answers)

    def _load_answers(self) -> Answers:
        """The file's current answers. Any change, whoever made it, starts a refit."""
        if (answers := self._store.read_answers()) is not self._answers:
            self._answers = answers
            self._classes.add_existing_labels(answer.label for answer in answers.values() if answer.label)
            self._refitter.request_refit(answers)
        return answers

    def _require_row(self, image_id: str) -> int:
        """A row for a missing image would make the label file unreadable, so the file is checked first."""
        if (row := self._rows_by_id.get(image_id)) is None:
            raise UsageError("This image is not in the target of the running session. Reload the page.")
        if compute_sample_digest(image := self._images[row]) != image:
            self._queue.unavailable_rows.add(row)
            raise PrommError(f"{image.path} was changed or deleted after promm started, so it is not asked again.")
        return row

    def _save_step(self, updates: Answers, question: tuple[int, Sampling] | None = None) -> str:
        return self._add_undo_step(UndoStep(self._history.save_answers(updates), question))

    def _add_undo_step(self, step: UndoStep) -> str:
        self._undo_steps[step_id := uuid.uuid4().hex] = step
        self._load_answers()
        return step_id
