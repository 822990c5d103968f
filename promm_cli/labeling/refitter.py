"""Refitting the learner in a background thread, always on the latest answers."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from promm_cli.artifacts.manifest import Estimate
from promm_cli.labeling.answers import Answers
from promm_cli.labeling.background_jobs import describe_failure
from promm_cli.labeling.guesses import Guesses
from promm_cli.labeling.learner import Learner

# Enough questions to outlast a slow refit.
SELECTED_ROW_COUNT = 16
# Cross-validation costs several refits, so while answers keep arriving it runs once in this many.
MAX_REFITS_WITHOUT_VALIDATION = 8


@dataclass(frozen=True)
class ModelState:
    is_ready: bool = False
    teacher_name: str | None = None
    guesses: Guesses | None = None
    selected_rows: list[int] = field(default_factory=list)
    estimate: Estimate | None = None
    error: str | None = None


class Refitter:
    """Readers take `state` without a lock, since it is only ever replaced whole."""

    def __init__(self, learner: Learner, on_validated: Callable[[], None]) -> None:
        self._on_validated = on_validated
        self.state = ModelState()
        self._learner = learner
        self._executor = ThreadPoolExecutor(1, "refit")
        self._latest_request: object = None
        self._latest_future: Future[None] | None = None
        self._unvalidated_count = 0

    @property
    def is_busy(self) -> bool:
        return self._latest_future is not None and not self._latest_future.done()

    def request_refit(self, answers: Answers) -> None:
        """Returns at once. A request that has not started is superseded by the next."""
        self._latest_request = request = object()
        self._latest_future = self._executor.submit(self._run_request, request, answers)

    def wait_until_idle(self) -> None:
        self._executor.submit(lambda: None).result()

    def close(self) -> None:
        self._latest_request = None
        self._executor.shutdown(cancel_futures=True)

    def _run_request(self, request: object, answers: Answers) -> None:
        if request is not self._latest_request or self._learner.teacher_name is None:
            return
        try:
            self._refit_teacher(answers)
            self._unvalidated_count += 1
            if request is self._latest_request or self._unvalidated_count >= MAX_REFITS_WITHOUT_VALIDATION:
                self._cross_validate_teachers(answers)
        except Exception as error:  # The user can still label random images.
            self.state = replace(self.state, error=describe_failure(error))

    def _refit_teacher(self, answers: Answers) -> None:
        guesses = self._learner.predict_classes(answers)
        selected_rows = self._learner.select_rows(answers, guesses, SELECTED_ROW_COUNT)
        self.state = ModelState(True, self._learner.teacher_name, guesses, selected_rows, self.state.estimate)

    def _cross_validate_teachers(self, answers: Answers) -> None:
        self._unvalidated_count = 0
        out_of_fold = self._learner.choose_teacher(answers)
        if self._learner.teacher_name != self.state.teacher_name:
            self._refit_teacher(answers)
        guesses = self.state.guesses
        estimate = self._learner.estimate_accuracy(answers, guesses, out_of_fold) if guesses and out_of_fold else None
        self.state = replace(self.state, estimate=estimate)
        self._on_validated()
