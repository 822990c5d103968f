"""Long jobs, such as encoding and training, run one at a time with their progress available to the page."""

import contextvars
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from threading import Event
from typing import Literal

from promm_cli.labeling.display_text import to_display_text
from promm_cli.utils import progress
from promm_cli.utils.errors import PrommError


@dataclass
class JobStatus:
    state: Literal["waiting", "running", "done", "failed"] = "waiting"
    stage: str = ""
    done_count: int = 0
    total_count: int | None = None
    warnings: list[str] = field(default_factory=list)
    error: str | None = None


def describe_failure(error: Exception) -> str:
    """The message for the page. An unexpected error is also logged with its traceback."""
    if isinstance(error, PrommError | OSError):
        return to_display_text(error)
    progress.logger.error("A background job failed.", exc_info=error)
    return to_display_text(f"{type(error).__name__}: {error}")


class BackgroundJobs:
    def __init__(self) -> None:
        self._context = contextvars.copy_context()
        self._executor = ThreadPoolExecutor(1, "job")
        self._is_closed = Event()

    def submit_job(self, job: Callable[[], None]) -> JobStatus:
        """The status is updated in place as the job runs."""
        status = JobStatus()
        with suppress(RuntimeError):  # A refit that outlasts `close` may still submit a job.
            self._executor.submit(self._context.copy().run, self._run_job, job, status)
        return status

    def wait_until_idle(self) -> None:
        self._executor.submit(lambda: None).result()

    def close(self) -> None:
        """Interrupt the running job at its next progress report, and wait for it."""
        self._is_closed.set()
        self._executor.shutdown(cancel_futures=True)

    def _run_job(self, job: Callable[[], None], status: JobStatus) -> None:
        status.state = "running"
        try:
            with progress.use_reporter(_StatusReporter(status, self._is_closed)):
                job()
            status.state = "done"
        except Exception as error:
            status.error, status.state = describe_failure(error), "failed"
            progress.warn(status.error)


class _StatusReporter(progress.Reporter):
    def __init__(self, status: JobStatus, is_closed: Event) -> None:
        self._status = status
        self._is_closed = is_closed

    def warn(self, text: str) -> None:
        self._status.warnings.append(to_display_text(text))

    @contextmanager
    def track(self, title: str, total: int | None) -> Iterator[progress.Advance]:
        def advance(count: int) -> None:
            if self._is_closed.is_set():
                raise KeyboardInterrupt
            self._status.done_count += count

        self._status.stage, self._status.done_count, self._status.total_count = title, 0, total
        advance(0)
        yield advance
