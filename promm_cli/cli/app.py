"""The `promm` command."""

import os
import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from promm_cli import __version__
from promm_cli.cli import (
    adapt,
    bench,
    cache,
    calibrate,
    demo,
    drift,
    evaluate,
    export,
    fit,
    hub,
    label,
    predict,
    serve,
    suggest,
)
from promm_cli.cli.column_options import add_column_options
from promm_cli.cli.console import Display, exit_with_error
from promm_cli.cli.process_settings import (
    configure_allocator,
    disable_unused_pot_backends,
    limit_threads_to_cpu_quota,
    suppress_library_warnings,
)
from promm_cli.utils.errors import PrommError, UsageError
from promm_cli.utils.progress import use_reporter

app = typer.Typer(
    no_args_is_help=True, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)
PANELS: dict[str, list[Callable[..., None]]] = {
    "Train": [demo.demo, fit.fit, adapt.adapt, label.label, suggest.suggest],
    "Use": [predict.predict, evaluate.eval, calibrate.calibrate, export.export, serve.serve, drift.drift],
    "Share": [hub.zoo, hub.pull, hub.push],
    "Other": [bench.bench, cache.cache],
}
for panel, commands in PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(add_column_options(command))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"promm {__version__}")
        raise typer.Exit


@app.callback()
def promm(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Adapt an image classifier to a new domain with three labels a class, or none. Start with `promm demo`."""
    disable_unused_pot_backends()
    limit_threads_to_cpu_quota()
    suppress_library_warnings()
    if context.invoked_subcommand != "serve":  # a server should release memory after a load peak
        configure_allocator()


def main() -> None:
    # Like Ctrl-C, SIGTERM then unwinds the stack and leaves no half-written file.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        with use_reporter(Display()):
            app()
    except PrommError as error:
        exit_with_error(str(error), 2 if isinstance(error, UsageError) else 1)
    except ModuleNotFoundError as error:
        exit_with_error(
            f"This needs {error.name}, which is not installed. A serving image can only run .onnx models.", 1
        )
    except OSError as error:
        exit_with_error(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.", 1)
