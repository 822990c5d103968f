"""Printing: results to stdout, progress and notes to stderr. Users' text is never read as markup."""

import json
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from datetime import timedelta
from typing import Any, NoReturn

import typer
from rich.console import Console
from rich.table import Table

from promm_cli.utils.progress import Advance, Reporter

LINE_INTERVAL_SECONDS = 10
# Under torchrun, only rank 0 prints.
_quiet = os.environ.get("RANK", "0") != "0"


def _create_console(stderr: bool) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 200
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True, width=width, quiet=_quiet)


out, err = _create_console(stderr=False), _create_console(stderr=True)


def escape_control_characters(text: str) -> str:
    """A name with control characters in it could otherwise send escape sequences to the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)


def print_line(text: str = "", style: str | None = None) -> None:
    out.print(escape_control_characters(text), style=style)


def print_json(result: Any) -> None:
    if not _quiet:
        print(json.dumps(result, default=_convert_to_json))


def print_table(rows: Iterable[Sequence[object]], header: Sequence[str] = (), console: Console = out) -> None:
    table = Table(*header, box=None, show_header=bool(header), pad_edge=False)
    for row in rows:
        table.add_row(*("" if cell is None else escape_control_characters(str(cell)) for cell in row))
    for column in table.columns:
        column.overflow = "fold"
    console.print(table, soft_wrap=False)


def exit_with_error(message: str, status: int) -> NoReturn:
    err.quiet = False
    err.print(escape_control_characters(f"Error: {message}"), style="red")
    sys.exit(status)


def _convert_to_json(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump()
    return str(value) if isinstance(value, os.PathLike) else asdict(value)


class Display(Reporter):
    def note(self, text: str) -> None:
        err.print(escape_control_characters(text))

    def warn(self, text: str) -> None:
        err.print(escape_control_characters(f"Warning: {text}"), style="yellow")

    def show_plan(self, rows: Mapping[str, str]) -> None:
        err.print()
        print_table(rows.items(), console=err)
        err.print()

    def confirm(self, question: str) -> bool:
        return sys.stdin.isatty() and typer.confirm(escape_control_characters(question), err=True)

    @contextmanager
    def track(self, title: str, total: int | None) -> Iterator[Advance]:
        yield from (_track_with_bar if err.is_terminal else _track_with_lines)(title, total)


def _track_with_bar(title: str, total: int | None) -> Iterator[Advance]:
    from rich import progress

    columns = [progress.TextColumn(title, markup=False), progress.BarColumn(), progress.MofNCompleteColumn()]
    time_column = progress.TimeRemainingColumn(elapsed_when_finished=True) if total else progress.TimeElapsedColumn()
    with progress.Progress(*columns, time_column, console=err, redirect_stdout=False, refresh_per_second=4) as bar:
        task = bar.add_task(title, total=total)
        yield lambda count: bar.advance(task, count)


def _track_with_lines(title: str, total: int | None) -> Iterator[Advance]:
    start_time = last_line_time = time.monotonic()
    done = 0

    def advance(count: int) -> None:
        nonlocal done, last_line_time
        done += count
        if (now := time.monotonic()) - last_line_time >= LINE_INTERVAL_SECONDS:
            last_line_time = now
            remaining = (
                f"/{total}, ETA {timedelta(seconds=round((now - start_time) * (total - done) / done))}" if total else ""
            )
            err.print(f"{title}: {done}{remaining}")

    yield advance
    err.print(f"{title}: {done} done in {time.monotonic() - start_time:.1f} s")
