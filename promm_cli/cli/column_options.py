"""The `--path-column` and `--label-column` flags, for the commands that read label files."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

COMMAND_NAMES = frozenset({"fit", "adapt", "suggest", "label", "predict", "eval", "calibrate", "drift", "export"})
HELP_TEXTS = {
    "path_column": "The column of image paths or ids. Default: detected.",
    "label_column": "The column of labels. Default: detected.",
}


def add_column_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add both flags to a command in `COMMAND_NAMES`. They apply to every table that it reads."""
    if command.__name__ not in COMMAND_NAMES:
        return command

    @functools.wraps(command)
    def run_command(*, path_column: str | None, label_column: str | None, **arguments: Any) -> None:
        from promm_cli.datasets.columns import use_columns

        with use_columns(path_column, label_column):
            command(**arguments)

    signature = inspect.signature(command)
    parameters = list(signature.parameters.values())
    for name, help_text in HELP_TEXTS.items():
        annotation = Annotated[str | None, Option(metavar="NAME", help=help_text, rich_help_panel="Label files")]
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    run_command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command
