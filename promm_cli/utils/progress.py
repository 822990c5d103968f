"""Progress, notes and warnings of a running command. The CLI installs a display; Python callers get logging."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Advance = Callable[[int], None]
logger = logging.getLogger("promm")


class Reporter:
    def note(self, text: str) -> None:
        logger.info(text)

    def warn(self, text: str) -> None:
        logger.warning(text)

    def show_plan(self, rows: Mapping[str, str]) -> None:
        self.note("; ".join(f"{name}: {value}" for name, value in rows.items()))

    def confirm(self, question: str) -> bool:
        return False

    @contextmanager
    def track(self, title: str, total: int | None) -> Iterator[Advance]:
        yield lambda count: None


_reporter: ContextVar[Reporter] = ContextVar("reporter", default=Reporter())  # noqa: B039 (it has no state)


@contextmanager
def use_reporter(reporter: Reporter) -> Iterator[None]:
    token = _reporter.set(reporter)
    try:
        yield
    finally:
        _reporter.reset(token)


def note(text: str) -> None:
    _reporter.get().note(text)


def warn(text: str) -> None:
    _reporter.get().warn(text)


def show_plan(rows: Mapping[str, str]) -> None:
    _reporter.get().show_plan(rows)


def confirm(question: str) -> bool:
    return _reporter.get().confirm(question)


def track(title: str, total: int | None) -> AbstractContextManager[Advance]:
    return _reporter.get().track(title, total)
